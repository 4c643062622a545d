"""What several commands print: shared text, the parts of their JSON, tables and the site."""
