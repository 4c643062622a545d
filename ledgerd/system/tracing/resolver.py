"""Follows a path as the kernel is about to for a traced thread, and tells the links on the way."""

import errno
import os
import re
from stat import S_IFDIR, S_ISDIR, S_ISLNK
from typing import NamedTuple

from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.calls import Arguments, Call

_MOST_LINKS, _MOST_FOLDERS, _LONGEST_NAME = 40, 10_000, 255
_SELF = re.compile(r"/proc/(thread-)?self(?=/|\Z)")


class Found(NamedTuple):
    path: str
    """Where it leads, or would if all its folders were there."""
    mode: int
    """Zero if nothing is there."""
    links: tuple[str, ...] = ()
    left: tuple[str, ...] = ()
    """The folders that `..` led out of, which must be there too."""

    @property
    def is_personal(self) -> bool:
        """Whether the same name may lead elsewhere for another process, or a moment later."""
        return any(path.startswith("/proc/") for path in (self.path, *self.links))


_ROOT = Found("/", S_IFDIR)


class Resolver:
    def __init__(self, root: str = "") -> None:
        self.root = root
        """What to put before a path of the run's, for the tracer to reach the same file."""
        self._folders: dict[str, Found] = {}

    def take_root_of(self, pid: int) -> None:
        self.root = f"/proc/self/fd/{os.open(f'/proc/{pid}/root', os.O_PATH)}"

    def forget(self) -> None:
        """Call this when a link or a folder may have changed."""
        self._folders.clear()

    def targets(self, pid: int, call: Call, arguments: Arguments) -> list[Found | None]:
        """Return what each of a call's paths leads to. None is no file, such as a pipe."""
        follows = call.follows != bool(arguments[call.unless[0]] & call.unless[1])
        found = []
        for descriptor, place in call.paths:
            name = "" if place is None else tracee.text(pid, arguments[place])
            at = None if descriptor is None else arguments[descriptor]
            path = absolute(pid, at, name) if name or at is not None else ""
            found.append(self.find(pid, path, follows and bool(name)) if path else None)
            follows = False
        return found

    def find(self, pid: int, path: str, follows: bool = True) -> Found:
        """Follow an absolute path. `follows` is about a link at its very end."""
        above, _, last = path.rpartition("/")
        folder = self._folders.get(above)
        if folder is None:
            folder = self._walk(pid, _ROOT, above, True)
            if not S_ISDIR(folder.mode):
                return self._walk(pid, _ROOT, path, follows)
            if len(self._folders) >= _MOST_FOLDERS:
                self.forget()
            if not folder.is_personal:
                self._folders[above] = folder
        return self._walk(pid, folder, last, follows)

    def _walk(self, pid: int, start: Found, rest: str, follows: bool) -> Found:
        path, mode, links, left = start
        ahead = rest.split("/")[::-1]
        while ahead:
            name = ahead.pop()
            if name in ("", "."):
                continue
            if name == "..":
                if not S_ISDIR(mode):
                    break
                path, left = os.path.dirname(path), (*left, path)
                continue
            folder, path = path, f"{path}/{name}" if path != "/" else f"/{name}"
            ours = self._for_the_tracer(pid, path)
            mode = _mode_of(ours) if S_ISDIR(mode) else 0
            if S_ISLNK(mode) and (ahead or follows) and len(links) < _MOST_LINKS:
                target = _target_of(ours)
                if path.startswith("/proc/") and not _is_a_path(target):
                    break
                links = (*links, path)
                ahead += target.split("/")[::-1]
                path, mode = "/" if target.startswith("/") else folder, S_IFDIR
        return Found(path, mode, links, left)

    def _for_the_tracer(self, pid: int, path: str) -> str:
        own = _SELF.match(path)
        return f"/proc/{pid}{path[own.end() :]}" if own else self.root + path


def absolute(pid: int, descriptor: int | None, name: str) -> str:
    """Return a name with the path of its folder, or the descriptor's own path, or else nothing."""
    if name.startswith("/"):
        return name
    start = tracee.opened(pid, tracee.AT_CWD if descriptor is None else descriptor)
    if _is_a_path(start):
        return f"{start}/{name}" if name else start
    # A folder that was removed still has a way out.
    is_leaving = start.startswith("/") and name.startswith("../")
    return os.path.dirname(start) + name[2:] if is_leaving else ""


def can_exist(path: str) -> bool:
    """Whether it is other than a long text, which programs try in case it names a file."""
    return max(map(len, os.fsencode(path).split(b"/"))) <= _LONGEST_NAME


def _is_a_path(target: str) -> bool:
    """Whether a link in /proc leads to a file that has a name."""
    return target.startswith("/") and (not target.endswith(" (deleted)") or os.path.lexists(target))


def _mode_of(path: str) -> int:
    try:
        return os.lstat(path).st_mode
    except OSError as error:
        # The run can get deeper than one path can name, step by step.
        if error.errno == errno.ENAMETOOLONG and can_exist(path):
            raise
        return 0


def _target_of(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:  # It has just gone, or is in the folder of another user's process.
        return ""
