"""Sentences that say whether one number is larger than another."""

import torch


def examples(count, generator):
    pairs = torch.randint(100, (count, 2), generator=generator).tolist()
    return [(f"{a} is larger than {b}", int(a > b)) for a, b in pairs]
