"""From ledgerd.toml to a run record: planning, staging, launching and collecting."""
