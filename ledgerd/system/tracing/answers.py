"""One system call of a steered run, and the state that such calls share.

Rewrites what the kernel answers about entropy, folders, the host, the user and the CPUs.

Moves or stops the clocks, and keeps each timed wait as long as the program meant it to be.

Rewrites the times, owner and mode in what `stat` answers.
"""

import hashlib
import os
import stat
import struct
import time
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.calls import MACHINE, Call
from ledgerd.system.tracing.interception import (
    Clock,
    FileTimes,
    Interception,
    InterceptionReport,
    User,
)
from ledgerd.system.tracing.python_lines import ASKING
from ledgerd.system.tracing.stacks import Sites

Steps = Generator[None, int, None]
"""What comes before `yield` runs as the call starts. The rest gets its result."""

_RED_ZONE = 128


class InterceptedThread:
    def __init__(self, lineage: str, program: str) -> None:
        self.lineage = lineage
        """Which child of which child it is. Unlike a PID, that is the same in each run."""
        self.program = program
        self.counts: Counter[object] = Counter()
        self.clock_errors: dict[bool, int] = {}

    def next(self, what: object) -> int:
        self.counts[what] += 1
        return self.counts[what]


class InterceptedRun:
    def __init__(self, order: Interception) -> None:
        self.order, self.factors, self.observed = order, order.factors, InterceptionReport()
        self.sites = Sites(order, self.observed.sites)
        self.ticks = 0
        self.clock_errors: dict[bool, int] = {}
        self.bound: set[object] = set()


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
        """The factor's value for this read, or None for the real one. Only once it returned."""
        order = self.run.order
        self.run.observed.reads[factor] += counts
        if (release := order.release) and release.factor == factor:
            site = self.run.sites.at(self.pid, self.thread.lineage, call or self.call.action)
            if release.sites is None or site in release.sites:
                return release.value
        return order.values.get(factor)

    def steers(self, factor: str) -> bool:
        order = self.run.order
        is_released = order.release is not None and order.release.factor == factor
        return is_released or order.values.get(factor) is not None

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
        """For this call only. Bytes go below the stack, since the argument's own may be shared."""
        pid, register = self.pid, tracee.ARGUMENTS[place]
        if isinstance(value, bytes):
            at = (tracee.register(pid, tracee.STACK) - _RED_ZONE - len(value)) & ~15
            tracee.write(pid, at, value)
            value = at
        tracee.set_register(pid, register, value)
        if place or MACHINE == "x86_64":  # Elsewhere the first is where the result goes.
            self.undo.append(lambda: tracee.set_register(pid, register, self.arguments[place]))

    def open_instead(self, path: str) -> None:
        self.substitute(self.call.paths[0][1], os.fsencode(path) + b"\0")


_DO_NOT_BLOCK = 1
_HASH_SECRET, _MALLOC_KEY = (24, _DO_NOT_BLOCK), (8, _DO_NOT_BLOCK)
_NAME_BYTES = 65


def drawn(stop: StoppedCall, seed: int, size: int) -> bytes:
    """Each thread has a stream for each size, so that one more draw does not move the others."""
    key = f"{seed} {stop.thread.lineage} {size} {stop.thread.next(size)}"
    return hashlib.shake_128(key.encode()).digest(size)


def getrandom(stop: StoppedCall) -> Steps:
    kind = stop.arguments[1:3]
    if (size := (yield)) <= 0:
        return
    # Under -I, -E or -R, or with no environment, Python draws the seed that it was to be given.
    if kind == _HASH_SECRET and stop.thread.program.startswith("python"):
        if (seed := stop.asks("hash-seed")) is not None:
            stop.write(0, hashlib.shake_128(b"%d" % seed).digest(size))
        return
    seed = stop.asks("entropy", counts=kind != _MALLOC_KEY)
    data = drawn(stop, seed or 0, size)
    if seed is not None:
        stop.write(0, data)


def getdents64(stop: StoppedCall) -> Steps:
    if (size := (yield)) <= 0:
        return
    data, entries, at = stop.read(1, size), [], 0
    while at < len(data):
        entries.append(data[at : (at := at + struct.unpack_from("H", data, at + 16)[0])])
    named = [entry for entry in entries if _name(entry) not in (b".", b"..")]
    if len(named) < 2 or not (order := stop.asks("readdir")):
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
    if not (yield) and (name := stop.asks("hostname")):
        stop.write(0, name.encode().ljust(_NAME_BYTES, b"\0"), _NAME_BYTES)


def _real_id(stop: StoppedCall) -> int:
    return os.getgid() if stop.call.action.endswith("gid") else os.getuid()


def get_id(stop: StoppedCall) -> Steps:
    if (yield) == _real_id(stop) and (user := stop.asks("user")):
        stop.answer(user.number)


