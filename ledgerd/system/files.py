"""Finds and hashes files. Paths are relative to a base folder, and sorted bytewise.

Commands and file names are UTF-8, or one subject would be other bytes in another locale.
"""

import errno
import hashlib
import locale
import os
import posixpath
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from threading import Event
from typing import NamedTuple, TextIO

from ledgerd.base.errors import Problem
from ledgerd.system import IS_LINUX, IS_WINDOWS, NAME, cores, disk
from ledgerd.system.process_control import holding_stops
from ledgerd.system.windows.rules import as_program, cannot_hold

LARGE = 4 << 20
"""Worth a thread."""

SMALL = 1 << 15
"""Worth reading whole."""

Skip = Callable[[str], bool]

_MAX_DEPTH = 200
_IS_UTF8 = sys.getfilesystemencoding() == "utf-8"
_BUFFER = 1 << 18


class Hashed(NamedTuple):
    sha256: str
    size: int


class BadFile(Exception):
    """A file that cannot be an input or an output. The message names it and says why."""

    def __init__(self, message: str, name: str | None = None) -> None:
        super().__init__(message)
        self.name = name


class Found(NamedTuple):
    name: str
    where: str
    stat: os.stat_result

    @property
    def path(self) -> Path:
        return Path(self.where)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.stat.st_mode)

    @property
    def written(self) -> tuple[int, int, int]:
        """Return what changes when the file is written. Not ctime, which chmod and ln change."""
        return self.stat.st_ino, self.stat.st_mtime_ns, self.stat.st_size


class FileSystem:
    """This host's files. A commit can stand in for it, so that it need not be written out."""

    def stat(self, path: str | Path, follow: bool = True) -> os.stat_result:
        return disk.status(path, follow_symlinks=follow)

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def hash_some(self, every: Iterable[Found]) -> dict[str, Hashed]:
        """Return the hashes of those files that are worth hashing together, by `where`."""
        large = (f for f in every if f.stat.st_size >= LARGE and stat.S_ISREG(f.stat.st_mode))
        return hash_together([found.where for found in large])

    def mode(self, path: str | Path, follow: bool = True) -> int:
        """Return a path's mode, or 0 if there is nothing."""
        try:
            return self.stat(path, follow).st_mode
        except (OSError, ValueError):
            return 0


class WithPrograms(FileSystem):
    """This host's files, where it keeps no executable bit and these are known to have one."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._programs = set(map(normal, paths))

    def stat(self, path: str | Path, follow: bool = True) -> os.stat_result:
        found = super().stat(path, follow)
        return as_program(found) if normal(path) in self._programs else found


DISK = FileSystem()
STEADY_TIME = 946_684_800
"""For a file that has no time of its own, since a program may read it. Zip needs 1980 or later."""


def above(name: str) -> list[str]:
    """Return the folders that hold a relative name, from the top down, and then the name."""
    parts = name.split("/")
    return ["/".join(parts[: n + 1]) for n in range(len(parts))]


def with_slashes(path: str | Path) -> str:
    return str(path).replace(os.sep, "/")


def normal(path: str | Path) -> str:
    """Return a path with no `.` or `..` that it can do without, and with `/` on every system."""
    return with_slashes(os.path.normpath(path))


def relative(path: str | Path, start: str | Path) -> str:
    """Return a path as a name from a folder. One on another drive stays as it is."""
    with suppress(ValueError):
        return with_slashes(os.path.relpath(path, start))
    return normal(path)


def require_holdable(names: Iterable[str]) -> None:
    """Raise BadFile if files of these names, in one folder, would not be as they are named."""
    folded: dict[str, str] = {}
    for name in () if IS_LINUX else (one for path in names for one in above(path)):
        if IS_WINDOWS and cannot_hold(name):
            raise BadFile(f"{name!r} is not a name that {NAME} can hold", name)
        first = folded.setdefault(name.lower(), name)
        if first != name:
            raise BadFile(f"{first!r} and {name!r} differ only in case, so {NAME} has one", name)


def is_inside(path: str, folder: str) -> bool:
    """Return whether a path is this folder, or lies below it, going by its text alone."""
    if IS_WINDOWS:
        path, folder = with_slashes(path), with_slashes(folder)
    return folder in (path, ".") or path.startswith(folder.rstrip("/") + "/")


def overlap(a: str, b: str) -> bool:
    return is_inside(a, b) or is_inside(b, a)


def has_wildcard(pattern: str) -> bool:
    return re.search(r"[*?[]", pattern) is not None


def inside(path: str) -> str:
    """Return a path in its plain form. Raise BadFile if it leaves the run's folder."""
    plain = posixpath.normpath(path)
    if (
        plain.startswith("/")
        or os.path.splitdrive(path)[0]
        or ".." in with_slashes(path).split("/")
    ):
        raise BadFile(f"{path!r} leaves the run's folder")
    return plain


