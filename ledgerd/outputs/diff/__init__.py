"""Where two outputs differ, why they might, and which masks would hide it."""
