"""Where a traced thread's socket call leads, and whether that is one of the run's own sockets.

A port says nothing of who holds it, so the kernel's tables are asked for the socket behind it.
"""

import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.calls import Arguments, Call, Steps, by_number
from ledgerd.system.tracing.resolver import Found, Resolver, absolute

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_OF_THE_KERNEL = (socket.AF_UNSPEC, socket.AF_NETLINK, socket.AF_ALG)
_MESSAGE, _MOST_MESSAGES = struct.Struct("PI52x"), 1024
_MAPPED = bytes(10) + b"\xff\xff"
_LISTENING = b"0A"
_RESTART = 512
_UNDER_WAY = (-errno.EINPROGRESS, -errno.EINTR, -_RESTART)


class Address(NamedTuple):
    family: int
    host: str
    """An Internet address, a socket's path, `@name`, or nothing in any other family."""
    port: int | None = None

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Sockets:
    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self.own: set[int | tuple[int, int]] = set()
        """The inode of each socket that may have an address, and the identity of its file."""

    def bind(self, pid: int, call: Call, arguments: Arguments) -> Steps:
        """Take note of a socket that is bound, or that listens, and so is given a port."""
        self.own.add(_inode(pid, arguments[0]))
        for address in addresses(pid, call, arguments):
            if address.host.startswith("/") and (yield) == 0:
                self.own.update(self.file_of(self.resolver.find(pid, address.host)))

    def peers(self, pid: int, call: Call, arguments: Arguments) -> list["Peer"]:
        """Return those that a call is about to connect or send to."""
        found = addresses(pid, call, arguments)
        peers = [Peer(self, pid, arguments[0] & 0xFFFFFFFF, address) for address in found]
        # It gets a port by sending, to which one of the run's own may answer.
        self.own.update(peer.inode for peer in peers if peer.is_datagram)
        return peers

    def file_of(self, found: Found) -> set[int | tuple[int, int]]:
        try:
            status = os.lstat(self.resolver.root + found.path)
        except OSError:
            return set()
        return {(status.st_dev, status.st_ino)}


class Peer:
    """The other end of one call."""

    def __init__(self, sockets: Sockets, pid: int, descriptor: int, address: Address) -> None:
        self._sockets, self._pid, self.address = sockets, pid, address
        self.inode, self._protocol = _inode(pid, descriptor), _protocol(pid, descriptor)
        self.is_datagram = self._protocol == "udp"
        self.is_here = address.port is None or is_this_host(address.host)
        is_file = address.host.startswith("/")
        self.file = sockets.resolver.find(pid, address.host) if is_file else None

    def holders(self) -> set[int | tuple[int, int]]:
        """Return the sockets of this host that answer at the address now."""
        if self.file:
            return self._sockets.file_of(self.file)
        if self.address.family == socket.AF_UNIX:
            name = os.fsencode(self.address.host)
            return {int(row[6]) for row in _table(self._pid, "unix", 7) if row[7:] == [name]}
        if not (self.is_here and self._protocol in ("tcp", "udp")):
            return set()
        return {*_holders_of_port(self._pid, self._protocol, self.address)}

    def is_own(self) -> bool:
        return not self._sockets.own.isdisjoint(self.holders())

    def was_reached(self, result: int) -> bool:
        """Whether a call that had this result got through to a socket that is not the run's."""
        if self.is_datagram and self.is_here:
            return result >= 0 and bool(self.holders()) and not self.is_own()
        if result in _UNDER_WAY and self._protocol == "tcp":
            # On one host a refusal comes at once, and takes the socket out of the table.
            rows = (row for name in ("tcp", "tcp6") for row in _table(self._pid, name))
            return any(int(row[9]) == self.inode for row in rows) and not self.is_own()
        return result >= 0 and not self.is_own()


def addresses(pid: int, call: Call, arguments: Arguments) -> list[Address]:
    """Return those that a call names, but for the kernel's own."""
    if call.action in ("sendmsg", "sendmmsg"):
        count = 1 if call.action == "sendmsg" else min(arguments[2] & 0xFFFFFFFF, _MOST_MESSAGES)
        size = count * _MESSAGE.size
        places = [*_MESSAGE.iter_unpack(tracee.read(pid, arguments[1], size).ljust(size, b"\0"))]
    else:
        at = call.detail
        places = [(arguments[at], arguments[at + 1] & 0xFFFFFFFF)] if isinstance(at, int) else []
    raws = (tracee.read(pid, place, min(size, 128)) for place, size in places if place)
    return list(dict.fromkeys(filter(None, (_address(pid, raw) for raw in raws))))


