"""What several commands print: shared text, and the parts of their JSON."""
