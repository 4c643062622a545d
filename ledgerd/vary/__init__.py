"""`check --vary`: provokes nondeterminism, and names its cause."""

FACTORS = (
    *("clock", "hash-seed", "aslr", "folder", "timezone"),
    *("locale", "umask", "cpus", "file-order"),
)
