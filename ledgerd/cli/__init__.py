"""The `ledgerd` command: one small file for each subcommand."""

import gc

# Imports and decoded outputs make millions of objects with no cycles, which Python would rescan.
gc.set_threshold(200_000, 100, 100)
