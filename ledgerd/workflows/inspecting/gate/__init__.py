"""Whether a commit may ship. Nothing from the commit is executed."""
