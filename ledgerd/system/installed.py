"""Debian's packages. A host that has no dpkg has none.

The files of the project's hooks/, ledger/ and systemd/ folders.

Tells installations of ledgerd apart, for what must not outlast the code that made it.
"""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

_AT_ONCE = 2000


def package_versions(names: Collection[str]) -> dict[str, str]:
    """Of those that are installed."""
    form = "--showformat=${db:Status-Status} ${Package} ${Version}\n"
    rows = (line.split(" ") for line in _ask_dpkg(["--show", form], list(names)))
    return {row[1]: row[2] for row in rows if row[0] == "installed"}


def package_owners(paths: Collection[str]) -> dict[str, str]:
    """The package of each file that has one."""
    # A package may list /bin/sh, which is /usr/bin/sh once links are followed.
    spellings = {path.removeprefix("/usr"): path for path in paths} | {p: p for p in paths}
    patterns = [re.sub(r"[*?[\\]", r"\\\g<0>", path) for path in spellings]
    lines = (
        re.fullmatch(r"([^\s:,]+)(?:[:,]\S.*?|, .*?)?: (/.*)", x)
        for x in _ask_dpkg(["-S"], patterns)
    )
    return {spellings[m[2]]: m[1] for m in lines if m and m[2] in spellings}


def _ask_dpkg(options: list[str], words: list[str]) -> Iterator[str]:
    for start in range(0, len(words) if shutil.which("dpkg-query") else 0, _AT_ONCE):
        line = ["dpkg-query", *options, "--", *words[start : start + _AT_ONCE]]
        done = subprocess.run(line, env=os.environ | {"LC_ALL": "C"}, capture_output=True)
        yield from os.fsdecode(done.stdout).splitlines()


_PACKAGE = Path(__file__).resolve().parent.parent


def shipped_file(name: str) -> str:
    # A wheel carries them inside the package. An editable install leaves them beside it.
    inside = _PACKAGE / "shipped"
    return ((inside if inside.is_dir() else _PACKAGE.parent) / name).read_text("utf-8")


@cache
def fingerprint() -> str:
    """Not the version, which stays the same between two installs from Git."""
    package = os.path.dirname(os.path.dirname(__file__))
    return hashlib.sha256(repr(sorted(_sources(package))).encode()).hexdigest()


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry.path, (found := entry.stat()).st_size, found.st_ctime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)
