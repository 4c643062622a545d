"""The side of Windows. `rules` is plain logic, which any system can import."""
