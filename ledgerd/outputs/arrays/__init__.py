"""Arrays of numbers and columns of text. Only `floats` and `measure` import numpy."""
