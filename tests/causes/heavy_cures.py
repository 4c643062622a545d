"""The cures for tools that are slow or large. Run by `make cures`."""

import pytest
from curing import EPOCH, Case, assert_cured

TORCH = (
    'python -c "import torch; %s; '
    "torch.save(torch.stack([torch.randn(400000).sum() for _ in range(40)]), 'out')\""
)
GO = {"go.mod": "module m\ngo 1.21", "m.go": "package main\nfunc main() {}"}
RUST = {
    "Cargo.toml": '[package]\nname = "m"\nversion = "0.1.0"\nedition = "2021"',
    "src/main.rs": "fn main() {}",
}
REMAP = '--remap-path-prefix="$PWD"=.'
DATE = "--date=2020-01-01T00:00:00Z"
WHEEL = {"pyproject.toml": '[project]\nname = "m"\nversion = "1"', "src/m.py": ""}
PLOT = (
    'MPLCONFIGDIR=$HOME python -c "from matplotlib import figure, rcParams; %s; '
    "it = figure.Figure(); it.add_subplot().plot([1]); it.savefig('out', format='%s')\""
)
SALT = "rcParams['svg.hashsalt'] = 'x'"
CASES = {
    "wheel": Case(
        "clock file-times",
        f"{{|{EPOCH}}} python -c \"from setuptools import build_meta as b; b.build_wheel('.')\"",
        "m-1-py3-none-any.whl",
        WHEEL,
    ),
    "matplotlib-date": Case("clock", f"{{|{EPOCH}}} {PLOT % ('1', 'pdf')}"),
    "matplotlib-ids": Case("entropy", f"{EPOCH} {PLOT % ('{1|' + SALT + '}', 'svg')}"),
    "jar-times": Case("clock timezone file-times", f"jar --create {{|{DATE}}} --file out d/a"),
    "rustc": Case("folder", f"rustc -g {{|{REMAP}}} -o out src/main.rs", files=RUST),
    "cargo": Case(
        "folder", f"{{|RUSTFLAGS={REMAP}}} cargo build --offline", "target/debug/m", RUST
    ),
    "go": Case("folder", "{go build|go build -trimpath} -o out", files=GO),
    "numpy-threads": Case(
        "cpus",
        '{|OPENBLAS_NUM_THREADS=1} python -c "import numpy as np; '
        "x = np.random.default_rng(0).normal(size=(9, 10**5)); "
        "np.save('out.npy', [row @ row for row in x])\"",
        "out.npy",
    ),
    "torch-seed": Case("entropy", TORCH % "{1|torch.manual_seed(0)}"),
    "torch-threads": Case("cpus", TORCH % "torch.manual_seed(0); {1|torch.set_num_threads(1)}"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cure_works(empty, name):
    assert_cured(empty, CASES[name], "jar", "cargo")
