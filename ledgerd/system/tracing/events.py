"""What a trace notes of a run, and the notebook that holds it within its limits."""

import os
import re
from collections import defaultdict
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ledgerd.system.tracing.calls import Call

MOST_NOTES, MOST_CHARACTERS = 200_000, 20_000_000
MOST_OUTSIDE = 75_000
"""A path outside the run's folder is also hashed, listed and watched, for some 2.5 kB of memory."""
_MOST_OTHERS = 1000
_OF_A_PROCESS = re.compile(r"/proc/(self|thread-self|[0-9]+)(/|\Z)")


class Kind(StrEnum):
    """How a run used a path or an address. One path may have several kinds.

    Every folder is covered, the run's own too, but for a process's in /proc. A path is absolute,
    as the run saw it, with no link, `.` or `..` among its folders. Those folders are implied, and
    not noted. If the call followed a link at the end too, the path is where that led.

    A path is the run's *own* once the run has made, emptied, replaced or removed it. From then on
    it is noted only as WRITE or LIST. So any other kind tells of what was there before.
    """

    READ = "r"
    """A file or device that was opened to be read, loaded as a program, or given a new name."""
    UPDATE = "u"
    """An existing file, opened to be both read and written, which it may not have been."""
    WRITE = "w"
    """A file, folder or link that was made, opened to be written, or given a mode, owner, time or
    attribute. It may be gone again. To append to a file does not make it the run's own."""
    REMOVE = "d"
    """Deleted, or renamed to something else. So is all that a renamed folder held."""
    PROGRAM = "x"
    """Started, or named by the `#!` line of what was. It keeps the last name that it was called
    by, so it may be a LINK. The file itself and its ELF loader are READ."""
    LIST = "l"
    """A folder whose entries were read. One that was only opened is a LOOK."""
    LOOK = "s"
    """Found to exist, as `lexists` has it, by a call that did not read or change it."""
    MISS = "m"
    """Looked for in vain. Its folders may be missing too, or closed to the user."""
    LINK = "k"
    """A symbolic link that was read, or followed on the way to any path."""
    SERVER = "v"
    """Something on this host that was reached, and that is not the run's: the path of a socket or
    a FIFO, `@name` for an abstract socket, `127.0.0.1:80` or `[::1]:80`, `ipc:shm`, `ipc:sem` or
    `ipc:msg` for System V, or `process:NAME` for one that was signalled or read."""
    NETWORK = "n"
    """`address:port` of another host that it tried to reach, whether or not it got through."""
    GAP = "g"
    """Why the trace is not complete, in words."""


_NOT_FILES = (Kind.SERVER, Kind.NETWORK, Kind.GAP)

Seen = dict[Kind, list[str]]
"""The paths or texts of each kind, each once, in the order of their first use."""


class TraceSettings(NamedTuple):
    waits_for_start: bool = False
    """Whether it runs in a sandbox, whose setting up is left out."""
    takes_notes: bool = True
    """Or else the run is only guarded."""
    listens: bool = True
    """Whether to use seccomp's notifications, where the kernel has what that takes."""
    private: str = ""
    """The scratch folder, which holds the run's folder, its home and its TMPDIR."""

    def calls(self) -> "dict[int, Call]":
        # Only Linux can import these, and any system reads a trace.
        from ledgerd.system.tracing.calls import NOTED, START_CALL, by_number

        if self.takes_notes:
            return by_number(NOTED.values())
        return by_number([START_CALL] if self.waits_for_start else [])


class Notes:
    def __init__(self, private: str) -> None:
        self._private, self._outside = f"{private}/", set[str]()
        self._seen: dict[Kind, dict[str, None]] = {kind: {} for kind in Kind}
        self._count = self._characters = 0
        self.own: set[str] = set()
        self.is_closed = False
        """Whether it takes no more files, which a gap explains."""

    def add(self, kind: Kind, text: str) -> None:
        texts = self._seen[kind]
        if text in texts:
            return
        if kind in _NOT_FILES:
            if len(texts) < _MOST_OTHERS:
                texts[text] = None
            elif kind is not Kind.GAP:
                self.add(Kind.GAP, f"it reached more than {_MOST_OTHERS:,} addresses")
            return
        is_own = text in self.own and kind not in (Kind.WRITE, Kind.LIST)
        if is_own or self.is_closed or _OF_A_PROCESS.match(text):
            return
        self._count += 1
        self._characters += len(text)
        if not text.startswith(self._private):
            self._outside.add(text)
        if len(self._outside) > MOST_OUTSIDE:
            self.close(f"it used more than {MOST_OUTSIDE:,} paths outside its folder")
        elif self._count > MOST_NOTES:
            self.close(f"it used more than {MOST_NOTES:,} paths")
        elif self._characters > MOST_CHARACTERS:
            self.close(f"the paths that it used have more than {MOST_CHARACTERS:,} characters")
        else:
            texts[text] = None

    def take(self, kind: Kind, path: str) -> None:
        """Note a write or a removal that leaves nothing of what was there before."""
        self.add(kind, path)
        if not self.is_closed:
            self.own.add(path)

    def close(self, why: str) -> None:
        self.add(Kind.GAP, why)
        self.is_closed = True

    def report(self) -> bytes:
        events = (f"{kind}{text}\0" for kind, texts in self._seen.items() for text in texts)
        return os.fsencode("".join(events))


def seen_in(report: bytes) -> Seen:
    """Return the events in a report of Notes."""
    seen: Seen = defaultdict(list)
    for event in os.fsdecode(report).split("\0")[:-1]:
        seen[Kind(event[0])].append(event[1:])
    return seen
