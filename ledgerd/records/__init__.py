"""Record types, IDs, commit messages and signatures. Pure: no clock, files or network."""
