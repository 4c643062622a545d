"""Notes what a run reaches beyond its own processes: by socket, by signal, or by System V IPC."""

import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ledgerd.system.tracing.calls import Arguments, Call, Steps
from ledgerd.system.tracing.events import Kind, Notes
from ledgerd.system.tracing.resolver import Found, Resolver
from ledgerd.system.tracing.sockets import Peer, Sockets, addresses, until_used

_PRIVATE_KEY = 0
_FIELD = re.compile(r"^(\w+):\t(.*)$", re.MULTILINE)


class Contacts:
    """`on_path` is told of each socket's file that is looked for, and whether it was reached."""

    def __init__(
        self, notes: Notes, resolver: Resolver, on_path: Callable[[Found, bool], None]
    ) -> None:
        self._notes, self._resolver, self._on_path = notes, resolver, on_path
        self._sockets = Sockets(resolver)
        self._own_ipc: dict[tuple[str, int], int] = {}
        """The key of each object that the run made, by its sort and its ID."""
        self.watches: dict[int, Callable[[int, Arguments], bool]] = {}

    def bind(self, pid: int, call: Call, arguments: Arguments) -> Steps:
        files = []
        for address in addresses(pid, call, arguments):
            if address.host.startswith("/"):
                files.append(self._resolver.find(pid, address.host, follows=False))
            elif not address.host:
                self._unknown(address.family)
        yield from self._sockets.bind(pid, call, arguments)
        for found in files:
            is_made = not found.mode and self._sockets.file_of(found)
            if is_made and not self._notes.is_closed:
                self._notes.own.add(found.path)
            self._on_path(found, False)

    def send(self, pid: int, call: Call, arguments: Arguments) -> Steps:
        peers = self._sockets.peers(pid, call, arguments)
        # A server may close as soon as it is reached, so it is asked after before the call too.
        others = [peer for peer in peers if not peer.is_own()]
        for peer in others:
            if not peer.address.host:
                self._unknown(peer.address.family)
            elif not (peer.is_here or _may_be_a_probe(call, peer)):
                self._notes.add(Kind.NETWORK, str(peer.address))
        held = [peer for peer in others if peer.is_datagram and peer.holders()]
        result = (yield) if others else 0
        for peer in peers:
            is_reached = peer in others and (peer.was_reached(result) or peer in held)
            if peer.file:
                self._on_path(peer.file, is_reached)
            if is_reached and peer.address.host:
                kind = Kind.SERVER if peer.is_here else Kind.NETWORK
                name = peer.file.path if peer.file else str(peer.address)
                note = partial(self._notes.add, kind, name)
                if _may_be_a_probe(call, peer):
                    self.watches[pid] = until_used(arguments[0] & 0xFFFFFFFF, note)
                else:
                    note()

    def _unknown(self, family: int) -> None:
        if family != socket.AF_UNIX:
            self._notes.add(Kind.GAP, f"it used a socket of address family {family}")

    def process(self, pid: int, call: Call, arguments: Arguments) -> None:
        """Note a process that is about to be signalled, read or written, if it is not the run's."""
        if call.action == "pidfd":
            target = int(_fields(f"/proc/{pid}/fdinfo/{arguments[0] & 0xFFFFFFFF}").get("Pid", 0))
        elif _is_apart(pid, "pid"):
            return
        else:
            target = abs(_signed(arguments[int(call.detail or 0)]))  # A group has its leader's.
        status = _fields(f"/proc/{target}/status")
        is_alive = status and status["State"][0] not in "ZX"
        if is_alive and int(status["TracerPid"]) != os.getpid():
            self._notes.add(Kind.SERVER, f"process:{status['Name']}")

    def ipc(self, pid: int, call: Call, arguments: Arguments) -> Steps:
        sort, first = str(call.detail), _signed(arguments[0])
        if call.action == "ipc_get":
            is_new = first == _PRIVATE_KEY or first not in _ipc_keys(sort).values()
            identity = yield
            if identity >= 0 and is_new:
                self._own_ipc[sort, identity] = first
            is_foreign = identity >= 0 and (sort, identity) not in self._own_ipc
        else:
            is_foreign = (sort, first) not in self._own_ipc and (yield) >= 0
        if is_foreign and not _is_apart(pid, "ipc"):
            self._notes.add(Kind.SERVER, f"ipc:{sort}")

    def finish(self) -> None:
        for (sort, identity), key in self._own_ipc.items():
            if key != _PRIVATE_KEY and _ipc_keys(sort).get(identity) == key:
                self._notes.add(Kind.GAP, "it left a System V object, which a later run can find")


def _may_be_a_probe(call: Call, peer: Peer) -> bool:
    return call.action == "connect" and peer.is_datagram


def _signed(argument: int) -> int:
    return (argument + 2**31) % 2**32 - 2**31


def _is_apart(pid: int, namespace: str) -> bool:
    """Whether a thread has a namespace of the run's making, in which all is the run's own."""
    return os.readlink(f"/proc/{pid}/ns/{namespace}") != os.readlink(f"/proc/self/ns/{namespace}")


def _fields(path: str) -> dict[str, str]:
    with suppress(OSError), open(path, errors="replace") as file:
        return dict(_FIELD.findall(file.read()))
    return {}


def _ipc_keys(sort: str) -> dict[int, int]:
    """Return the key of each object of a sort on this host, by its ID."""
    with suppress(FileNotFoundError), open(f"/proc/sysvipc/{sort}") as table:
        return {int(row[1]): int(row[0]) for row in map(str.split, [*table][1:])}
    return {}
