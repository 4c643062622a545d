"""Refuses the system calls by which a run would change, or talk through, files of the user's."""

import errno
import os
import re
import stat
from typing import NamedTuple

from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.calls import (
    NOTED,
    SENDING,
    WRITING,
    Arguments,
    Call,
    by_number,
    if_writing,
)
from ledgerd.system.tracing.resolver import Found, Resolver
from ledgerd.system.tracing.sockets import addresses

_OPENING = ("open", "open2", "creat")
_CHANGING = {*_OPENING, "make", "symlink", "remove", "move", "link", "change", "chmod", "bind"}
_PTRACE = NOTED["ptrace"]._replace(action="ptrace")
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
    is_sandbox: bool = False
    """Whether they are mounted read-only, so that only their sockets need a guard."""

    @classmethod
    def of(cls, paths: frozenset[str], but: str, is_sandbox: bool = False) -> "Protected":
        above: set[str] = set()
        for path in paths:
            folder = os.path.dirname(path)
            while folder not in above:
                above.add(folder)
                folder = os.path.dirname(folder)
        return cls(paths, but, frozenset(above), is_sandbox)

    def calls(self) -> dict[int, Call]:
        actions = SENDING if self.is_sandbox else _CHANGING
        return by_number([_PTRACE, *(if_writing(c) for c in NOTED.values() if c.action in actions)])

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


class Guard:
    def __init__(self, protected: Protected, resolver: Resolver) -> None:
        self._protected, self._resolver = protected, resolver

    def refusal(self, pid: int, call: Call, given: Arguments) -> BlockedCall | None:
        """Return why a call that is about to start must be blocked, or None if it may go on."""
        if call.action == "ptrace":
            return BlockedCall("", True, errno.EPERM)
        for place, found in enumerate(self._targets(pid, call, given)):
            is_above = found and call.action == "move" and found.path in self._protected.above
            if found and (is_above or self._protected.holds(found.path)):
                refused = _refusal(pid, call, given, found, place)
                if refused:
                    return refused
        return None

    def _targets(self, pid: int, call: Call, given: Arguments) -> list[Found | None]:
        # Never from memory: a link may have changed a moment ago, and a mistake cannot be undone.
        resolver = Resolver(self._resolver.root)
        if call.paths:
            return resolver.targets(pid, call, given)
        hosts = (address.host for address in addresses(pid, call, given))
        return [resolver.find(pid, host) for host in hosts if host.startswith("/")]


def _refusal(
    pid: int, call: Call, given: Arguments, found: Found, place: int
) -> BlockedCall | None:
    """Return None for a call that changes nothing, or that the kernel refuses by itself."""
    path, is_there, is_cache = found.path, bool(found.mode), bool(_CACHES.search(found.path))
    is_import = not is_there and bool(_OF_AN_IMPORT.search(path))
    if call.action in SENDING:
        return BlockedCall(path, True, errno.ECONNREFUSED) if is_there else None
    if call.action in _OPENING:
        flags = tracee.open_flags(pid, call, given)
        if not (is_there or flags & os.O_CREAT):
            return None
        if is_there and not flags & (WRITING & ~os.O_CREAT):
            return None
        # SQLite opens so a database that it will only read, and then tries again, to read alone.
        may_only_read = is_there and flags & os.O_RDWR and not flags & os.O_TRUNC
        is_harmless = is_cache or bool(may_only_read and _is_database(path))
        return BlockedCall(path, is_harmless, is_unnoticed=is_import)
    if call.action == "chmod":
        is_same = is_there and stat.S_IMODE(found.mode) == given[int(call.detail or 0)] & 0o7777
        return None if is_same else BlockedCall(path, is_cache)
    if call.action == "link" and place == 0:  # Those who make hard links can also copy.
        return BlockedCall(path, True, errno.EXDEV)
    is_making = call.action in ("make", "symlink", "bind")
    if (is_making and is_there) or (call.action == "remove" and not is_there):
        return None
    return BlockedCall(path, is_cache, is_unnoticed=is_import)


def _is_database(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"
