import os
import subprocess

import pytest
from box import PROJECT, need

WINDOWS = PROJECT / ".venv/windows"


@pytest.fixture(scope="session")
def wine_variables():
    """Those of a Wine that has Windows Python. Its server stays up, since it is slow to start."""
    if not (WINDOWS / ".installed").exists():
        pytest.skip("`make windows` sets Wine up")
    said = subprocess.check_output(["sh", "-c", f". '{WINDOWS}/variables'; env -0"], env={})
    found = dict(one.split("=", 1) for one in os.fsdecode(said).split("\0")[:-1])
    del found["PWD"]
    return found


@pytest.fixture
def compile_for_windows(empty):
    need("wine", "x86_64-w64-mingw32-gcc")

    def build(name, source, *options):
        headers = "#include <windows.h>\n#include <stdio.h>\n"
        words = ["-s", "-x", "c", "-", "-o", name, *options]
        empty.sh("x86_64-w64-mingw32-gcc", *words, input=headers + source)

    return build
