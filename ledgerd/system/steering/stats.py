"""Rewrites the times, owner and mode in what `stat` answers."""

import os
import stat
import struct
from typing import NamedTuple

from ledgerd.system.steering.order import FileTimes
from ledgerd.system.steering.stop import Steps, Stop
from ledgerd.system.tracing.calls import MACHINE


class _Layout(NamedTuple):
    size: int
    mode: int
    owner: int
    times: tuple[int, ...]
    """The last is when its content changed."""


_STAT = _Layout(120, *((24, 28) if MACHINE == "x86_64" else (16, 24)), (72, 104, 88))
_STATX = _Layout(128, 28, 20, (64, 80, 96, 112))
_TIME = struct.Struct("qI")


def status(stop: Stop) -> Steps:
    if (yield):
        return
    order, layout = stop.run.order, _STATX if stop.call.action == "statx" else _STAT
    data = bytearray(stop.read(place := int(stop.call.detail or 0), layout.size))
    (mode,) = struct.unpack_from("H", data, layout.mode)
    is_new = _TIME.unpack_from(data, layout.times[-1])[0] >= order.since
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


def _move_times(data: bytearray, layout: _Layout, times: FileTimes, since: int) -> None:
    for at in layout.times:
        seconds, rest = _TIME.unpack_from(data, at)
        told = (times.new, 0) if seconds >= since else (max(0, seconds - times.earlier), rest)
        # The first read of a file moves its time of access, however old that was.
        _TIME.pack_into(data, at, *((times.new, 0) if at == layout.times[0] else told))
