"""What is installed on this host: Debian's packages, if it has dpkg, and ledgerd itself."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Collection
from functools import cache
from pathlib import Path

from ledgerd.system import disk

_PACKAGE = Path(__file__).resolve().parent.parent


def package_versions(names: Collection[str]) -> dict[str, str]:
    """Return the version of each of these packages that is installed."""
    if not (names and shutil.which("dpkg-query")):
        return {}
    form = "--showformat=${db:Status-Status} ${Package} ${Version}\n"
    line = ["dpkg-query", "--show", form, "--", *names]
    done = subprocess.run(line, env=os.environ | {"LC_ALL": "C"}, capture_output=True)
    rows = (line.split(" ") for line in os.fsdecode(done.stdout).splitlines())
    return {row[1]: row[2] for row in rows if row[0] == "installed"}


def shipped_file(name: str) -> str:
    """Return the text of a file in the project's hooks/, ledger/ or systemd/ folder."""
    # A wheel carries them inside the package. An editable install leaves them beside it.
    inside = _PACKAGE / "shipped"
    return ((inside if inside.is_dir() else _PACKAGE.parent) / name).read_text("utf-8")


@cache
def fingerprint() -> str:
    """Return what tells this installation from others. Two from Git may have one version."""
    found = ((str(path), disk.status(path)) for path in _PACKAGE.rglob("*.py"))
    sources = sorted((path, one.st_size, one.st_ctime_ns) for path, one in found)
    return hashlib.sha256(repr(sources).encode()).hexdigest()