def look(path: str | Path, name: str, follow: bool = True, on: FileSystem = DISK) -> Found:
    """Return the file, folder or link at `path`, known as `name`. Otherwise raise BadFile."""
    try:
        found = on.stat(path, follow)
    except OSError as error:
        raise _unreadable(name, path, error) from error
    if stat.S_IFMT(found.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        kind = "a FIFO" if stat.S_ISFIFO(found.st_mode) else "a socket or device"
        raise BadFile(f"{name!r} is {kind}, not a file or folder", name)
    return Found(name, str(path), found)


def walk(
    top: Found, follow: bool, skip: Skip, *above: Found, on: FileSystem = DISK
) -> Iterator[Found]:
    """Yield `top`, and then everything in it. Raise BadFile at what cannot be used."""
    _check_no_loop(top, above)
    yield top
    for name, path in _children(top, on):
        if skip(name):
            continue
        found = look(path, name, follow, on)
        if found.is_folder or len(above) == _MAX_DEPTH:  # There even a file is too deep.
            yield from walk(found, follow, skip, *above, top, on=on)
        else:
            yield found


def unusable(top: Found, skip: Skip, *above: Found) -> Iterator[BadFile]:
    """Yield all that would stop a `walk` which follows links, or the hashing of what it finds."""
    for name, path in _children(top):
        try:
            if not skip(name):
                found = look(path, name)
                _check_no_loop(found, (*above, top))
                if not os.access(path, os.R_OK):
                    raise BadFile(f"{name!r} cannot be read", name)
                yield from unusable(found, skip, *above, top)
        except BadFile as error:
            yield BadFile(str(error), name)


def expand(
    base: Path, pattern: str, is_input: bool, skip: Skip, on: FileSystem = DISK
) -> list[str]:
    """Return the names that a pattern matches. A name that exists is taken literally.

    For an input, `**` follows links and wildcards pass over dot files. For an output, neither.
    """
    if on.mode(base / pattern, follow=False):
        return [pattern]

    def descend(here: Found, segments: list[str], *above: Found) -> Iterator[str]:
        segment, *rest = segments
        if segment == "**":
            _check_no_loop(here, above)
            yield from descend(here, rest or ["*"])
        for name, where in _children(here, on):
            last = name.rpartition("/")[2]
            hidden = is_input and last.startswith(".") and not segment.startswith(".")
            if hidden or not _fits(last, segment) or (has_wildcard(segment) and skip(name)):
                continue
            if not rest and segment != "**":
                yield name
            elif stat.S_ISDIR(on.mode(where, follow=is_input or segment != "**")):
                onward = segments if segment == "**" else rest
                yield from descend(look(where, name, on=on), onward, *above, here)

    return sorted(set(descend(look(base, ".", on=on), pattern.split("/"))), key=os.fsencode)


def matches(name: str, pattern: str) -> bool:
    """Return whether `expand` would find this name as an output, if it existed."""

    def fit(names: list[str], segments: list[str]) -> bool:
        if not (names and segments):
            return not (names or segments)
        here = _fits(names[0], segments[0])
        if segments[0] == "**":
            return fit(names, segments[1:] or ["*"]) or (here and fit(names[1:], segments))
        return here and fit(names[1:], segments[1:])

    return fit(name.split("/"), pattern.split("/"))


def hash_file(path: str | os.PathLike[str], give_up: Event | None = None) -> Hashed:
    """Return a file's SHA-256 and size. Raise OSError, also once `give_up` is set."""
    digest, size = hashlib.sha256(), 0
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(_BUFFER):
            if give_up and give_up.is_set():
                raise InterruptedError
            digest.update(chunk)
            size += len(chunk)
    return Hashed(digest.hexdigest(), size)


def read_exactly(path: str, size: int) -> bytes | None:
    """Return a small file's bytes, or None if it has another size by now, or cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read(size + 1)
    except OSError:
        return None
    return data if len(data) == size else None


def hash_together(paths: Sequence[str]) -> dict[str, Hashed]:
    """Hash files on several threads. Any that the answer lacks are left to the caller."""
    if len(paths) < 2:
        return {}
    done: dict[str, Hashed] = {}
    give_up = Event()

    def work(path: str) -> None:
        with suppress(OSError, MemoryError):
            done[path] = hash_file(path, give_up)

    pool = ThreadPoolExecutor(cores.available())
    # A stop that lands inside the pool's own locking is lost, or hangs it.
    with holding_stops() as let_stops_in:
        try:
            with suppress(RuntimeError):  # A limit on threads must not fail a good run.
                futures = [pool.submit(work, path) for path in paths]
                while wait(futures, 0.05).not_done:
                    let_stops_in()
        finally:
            give_up.set()
            pool.shutdown(cancel_futures=True)
    return done


def hashed(found: Found) -> Hashed:
    """Return the hash of a file, or of a link's text. Raise BadFile if it cannot be read."""
    if stat.S_ISLNK(found.stat.st_mode):
        target = link_text(found.path)
        return Hashed(hashlib.sha256(target).hexdigest(), len(target))
    try:
        return hash_file(found.where)
    except OSError as error:
        raise _unreadable(found.name, found.where, error) from error


def link_text(path: Path) -> bytes:
    return os.fsencode(os.readlink(path))


def below(name: str, top: str) -> str:
    """Return `name` as seen from the folder `top`."""
    return name if top == "." else name[len(top) + 1 :]


def _unreadable(name: str, path: str | Path, error: OSError) -> Exception:
    if disk.is_hosts_fault(error):
        return OSError(error.errno, error.strerror, name)
    cause = f"cannot be read: {error.strerror}"
    if error.errno == errno.ELOOP:
        cause = "is a link loop"
    elif error.errno in (errno.ENOENT, errno.ENOTDIR):
        cause = "is a link to nothing" if os.path.islink(path) else "does not exist"
    return BadFile(f"{name!r} {cause}", name)


def _fits(name: str, segment: str) -> bool:
    return name == segment or fnmatchcase(name, segment)


def _check_no_loop(folder: Found, above: tuple[Found, ...]) -> None:
    if len(above) > _MAX_DEPTH:
        raise BadFile(f"{above[0].name!r} has folders nested over {_MAX_DEPTH} deep")
    if folder.is_folder and any(os.path.samestat(folder.stat, outer.stat) for outer in above):
        cause = "is a link loop: it leads back to a folder that holds it"
        raise BadFile(f"{folder.name!r} {cause}", folder.name)


def _children(folder: Found, on: FileSystem = DISK) -> list[tuple[str, str]]:
    try:
        names = sorted(on.names(folder.where), key=os.fsencode) if folder.is_folder else []
    except OSError as error:
        raise _unreadable(folder.name, folder.where, error) from error
    require_utf8(names)
    prefix = "" if folder.name == "." else folder.name + "/"
    return [(prefix + name, f"{folder.where}/{name}") for name in names]


def ensure_utf8() -> None:
    """Start the program again unless it uses UTF-8. Python chooses its encoding as it starts."""
    if not _IS_UTF8:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def require_utf8(texts: Iterable[str]) -> None:
    """Raise Problem if a text needs UTF-8, in a program that imported ledgerd without it."""
    if _IS_UTF8:
        return
    for text in texts:
        if not text.isascii():
            cause = f"this Python takes {text!a} for {sys.getfilesystemencoding()}, and not UTF-8"
            raise Problem(f"{cause}. Start it with PYTHONUTF8=1.")


def terminal_encoding(stream: TextIO) -> str:
    """Return what to print in. A terminal takes its locale's, whatever Python's own is."""
    usual = "utf-8" if IS_WINDOWS else locale.getencoding()
    wanted = stream.encoding if "PYTHONIOENCODING" in os.environ else usual
    return "utf-8" if wanted in ("ascii", "ANSI_X3.4-1968") else wanted
