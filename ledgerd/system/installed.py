"""What is installed on this host: Debian's packages, if it has dpkg, and ledgerd itself."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

_AT_ONCE = 2000
_OWNED = re.compile(r"([^\s:,]+)(?:[:,]\S.*?|, .*?)?: (/.*)")
_PACKAGE = Path(__file__).resolve().parent.parent


def package_versions(names: Collection[str]) -> dict[str, str]:
    """Return the version of each of these packages that is installed."""
    form = "--showformat=${db:Status-Status} ${Package} ${Version}\n"
    rows = (line.split(" ") for line in _ask_dpkg(["--show", form], list(names)))
    return {row[1]: row[2] for row in rows if row[0] == "installed"}


def package_owners(paths: Collection[str]) -> dict[str, str]:
    """Return the package of each file that has one."""
    # A package may list /bin/sh, which is /usr/bin/sh once links are followed.
    spellings = {path.removeprefix("/usr"): path for path in paths} | {p: p for p in paths}
    patterns = [re.sub(r"[*?[\\]", r"\\\g<0>", path) for path in spellings]
    found = map(_OWNED.fullmatch, _ask_dpkg(["-S"], patterns))
    return {spellings[m[2]]: m[1] for m in found if m and m[2] in spellings}


def _ask_dpkg(options: list[str], words: list[str]) -> Iterator[str]:
    if not shutil.which("dpkg-query"):
        return
    for start in range(0, len(words), _AT_ONCE):
        line = ["dpkg-query", *options, "--", *words[start : start + _AT_ONCE]]
        done = subprocess.run(line, env=os.environ | {"LC_ALL": "C"}, capture_output=True)
        yield from os.fsdecode(done.stdout).splitlines()


def shipped_file(name: str) -> str:
    """Return the text of a file in the project's hooks/, ledger/ or systemd/ folder."""
    # A wheel carries them inside the package. An editable install leaves them beside it.
    inside = _PACKAGE / "shipped"
    return ((inside if inside.is_dir() else _PACKAGE.parent) / name).read_text("utf-8")


@cache
def fingerprint() -> str:
    """Return what tells this installation from others. Two from Git may have one version."""
    found = ((str(path), path.stat()) for path in _PACKAGE.rglob("*.py"))
    sources = sorted((path, one.st_size, one.st_ctime_ns) for path, one in found)
    return hashlib.sha256(repr(sources).encode()).hexdigest()
