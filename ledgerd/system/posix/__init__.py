"""The side of Linux and macOS."""