def _address(pid: int, raw: bytes) -> Address | None:
    family = int.from_bytes(raw[:2], "little")
    if len(raw) < 3 or family in _OF_THE_KERNEL:
        return None
    if family == socket.AF_UNIX and raw[2]:
        return Address(family, absolute(pid, None, os.fsdecode(raw[2:].partition(b"\0")[0])))
    if family == socket.AF_UNIX:
        return Address(family, os.fsdecode(raw[2:].replace(b"\0", b"@")))
    if family not in _INTERNET:
        return Address(family, "")
    packed = raw[4:8] if family == socket.AF_INET else raw[8:24].removeprefix(_MAPPED)
    if len(packed) not in (4, 16):
        return None
    family = _INTERNET[len(packed) == 16]
    return Address(family, socket.inet_ntop(family, packed), int.from_bytes(raw[2:4]))


@lru_cache(1000)
def is_this_host(host: str) -> bool:
    if host.startswith("127.") or host in ("::1", "::", "0.0.0.0"):
        return True
    # This sends nothing. The route to an address of this host starts at that same address.
    with suppress(OSError), socket.socket(_INTERNET[":" in host], socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))
        return bool(probe.getsockname()[0] == host)
    return False


def _holders_of_port(pid: int, protocol: str, address: Address) -> list[int]:
    """Return those that are bound most narrowly, as the kernel prefers them."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host)
    packed = socket.inet_pton(address.family, host)
    bound: dict[bytes, list[int]] = {}
    for table in (protocol, f"{protocol}6"):
        for row in _table(pid, table):
            if protocol == "tcp" and row[3] != _LISTENING:
                break  # Those that listen come first.
            digits, port = row[1].decode().split(":")
            if int(port, 16) == address.port:
                words = (
                    bytes.fromhex(digits[at : at + 8])[::-1] for at in range(0, len(digits), 8)
                )
                bound.setdefault(b"".join(words).removeprefix(_MAPPED), []).append(int(row[9]))
    return bound.get(packed) or bound.get(bytes(len(packed))) or bound.get(bytes(16), [])


def _table(pid: int, name: str, splits: int = -1) -> Iterator[list[bytes]]:
    with suppress(FileNotFoundError), open(f"/proc/{pid}/net/{name}", "rb") as table:
        next(table, None)
        for line in table:
            yield line.rstrip(b"\n").split(None, splits)


def _inode(pid: int, descriptor: int) -> int:
    name = tracee.opened(pid, descriptor)
    return int(name[8:-1]) if name.startswith("socket:[") else -1


def _protocol(pid: int, descriptor: int) -> str:
    try:
        name = os.getxattr(f"/proc/{pid}/fd/{descriptor}", "system.sockprotoname")
    except OSError:  # It is no socket, so the call will fail.
        return ""
    return name.rstrip(b"\0").decode().lower().removesuffix("v6").removeprefix("mp")


_AFTER_A_PROBE = by_number(
    [
        Call("close", 3, 57),
        Call("connect", 42, 203),
        Call("exit", 231, 94),
        Call("write", 1, 64),
        # getsockname, getpeername, setsockopt, getsockopt, ioctl and epoll_ctl.
        *(
            Call("ask", *n)
            for n in ((51, 204), (52, 205), (54, 208), (55, 209), (16, 29), (233, 21))
        ),
        # mmap, mprotect, munmap, brk, madvise, rt_sigaction and rt_sigprocmask.
        *(Call("ask", *n) for n in ((9, 222), (10, 226), (11, 215), (12, 214), (28, 233))),
        *(Call("ask", *n) for n in ((13, 134), (14, 135))),
    ]
)


def until_used(descriptor: int, on_use: Callable[[], None]) -> Callable[[int, Arguments], bool]:
    """Return a watch on the next calls of a thread that has connected a datagram socket.

    Programs do that just to learn their own address. A plain `write` would send, from any thread,
    so the socket counts as used unless this one closes it before it does anything that could.
    """

    def goes_on(number: int, arguments: Arguments) -> bool:
        action = _AFTER_A_PROBE[number].action if number in _AFTER_A_PROBE else ""
        first = arguments[0] & 0xFFFFFFFF
        if action == "exit" or (action in ("close", "connect") and first == descriptor):
            return False
        is_printing = action == "write" and first in (1, 2) and first != descriptor
        if action in ("ask", "close") or is_printing:
            return True
        on_use()
        return False

    return goes_on
