"""Spot checks of examples/long, for either of its jobs."""

import re
import shutil
import sys
import time

from box import PROJECT
from sources import add, commit


def record(box, job, *options):
    """Record the job once, and declare its step. Return the glob of its checkpoints."""
    shutil.copytree(PROJECT / "examples/long", box.path, dirs_exist_ok=True)
    commit(box)
    words, ending = [sys.executable, job, *options], "pt" if "torch" in job else "npz"
    add(box, words, "--once", name="train", code=2)
    keys = {"extends": "train", "inputs": ["...", "{checkpoint}"], "trace": True}
    words += ["--resume", "{checkpoint}", "--until", "{to}"]
    box.declare(words, "resume", outputs={"next": f"out/epoch-{{to}}.{ending}"}, **keys)
    return ["conform", "train", "resume", "--chain", f"out/epoch-*.{ending}"]


def three_stretches_are_replayed(box, job, *options):
    """Return their time as a share of the run's."""
    began = time.monotonic()
    words = record(box, job, *options)
    recorded = time.monotonic()
    done = box.json(*words, "--sample", "3")
    share = (time.monotonic() - recorded) / (recorded - began)
    logs = [box.cli("get", f"{run['id']}:stdout").stdout for run in done["runs"]]
    assert [log.count("epoch") for log in logs] == [1, 1, 1]
    assert "3 of 19 stretches replayed" in box.cli("table").stdout
    return share


def a_forgotten_generator_is_found(box, job):
    said = box.cli(*record(box, job, "--forget", "--steps", "5", "--until", "4"), code=1).stdout
    assert re.match(r"differs: a load first parts from run \w+ \(train\) at stretch 1;", said)
