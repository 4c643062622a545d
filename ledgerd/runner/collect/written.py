"""The files that a run wrote anywhere in its folder, whether or not it declares them."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ledgerd.runner.plan.sources import is_private
from ledgerd.store.blob import Blob
from ledgerd.system import scratch
from ledgerd.system.files import Found, is_inside

_ABSOLUTE = re.compile(r"""(?<![^\s=:'">])(?:/|~/|\$HOME/)[^\s'":;|&<>()]+""")
_END = 4096
# What ledgerd itself puts beside the run's folder.
_OWN = {"home", "stdout", "stderr", "passwd", "group", "hostname", "hosts"}
_NO_FILES = ("/dev", "/proc", "/sys")


class Written:
    """Made before the run starts. It also watches the paths elsewhere that `words` name."""

    def __init__(self, folder: Path, spare: Path, words: Iterable[str] = ()) -> None:
        """`spare` is a folder for files of its own."""
        self._folder, self._spare, self._named = folder, spare, _named_in(words, folder)
        self._before = {found.name: found.written for found in self._every()}
        self._ends = {path: _end_of(path) for path in self._named if os.path.isfile(path)}

    def files(self) -> list[Found]:
        new = (found for found in self._every() if self._before.get(found.name) != found.written)
        return [*map(self._own_part, new)]

    def _every(self) -> Iterator[Found]:
        yield from regular_files(self._folder, ".")
        for name in (
            set(os.listdir(self._spare)) - _OWN if self._folder.parent == self._spare else ()
        ):
            if name != self._folder.name and not name.startswith("added-"):
                for found in regular_files(self._spare, name):
                    yield Found(f"(above)/{found.name}", found.where, found.stat)
        for path in self._named:
            for found in regular_files(Path("/"), path):
                yield Found(f"(outside)/{found.name}", found.where, found.stat)

    def _own_part(self, found: Found) -> Found:
        """A file elsewhere outlasts the run, so one that it added to holds earlier runs' too."""
        size, end = self._ends.get(found.where, (0, b""))
        if not (0 < size < found.stat.st_size and _end_of(found.where, size) == (size, end)):
            return found
        added = self._spare / f"added-{self._named.index(found.where)}"
        Blob.of(found.path).part(size).save(added)
        return Found(found.name, str(added), added.stat())


def _end_of(path: str, size: int | None = None) -> tuple[int, bytes]:
    """The size, and the bytes just before it."""
    with suppress(OSError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size if size is None else size
        return size, os.pread(file.fileno(), min(size, _END), max(0, size - _END))
    return 0, b""


def regular_files(folder: Path, name: str) -> Iterator[Found]:
    """And links, at or below a path. `files.walk` refuses a folder that holds a socket."""
    paths = [str(folder / name)]
    for top, folders, names in os.walk(folder / name):
        folders[:] = [one for one in folders if not is_private(one)]
        paths += (f"{top}/{one}" for one in (*names, *folders))
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            found = os.lstat(path)
            if stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                yield Found(os.path.relpath(path, folder), path, found)


def _named_in(words: Iterable[str], folder: Path) -> list[str]:
    """But for a folder as wide as /tmp or the home, which other programs write in too."""
    texts = (text for word in words for text in (*_ABSOLUTE.findall(word), word))
    paths = (os.path.expanduser(re.sub(r"\A\$HOME/", "~/", text)) for text in texts)
    wide = [str(scratch.root()), str(folder), os.path.expanduser("~"), "/tmp", "/var/tmp"]
    return sorted(
        {
            path
            for path in map(os.path.normpath, filter(os.path.isabs, paths))
            if not any(is_inside(one, path) for one in wide)
            if not any(is_inside(path, one) for one in (*_NO_FILES, str(folder)))
        }
    )
