"""Sends each stop of an intercepted run to what answers it, and notes how programs get away.

It also keeps a run off the network, and gives it stand-ins for system files that tell a factor.
"""

import os
import pickle
import re
import struct
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from errno import ENETUNREACH
from typing import Any

from ledgerd.system.tracing import answers, tracee
from ledgerd.system.tracing.answers import InterceptedRun, InterceptedThread, StoppedCall
from ledgerd.system.tracing.calls import SENDING, Arguments, Call, Steps
from ledgerd.system.tracing.interception import Interception, User
from ledgerd.system.tracing.resolver import Resolver
from ledgerd.system.tracing.sockets import Peer
from ledgerd.system.tracing.stacks import program_of

_RANDOM_BYTES, _ENDLESS = 1 << 20, 1 << 40
_CPU = "/sys/devices/system/cpu"
_IGNORED, _RANDOM, _VDSO = 1, 25, 33
"""Keys of the auxiliary vector, which the kernel puts on a new program's stack."""
_NO_RANDOMIZE = 0x40000
_MOST_NAMED = 50
_PACKAGE = re.compile(r"-packages/(\w+)/(?:__pycache__/)?__init__\.")
# These answer questions, and do none of a run's work.
_SERVICES = ("/nscd/", "/run/systemd/", "/dev/log", "/dbus/", "/sss/", "/run/avahi-daemon/")
_NAME_SERVER = 53


