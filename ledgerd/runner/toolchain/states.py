"""The state of a path today, in a form that is the same on any host with the same software."""

import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from ledgerd.records.ids import sha256
from ledgerd.records.model import ABSENT
from ledgerd.runner.toolchain.accounted import Accounted
from ledgerd.runner.toolchain.listing import Entry, How, as_path, as_text
from ledgerd.runner.toolchain.memory import Memory
from ledgerd.runner.toolchain.programs import SearchPath
from ledgerd.runner.toolchain.stores import text_of
from ledgerd.runner.toolchain.stores.conda import CondaEnvironment
from ledgerd.runner.toolchain.stores.python import is_bookkeeping
from ledgerd.runner.trace_listing import Places
from ledgerd.system import disk
from ledgerd.system.files import with_slashes

UNREADABLE, MD5 = "unreadable", "md5:"
CHANGING = "as it was earlier in the run"
"""The state of what someone else changed during a run. No later state is like it."""
SMALL = 1 << 16


class Contents:
    """Hashes files, less what only says where they were installed."""

    def __init__(self, places: Places, memory: Memory) -> None:
        self._places, self._memory = places, memory
        self._condas: dict[str, CondaEnvironment | None] = {"": None, "/": None}

    def state(self, path: str, is_md5: bool = False, listed: str = "") -> str:
        """Return a file's digest, or what it is instead. `listed` is taken for it unread."""
        try:
            found = disk.status(path)
            if not stat.S_ISREG(found.st_mode):
                return _kind_of(found)
            work = partial(self._digest, path, found.st_size, is_md5)
            digest = self._memory.digest(found, is_md5, work, listed)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return ABSENT
        except OSError:
            return UNREADABLE
        return f"{digest} x" if found.st_mode & stat.S_IXUSR else digest

    def _digest(self, path: str, size: int, is_md5: bool) -> str:
        digest = hashlib.md5(usedforsecurity=False) if is_md5 else hashlib.sha256()
        with open(path, "rb", buffering=0) as file:
            digest.update(start := file.read(SMALL))
            while chunk := file.read(1 << 18):
                digest.update(chunk)
        if is_md5:
            return MD5 + digest.hexdigest()
        conda = self.conda_above(os.path.dirname(path))
        if conda and digest.hexdigest() in conda.as_packaged:
            return conda.as_packaged[digest.hexdigest()]
        if size <= SMALL and is_bookkeeping(path):
            return sha256(os.fsencode(self._places.portable_in(os.fsdecode(start))))
        if size <= SMALL and start.startswith(b"#!"):
            first, line_end, rest = os.fsdecode(start).partition("\n")
            return sha256(os.fsencode(self._places.portable_in(first) + line_end + rest))
        return digest.hexdigest()

    def conda_above(self, folder: str) -> CondaEnvironment | None:
        """Return the conda environment that holds a folder, if any."""
        way, folder = [], with_slashes(folder)
        while folder not in self._condas:
            way.append(folder)
            if CondaEnvironment.is_at(folder):
                self._condas[folder] = CondaEnvironment(folder)
            else:
                folder = folder.rpartition("/")[0]
        self._condas |= dict.fromkeys(way, self._condas[folder])
        return self._condas[folder]


class States:
    """Says what a run would find today for each entry of a listing."""

    def __init__(
        self, places: Places, memory: Memory, accounted: Accounted, search: SearchPath
    ) -> None:
        self._places, self._memory, self._accounted = places, memory, accounted
        self._search, self.contents = search, Contents(places, memory)

    def path_of(self, entry: Entry) -> str:
        return self._places.actual(as_path(entry.path))

    def of(self, entry: Entry) -> str:
        path = self.path_of(entry)
        match entry.how:
            case How.FILE:
                return self.contents.state(path, entry.state.startswith(MD5))
            case How.PRESENCE | How.SIZE:
                state = self._presence(path, entry.how is How.SIZE)
                is_new = entry.state == ABSENT != state
                return ABSENT if is_new and self._accounted.is_tracked(path) else state
            case How.FOLDER if self._accounted.is_in_project(path) or entry.written:
                return self._of_folder(entry)
            case How.FOLDER:
                return self._memory.answer(f"in {path}", lambda: (self._of_folder(entry), [path]))
            case How.ON_PATH:
                found = self._search.program(as_path(entry.path))
                is_tracked = found and entry.state == ABSENT and self._accounted.is_tracked(found)
                return self._spelt(found) if found and not is_tracked else ABSENT
            case How.LIBRARIES:
                question = f"libraries {of_names(entry.names)}"
                return self._memory.answer(question, lambda: (_libraries(path, entry), [path]))

    def names_in(self, entry: Entry) -> list[str]:
        """Return what counts of a folder's names today. Raise OSError."""
        folder, accounted = self.path_of(entry).rstrip("/"), self._accounted
        known, written = set(entry.names), set(entry.written)
        paths = {as_text(name): f"{folder}/{name}" for name in os.listdir(folder or "/")}
        return sorted(
            name
            for name, path in paths.items()
            if not (name in written or accounted.is_unlisted(path))
            if name in known or not accounted.is_tracked(path)  # `git add` changes nothing.
        )

    def _spelt(self, path: str) -> str:
        return as_text(self._places.portable(path, is_exact=False))

    def _of_folder(self, entry: Entry) -> str:
        try:
            return of_names(self.names_in(entry))
        except OSError:
            path = self.path_of(entry)
            # Whether a tracked folder is there at all is for the source to say.
            if self._accounted.is_in_project(path) and not os.path.lexists(path):
                return of_names([])
            return self._presence(path, False)

    def _presence(self, path: str, with_size: bool) -> str:
        try:
            found = os.lstat(path)
        except (OSError, ValueError):
            return ABSENT
        with suppress(OSError):
            if stat.S_ISLNK(found.st_mode):
                return f"a link to {self._spelt(os.readlink(path))}"
        is_sized = with_size and stat.S_ISREG(found.st_mode)
        return f"{_kind_of(found)} of {found.st_size} bytes" if is_sized else _kind_of(found)


def _kind_of(found: os.stat_result) -> str:
    if stat.S_ISREG(found.st_mode):
        return "a program" if found.st_mode & stat.S_IXUSR else "a file"
    return "a folder" if stat.S_ISDIR(found.st_mode) else "a special file"


def of_names(names: Iterable[str]) -> str:
    return sha256("/".join(names).encode())[:32]


def _libraries(cache_file: str, entry: Entry) -> str:
    """Only those that the run asked for, since any library that is installed changes the file."""
    wanted, texts = set(entry.names), text_of(cache_file).split("\0")
    paths = (text for text in texts if text[:1] == "/" and text.rpartition("/")[2] in wanted)
    return of_names(sorted(map(as_text, paths)))
