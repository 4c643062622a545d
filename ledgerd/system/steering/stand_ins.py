"""Files that a program opens in place of the system's, where those would give a factor away."""

import os
import re
import tempfile
from collections.abc import Callable
from typing import Any

from ledgerd.system.steering.answers import drawn
from ledgerd.system.steering.order import User
from ledgerd.system.steering.stop import Steps, Stop
from ledgerd.system.tracing import START, tracee

_RANDOM_BYTES, _ENDLESS = 1 << 20, 1 << 40
_CPU = "/sys/devices/system/cpu"


def _real(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _random(stop: Stop, path: str, seed: int | None) -> bytes:
    data = drawn(stop, seed or 0, 16 if path.endswith("uuid") else _RANDOM_BYTES)
    data = os.urandom(len(data)) if seed is None else data
    if path.endswith("uuid"):
        return (
            re.sub(r"(.{8})(.{4}).(...).(...)", r"\1-\2-4\3-8\4-", data.hex(), count=1).encode()
            + b"\n"
        )
    return data


def _hostname(_: Stop, path: str, name: str | None) -> bytes:
    if not name:
        return _real(path)
    if path == "/etc/hosts":  # So that the new name resolves, and no name server is asked.
        return _real(path) + f"\n127.0.1.7 {name}\n".encode()
    return f"{name}\n".encode()


def _accounts(stop: Stop, path: str, user: User | None) -> bytes:
    """The real numbers get the new name too, since some come from where nothing is steered."""
    release = stop.run.order.release
    other = user or (release.value if release else None)
    if not isinstance(other, User):
        return _real(path)
    home = os.path.expanduser("~")
    numbers = [(other.number, other.number), *[(os.getuid(), os.getgid())] * bool(user)]
    form = "{0}:x:{2}:\n" if path == "/etc/group" else "{0}:x:{1}:{2}:{0}:{3}:/bin/sh\n"
    return os.fsencode("".join(form.format(other.name, *pair, home) for pair in numbers)) + _real(
        path
    )


def _cpus(_: Stop, path: str, cpu: int | None) -> bytes:
    if cpu is None:
        return _real(path)
    if path == "/proc/cpuinfo":
        return _real(path).partition(b"\n\n")[0] + b"\n\n"
    # Tables that a CPU's number indexes must still have room for it.
    return f"{cpu}\n".encode() if path.endswith("online") or not cpu else f"0-{cpu}\n".encode()


_Filler = Callable[[Stop, str, Any], bytes]
_GROUPS: list[tuple[str, _Filler, list[str]]] = [
    ("entropy", _random, ["/dev/urandom", "/dev/random", "/proc/sys/kernel/random/uuid"]),
    ("hostname", _hostname, ["/etc/hostname", "/proc/sys/kernel/hostname", "/etc/hosts"]),
    ("user", _accounts, ["/etc/passwd", "/etc/group"]),
    ("cpus", _cpus, ["/proc/cpuinfo", *(f"{_CPU}/{n}" for n in ("online", "possible", "present"))]),
]
_STAND_INS = {path: (factor, fill) for factor, fill, paths in _GROUPS for path in paths}


def is_start(stop: Stop) -> bool:
    return stop.call.action.startswith("open") and stop.path() == START


def open_file(stop: Stop) -> Steps:
    path, order = stop.path(), stop.run.order
    if path in order.watched:
        stop.run.observed.opened.setdefault(path, stop.thread.program)
    if path not in _STAND_INS or not os.path.exists(path):
        return
    factor, fill = _STAND_INS[path]
    flags = stop.arguments[int(stop.call.detail or 0)]
    flags = tracee.word(stop.pid, flags) if stop.call.action == "open2" else flags
    if not stop.steers(factor) or flags & os.O_ACCMODE != os.O_RDONLY:
        stop.run.observed.reads[factor] += 1
        return
    # Filled only once it is open, since until then the site is not known.
    with tempfile.NamedTemporaryFile(dir=order.scratch, prefix="") as file:
        os.fchmod(file.fileno(), 0o644)
        stop.open_instead(file.name)
        if (yield) >= 0:
            file.write(fill(stop, path, stop.asks(factor, f"open {path}")))
            if path.startswith("/dev/"):  # Zeros follow, which take no room.
                file.truncate(_ENDLESS)