def _real(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _random(stop: StoppedCall, path: str, seed: int | None) -> bytes:
    data = answers.drawn(stop, seed or 0, 16 if path.endswith("uuid") else _RANDOM_BYTES)
    data = os.urandom(len(data)) if seed is None else data
    if path.endswith("uuid"):
        uuid = re.sub(r"(.{8})(.{4}).(...).(...)", r"\1-\2-4\3-8\4-", data.hex(), count=1)
        return f"{uuid}\n".encode()
    return data


def _hostname(_: StoppedCall, path: str, name: str | None) -> bytes:
    if not name:
        return _real(path)
    if path == "/etc/hosts":  # So that the new name resolves, and no name server is asked.
        return _real(path) + f"\n127.0.1.7 {name}\n".encode()
    return f"{name}\n".encode()


def _accounts(stop: StoppedCall, path: str, user: User | None) -> bytes:
    """Add the other user. The real numbers get its name too, as not all reads are intercepted."""
    release = stop.run.settings.release
    other = user or (release.value if release else None)
    if not isinstance(other, User):
        return _real(path)
    home = os.path.expanduser("~")
    numbers = [(other.number, other.number)]
    if user:
        numbers.append((os.getuid(), os.getgid()))
    form = "{0}:x:{2}:\n" if path == "/etc/group" else "{0}:x:{1}:{2}:{0}:{3}:/bin/sh\n"
    added = "".join(form.format(other.name, *pair, home) for pair in numbers)
    return os.fsencode(added) + _real(path)


def _cpus(_: StoppedCall, path: str, cpu: int | None) -> bytes:
    if cpu is None:
        return _real(path)
    if path == "/proc/cpuinfo":
        return _real(path).partition(b"\n\n")[0] + b"\n\n"
    # Tables that a CPU's number indexes must still have room for it.
    return f"{cpu}\n".encode() if path.endswith("online") or not cpu else f"0-{cpu}\n".encode()


_Filler = Callable[[StoppedCall, str, Any], bytes]
_GROUPS: list[tuple[str, _Filler, list[str]]] = [
    ("entropy", _random, ["/dev/urandom", "/dev/random", "/proc/sys/kernel/random/uuid"]),
    ("hostname", _hostname, ["/etc/hostname", "/proc/sys/kernel/hostname", "/etc/hosts"]),
    ("user", _accounts, ["/etc/passwd", "/etc/group"]),
    ("cpus", _cpus, ["/proc/cpuinfo", *(f"{_CPU}/{n}" for n in ("online", "possible", "present"))]),
]
_STAND_INS = {path: (factor, fill) for factor, fill, paths in _GROUPS for path in paths}


def _open_file(stop: StoppedCall) -> Steps:
    path, settings = stop.path(), stop.run.settings
    if path in settings.watched:
        stop.run.observed.opened.setdefault(path, stop.thread.program)
    if package := _PACKAGE.search(path):
        stop.run.observed.ran.add(package[1])
    if path not in _STAND_INS or not os.path.exists(path):
        return
    factor, fill = _STAND_INS[path]
    flags = tracee.open_flags(stop.pid, stop.call, stop.arguments)
    if not stop.intercepts(factor) or flags & os.O_ACCMODE != os.O_RDONLY:
        stop.run.observed.reads[factor] += 1
        return
    # Filled only once it is open, since until then the site is not known.
    with tempfile.NamedTemporaryFile(dir=settings.scratch, prefix="") as file:
        os.fchmod(file.fileno(), 0o644)
        stop.open_instead(file.name)
        if (yield) >= 0:
            file.write(fill(stop, path, stop.asks(factor, f"open {path}")))
            if path.startswith("/dev/"):  # Zeros follow, which take no room.
                file.truncate(_ENDLESS)


def _bind(stop: StoppedCall) -> Steps:
    yield from stop.run.sockets.bind(stop.pid, stop.call, stop.arguments)


def _send(stop: StoppedCall) -> Steps:
    peers = stop.run.sockets.peers(stop.pid, stop.call, stop.arguments)
    is_connect = stop.call.action == "connect"
    is_steered = stop.intercepts("user") or stop.intercepts("hostname")
    if is_connect and is_steered and any("/nscd/" in peer.address.host for peer in peers):
        stop.substitute(2, 0)  # Its cache has the real names.
    peers = [peer for peer in peers if not (_is_service(peer) or peer.is_own())]
    if any(_is_kept_offline(stop, peer) for peer in peers):
        stop.substitute(0, -1)
        yield
        stop.answer(-ENETUNREACH)
    elif peers and is_connect and not peers[0].is_datagram:
        result = yield
        if peers[0].was_reached(result):
            stop.run.observed.server = f"{stop.thread.program} connected to {peers[0].address}"


def _is_service(peer: Peer) -> bool:
    address = peer.address
    return address.port in (0, _NAME_SERVER) or any(name in address.host for name in _SERVICES)


def _is_kept_offline(stop: StoppedCall, peer: Peer) -> bool:
    """Note a use of the network, and bar it if entropy is pinned: its keys can be guessed."""
    if peer.address.port is None:
        return False
    # The C library connects datagram sockets to this host, only to rank its addresses.
    is_asking = stop.call.action == "connect" and peer.is_datagram
    if peer.is_here and (is_asking or not peer.holders()):
        return False
    observed = stop.run.observed
    observed.network = f"{stop.thread.program} used the network ({peer.address})"
    observed.was_kept_offline = stop.intercepts("entropy")
    return observed.was_kept_offline


_ANSWERS: dict[str, Callable[[StoppedCall], Steps]] = {
    **dict.fromkeys(("open", "open2"), _open_file),
    **dict.fromkeys(("stat", "statx"), answers.file_status),
    **dict.fromkeys(("getuid", "geteuid", "getgid", "getegid"), answers.get_id),
    **dict.fromkeys(("getresuid", "getresgid"), answers.get_ids),
    "take_ids": answers.take_ids,
    "getrandom": answers.getrandom,
    "getdents64": answers.getdents64,
    "uname": answers.uname,
    "getcwd": answers.getcwd,
    "getpriority": answers.is_line_released,
    "sched_getaffinity": answers.sched_getaffinity,
    "sched_setaffinity": answers.sched_setaffinity,
    "clock_gettime": answers.clock_gettime,
    "gettimeofday": answers.gettimeofday,
    "time": answers.whole_seconds,
    "futex": answers.futex,
    "clock_nanosleep": answers.clock_nanosleep,
    "timerfd_settime": answers.timerfd_settime,
    **dict.fromkeys(("bind", "listen"), _bind),
    **dict.fromkeys(SENDING, _send),
}


class Interceptor:
    needs_parents = True

    def __init__(self, settings: Interception, resolver: Resolver) -> None:
        self._run = InterceptedRun(settings, resolver)
        self.watches: dict[int, Callable[[int, Arguments], bool]] = {}
        self._threads: dict[int, InterceptedThread] = defaultdict(InterceptedThread)
        if settings.release and settings.release.factor == "folder":
            with suppress(FileNotFoundError):
                os.unlink(settings.release.value)
            os.symlink(settings.folder, settings.release.value)

    def enter(self, pid: int, call: Call, arguments: Arguments) -> tuple[StoppedCall, Steps] | None:
        if call.action in _ANSWERS:
            stop = StoppedCall(self._run, self._threads[pid], pid, call, arguments)
            steps = _ANSWERS[call.action](stop)
            with suppress(StopIteration):
                next(steps)
                return stop, steps
        return None

    def leave(self, pid: int, entered: tuple[StoppedCall, Steps], result: int) -> None:
        stop, steps = entered
        for undo in stop.undo:
            undo()
        with suppress(StopIteration):
            steps.send(result)

    def forked(self, parent: int, child: int) -> None:
        thread = self._threads[parent]
        lineage = f"{thread.lineage}.{thread.next('child')}"
        self._threads[child] = InterceptedThread(lineage, thread.program)
        self._run.observed.reads["threads"] += os.path.exists(f"/proc/{parent}/task/{child}")

    def executed(self, pid: int) -> None:
        self._run.sites.native.forget(pid)
        thread, observed = self._threads[pid], self._run.observed
        thread.program = program_of(pid)
        observed.ran.add(thread.program)
        observed.reads["hash-seed"] += thread.program.startswith(("python", "perl"))
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = file.read().split(b"\0")
        given = {os.fsdecode(entry.partition(b"=")[0]) for entry in entries}
        for name in set(self._run.settings.variables) - given:
            programs = observed.started_without.setdefault(name, [])
            if thread.program not in programs and len(programs) < _MOST_NAMED:
                programs.append(thread.program)
        if "aslr" in self._run.factors:
            with open(f"/proc/{pid}/personality") as flags:
                if not int(flags.read(), 16) & _NO_RANDOMIZE:
                    observed.escapes["aslr"] = f"{thread.program} was started with ASLR on again"
        if not observed.gap:
            self._edit_vector(StoppedCall(self._run, thread, pid, Call("execve", None, None)))

    def _edit_vector(self, stop: StoppedCall) -> None:
        pid = stop.pid
        at = tracee.register(pid, tracee.STACK)
        at += 8 * (tracee.word(pid, at) + 2)  # Past the count and the arguments.
        while tracee.word(pid, at):
            at += 8
        at += 8
        vector = tracee.read(pid, at, 1024)
        for offset in range(0, len(vector) - 15, 16):
            key, value = struct.unpack_from("QQ", vector, offset)
            if not key:
                return
            if key == _VDSO and "clock" in self._run.factors:
                # Without the vDSO, a program asks the kernel for the time.
                tracee.write(pid, at + offset, struct.pack("Q", _IGNORED))
            elif key == _RANDOM and stop.intercepts("entropy"):
                # Go seeds its maps from these bytes.
                seed = stop.asks("entropy", "AT_RANDOM", counts=False)
                if seed is not None:
                    tracee.write(pid, value, answers.drawn(stop, seed, 16))

    def gap(self, why: str) -> None:
        self._run.observed.gap = why

    def report(self) -> bytes:
        return pickle.dumps(self._run.observed)
