"""Tells installations of ledgerd apart, for what must not outlast the code that made it."""

import hashlib
import os
from collections.abc import Iterator
from functools import cache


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
