"""Fits a softmax classifier, and prints its accuracy on the 300 digits that it has not seen.

usage: fit.py DATA RATE SEED
"""

import sys

import numpy as np

data, rate = np.load(sys.argv[1]), float(sys.argv[2])
x, y = data[:, :-1] / 16, data[:, -1].astype(int)
weights = np.zeros((64, 10))
for row in np.random.default_rng(int(sys.argv[3])).integers(300, len(y), 1000):
    odds = np.exp(x[row] @ weights)
    weights -= rate * np.outer(x[row], odds / odds.sum() - np.eye(10)[y[row]])

np.save("weights.npy", weights)
print(f"accuracy {np.mean((x[:300] @ weights).argmax(1) == y[:300]):.4f}")
