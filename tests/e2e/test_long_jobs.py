"""examples/long with NumPy. `make torch` does the same with PyTorch."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from box import PROJECT
from long_job import a_forgotten_generator_is_found, three_stretches_are_replayed

WHEELS = PROJECT / ".venv/toolchains/wheels"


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
