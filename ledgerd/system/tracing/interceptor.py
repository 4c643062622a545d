"""Sends each stop of an intercepted run to what answers it, and notes how programs get away.

It also keeps a run off the network, and gives it stand-ins for system files that tell a factor.
"""

import os
import pickle
import re
import socket
import struct
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from errno import EINPROGRESS, ENETUNREACH
from typing import Any

from ledgerd.system.tracing import answers, tracee
from ledgerd.system.tracing.answers import InterceptedRun, InterceptedThread, Steps, StoppedCall
from ledgerd.system.tracing.calls import Call
from ledgerd.system.tracing.interception import Interception, User
from ledgerd.system.tracing.stacks import program_of

_RANDOM_BYTES, _ENDLESS = 1 << 20, 1 << 40
_CPU = "/sys/devices/system/cpu"
_IGNORED, _RANDOM, _VDSO = 1, 25, 33
"""Keys of the auxiliary vector, which the kernel puts on a new program's stack."""
_NO_RANDOMIZE = 0x40000
_MOST_NAMED = 50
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
    if (yield):
        return
    found = tracee.address(stop.pid, stop.arguments[1])
    if found:
        stop.run.bound.add(found[0] if found[1] is None else found[1])


def _connect(stop: StoppedCall) -> Steps:
    found = tracee.address(stop.pid, stop.arguments[1])
    if not found:
        return
    where, port = found
    if "/nscd/" in where and (stop.intercepts("user") or stop.intercepts("hostname")):
        stop.substitute(2, 0)  # Its cache has the real names.
    if _is_kept_offline(stop, where, port):
        yield from _refuse(stop)
    elif (yield) in (0, -EINPROGRESS) and _is_server(stop, where, port) and _is_stream(stop):
        server = where if port is None else f"{where}:{port}"
        stop.run.observed.server = f"{stop.thread.program} connected to {server}"


def _send(stop: StoppedCall) -> Steps:
    is_plain = stop.call.action == "sendto"
    place = stop.arguments[4] if is_plain else tracee.word(stop.pid, stop.arguments[1])
    found = tracee.address(stop.pid, place)
    if found and _is_kept_offline(stop, *found):
        yield from _refuse(stop)


def _is_server(stop: StoppedCall, where: str, port: int | None) -> bool:
    """Return whether a process that is no part of the run may do its work there."""
    bound = stop.run.bound
    is_own = (where if port is None else port) in bound or (0 in bound and _is_loopback(where))
    return not (is_own or port in (0, _NAME_SERVER) or any(name in where for name in _SERVICES))


def _is_kept_offline(stop: StoppedCall, where: str, port: int | None) -> bool:
    """Note a use of the network, and bar it if entropy is pinned: its keys can be guessed."""
    if port is None or port in (0, _NAME_SERVER):
        return False
    # The C library connects datagram sockets to this host, only to rank its addresses.
    is_asking = stop.call.action == "connect" and not _is_stream(stop)
    if _is_this_host(where) and (is_asking or not _is_server(stop, where, port)):
        return False
    observed = stop.run.observed
    observed.network = f"{stop.thread.program} used the network ({where}:{port})"
    observed.was_kept_offline = stop.intercepts("entropy")
    return observed.was_kept_offline


def _refuse(stop: StoppedCall) -> Steps:
    stop.substitute(0, -1)
    yield
    stop.answer(-ENETUNREACH)


def _is_this_host(where: str) -> bool:
    host = where.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with suppress(OSError), socket.socket(family) as one:
        one.bind((host, 0))  # Only an address of this host can be bound.
        return True
    return False


def _is_loopback(host: str) -> bool:
    return host.removeprefix("[::ffff:").startswith(("127.", "[::1]"))


def _is_stream(stop: StoppedCall) -> bool:
    # A datagram socket is connected just to learn this host's own address.
    name = os.getxattr(f"/proc/{stop.pid}/fd/{stop.arguments[0]}", "system.sockprotoname")
    return not name.startswith(b"UDP")


def _refuse_io_uring(stop: StoppedCall) -> Steps:
    """Fail it, since it would open files unseen. Programs do without, as on older kernels."""
    stop.substitute(0, 0)
    yield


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
    "bind": _bind,
    "connect": _connect,
    "sendto": _send,
    "sendmsg": _send,
    "io_uring_setup": _refuse_io_uring,
}


class Interceptor:
    needs_parents = True

    def __init__(self, settings: Interception) -> None:
        self._run = InterceptedRun(settings)
        self._threads: dict[int, InterceptedThread] = defaultdict(InterceptedThread)
        if settings.release and settings.release.factor == "folder":
            with suppress(FileNotFoundError):
                os.unlink(settings.release.value)
            os.symlink(settings.folder, settings.release.value)

    def enter(
        self, pid: int, call: Call, arguments: tuple[int, ...]
    ) -> tuple[StoppedCall, Steps] | None:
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

    def executed(self, pid: int, entered: object) -> None:
        self._run.sites.native.forget(pid)
        thread, observed = self._threads[pid], self._run.observed
        thread.program = program_of(pid)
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
