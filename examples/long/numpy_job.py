"""Fits a linear model by SGD, and saves a checkpoint after each epoch."""

import argparse
import json
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--resume", help="a checkpoint")
parser.add_argument("--until", type=int, default=20, help="the last epoch")
parser.add_argument("--steps", type=int, default=50, help="in each epoch")
parser.add_argument("--forget", action="store_true", help="leave the generator's state out")
given = parser.parse_args()
Path("out").mkdir(exist_ok=True)

generator = np.random.default_rng(0)
truth, weights, done = generator.normal(size=8), np.zeros(8), 0
if given.resume:
    saved = np.load(given.resume)
    weights, done = saved["weights"], int(saved["epoch"])
    if "generator" in saved:
        generator.bit_generator.state = json.loads(str(saved["generator"]))

for epoch in range(done + 1, given.until + 1):
    for _ in range(given.steps):
        x = generator.normal(size=(16, 8))
        error = x @ (weights - truth) + generator.normal(size=16)
        weights = weights - 0.01 * (error @ x) / 16
    print(f"epoch {epoch}: loss {np.mean(error**2):.6f}")
    state = {} if given.forget else {"generator": json.dumps(generator.bit_generator.state)}
    np.savez(f"out/epoch-{epoch}.npz", weights=weights, epoch=epoch, **state)
