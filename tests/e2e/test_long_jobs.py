"""examples/long with NumPy. `make torch` does the same with PyTorch."""

import re
import shutil
import subprocess
import sys
import time
import zipfile

import pytest
from box import PROJECT
from sources import add, commit

WHEELS = PROJECT / ".venv/toolchains/wheels"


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


def test_three_stretches_are_replayed(empty):
    three_stretches_are_replayed(empty, "numpy_job.py")


def test_a_forgotten_generator_is_found(empty):
    a_forgotten_generator_is_found(empty, "numpy_job.py")


def test_a_reviewer_builds_an_environment_from_the_bundle_alone(box):
    if not WHEELS.exists():
        pytest.skip("`make tools` fetches the wheels")
    box.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS)}
    reviewer, bare = box.another("reviewer"), box.outside / "bare"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare], check=True)
    box.sh("sh", "-ec", f"{sys.executable} -m venv ../own; ../own/bin/pip install numpy")
    box.env["PATH"] = f"{box.top}/own/bin:{box.env['PATH']}"
    shutil.copy(PROJECT / "examples/long/numpy_job.py", box.path)
    outputs = {"model": "out/epoch-20.npz", "loss": {"from": "stdout", "pattern": r"loss (\S+)"}}
    keys = {"inputs": ["numpy_job.py"], "outputs": outputs, "each": {"steps": [5, 9]}}
    box.declare(["python", "numpy_job.py", "--steps", "{steps}"], trace=True, **keys)
    box.cli("certify", "p", "--gap=0")
    table = box.cli("table", "--current", "--column", "loss=loss").stdout
    assert len(re.findall(r"\| p \| \d \| [\d.]+ \| certified \|\n", table)) == 2
    box.cli("export", "p", "--bundle", reviewer.path / "paper.zip")

    with zipfile.ZipFile(reviewer.path / "paper.zip") as bundle:
        page, pins = (bundle.read(name).decode() for name in ("README.md", "requirements.txt"))
    assert re.fullmatch(r"numpy==[\d.]+\n", pins)
    assert f"Python {sys.version_info.major}.{sys.version_info.minor}" in page
    reviewer.env["PATH"] = f"{bare}/bin:{reviewer.env['PATH']}"
    said = reviewer.cli("reproduce", "paper.zip", "--yes", code=2).stdout
    assert ("python: numpy" in said, f"pip install {pins}" in said) == (True, True)
    install = re.search("```text\n(.*?)```", page, re.DOTALL)[1]
    script = f"unzip -q paper.zip\n{install}ledgerd reproduce paper.zip --yes"
    assert "reproduced: 2 rows, in 2 steps" in reviewer.sh("bash", "-ec", script).stdout
