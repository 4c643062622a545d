"""Decodes, masks and digests outputs. Signed digests come from here, so none may ever change."""
