"""Background work: committing the spool, running jobs, re-verifying rows and repacking."""
