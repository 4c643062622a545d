"""Processes on macOS, through psutil. `processes` is the interface."""

import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ledgerd.system.process_info import ProcessId, ProcessInfo, WallClock

boot_and_namespace = WallClock.boot_and_namespace
now, wall_time_ns = WallClock.now, WallClock.wall_time_ns


def pids() -> list[int]:
    import psutil

    return psutil.pids()


def describe_process(pid: int) -> ProcessInfo:
    import psutil

    try:
        process = psutil.Process(pid)
        found = process.as_dict(["name", "cmdline", "exe", "cwd", "status"])
        start, parent = int(process.create_time() * 1e6), process.parent()
        theirs = parent.as_dict(["cmdline"])["cmdline"] if parent else None
    except psutil.Error as error:
        raise ProcessLookupError(pid) from error
    return ProcessInfo(
        process=ProcessId(*boot_and_namespace(), pid, start),
        name=found["name"] or "",
        words=found["cmdline"] or [""],
        executable=found["exe"] or "",
        cwd=found["cwd"] or "",
        is_fork=found["cmdline"] == theirs,  # No flag says so, and a fork keeps its words.
        is_zombie=found["status"] == psutil.STATUS_ZOMBIE,
    )


def files_being_written(pid: int) -> set[Path]:
    return set()


def writers(paths: Collection[Path]) -> Iterator[tuple[str, Path]]:
    """How a file was opened is not told, so a reader counts too."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for path in (Path(one.path) for one in process.open_files()):
                if any(one in paths for one in (path, *path.parents)):
                    yield f"process {process.pid}", path


def mapped_files(pid: int) -> set[str]:
    return set()


def last_pid() -> int | None:
    with subprocess.Popen(["true"]) as newest:
        return newest.pid
