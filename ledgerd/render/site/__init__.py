"""The static site of `report`."""
