"""Trains a small network on scikit-learn's digits, one half at a time.

usage: train.py [CHECKPOINT]

Without a checkpoint it trains straight through, and saves one halfway.
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

EPOCHS = 3

x, y = load_digits(return_X_y=True)
model = MLPClassifier((16,), random_state=0)


def train() -> list[float]:
    return [model.partial_fit(x, y, classes=range(10)).loss_ for _ in range(EPOCHS)]


if sys.argv[1:]:
    # The usual slip: the weights are restored, and the optimiser's moments are not.
    model.partial_fit(x[:1], y[:1], classes=range(10))
    saved = json.loads(Path(sys.argv[1]).read_text())
    for array, values in zip([*model.coefs_, *model.intercepts_], saved, strict=True):
        array[...] = values
else:
    train()

Path("halfway.json").write_text(json.dumps([a.tolist() for a in model.coefs_ + model.intercepts_]))
Path("losses.json").write_text(json.dumps(train()))
np.save("weights.npy", model.coefs_[0])
