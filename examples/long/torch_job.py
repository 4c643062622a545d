"""Trains a network with dropout by AdamW, and saves a checkpoint after each epoch."""

import argparse
from pathlib import Path

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--resume", help="a checkpoint")
parser.add_argument("--until", type=int, default=20, help="the last epoch")
parser.add_argument("--steps", type=int, default=9000, help="in each epoch")
parser.add_argument("--forget", action="store_true", help="leave the generator's state out")
given = parser.parse_args()
Path("out").mkdir(exist_ok=True)

torch.manual_seed(0)
teacher = nn.Linear(64, 10)
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 10))
optimizer, done = torch.optim.AdamW(model.parameters()), 0
if given.resume:
    saved = torch.load(given.resume)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["epoch"]
    if "generator" in saved:
        torch.set_rng_state(saved["generator"])

for epoch in range(done + 1, given.until + 1):
    for _ in range(given.steps):
        x = torch.randn(256, 64)
        loss = nn.functional.cross_entropy(model(x), teacher(x).argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.6f}")
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
    state |= {} if given.forget else {"generator": torch.get_rng_state()}
    torch.save(state, f"out/epoch-{epoch}.pt")
