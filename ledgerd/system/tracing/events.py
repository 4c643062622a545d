"""What a traced process's system calls mean. Each fact is written once, as it is first seen."""

import errno
import os
import socket
import struct
from enum import StrEnum
from typing import BinaryIO, NamedTuple

from ledgerd.system.tracing import START
from ledgerd.system.tracing.calls import Call

MOST = 100_000
_AT_CWD = -100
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
    NETWORK = "n"
    GAP = "g"


class Order(NamedTuple):
    private: str
    """In this folder only the `inputs` are noted, unless `everything` is."""
    inputs: list[str]
    everything: bool
    waits_for_start: bool
    misses: bool = False
    """Whether to note what it only looks at, and what it does not find."""


class Entered(NamedTuple):
    call: Call
    arguments: tuple[int, ...]
    paths: list[str]


class Events:
    def __init__(self, order: Order, out: BinaryIO) -> None:
        self._order, self._out, self._inputs = order, out, set(order.inputs)
        self._seen: set[str] = set()
        self._misses = 0
        self.has_started = not order.waits_for_start

    def enter(self, pid: int, call: Call, arguments: tuple[int, ...]) -> Entered | None:
        """Returns what `leave` needs, if the call's result matters."""
        if not self.has_started:
            self.has_started = call.action == "open" and START in _paths(pid, call, arguments)
            return None
        if call.action in ("address", "message", "bind"):
            self._address(pid, call, arguments)
            return None
        # An open's descriptor names its file, with every link followed.
        is_open = call.action.startswith("open")
        return Entered(call, arguments, [] if is_open else _paths(pid, call, arguments))

    def leave(self, pid: int, entered: Entered, result: int) -> None:
        call, arguments, paths = entered
        if result < 0:
            if -result in _DENIED and self._order.misses and call.paths:
                for path in (paths or _paths(pid, call, arguments))[:1]:
                    self.note(Kind.MISS, path)
        elif call.action.startswith("open"):
            flags = arguments[int(call.detail or 0)]
            flags = _word(pid, flags) if call.action == "open2" else flags
            if not flags & os.O_PATH and flags & os.O_TMPFILE != os.O_TMPFILE:
                self.note(_use_of(flags), os.readlink(f"/proc/{pid}/fd/{result}"))
        elif call.action == "gap":
            self.note(Kind.GAP, str(call.detail))
        elif call.action in ("move", "link") and len(paths) == 2:
            self.note(Kind.REMOVE if call.action == "move" else Kind.READ, paths[0])
            self.note(Kind.WRITE, paths[1])
        elif kind := {"write": Kind.WRITE, "remove": Kind.REMOVE, "look": Kind.LOOK}.get(
            call.action
        ):
            for path in paths:
                self.note(kind, path)

    def executed(self, pid: int, entered: Entered | None) -> None:
        """The kernel loads a program, its interpreter and the ELF loader with no open."""
        if self.has_started:
            for path in entered.paths if entered else ():
                self.note(Kind.PROGRAM, path)
            with open(f"/proc/{pid}/maps", "rb") as maps:
                for line in maps:
                    self.note(Kind.READ, os.fsdecode(line.split(None, 5)[-1][:-1]))

    def note(self, kind: Kind, text: str) -> None:
        if kind not in (Kind.NETWORK, Kind.GAP):
            is_private = text.startswith(self._order.private) and not self._order.everything
            if not text.startswith("/") or (is_private and text not in self._inputs):
                return
            if Kind.WRITE + text in self._seen:  # What it reads back or removes is its own.
                return
        if (key := kind + text) in self._seen:
            return
        if kind in (Kind.MISS, Kind.LOOK):
            self._misses += 1
            if self._misses > MOST:
                return
        elif kind is not Kind.GAP and len(self._seen) - min(self._misses, MOST) >= MOST:
            self.note(Kind.GAP, f"it used more than {MOST:,} files")
            return
        self._seen.add(key)
        self._out.write(os.fsencode(key) + b"\0")

    def _address(self, pid: int, call: Call, arguments: tuple[int, ...]) -> None:
        place = arguments[int(call.detail or 0)]
        place = _word(pid, place) if call.action == "message" and place else place
        if len(raw := _memory(pid, place, 110) if place else b"") < 8:
            return
        (family,), (port,) = struct.unpack_from("H", raw), struct.unpack_from("!H", raw, 2)
        if family == socket.AF_UNIX and call.action != "bind":
            path = os.path.join(_folder(pid, _AT_CWD), os.fsdecode(raw[2:].split(b"\0")[0]))
            if raw[2] and not path.startswith(self._order.private) and os.path.exists(path):
                self.note(Kind.NETWORK, path)
        elif family in (socket.AF_INET, socket.AF_INET6) and (port or call.action != "bind"):
            host = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
            self.note(Kind.NETWORK, f"[{host}]:{port}" if ":" in host else f"{host}:{port}")


def _use_of(flags: int) -> Kind:
    if flags & os.O_DIRECTORY:
        return Kind.LIST
    if flags & os.O_ACCMODE == os.O_RDONLY:
        return Kind.READ
    is_new = flags & (os.O_TRUNC | os.O_EXCL) or flags & os.O_ACCMODE == os.O_WRONLY
    return Kind.WRITE if is_new else Kind.UPDATE


def _paths(pid: int, call: Call, arguments: tuple[int, ...]) -> list[str]:
    found = []
    for folder, place in call.paths:
        if text := os.fsdecode(_memory(pid, arguments[place], 4096).partition(b"\0")[0]):
            descriptor = _AT_CWD if folder is None else (arguments[folder] & 0xFFFFFFFF)
            start = "" if text.startswith("/") else _folder(pid, descriptor)
            found.append(os.path.normpath(os.path.join(start, text)))
    return found


def _folder(pid: int, descriptor: int) -> str:
    is_cwd = descriptor in (_AT_CWD, _AT_CWD & 0xFFFFFFFF)
    try:
        return os.readlink(f"/proc/{pid}/cwd" if is_cwd else f"/proc/{pid}/fd/{descriptor}")
    except FileNotFoundError:  # The call is about to fail.
        return ""


def _memory(pid: int, address: int, size: int) -> bytes:
    """As much as is mapped. The kernel refuses a call whose pointer is bad."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        try:
            return os.pread(memory.fileno(), size, address)
        except (OSError, OverflowError):
            return b""


def _word(pid: int, address: int) -> int:
    return int.from_bytes(_memory(pid, address, 8), "little")
