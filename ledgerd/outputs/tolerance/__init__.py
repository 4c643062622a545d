"""Floats that are near enough to those of one reference."""
