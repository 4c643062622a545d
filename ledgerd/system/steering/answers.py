"""Rewrites what the kernel answers about entropy, folders, the host, the user and the CPUs."""

import hashlib
import os
import struct

from ledgerd.system.steering.order import User
from ledgerd.system.steering.python_lines import ASKING
from ledgerd.system.steering.stop import Steps, Stop
from ledgerd.system.tracing import tracee

_DO_NOT_BLOCK = 1
_HASH_SECRET, _MALLOC_KEY = (24, _DO_NOT_BLOCK), (8, _DO_NOT_BLOCK)
_NAME_BYTES = 65


def drawn(stop: Stop, seed: int, size: int) -> bytes:
    """Each thread has a stream for each size, so that one more draw does not move the others."""
    key = f"{seed} {stop.thread.lineage} {size} {stop.thread.next(size)}"
    return hashlib.shake_128(key.encode()).digest(size)


def getrandom(stop: Stop) -> Steps:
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


def getdents64(stop: Stop) -> Steps:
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


def uname(stop: Stop) -> Steps:
    if not (yield) and (name := stop.asks("hostname")):
        stop.write(0, name.encode().ljust(_NAME_BYTES, b"\0"), _NAME_BYTES)


def _real_id(stop: Stop) -> int:
    return os.getgid() if stop.call.action.endswith("gid") else os.getuid()


def get_id(stop: Stop) -> Steps:
    if (yield) == _real_id(stop) and (user := stop.asks("user")):
        stop.answer(user.number)


def get_ids(stop: Stop) -> Steps:
    if not (yield) and (user := stop.asks("user")):
        for place in range(3):
            if stop.read(place, 4) == struct.pack("I", _real_id(stop)):
                stop.write(place, struct.pack("I", user.number))


def take_ids(stop: Stop) -> Steps:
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


def sched_getaffinity(stop: Stop) -> Steps:
    if (size := (yield)) > 0 and (cpu := stop.asks("cpus")) is not None and cpu < 8 * size:
        stop.write(2, (1 << cpu).to_bytes(size, "little"))


def sched_setaffinity(stop: Stop) -> Steps:
    if (yield) or not stop.steers("cpus"):
        return
    if int.from_bytes(stop.read(2, min(stop.arguments[1], 512))).bit_count() > 1:
        stop.run.observed.escapes["cpus"] = f"{stop.thread.program} chose its own CPUs"


def getcwd(stop: Stop) -> Steps:
    folder = stop.run.order.folder
    if (yield) > 0 and f"{(path := tracee.text(stop.pid, stop.arguments[0]))}/".startswith(
        f"{folder}/"
    ):
        alias = stop.asks("folder")
        told = os.fsencode(f"{alias}{path.removeprefix(folder)}\0")
        if alias and len(told) <= stop.arguments[1]:
            stop.write(0, told)
            stop.answer(len(told))


def is_line_released(stop: Stop) -> Steps:
    if stop.arguments[0] == ASKING:
        yield
        if stop.asks("line", "line"):
            stop.answer(1)
