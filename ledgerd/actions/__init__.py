"""What several commands do. Nothing here prints."""
