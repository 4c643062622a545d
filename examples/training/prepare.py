"""Shuffles scikit-learn's digits, and saves them with their labels in the last column."""

import numpy as np
from sklearn.datasets import load_digits

x, y = load_digits(return_X_y=True)
np.save("digits.npy", np.column_stack([x, y])[np.random.default_rng(0).permutation(len(y))])
