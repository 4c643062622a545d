"""Decoding, masking, digesting and comparing outputs."""
