"""Notes which files, programs and addresses a traced process uses. Each is written only once."""

import errno
import os
from collections import defaultdict
from enum import StrEnum
from typing import NamedTuple

from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.calls import Call, of_files

_MOST_EVENTS = 100_000
_DENIED = (errno.ENOENT, errno.ENOTDIR, errno.EROFS, errno.EACCES)


class Kind(StrEnum):
    READ = "r"
    UPDATE = "u"
    """Opened to be both read and written, which it may not have been."""
    WRITE = "w"
    REMOVE = "d"
    PROGRAM = "x"
    LIST = "l"
    LOOK = "s"
    MISS = "m"
    LINK = "k"
    """A symbolic link that was read, or followed on the way to any path."""
    SERVER = "v"
    """On this host, and not started by the run."""
    NETWORK = "n"
    GAP = "g"


_OF_PATHS = {"write": Kind.WRITE, "remove": Kind.REMOVE, "look": Kind.LOOK}

Seen = dict[Kind, list[str]]
"""The paths or texts of each kind, in the order of their first use."""


class TraceSettings(NamedTuple):
    private: str
    """In this folder only the `inputs` are noted, unless `everything` is."""
    inputs: list[str]
    everything: bool
    waits_for_start: bool
    misses: bool = False
    """Whether to note what it only looks at, and what it does not find."""

    def calls(self) -> dict[int, Call]:
        return of_files(self.misses) if self.private else {}


GUARD_ONLY = TraceSettings("", [], False, True)
"""For a run that is only guarded."""


class _Entered(NamedTuple):
    call: Call
    arguments: tuple[int, ...]
    paths: list[str]


class EventRecorder:
    needs_parents = False

    def __init__(self, settings: TraceSettings) -> None:
        self._settings, self._inputs = settings, set(settings.inputs)
        self._seen: dict[str, None] = {}
        """Each kind's letter and its text, in the order of their first use."""
        self._misses = 0

    def enter(self, pid: int, call: Call, arguments: tuple[int, ...]) -> _Entered | None:
        if call.action in ("address", "message", "bind"):
            self._address(pid, call, arguments)
            return None
        # An open's descriptor names its file, with every link followed.
        is_open = call.action.startswith("open")
        return _Entered(call, arguments, [] if is_open else tracee.paths(pid, call, arguments))

    def leave(self, pid: int, entered: _Entered, result: int) -> None:
        call, arguments, paths = entered
        if result < 0:
            if -result in _DENIED and self._settings.misses and call.paths:
                for path in (paths or tracee.paths(pid, call, arguments))[:1]:
                    self.note(Kind.MISS, path)
        elif call.action.startswith("open"):
            flags = tracee.open_flags(pid, call, arguments)
            if not flags & os.O_PATH and flags & os.O_TMPFILE != os.O_TMPFILE:
                self.note(_use_of(flags), os.readlink(f"/proc/{pid}/fd/{result}"))
        elif call.action == "gap":
            self.note(Kind.GAP, str(call.detail))
        elif call.action in ("move", "link") and len(paths) == 2:
            self.note(Kind.REMOVE if call.action == "move" else Kind.READ, paths[0])
            self.note(Kind.WRITE, paths[1])
        elif call.action in _OF_PATHS:
            for path in paths:
                self.note(_OF_PATHS[call.action], path)

    def executed(self, pid: int, entered: _Entered | None) -> None:
        """Note a new program. The kernel loads it and its interpreters with no open."""
        for path in entered.paths if entered else ():
            self.note(Kind.PROGRAM, path)
        with open(f"/proc/{pid}/maps", "rb") as maps:
            for line in maps:
                self.note(Kind.READ, os.fsdecode(line.split(None, 5)[-1][:-1]))

    def forked(self, parent: int, child: int) -> None:
        pass

    def gap(self, why: str) -> None:
        self.note(Kind.GAP, why)

    def report(self) -> bytes:
        return b"".join(os.fsencode(event) + b"\0" for event in self._seen)

    def note(self, kind: Kind, text: str) -> None:
        if kind not in (Kind.NETWORK, Kind.GAP):
            is_private = text.startswith(self._settings.private) and not self._settings.everything
            if not text.startswith("/") or (is_private and text not in self._inputs):
                return
            if Kind.WRITE + text in self._seen:  # What it reads back or removes is its own.
                return
        key = kind + text
        if key in self._seen:
            return
        if kind in (Kind.MISS, Kind.LOOK):
            if self._misses == _MOST_EVENTS:
                return
            self._misses += 1
        elif kind is not Kind.GAP and len(self._seen) - self._misses >= _MOST_EVENTS:
            self.gap(f"it used more than {_MOST_EVENTS:,} files")
            return
        self._seen[key] = None

    def _address(self, pid: int, call: Call, arguments: tuple[int, ...]) -> None:
        place = arguments[int(call.detail or 0)]
        place = tracee.word(pid, place) if call.action == "message" and place else place
        found = tracee.address(pid, place)
        if not found:
            return
        where, port = found
        is_binding = call.action == "bind"
        if port is not None:
            if port or not is_binding:
                self.note(Kind.NETWORK, f"{where}:{port}")
        elif not (is_binding or where.startswith(self._settings.private)) and os.path.exists(where):
            self.note(Kind.NETWORK, where)


def seen_in(written: bytes) -> Seen:
    """Return the events in an EventRecorder's report."""
    seen: Seen = defaultdict(list)
    for event in os.fsdecode(written).split("\0")[:-1]:
        seen[Kind(event[0])].append(event[1:])
    return seen


def _use_of(flags: int) -> Kind:
    if flags & os.O_DIRECTORY:
        return Kind.LIST
    if flags & os.O_ACCMODE == os.O_RDONLY:
        return Kind.READ
    is_new = flags & (os.O_TRUNC | os.O_EXCL) or flags & os.O_ACCMODE == os.O_WRONLY
    return Kind.WRITE if is_new else Kind.UPDATE
