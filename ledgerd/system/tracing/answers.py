"""Rewrites what the kernel answers about entropy, folders, names, CPUs, clocks and files.

Each answer is a generator, which is given one stopped call.
"""

import hashlib
import os
import stat
import struct
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.calls import MACHINE, Call, Steps
from ledgerd.system.tracing.interception import (
    Clock,
    FileTimes,
    Interception,
    InterceptionReport,
    User,
)
from ledgerd.system.tracing.python_lines import ASKING
from ledgerd.system.tracing.resolver import Resolver
from ledgerd.system.tracing.sockets import Sockets
from ledgerd.system.tracing.stacks import Sites

_RED_ZONE = 128
_DO_NOT_BLOCK = 1
_HASH_SECRET, _MALLOC_KEY = (24, _DO_NOT_BLOCK), (8, _DO_NOT_BLOCK)
_NAME_BYTES = 65
_SECOND = 10**9
_DATES = (0, 5, 8, 11)
"""CLOCK_REALTIME, with its coarse, alarm and TAI forms."""
_STEADY = (1, 4, 6, 7, 9)
_TIME = struct.Struct("qq")
_ABSOLUTE, _WAIT_UNTIL, _BY_DATE = 1, 9, 256
_BEGAN = time.monotonic_ns()
_UPTIME = 1000 * _SECOND


class InterceptedThread:
    def __init__(self, lineage: str = "", program: str = "") -> None:
        self.lineage = lineage
        """Which child of which child it is. Unlike a PID, that is the same in each run."""
        self.program = program
        self.counts: Counter[object] = Counter()
        self.clock_errors: dict[bool, int] = {}

    def next(self, what: object) -> int:
        self.counts[what] += 1
        return self.counts[what]


class InterceptedRun:
    """What the calls of one run share."""

    def __init__(self, settings: Interception, resolver: Resolver) -> None:
        self.settings, self.factors = settings, settings.factors
        self.observed = InterceptionReport()
        self.sites = Sites(settings, self.observed.sites)
        self.ticks = 0
        self.clock_errors: dict[bool, int] = {}
        self.sockets = Sockets(resolver)


class StoppedCall:
    def __init__(
        self,
        run: InterceptedRun,
        thread: InterceptedThread,
        pid: int,
        call: Call,
        arguments: tuple[int, ...] = (),
    ) -> None:
        self.run, self.thread, self.pid = run, thread, pid
        self.call, self.arguments = call, arguments
        self.undo: list[Callable[[], None]] = []

    def asks(self, factor: str, call: str = "", counts: bool = True) -> Any:
        """Return the factor's value for this read, or None for the real one. Ask after `yield`."""
        settings = self.run.settings
        self.run.observed.reads[factor] += counts
        release = settings.release
        if release and release.factor == factor:
            site = self.run.sites.at(self.pid, self.thread.lineage, call or self.call.action)
            if release.sites is None or site in release.sites:
                return release.value
        return settings.values.get(factor)

    def intercepts(self, factor: str) -> bool:
        settings = self.run.settings
        is_released = settings.release is not None and settings.release.factor == factor
        return is_released or settings.values.get(factor) is not None

    def path(self) -> str:
        named = tracee.paths(self.pid, self.call, self.arguments)
        return named[0] if named else tracee.opened(self.pid, self.arguments[0])

    def read(self, place: int, size: int) -> bytes:
        return tracee.read(self.pid, self.arguments[place], size)

    def write(self, place: int, data: bytes, offset: int = 0) -> None:
        tracee.write(self.pid, self.arguments[place] + offset, data)

    def answer(self, result: int) -> None:
        tracee.set_register(self.pid, tracee.RESULT, result)

    def substitute(self, place: int, value: int | bytes) -> None:
        """Change an argument for this call. Bytes go below the stack: its own may be shared."""
        pid, register = self.pid, tracee.ARGUMENTS[place]
        if isinstance(value, bytes):
            at = (tracee.register(pid, tracee.STACK) - _RED_ZONE - len(value)) & ~15
            tracee.write(pid, at, value)
            value = at
        tracee.set_register(pid, register, value)
        if place or MACHINE == "x86_64":  # Elsewhere the first is where the result goes.
            self.undo.append(lambda: tracee.set_register(pid, register, self.arguments[place]))

    def open_instead(self, path: str) -> None:
        self.substitute(self.call.paths[0][1] or 0, os.fsencode(path) + b"\0")


def drawn(stop: StoppedCall, seed: int, size: int) -> bytes:
    """Draw bytes. A thread has a stream for each size, so one more draw moves no other."""
    key = f"{seed} {stop.thread.lineage} {size} {stop.thread.next(size)}"
    return hashlib.shake_128(key.encode()).digest(size)


