"""The ledger in Git: the repository, verified reads, the writer, the hub, and repairs."""
