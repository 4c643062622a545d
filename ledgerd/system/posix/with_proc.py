"""Processes, as Linux's /proc shows them. `processes` is the interface."""

import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.system.machine import read_proc
from ledgerd.system.process_info import ProcessId, ProcessInfo

_FORKED_WITHOUT_EXEC = 0x40
_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")


def start_of(pid: int) -> int:
    """Return when a process started that has not been reaped. Otherwise raise OSError."""
    return int(_stat(pid)[19])


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def describe_process(pid: int) -> ProcessInfo:
    """Return what a process runs. Another user's executable and folder are left empty."""
    fields = _stat(pid)
    return ProcessInfo(
        process=ProcessId(*boot_and_namespace(), pid, int(fields[19])),
        name=read_proc(f"/proc/{pid}/comm").strip(),
        words=read_proc(f"/proc/{pid}/cmdline").split("\0"),
        executable=_link(f"/proc/{pid}/exe"),
        cwd=_link(f"/proc/{pid}/cwd"),
        is_fork=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
        is_zombie=fields[0] == b"Z",
    )


def files_being_written(pid: int) -> set[Path]:
    """Return the files that a process has open for writing, as far as this account may see."""
    found = set()
    with suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                # The link's own mode says how the file was opened.
                if entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    found.add(Path(os.readlink(entry)))
    return found


def writers(paths: Collection[Path]) -> Iterator[tuple[str, Path]]:
    for pid in pids():
        for path in sorted(files_being_written(pid)):
            if any(one in paths for one in (path, *path.parents)):
                yield f"process {pid}", path


def now() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // _TICK_NS


def wall_time_ns(start: int) -> int:
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + start * _TICK_NS


def _stat(pid: int) -> list[bytes]:
    """Return the fields after the process's name, which may hold anything."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


@cache
def boot_and_namespace() -> tuple[str, int]:
    """Return this boot's ID and this PID namespace. Raise Problem if /proc is not usable."""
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


def mapped_files(pid: int) -> set[str]:
    """Return the files that a process has mapped to run, as far as this account may see."""
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
        rows = (line.rstrip(b"\n").split(None, 5) for line in maps)
        paths = {os.fsdecode(row[5]) for row in rows if row[5:] and _is_code(row)}
        return {path for path in paths if path[0] == "/" and not path.endswith(" (deleted)")}
    return set()


def _is_code(row: list[bytes]) -> bool:
    # Of a Windows program, Wine may map only the header, and read the rest.
    return b"x" in row[1] or row[5].lower().endswith((b".exe", b".dll"))


def last_pid() -> int:
    """Return the ID of the newest process or thread."""
    return int(Path("/proc/loadavg").read_text().split()[-1])
