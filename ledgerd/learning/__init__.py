"""What `add` and `check` learn of a command from a traced run of it. It makes no run."""