def getrandom(stop: StoppedCall) -> Steps:
    kind = stop.arguments[1:3]
    size = yield
    if size <= 0:
        return
    # Under -I, -E or -R, or with no environment, Python draws the seed that it was to be given.
    if kind == _HASH_SECRET and stop.thread.program.startswith("python"):
        seed = stop.asks("hash-seed")
        if seed is not None:
            stop.write(0, hashlib.shake_128(b"%d" % seed).digest(size))
        return
    seed = stop.asks("entropy", counts=kind != _MALLOC_KEY)
    data = drawn(stop, seed or 0, size)
    if seed is not None:
        stop.write(0, data)


def getdents64(stop: StoppedCall) -> Steps:
    size = yield
    if size <= 0:
        return
    data, entries, at = stop.read(1, size), [], 0
    while at < len(data):
        (length,) = struct.unpack_from("H", data, at + 16)
        entries.append(data[at : at + length])
        at += length
    named = [entry for entry in entries if _name(entry) not in (b".", b"..")]
    order = stop.asks("readdir") if len(named) > 1 else None
    if not order:
        return
    named = named if order == "backwards" else sorted(named, key=_name)
    rest = iter(named if order == "sorted" else named[::-1])
    moved = [entry if _name(entry) in (b".", b"..") else next(rest) for entry in entries]
    # Each place keeps its offset, from which the listing goes on.
    pairs = zip(moved, entries, strict=True)
    stop.write(1, b"".join(new[:8] + old[8:16] + new[16:] for new, old in pairs))


def _name(entry: bytes) -> bytes:
    return entry[19:].partition(b"\0")[0]


def uname(stop: StoppedCall) -> Steps:
    if (yield):
        return
    name = stop.asks("hostname")
    if name:
        stop.write(0, name.encode().ljust(_NAME_BYTES, b"\0"), _NAME_BYTES)


def _real_id(stop: StoppedCall) -> int:
    return os.getgid() if stop.call.action.endswith("gid") else os.getuid()


def get_id(stop: StoppedCall) -> Steps:
    if (yield) != _real_id(stop):
        return
    user = stop.asks("user")
    if user:
        stop.answer(user.number)


def get_ids(stop: StoppedCall) -> Steps:
    if (yield):
        return
    user = stop.asks("user")
    if user:
        for place in range(3):
            if stop.read(place, 4) == struct.pack("I", _real_id(stop)):
                stop.write(place, struct.pack("I", user.number))


def take_ids(stop: StoppedCall) -> Steps:
    """Put the real IDs in place of those that a program was told, which the kernel refuses."""
    settings = stop.run.settings
    user = settings.values.get("user") or (settings.release and settings.release.value)
    if not isinstance(user, User):
        return
    places, is_chown = str(stop.call.detail), "0" not in str(stop.call.detail)
    for place in map(int, places):
        if stop.arguments[place] & 0xFFFFFFFF == user.number:
            is_group = str(place) == places[1] if is_chown else stop.call.x86_64 in (106, 114, 119)
            stop.substitute(place, os.getgid() if is_group else os.getuid())
    yield


def sched_getaffinity(stop: StoppedCall) -> Steps:
    size = yield
    cpu = stop.asks("cpus") if size > 0 else None
    if cpu is not None and cpu < 8 * size:
        stop.write(2, (1 << cpu).to_bytes(size, "little"))


def sched_setaffinity(stop: StoppedCall) -> Steps:
    if (yield) or not stop.intercepts("cpus"):
        return
    if int.from_bytes(stop.read(2, min(stop.arguments[1], 512))).bit_count() > 1:
        stop.run.observed.escapes["cpus"] = f"{stop.thread.program} chose its own CPUs"


def getcwd(stop: StoppedCall) -> Steps:
    if (yield) <= 0:
        return
    folder, path = stop.run.settings.folder, tracee.text(stop.pid, stop.arguments[0])
    if f"{path}/".startswith(f"{folder}/"):
        alias = stop.asks("folder")
        told = os.fsencode(f"{alias}{path.removeprefix(folder)}\0")
        if alias and len(told) <= stop.arguments[1]:
            stop.write(0, told)
            stop.answer(len(told))


def is_line_released(stop: StoppedCall) -> Steps:
    if stop.arguments[0] == ASKING:
        yield
        if stop.asks("line", "line"):
            stop.answer(1)


def clock_gettime(stop: StoppedCall) -> Steps:
    if not (yield):
        seconds, rest = _TIME.unpack(stop.read(1, 16))
        told = _told(stop, stop.arguments[0] & 0xFFFFFFFF, seconds * _SECOND + rest)
        stop.write(1, _TIME.pack(*divmod(told, _SECOND)))


