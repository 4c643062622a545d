"""The `ledgerd` command: one small file for each subcommand."""

import gc

# Imports and decoded outputs make many objects with no cycles, which Python would often rescan.
gc.set_threshold(50_000, 100, 100)
