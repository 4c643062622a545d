"""Refuses the system calls by which a run would change files that are not its own."""

import errno
import os
import re
import stat
from typing import NamedTuple

from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.calls import ALWAYS, AT_FOLDER, FIRST, Call, by_number

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_FIRST, _AT = (FIRST,), (AT_FOLDER,)
_NAMED = [
    *("creat", "truncate", "openat2", "unlink", "rmdir", "unlinkat"),
    *("rename", "renameat", "renameat2", "link", "linkat", "io_uring_setup"),
]
_CALLS = [
    *(ALWAYS[name] for name in _NAMED),
    *(ALWAYS[n]._replace(needs=at, bits=_WRITING) for n, at in (("open", 1), ("openat", 2))),
    *(ALWAYS[n]._replace(action="make") for n in ("mkdir", "mkdirat", "symlink", "symlinkat")),
    ALWAYS["chmod"]._replace(action="chmod", detail=1),
    ALWAYS["fchmodat"]._replace(action="chmod", detail=2),
    Call("make", 133, None, _FIRST),  # mknod
    Call("make", 259, 33, _AT),
    # chown, lchown, utime, utimes; then setxattr and removexattr, in two forms each.
    *(Call("write", number, None, _FIRST) for number in (92, 94, 132, 235)),
    *(Call("write", *pair, _FIRST) for pair in ((188, 5), (189, 6), (197, 14), (198, 15))),
    # fchownat, futimesat, utimensat and fchmodat2.
    Call("at", 260, 54, _AT, 4),
    Call("at", 280, 88, _AT, 3),
    Call("at", 452, 452, _AT, 3),
    Call("write", 261, None, _AT),
    # fchmod, fchown, fsetxattr and fremovexattr, which need no right to write.
    *(Call("at", *pair) for pair in ((91, 52), (93, 55), (190, 7), (199, 16))),
    Call("ptrace", 101, 117),
]
_NO_FOLLOW = 0x100
_OWN = re.compile(r"\A/(proc/(thread-)?self|dev(?=/fd/))")
# Python and Git write these in passing, and do without.
_CACHES = re.compile(r"/(__pycache__|\.git)(/|\Z)")
# What an import makes. It never fails for want of these.
_OF_AN_IMPORT = re.compile(r"/__pycache__(/[^/]+\.pyc\.[0-9]+)?\Z")


class Protected(NamedTuple):
    """Paths with no link in them. Each stands for all that is below it."""

    paths: frozenset[str]
    but: str
    """Where the run's own files are, which may be inside one."""
    above: frozenset[str]
    """The folders that hold them, and so may not be moved."""

    @classmethod
    def of(cls, paths: frozenset[str], but: str) -> "Protected":
        above: set[str] = set()
        for path in paths:
            folder = os.path.dirname(path)
            while folder not in above:
                above.add(folder)
                folder = os.path.dirname(folder)
        return cls(paths, but, frozenset(above))

    def calls(self) -> dict[int, Call]:
        return by_number(_CALLS)

    def holds(self, path: str) -> bool:
        while path not in ("", "/", self.but):
            if path in self.paths:
                return True
            path = os.path.dirname(path)
        return False


class BlockedCall(NamedTuple):
    path: str
    """Empty for a use of ptrace, which cannot work under the tracer."""
    is_harmless: bool
    """Programs commonly go on as well without it, so it matters only if the run fails."""
    error: int = errno.EROFS
    is_unnoticed: bool = False
    """No run fails for it, so it must not excuse one that does."""


def refusal(
    protected: Protected, pid: int, call: Call, given: tuple[int, ...]
) -> BlockedCall | None:
    """Return why a call that is about to start must be blocked, or None if it may go on."""
    if call.action == "ptrace":
        return BlockedCall("", True, errno.EPERM)
    if call.action == "gap":  # io_uring, which would open files unseen.
        return BlockedCall("io_uring", True, errno.ENOSYS)
    for place, path in enumerate(_targets(pid, call, given)):
        is_above = call.action == "move" and path in protected.above
        if is_above or protected.holds(path):
            return _refusal(pid, call, given, path, place)
    return None


def _refusal(
    pid: int, call: Call, given: tuple[int, ...], path: str, place: int
) -> BlockedCall | None:
    """Return None for a call that changes nothing, or that the kernel refuses by itself."""
    is_there, is_cache = os.path.lexists(path), bool(_CACHES.search(path))
    is_import = not is_there and bool(_OF_AN_IMPORT.search(path))
    if call.action.startswith("open"):
        flags = tracee.open_flags(pid, call, given)
        if not (is_there or flags & os.O_CREAT):
            return None
        if is_there and not flags & (_WRITING & ~os.O_CREAT):
            return None
        # SQLite opens so a database that it will only read, and then tries again, to read alone.
        may_only_read = is_there and flags & os.O_RDWR and not flags & os.O_TRUNC
        is_harmless = is_cache or bool(may_only_read and _is_database(path))
        return BlockedCall(path, is_harmless, is_unnoticed=is_import)
    if call.action == "chmod":
        is_same = is_there and stat.S_IMODE(os.stat(path).st_mode) == given[int(call.detail or 0)]
        return None if is_same else BlockedCall(path, is_cache)
    if call.action == "link" and place == 0:  # Those who make hard links can also copy.
        return BlockedCall(path, True, errno.EXDEV)
    if (call.action == "make" and is_there) or (call.action == "remove" and not is_there):
        return None
    return BlockedCall(path, is_cache, is_unnoticed=is_import)


def _is_database(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _targets(pid: int, call: Call, given: tuple[int, ...]) -> list[str]:
    """Return the real paths of the files that a call would act on."""
    follows = call.action in ("open", "open2", "write", "chmod")
    if call.action == "at":
        if not (call.paths and given[1]):
            return [tracee.opened(pid, given[0])]
        follows = not given[int(call.detail or 0)] & _NO_FOLLOW
    found = []
    for descriptor, place in call.paths:
        name = tracee.text(pid, given[place])
        start = tracee.opened(pid, tracee.AT_CWD if descriptor is None else given[descriptor])
        path = _OWN.sub(f"/proc/{pid}", os.path.join(start, name)).rstrip("/")
        folder, last = os.path.split(path)
        is_whole = follows or last in (".", "..")
        found.append(
            os.path.realpath(path) if is_whole else os.path.join(os.path.realpath(folder), last)
        )
    return found
