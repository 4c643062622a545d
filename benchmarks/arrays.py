"""What comparing and judging large arrays costs."""

import json
import os
import sys
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from masking import forget
from projects import LEDGERD, new_project, sh
from timing import Task, interleave, peak_megabytes, share, size

_TENSORS, _ELEMENTS = 25, 10_000_000
_ALLCLOSE = """
import sys, numpy
a, b = (numpy.memmap(name, "f4", "r", 4096) for name in sys.argv[1:])
sys.exit(not numpy.allclose(a, b, 1e-6, 0))
"""


def _write_checkpoints(top: Path) -> None:
    """Of 1 GB each. Every weight of the second is one float away from the first's."""
    step, rng = 4 * _ELEMENTS, np.random.default_rng(1)
    entry = {"dtype": "F32", "shape": [_ELEMENTS // 1000, 1000]}
    header = {
        f"layer{n}": entry | {"data_offsets": [n * step, (n + 1) * step]} for n in range(_TENSORS)
    }
    with (top / "a").open("wb") as a, (top / "b").open("wb") as b:
        for file in (a, b):
            file.write((4088).to_bytes(8, "little") + json.dumps(header).encode().ljust(4088))
        for _ in range(_TENSORS):
            weights = rng.uniform(0.5, 2, _ELEMENTS).astype("f4")
            a.write(weights.tobytes())
            b.write(np.nextafter(weights, np.inf).tobytes())
    os.sync()


def checkpoints(top: Path) -> None:
    _write_checkpoints(top)
    near = [LEDGERD, "diff", "a", "b", "--rtol", "1e-6"]
    within, exact, theirs = interleave(
        5,
        Task(partial(sh, top, *near)),
        Task(partial(sh, top, *near[:4], codes=(1,))),
        Task(partial(sh, top, sys.executable, "-c", _ALLCLOSE, "a", "b")),
    )
    share("`diff --rtol` of two 1 GB checkpoints", within, "`numpy.allclose`", theirs, 3, 1.5)
    share("`diff` of them, with every weight reported", exact, "`numpy.allclose`", theirs, 3, 1.5)
    peak = max(peak_megabytes(near, top), peak_megabytes(near[:4], top, 1))
    size("the memory of either", peak, "MB", 500)

    masks = {"/**": {"rtol": 1e-6, "why": "noise"}}
    run = f"cp $(cat {top}/which) model"
    keys = {"run": run, "outputs": ["model"]}
    project = new_project(top / "p", near=keys | {"masks": masks}, plain=keys | {"run": f"{run} #"})

    def task(name: str, source: str) -> Task:
        def choose() -> None:
            (top / "which").write_text(str(top / source))
            forget()

        return Task(partial(sh, project, LEDGERD, "run", name), choose)

    task("near", "a").before()
    sh(project, LEDGERD, "run", "near")  # The reference.
    plain, same, other = interleave(3, task("plain", "a"), task("near", "a"), task("near", "b"))
    share("`run` of 1 GB, with the reference's bytes", same, "itself with no mask", plain)
    share("`run` of 1 GB, within tolerance of them", other, "itself with no mask", plain)


def small_arrays(top: Path) -> None:
    weights = np.random.default_rng(1).normal(size=300_000)
    np.save(top / "a.npy", weights)
    np.save(top / "b.npy", np.nextafter(weights, np.inf))
    (seconds,) = interleave(
        9, Task(partial(sh, top, LEDGERD, "diff", "a.npy", "b.npy", codes=(1,)))
    )
    size("`diff` of two arrays of 2.4 MB", median(seconds), "s", 1)
