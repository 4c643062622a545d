"""The ledger on disk: Git objects, keys, the spool, kept outputs and hooks."""
