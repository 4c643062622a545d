"""Starts and ends processes under Windows. `process_control` is the interface.

A command and all that it starts are in a job, which Windows ends when ledgerd's handle closes.
"""

import ctypes
import msvcrt
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_int64, c_size_t, c_ulong, c_void_p
from pathlib import Path
from subprocess import Popen
from typing import Any

assert sys.platform == "win32"

from ledgerd.system import programs
from ledgerd.system.windows import processes, rules
from ledgerd.system.windows.api import Handle, check, closing, kernel32, new_handle, ntdll

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGBREAK)
WARNING_SIGNALS: tuple[signal.Signals, ...] = ()
CHILD_SIGNALS: tuple[int, ...] = ()
APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}
KILLED = -9

_SUSPENDED, _NO_CRASH_DIALOG = 4, 0x8003
_PID_LIST, _EXTENDED_LIMITS = 3, 9
_LIMIT_TIME, _LIMIT_MEMORY, _DIE_ON_CRASH, _KILL_ON_CLOSE = 0x2, 0x100, 0x400, 0x2000
_PAUSE, _PATIENCE, _MOST_LISTED = 0.002, 5, 1024


class _Limits(ctypes.Structure):
    _fields_ = (
        ("time", c_int64),
        ("job_time", c_int64),
        ("flags", c_ulong),
        ("working_set", c_size_t * 2),
        ("processes", c_ulong),
        ("affinity", c_size_t),
        ("classes", c_ulong * 2),
        ("counters", c_int64 * 6),
        ("memory", c_size_t),
        ("others", c_size_t * 3),
    )


class _Members(ctypes.Structure):
    _fields_ = (("all", c_ulong), ("listed", c_ulong), ("pids", c_size_t * _MOST_LISTED))


def _handle(child: Popen[bytes]) -> Handle:
    return Handle(int(child._handle))  # type: ignore[attr-defined]


@contextmanager
def _in_a_job(
    words: list[str], limits: _Limits, **how: Any
) -> Iterator[tuple[Popen[bytes], Handle]]:
    limits.flags |= _KILL_ON_CLOSE | _DIE_ON_CRASH
    kernel32.SetErrorMode(_NO_CRASH_DIALOG)  # It is inherited. A dialog would wait for a click.
    with closing(new_handle(kernel32.CreateJobObjectW, None, None)) as job:
        size = ctypes.sizeof(limits)
        check(kernel32.SetInformationJobObject(job, _EXTENDED_LIMITS, byref(limits), size))
        # Suspended, so that it starts nothing before it is in the job.
        flags = _SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
        with Popen(words, creationflags=flags, **how) as child:
            try:
                check(kernel32.AssignProcessToJobObject(job, _handle(child)))
                ntdll.NtResumeProcess(_handle(child))
                yield child, job
            finally:
                child.kill()


