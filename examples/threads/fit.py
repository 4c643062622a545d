"""Fits a linear model by gradient descent. BLAS splits each long sum among its threads."""

import os

import numpy as np

rng = np.random.default_rng(1)
x = rng.normal(size=(16, 200_000))
y = np.arange(1, 17) / 8 @ x + rng.normal(size=200_000)
weights = np.zeros(16)
for step in range(30):
    errors = weights @ x - y
    weights -= 0.3 * np.array([np.dot(feature, errors) for feature in x]) / len(y)
    print(f"step {step} loss {np.dot(errors, errors) / len(y)}")

weights[5] += float(os.environ.get("FAULT", "0"))
np.save("weights.npy", weights)