def get_ids(stop: StoppedCall) -> Steps:
    if not (yield) and (user := stop.asks("user")):
        for place in range(3):
            if stop.read(place, 4) == struct.pack("I", _real_id(stop)):
                stop.write(place, struct.pack("I", user.number))


def take_ids(stop: StoppedCall) -> Steps:
    """A program hands back the IDs that it was told, which the kernel would refuse."""
    order = stop.run.order
    user = order.values.get("user") or (order.release and order.release.value)
    if not isinstance(user, User):
        return
    places, is_chown = str(stop.call.detail), "0" not in str(stop.call.detail)
    for place in map(int, places):
        if stop.arguments[place] & 0xFFFFFFFF == user.number:
            is_group = str(place) == places[1] if is_chown else stop.call.x86_64 in (106, 114, 119)
            stop.substitute(place, os.getgid() if is_group else os.getuid())
    yield


def sched_getaffinity(stop: StoppedCall) -> Steps:
    if (size := (yield)) > 0 and (cpu := stop.asks("cpus")) is not None and cpu < 8 * size:
        stop.write(2, (1 << cpu).to_bytes(size, "little"))


def sched_setaffinity(stop: StoppedCall) -> Steps:
    if (yield) or not stop.steers("cpus"):
        return
    if int.from_bytes(stop.read(2, min(stop.arguments[1], 512))).bit_count() > 1:
        stop.run.observed.escapes["cpus"] = f"{stop.thread.program} chose its own CPUs"


def getcwd(stop: StoppedCall) -> Steps:
    folder = stop.run.order.folder
    if (yield) > 0 and f"{(path := tracee.text(stop.pid, stop.arguments[0]))}/".startswith(
        f"{folder}/"
    ):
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


_SECOND = 10**9
_DATES = (0, 5, 8, 11)
"""CLOCK_REALTIME, with its coarse, alarm and TAI forms."""
_STEADY = (1, 4, 6, 7, 9)
_TIME = struct.Struct("qq")
_ABSOLUTE, _WAIT_UNTIL, _BY_DATE = 1, 9, 256
_BEGAN = time.monotonic_ns()
_UPTIME = 1000 * _SECOND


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
        stop.answer(told := _told(stop, 0, time.time_ns()) // _SECOND)
        if stop.arguments[0]:
            stop.write(0, struct.pack("q", told))


def _told(stop: StoppedCall, which: int, real: int) -> int:
    clock: Clock | None = stop.asks("clock")
    is_date, told = which in _DATES, real
    if clock and clock.starts_at is None:
        told += clock.ahead * is_date
    elif clock and clock.starts_at and (is_date or not clock.only_dates):
        stop.run.ticks += 1
        start = clock.starts_at + clock.ahead if is_date else _UPTIME
        told = start + stop.run.ticks * clock.tick + clock.runs * (time.monotonic_ns() - _BEGAN)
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
    """The deadline was worked out from what the program was last told."""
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
    order, layout = stop.run.order, _STATX if stop.call.action == "statx" else _STAT
    data = bytearray(stop.read(place := int(stop.call.detail or 0), layout.size))
    (mode,) = struct.unpack_from("H", data, layout.mode)
    is_new = _FILE_TIME.unpack_from(data, layout.times[-1])[0] >= order.since
    is_inside = f"{stop.path()}/".startswith(f"{order.folder}/")
    is_file = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
    # An interpreter looks at thousands of its own files, and no output has their times.
    is_own = is_file and (is_inside or is_new)
    if (
        is_own
        and "file-times" in stop.run.factors
        and (times := stop.asks("file-times", counts=is_new))
    ):
        _move_times(data, layout, times, order.since)
    if "user" in stop.run.factors and (
        user := stop.asks("user") if is_own else order.values.get("user")
    ):
        for at, real in ((layout.owner, os.getuid()), (layout.owner + 4, os.getgid())):
            if struct.unpack_from("I", data, at)[0] == real:
                struct.pack_into("I", data, at, user.number)
    if is_inside and "file-modes" in stop.run.factors and stop.asks("file-modes"):
        struct.pack_into("H", data, layout.mode, mode ^ stat.S_IWGRP)
    stop.write(place, bytes(data))


def _move_times(data: bytearray, layout: _StatLayout, times: FileTimes, since: int) -> None:
    for at in layout.times:
        seconds, rest = _FILE_TIME.unpack_from(data, at)
        told = (times.new, 0) if seconds >= since else (max(0, seconds - times.earlier), rest)
        # The first read of a file moves its time of access, however old that was.
        _FILE_TIME.pack_into(data, at, *((times.new, 0) if at == layout.times[0] else told))
