"""What only Linux can tell of a process: who it is, and what it does."""

import os
import stat
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ledgerd.base.errors import Problem

_FORKED_WITHOUT_EXEC = 0x40
_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")


class ProcessId(Struct, frozen=True):
    """PIDs, start times and namespaces each repeat alone, so it takes all of these."""

    boot: str
    namespace: int
    pid: int
    start: int


class Described(NamedTuple):
    process: ProcessId
    name: str
    words: list[str]
    executable: str
    cwd: str
    is_fork: bool
    is_zombie: bool


def identify(pid: int) -> ProcessId:
    """Of a process that has not been reaped."""
    boot, namespace = boot_and_namespace()
    return ProcessId(boot=boot, namespace=namespace, pid=pid, start=int(_stat(pid)[19]))


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def describe(pid: int) -> Described:
    """Another user's executable and folder cannot be read, and are left empty."""
    fields = _stat(pid)
    return Described(
        process=identify(pid),
        name=read_proc(f"/proc/{pid}/comm").strip(),
        words=read_proc(f"/proc/{pid}/cmdline").split("\0"),
        executable=_link(f"/proc/{pid}/exe"),
        cwd=_link(f"/proc/{pid}/cwd"),
        is_fork=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
        is_zombie=fields[0] == b"Z",
    )


def writing(pid: int) -> set[Path]:
    """The files that a process has open for writing, as far as this account may see."""
    found = set()
    with suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                # The link's own mode says how the file was opened.
                if entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    found.add(Path(os.readlink(entry)))
    return found


def ticks_since_boot() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // _TICK_NS


def wall_time_ns(ticks: int) -> int:
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + ticks * _TICK_NS


def _stat(pid: int) -> list[bytes]:
    """The fields after the process's name, which may hold anything."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


@cache
def boot_and_namespace() -> tuple[str, int]:
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return boot, os.stat("/proc/self/ns/pid").st_ino
    raise Problem("ledgerd tells processes apart through Linux's /proc, which is not usable here")


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def read_proc(path: str | Path) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(8192)
    except OSError:
        return ""
