"""`outputs = "all"`: finds every file that a run wrote in its folder, and in its home."""

import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from ledgerd.formats.parts import Member, dump_manifest
from ledgerd.project import known_tools
from ledgerd.records.ids import sha256
from ledgerd.store.blob import Blob
from ledgerd.system import disk
from ledgerd.system.files import Found, is_inside, with_slashes

ABOVE = "(above)"
"""Starts the name of a file that is in the repository, and outside the project's folder."""

_NEVER = (".git", ".ledger", "__pycache__")
# File times come from a clock that may be one tick behind.
_TICK_NS = 20_000_000


class Area(Struct, frozen=True):
    """A run's folder or its home."""

    folder: str
    top: str
    """The highest folder that is the run's. For a project in a subfolder, its repository."""
    passed_over: frozenset[str] = frozenset()
    """What was lent to it, and what is another area's or ledgerd's."""
    is_home: bool = False

    is_users: bool = False
    """It is the user's own, and may have folders that nobody can list."""

    @property
    def _closed(self) -> list[type[OSError]]:
        return [PermissionError] if self.is_users else []

    def name_of(self, path: str) -> str:
        if is_inside(path, self.folder):
            return path[len(self.folder) + 1 :]
        return ABOVE + path[len(self.top) :]

    def every_file(self, start: str | None = None) -> Iterator[Found]:
        """Yield its files and links, or those at and below a path."""
        waiting = deque([start or self.top])
        while waiting:
            path = waiting.popleft()
            with suppress(FileNotFoundError, NotADirectoryError, *self._closed):
                found = disk.status(path, follow_symlinks=False)
                if stat.S_ISDIR(found.st_mode):
                    inner = (f"{path}/{name}" for name in os.listdir(path))
                    waiting += (one for one in inner if not self._is_passed_over(one))
                elif stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                    yield Found(self.name_of(path), path, found)

    def written_since(self, paths: Iterable[str], started_ns: int) -> list[Found]:
        """Return the files at and below the paths that a trace saw written, if they are new."""
        ours = {path for path in paths if self.holds(path)}
        tops = (path for path in ours if os.path.dirname(path) not in ours)
        every = {found.name: found for top in tops for found in self.every_file(top)}
        return [one for one in every.values() if one.stat.st_ctime_ns >= started_ns - _TICK_NS]

    def holds(self, path: str) -> bool:
        if not is_inside(path, self.top):
            return False
        while path != self.top and not self._is_passed_over(path):
            path = os.path.dirname(path)
        return path == self.top

    def _is_passed_over(self, path: str) -> bool:
        if with_slashes(path) in self.passed_over or path.rpartition("/")[2] in _NEVER:
            return True
        return self.is_home and known_tools.is_cache_or_store(f"~/{self.name_of(path)}")


def products_id(members: Iterable[Member]) -> str:
    """Return a hash of the products' bytes. It has no names, since those may hold a time."""
    products = (one for one in members if known_tools.is_product(one.path))
    return sha256(dump_manifest(sorted(one._replace(path="") for one in products)))


class OwnPaths:
    """Writes a run's own folders as placeholders in its logs, since no two runs have the same."""

    def __init__(self, placeholders: Mapping[str, str], spare: Path) -> None:
        """`placeholders` has one for each path. `spare` is a folder for the copies."""
        self._texts = {os.fsencode(k): v.encode() for k, v in placeholders.items() if k.strip("/")}
        paths = b"|".join(map(re.escape, sorted(self._texts, key=len, reverse=True)))
        # A path may follow an option, as in -I, or a colour.
        self._path = re.compile(rb"(?:(?<![\w.-])|(?<=-[A-Za-z])|(?<=\dm))(?:%b)(?![\w-])" % paths)
        self._spare = spare

    def out_of(self, log: Found) -> Found:
        """Return the log, or a copy of it that has the placeholders."""
        if not (stat.S_ISREG(log.stat.st_mode) and Blob.of(log.path).holds(self._texts)):
            return log
        copy = self._spare / f"log-{sha256(os.fsencode(log.where))[:16]}"
        with log.path.open("rb") as lines, copy.open("wb") as file:
            file.writelines(self._path.sub(lambda m: self._texts[m[0]], line) for line in lines)
        copy.chmod(stat.S_IMODE(log.stat.st_mode) | stat.S_IRUSR)
        return Found(log.name, str(copy), copy.stat())
