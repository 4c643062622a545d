"""Moves or stops the clocks, and keeps each timed wait as long as the program meant it to be."""

import struct
import time

from ledgerd.system.steering.order import Clock
from ledgerd.system.steering.stop import Steps, Stop

_SECOND = 10**9
_DATES = (0, 5, 8, 11)
"""CLOCK_REALTIME, with its coarse, alarm and TAI forms."""
_STEADY = (1, 4, 6, 7, 9)
_TIME = struct.Struct("qq")
_ABSOLUTE, _WAIT_UNTIL, _BY_DATE = 1, 9, 256
_BEGAN = time.monotonic_ns()
_UPTIME = 1000 * _SECOND


def clock_gettime(stop: Stop) -> Steps:
    if not (yield):
        seconds, rest = _TIME.unpack(stop.read(1, 16))
        told = _told(stop, stop.arguments[0] & 0xFFFFFFFF, seconds * _SECOND + rest)
        stop.write(1, _TIME.pack(*divmod(told, _SECOND)))


def gettimeofday(stop: Stop) -> Steps:
    if not (yield) and stop.arguments[0]:
        seconds, rest = _TIME.unpack(stop.read(0, 16))
        told = _told(stop, 0, seconds * _SECOND + rest * 1000)
        stop.write(0, _TIME.pack(*divmod(told // 1000, 10**6)))


def whole_seconds(stop: Stop) -> Steps:
    if (yield) > 0:
        stop.answer(told := _told(stop, 0, time.time_ns()) // _SECOND)
        if stop.arguments[0]:
            stop.write(0, struct.pack("q", told))


def _told(stop: Stop, which: int, real: int) -> int:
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


def futex(stop: Stop) -> Steps:
    if stop.arguments[1] & 0x7F == _WAIT_UNTIL:
        yield from _wait_until(stop, 3, bool(stop.arguments[1] & _BY_DATE))


def clock_nanosleep(stop: Stop) -> Steps:
    if stop.arguments[1] & _ABSOLUTE:
        yield from _wait_until(stop, 2, stop.arguments[0] in _DATES)


def timerfd_settime(stop: Stop) -> Steps:
    if stop.arguments[1] & _ABSOLUTE:
        with open(f"/proc/{stop.pid}/fdinfo/{stop.arguments[0]}") as about:
            which = about.read().partition("clockid:")[2].split()[:1]
        yield from _wait_until(stop, 2, any(int(one) in _DATES for one in which), 16)


def _wait_until(stop: Stop, place: int, is_date: bool, offset: int = 0) -> Steps:
    """The deadline was worked out from what the program was last told."""
    error = stop.thread.clock_errors.get(is_date, stop.run.clock_errors.get(is_date))
    given = stop.read(place, offset + 16)
    if error and len(given) == offset + 16 and any(given[offset:]):
        seconds, rest = _TIME.unpack_from(given, offset)
        real = min(max(1, seconds * _SECOND + rest - error), 2**62)
        stop.substitute(place, given[:offset] + _TIME.pack(*divmod(real, _SECOND)))
        yield
