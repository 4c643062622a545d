"""Processes on Windows. `processes` is the interface."""

import ctypes
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from ctypes import byref, c_int64, c_ulong
from pathlib import Path

assert sys.platform == "win32"

from ledgerd.system.process_info import ProcessId, ProcessInfo, WallClock
from ledgerd.system.windows import rules, storage
from ledgerd.system.windows.api import Handle, check, closing, kernel32, new_handle

boot_and_namespace = WallClock.boot_and_namespace
now, wall_time_ns = WallClock.now, WallClock.wall_time_ns

_QUERY_LIMITED, _QUERY, _READ_MEMORY, _SYNCHRONIZE = 0x1000, 0x400, 0x10, 0x100000
_LONGEST_PATH, _MOST_MODULES = 1 << 15, 2048


def identify(process: Handle, pid: int) -> ProcessId:
    """Return the identity of the process with this handle, even if it has ended."""
    times = [c_int64() for _ in range(4)]
    check(kernel32.GetProcessTimes(process, *map(byref, times)))
    return ProcessId(*boot_and_namespace(), pid, rules.unix_ns(times[0].value) // 1000)


def pids() -> list[int]:
    import psutil

    return psutil.pids()


def describe_process(pid: int) -> ProcessInfo:
    import psutil

    name = ctypes.create_unicode_buffer(_LONGEST_PATH)
    with closing(new_handle(kernel32.OpenProcess, _QUERY_LIMITED | _SYNCHRONIZE, 0, pid)) as handle:
        process = identify(handle, pid)
        check(kernel32.QueryFullProcessImageNameW(handle, 0, name, byref(c_ulong(len(name)))))
        has_ended = not kernel32.WaitForSingleObject(handle, 0)
    words, cwd = [name.value], ""
    with suppress(psutil.Error, OSError):
        found = psutil.Process(pid)
        words, cwd = found.cmdline() or words, found.cwd()
    own = os.path.basename(name.value)
    return ProcessInfo(process, own, words, name.value, cwd, is_fork=False, is_zombie=has_ended)


def files_being_written(pid: int) -> set[Path]:
    return set()


def writers(paths: Collection[Path]) -> Iterator[tuple[str, Path]]:
    """Windows tells whether a file is open for writing, and not who has it."""
    for top in paths:
        for path in top.rglob("*") if top.is_dir() else [top]:
            if path.is_file() and storage.is_being_written(path):
                yield "a process", path


def mapped_files(pid: int) -> set[str]:
    modules, size, found = (Handle * _MOST_MODULES)(), c_ulong(), set()
    name, of_any_width = ctypes.create_unicode_buffer(_LONGEST_PATH), 3
    with suppress(OSError):
        handle = new_handle(kernel32.OpenProcess, _QUERY | _READ_MEMORY, 0, pid)
        with closing(handle):
            room = modules, ctypes.sizeof(modules), byref(size)
            check(kernel32.K32EnumProcessModulesEx(handle, *room, of_any_width))
            for module in modules[: size.value // ctypes.sizeof(Handle)]:
                if kernel32.K32GetModuleFileNameExW(handle, Handle(module), name, len(name)):
                    found.add(name.value)
    return found


def last_pid() -> int | None:
    return None