class ProcessTree:
    def __init__(self, child: Popen[bytes], job: Handle) -> None:
        self._child, self._job = child, job
        self.process = processes.identify(_handle(child), child.pid)
        self.status: int | None = None
        self.is_over = False
        self.survivors: list[int] = []

    def wait(self, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        while self._child.poll() is None and time.monotonic() < deadline:
            time.sleep(_PAUSE)
        self.status = self._child.returncode
        return self.status

    def ask_to_stop(self) -> bool:
        """Send Ctrl-Break, which reaches only a program that has ledgerd's console."""
        return bool(kernel32.GenerateConsoleCtrlEvent(signal.CTRL_BREAK_EVENT, self._child.pid))

    def output(self) -> Iterator[list[tuple[str, bytes]]]:
        pipes = {name: getattr(self._child, name).fileno() for name in ("stdout", "stderr")}
        while True:
            # First, so that all which the last process printed is in the pipes.
            self.is_over = self.wait(0) is not None and not self._members()
            sizes = {name: size for name, pipe in pipes.items() if (size := _waiting(pipe))}
            yield [(name, os.read(pipes[name], size)) for name, size in sizes.items()]
            if self.is_over and not sizes:
                return
            time.sleep(0 if sizes else _PAUSE)

    def end(self) -> None:
        kernel32.TerminateJobObject(self._job, 1)
        deadline = time.monotonic() + _PATIENCE
        while (left := self._members()) and time.monotonic() < deadline:
            time.sleep(_PAUSE)
        self.survivors = left[:20]

    def _members(self) -> list[int]:
        found = _Members()
        room = byref(found), ctypes.sizeof(found), None
        kernel32.QueryInformationJobObject(self._job, _PID_LIST, *room)  # A full list will do.
        return list(found.pids[: found.listed])


@contextmanager
def started(
    words: list[str],
    litter: Path | None = None,
    prepare: Sequence[Callable[[], object]] = (),
    **how: Any,
) -> Iterator[ProcessTree]:
    """No process of ledgerd's outlives it here, so `litter` is left for the next sweep."""
    # Windows would look in ledgerd's own folder and PATH, and only for an .exe.
    program = programs.find(words[0], how["cwd"], how["env"])
    if not program:
        raise FileNotFoundError(2, "there is no such program", words[0])
    with _in_a_job([program, *words[1:]], _Limits(), **how) as (child, job):
        tree = ProcessTree(child, job)
        try:
            yield tree
        finally:
            tree.end()


@contextmanager
def limited(words: list[str], seconds: int, memory: int = 0, **how: Any) -> Iterator[Popen[bytes]]:
    flags = _LIMIT_TIME | (_LIMIT_MEMORY if memory else 0)
    limits = _Limits(time=seconds * 10**7, memory=memory, flags=flags)
    with _in_a_job(words, limits, **how) as (child, _):
        yield child


def crash_name(status: int) -> str | None:
    return rules.CRASHES.get(status)


def end_apart(child: Popen[bytes], at_once: bool = False) -> None:
    """No signal reaches it. One that reads its input to the end takes that for the request."""
    if at_once or not child.stdin:
        child.kill()
    else:
        child.stdin.close()


def _waiting(pipe: int) -> int | None:
    """Return how many bytes a pipe holds, or None once it is empty and has no writer."""
    size, handle = c_ulong(), Handle(msvcrt.get_osfhandle(pipe))
    return size.value if kernel32.PeekNamedPipe(handle, None, 0, None, byref(size), None) else None


def wait_for_end_of_input() -> None:
    # A read that waits would hold up every other use of the handle, as by a library that loads.
    while _waiting(0) == 0:
        time.sleep(0.05)


def has_bytes(pipe: int) -> bool:
    return bool(_waiting(pipe))


def interrupt(number: int) -> None:
    signal.raise_signal(number)


@contextmanager
def holding_stops() -> Iterator[Callable[[], None]]:
    came: list[int] = []
    usual = {}
    with suppress(ValueError):  # Another thread is never interrupted.
        usual = {n: signal.signal(n, lambda number, _: came.append(number)) for n in STOP_SIGNALS}

    def let_in() -> None:
        while came:
            handler = usual[signal.Signals(number := came.pop())]
            if callable(handler):
                handler(number, None)

    try:
        yield let_in
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        let_in()


_timers: list[Callable[[], None]] = []


def _run_timers(*_: object) -> None:
    for timer in list(_timers):
        timer()


@contextmanager
def every(seconds: float, tick: Callable[[], None], of_cpu: bool = False) -> Iterator[None]:
    """A thread could not do this: while `re` works, no other Python runs.

    So Windows's timer calls straight into Python's C function that marks a signal as come.
    """
    clock = time.process_time if of_cpu else time.monotonic
    due = clock() + seconds

    def if_due() -> None:
        nonlocal due
        if clock() >= due:
            due = clock() + seconds
            tick()

    signal.signal(signal.SIGABRT, _run_timers)  # It stays, since a last mark may come late.
    timer, period = Handle(), int(seconds * 200)
    mark = ctypes.cast(ctypes.pythonapi.PyErr_SetInterruptEx, c_void_p), c_void_p(signal.SIGABRT)
    check(kernel32.CreateTimerQueueTimer(byref(timer), None, *mark, period, period, 0))
    _timers.append(if_due)
    try:
        yield
    finally:
        _timers.remove(if_due)
        kernel32.DeleteTimerQueueTimer(None, timer, None)


def give_way() -> None:
    kernel32.SetPriorityClass(Handle(-1), subprocess.BELOW_NORMAL_PRIORITY_CLASS)
