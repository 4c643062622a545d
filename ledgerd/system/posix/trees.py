"""Starts and ends processes under POSIX. `process_control` is the interface.

A command's parent is the script keeper.py, which outlives ledgerd for long enough to clean up.
"""

import ctypes
import os
import resource
import select
import selectors
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import Popen
from typing import Any

from ledgerd.system import IS_LINUX, processes
from ledgerd.system.posix import with_proc
from ledgerd.system.process_info import ProcessId

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# How schedulers and limits warn a job that its time is up. Each would kill ledgerd outright.
WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
CHILD_SIGNALS: tuple[int, ...] = (signal.SIGCHLD,)
APART: dict[str, Any] = {"start_new_session": True}
KILLED = -signal.SIGKILL

_TICK = 0.05
_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)
_KEEPER = str(Path(__file__).with_name("keeper.py"))


class ProcessTree:
    """A command and its descendants, as their keeper reports them."""

    def __init__(self, keeper: Popen[bytes], report: int) -> None:
        self.stdout, self.stderr, self.report = keeper.stdout, keeper.stderr, report
        self.status: int | None = None
        """The command's own, once it has ended."""
        self.is_over = False
        self.survivors: list[int] = []
        self._heard = b""
        self.process: ProcessId
        self.listen()

    def listen(self) -> None:
        """Wait for the keeper's next words, and take them in."""
        chunk = os.read(self.report, 4096)
        self.is_over |= not chunk
        *lines, self._heard = (self._heard + chunk).split(b"\n")
        for word, *rest in map(bytes.split, lines):
            numbers = [*map(int, rest)]
            if word == b"process":
                self.process = ProcessId(*processes.boot_and_namespace(), *numbers)
            elif word == b"status":
                self.status = numbers[0]
            else:
                self.survivors = numbers

    def wait(self, seconds: float) -> int | None:
        """Return the command's status, or None if it is still running after so long."""
        deadline = time.monotonic() + seconds
        with selectors.PollSelector() as selector:
            selector.register(self.report, selectors.EVENT_READ)
            while self.status is None and not self.is_over:
                if not selector.select(max(0, deadline - time.monotonic())):
                    return None
                self.listen()
        return KILLED if self.status is None else self.status

    def signal(self, number: int) -> None:
        """Signal the command's own group, unless the command has been reaped."""
        if self.status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)

    def ask_to_stop(self) -> bool:
        self.signal(signal.SIGTERM)
        return True

    def output(self) -> Iterator[list[tuple[str, bytes]]]:
        """Yield what it has printed in each tick, and hear the keeper, until all are closed."""
        selector = selectors.PollSelector()
        selector.register(self.report, selectors.EVENT_READ)
        for name in ("stdout", "stderr"):
            selector.register(getattr(self, name), selectors.EVENT_READ, name)
        while selector.get_map():
            printed = []
            for key, _ in selector.select(_TICK):
                if key.fd == self.report:
                    self.listen()
                elif chunk := os.read(key.fd, 1 << 16):
                    printed.append((key.data, chunk))
                else:
                    selector.unregister(key.fd)
            yield printed
            if self.is_over and self.report in selector.get_map():
                selector.unregister(self.report)


@contextmanager
def started(
    words: list[str],
    litter: Path | None = None,
    prepare: Sequence[Callable[[], object]] = (),
    **how: Any,
) -> Iterator[ProcessTree]:
    with ExitStack() as stack:
        (theirs, orders), (report, reporting) = os.pipe(), os.pipe()
        for descriptor in (orders, report):
            stack.callback(os.close, descriptor)
        try:
            split = partial(_split, theirs, reporting, str(litter or ""), prepare)
            keeper = Popen(words, start_new_session=True, preexec_fn=split, **how)
            stack.enter_context(keeper)
        finally:
            os.close(theirs)
            os.close(reporting)
        try:
            tree = ProcessTree(keeper, report)
            try:
                yield tree
            finally:
                tree.signal(signal.SIGKILL)
        finally:
            with suppress(BrokenPipeError):
                os.write(orders, b"\n")
        while not tree.is_over:
            tree.listen()


def _split(orders: int, report: int, litter: str, prepare: Sequence[Callable[[], object]]) -> None:
    """Turn Popen's child into the keeper. Its own child returns, and goes on to the command."""
    if IS_LINUX:
        zero = ctypes.c_ulong(0)
        _libc.prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), zero, zero, zero)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the status is lost.
    # A scheduler signals every process, and the keeper must last until the others have ended.
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, (*STOP_SIGNALS, *WARNING_SIGNALS))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    command = os.fork()
    if command:
        try:
            start = with_proc.start_of(command) if IS_LINUX else processes.now()
            os.write(report, b"process %d %d\n" % (command, start))
            os.dup2(orders, 0)
            os.dup2(report, 1)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.chdir("/")
            adopts = "adopts" if IS_LINUX else ""
            words = [sys.executable, "-I", "-S", _KEEPER, str(command), litter, adopts]
            os.execv(sys.executable, words)
        finally:
            os.kill(command, signal.SIGKILL)
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, usual)
    for step in prepare:
        step()


@contextmanager
def limited(words: list[str], seconds: int, memory: int = 0, **how: Any) -> Iterator[Popen[bytes]]:
    def lower() -> None:
        limits = {resource.RLIMIT_CPU: seconds, resource.RLIMIT_CORE: 0}
        # macOS does not hold a process to a limit on its data.
        limits |= {resource.RLIMIT_DATA: memory} if memory and IS_LINUX else {}
        for kind, most in limits.items():
            soft = resource.getrlimit(kind)[0]
            least = most if soft == resource.RLIM_INFINITY else min(most, soft)
            resource.setrlimit(kind, (least, least))

    with Popen(words, preexec_fn=lower, **how) as child:
        yield child


def crash_name(status: int) -> str | None:
    crashes = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE)
    return signal.Signals(-status).name if -status in crashes else None


def end_apart(child: Popen[bytes], at_once: bool = False) -> None:
    if child.poll() is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL if at_once else signal.SIGTERM)


def wait_for_end_of_input() -> None:
    os.read(0, 1)


def has_bytes(pipe: int) -> bool:
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    return any(events & select.POLLIN for _, events in poll.poll(0))


def interrupt(number: int) -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, number)


@contextmanager
def holding_stops() -> Iterator[Callable[[], None]]:
    held = (*STOP_SIGNALS, signal.SIGALRM)
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, held)

    def let_in() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)
        signal.pthread_sigmask(signal.SIG_BLOCK, held)

    try:
        yield let_in
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


@contextmanager
def every(seconds: float, tick: Callable[[], None], of_cpu: bool = False) -> Iterator[None]:
    timer = signal.ITIMER_VIRTUAL if of_cpu else signal.ITIMER_REAL
    number = signal.SIGVTALRM if of_cpu else signal.SIGALRM
    handler = signal.signal(number, lambda *_: tick())
    earlier = signal.setitimer(timer, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(timer, *earlier)
        signal.signal(number, handler)


def give_way() -> None:
    os.nice(10)