def gettimeofday(stop: StoppedCall) -> Steps:
    if not (yield) and stop.arguments[0]:
        seconds, rest = _TIME.unpack(stop.read(0, 16))
        told = _told(stop, 0, seconds * _SECOND + rest * 1000)
        stop.write(0, _TIME.pack(*divmod(told // 1000, 10**6)))


def whole_seconds(stop: StoppedCall) -> Steps:
    if (yield) > 0:
        told = _told(stop, 0, time.time_ns()) // _SECOND
        stop.answer(told)
        if stop.arguments[0]:
            stop.write(0, struct.pack("q", told))


def _told(stop: StoppedCall, which: int, real: int) -> int:
    clock: Clock | None = stop.asks("clock")
    is_date, told = which in _DATES, real
    if clock and clock.starts_at is None:
        told += clock.ahead if is_date else 0
    elif clock and clock.starts_at and (is_date or not clock.only_dates):
        stop.run.ticks += 1
        start = clock.starts_at + clock.ahead if is_date else _UPTIME
        elapsed = time.monotonic_ns() - _BEGAN if clock.runs else 0
        told = start + stop.run.ticks * clock.tick + elapsed
    if is_date or which in _STEADY:
        stop.thread.clock_errors[is_date] = stop.run.clock_errors[is_date] = told - real
    return told


def futex(stop: StoppedCall) -> Steps:
    if stop.arguments[1] & 0x7F == _WAIT_UNTIL:
        yield from _wait_until(stop, 3, bool(stop.arguments[1] & _BY_DATE))


def clock_nanosleep(stop: StoppedCall) -> Steps:
    if stop.arguments[1] & _ABSOLUTE:
        yield from _wait_until(stop, 2, stop.arguments[0] in _DATES)


def timerfd_settime(stop: StoppedCall) -> Steps:
    if stop.arguments[1] & _ABSOLUTE:
        with open(f"/proc/{stop.pid}/fdinfo/{stop.arguments[0]}") as about:
            which = about.read().partition("clockid:")[2].split()[:1]
        yield from _wait_until(stop, 2, any(int(one) in _DATES for one in which), 16)


def _wait_until(stop: StoppedCall, place: int, is_date: bool, offset: int = 0) -> Steps:
    """Keep a wait as long as it was meant: its deadline comes from what the program was told."""
    error = stop.thread.clock_errors.get(is_date, stop.run.clock_errors.get(is_date))
    given = stop.read(place, offset + 16)
    if error and len(given) == offset + 16 and any(given[offset:]):
        seconds, rest = _TIME.unpack_from(given, offset)
        real = min(max(1, seconds * _SECOND + rest - error), 2**62)
        stop.substitute(place, given[:offset] + _TIME.pack(*divmod(real, _SECOND)))
        yield


class _StatLayout(NamedTuple):
    size: int
    mode: int
    owner: int
    times: tuple[int, ...]
    """The last is when its content changed."""


_STAT = _StatLayout(120, *((24, 28) if MACHINE == "x86_64" else (16, 24)), (72, 104, 88))
_STATX = _StatLayout(128, 28, 20, (64, 80, 96, 112))
_FILE_TIME = struct.Struct("qI")


def file_status(stop: StoppedCall) -> Steps:
    if (yield):
        return
    settings, layout = stop.run.settings, _STATX if stop.call.action == "statx" else _STAT
    place = int(stop.call.detail or 0)
    data = bytearray(stop.read(place, layout.size))
    (mode,) = struct.unpack_from("H", data, layout.mode)
    is_new = _FILE_TIME.unpack_from(data, layout.times[-1])[0] >= settings.since
    is_inside = f"{stop.path()}/".startswith(f"{settings.folder}/")
    is_file = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
    # An interpreter looks at thousands of its own files, and no output has their times.
    is_own = is_file and (is_inside or is_new)
    factors, times, user = stop.run.factors, None, None
    if is_own and "file-times" in factors:
        times = stop.asks("file-times", counts=is_new)
    if times:
        _move_times(data, layout, times, settings.since)
    if "user" in factors:
        user = stop.asks("user") if is_own else settings.values.get("user")
    if user:
        for at, real in ((layout.owner, os.getuid()), (layout.owner + 4, os.getgid())):
            if struct.unpack_from("I", data, at)[0] == real:
                struct.pack_into("I", data, at, user.number)
    if is_inside and "file-modes" in factors and stop.asks("file-modes"):
        struct.pack_into("H", data, layout.mode, mode ^ stat.S_IWGRP)
    stop.write(place, bytes(data))


def _move_times(data: bytearray, layout: _StatLayout, times: FileTimes, since: int) -> None:
    for at in layout.times:
        seconds, rest = _FILE_TIME.unpack_from(data, at)
        told = (times.new, 0) if seconds >= since else (max(0, seconds - times.earlier), rest)
        # The first read of a file moves its time of access, however old that was.
        _FILE_TIME.pack_into(data, at, *((times.new, 0) if at == layout.times[0] else told))
