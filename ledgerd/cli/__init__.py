"""The `ledgerd` command: one small file for each subcommand."""
