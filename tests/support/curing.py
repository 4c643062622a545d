"""Applies a cure, as ledgerd words it, to the real tool."""

import os
import re
from typing import NamedTuple

from box import PROJECT, need

EPOCH = "SOURCE_DATE_EPOCH=315532800"


class Case(NamedTuple):
    factors: str
    script: str
    """Each `{before|after}` is the text without the cure, and with it."""
    output: str = "out"
    files: dict[str, str] = {}  # noqa: RUF012
    workdir: str = "fresh"

    def side(self, number):
        return re.sub(r"\{([^{}|]*)\|([^{}]*)\}", rf"\{number}", self.script)


def assert_cured(box, case, *programs):
    box.env["PATH"] += f":{PROJECT}/.venv/tools/bin"
    box.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    need(*programs)
    for name, text in ({"d/a": "a", "d/b": "b", "d/c": "c"} | case.files).items():
        box.write(name, text)
    words = [
        "check",
        "--gap=0",
        "-o",
        case.output,
        *(f"--factor={f}" for f in case.factors.split()),
    ]
    words += ["--workdir", case.workdir]
    said = box.json(*words, "--", "sh", "-ec", case.side(1), code=1)
    assert said["sensitive_to"], said["not_tested"]
    cures = [cure for each in said["cures"].values() for cure in each]
    for cure in cures:
        told = re.findall("`(.*?)`", cure)
        applied = [text for text in told if text in case.side(2) and text not in case.side(1)]
        assert applied, cure
        assert applied == told or " or " in cure, cure
    cured = box.json(*words, "--", "sh", "-ec", case.side(2))
    assert cured["varied"] == case.factors.split(), cured["not_tested"]
