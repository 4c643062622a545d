"""Runs one command, sees to it that all its processes end, and heeds the signals to stop.

The command's parent is the script keeper.py, which outlives ledgerd for long enough to clean up.
"""

import ctypes
import os
import selectors
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, Any

from msgspec import Struct

from ledgerd.system import machine

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# How schedulers and limits warn a job that its time is up. Each would kill ledgerd outright.
_WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
# Long enough for most runs to be judged whole, and short enough to feel like a stop.
_FINISH_SECONDS = 1
# How long the command's children get to finish, once it has exited.
GRACE = 2.0
# How long a command that is asked to stop gets to save its work.
_STOP_GRACE = 10.0
_TICK, _LONGEST_STEP = 0.05, 0.5
_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)
_KEEPER = str(Path(__file__).with_name("keeper.py"))


class StoppedMidway(KeyboardInterrupt):
    """Work that was still going on, a moment after the operator had asked to stop."""


class StopRequest(Struct):
    """Set when the operator asks to stop."""

    signal: str | None = None
    is_repeated: bool = False
    then: Callable[[], None] | None = None

    def ask(self, number: int, _: object) -> None:
        self.is_repeated = self.signal is not None
        self.signal = signal_name(number)
        if self.then:
            self.then()

    @contextmanager
    def until_asked_anew(self) -> Iterator[None]:
        """Raise StoppedMidway in the block at the next signal, whatever came before."""

        def cut() -> None:
            self.then = None
            raise StoppedMidway

        try:
            self.then = cut
            yield
        finally:
            self.then = None

    @contextmanager
    def cutting_short(self) -> Iterator[None]:
        """Raise StoppedMidway in a block that a stop has waited for long enough."""
        is_open = True

        def cut(*_: object) -> None:
            if is_open:
                raise StoppedMidway

        def count_down() -> None:
            self.then = None
            stack.enter_context(handling_signals([signal.SIGALRM], cut))
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, _FINISH_SECONDS, _FINISH_SECONDS)

        with ExitStack() as stack:
            try:
                self.then = count_down
                if self.signal:
                    count_down()
                yield
            finally:
                is_open, self.then = False, None


def heeded_stops() -> list[signal.Signals]:
    """Return the stop signals, but for those that the caller had ignored, as nohup does."""
    return [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def handling_signals(
    numbers: Iterable[int], handler: Callable[[int, object], object]
) -> Iterator[None]:
    """Give these signals one handler for the block."""
    with ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def deferred_stop() -> Iterator[StopRequest]:
    """Turn stop signals into a flag, so that none lands between a run and its record."""
    stop, numbers = StopRequest(), []
    if threading.current_thread() is threading.main_thread():
        numbers = heeded_stops()
        numbers += [n for n in _WARNING_SIGNALS if signal.getsignal(n) == signal.SIG_DFL]
    with handling_signals(numbers, stop.ask):
        yield stop


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


def never_drop_interrupts() -> None:
    """Resend an interrupt that lands in a finalizer, as after any import, where it is dropped."""
    usual = sys.unraisablehook

    def send_again(dropped: "sys.UnraisableHookArgs") -> None:
        heeded = heeded_stops()
        if dropped.exc_type is KeyboardInterrupt and heeded:
            # Later, or it would land in this hook.
            timer = threading.Timer(0.02, signal.pthread_kill, (threading.get_ident(), heeded[0]))
            timer.daemon = True
            timer.start()
        else:
            usual(dropped)

    sys.unraisablehook = send_again


class Ending(Struct):
    """How a command ended. A negative `status` is a signal."""

    process: machine.ProcessId
    status: int = 0
    timed_out: bool = False
    stopped_by: str | None = None
    strays: bool = False
    """Whether it left processes behind."""
    survivors: list[int] = []
    """Those that could not be killed."""
    trouble: OSError | None = None

    @property
    def exit(self) -> str:
        return str(self.status) if self.status >= 0 else signal_name(-self.status)


class ProcessTree:
    """A command and its descendants, as their keeper reports them."""

    def __init__(self, keeper: Popen[bytes], report: int) -> None:
        self.stdout, self.stderr, self.report = keeper.stdout, keeper.stderr, report
        self.status: int | None = None
        """The command's own, once it has ended."""
        self.is_over = False
        self.survivors: list[int] = []
        self._heard = b""
        self.process: machine.ProcessId
        self.listen()

    def listen(self) -> None:
        """Wait for the keeper's next words, and take them in."""
        chunk = os.read(self.report, 4096)
        self.is_over |= not chunk
        *lines, self._heard = (self._heard + chunk).split(b"\n")
        for word, *rest in map(bytes.split, lines):
            numbers = [*map(int, rest)]
            if word == b"process":
                self.process = machine.ProcessId(*machine.boot_and_namespace(), *numbers)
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
        return -signal.SIGKILL if self.status is None else self.status

    def signal(self, number: int) -> None:
        """Signal the command's own group, unless the command has been reaped."""
        if self.status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)


def launch(
    words: list[str],
    folder: Path,
    env: Mapping[str, str],
    *,
    logs: Mapping[str, Path],
    timeout: float | None,
    stop: StopRequest,
    stdin: Path | None = None,
    on_output: Callable[[str, bytes], None] = lambda _, __: None,
    litter: Path | None = None,
    prepare: Sequence[Callable[[], object]] = (),
    is_scheduled: bool = False,
    descriptors: Sequence[int] = (),
) -> Ending:
    """Run a command to its end, and copy its output to `logs`. Raise OSError if it cannot start.

    `litter` is removed if ledgerd is killed. `prepare` is called in the child, before its exec.
    """
    with ExitStack() as stack:
        opened = (logs[name].open("wb", buffering=0) for name in ("stdout", "stderr"))
        out, err = map(stack.enter_context, opened)
        source = stack.enter_context(stdin.open("rb")) if stdin else DEVNULL
        # Pipes, not the log files: `> /dev/stdout` would truncate a file, and hide what came first.
        pipes = {"stdout": PIPE, "stderr": PIPE, "pass_fds": descriptors}
        with started(words, litter, prepare, cwd=folder, env=env, stdin=source, **pipes) as tree:
            ending = Ending(tree.process)
            ticks = _copy_output(tree, {"stdout": out, "stderr": err}, on_output)
            try:
                _follow(tree, ticks, ending, timeout, stop)
                if ending.stopped_by:
                    if not is_scheduled:  # A scheduler has told it already.
                        tree.signal(signal.SIGTERM)
                    _let_it_save(tree, ticks, stop)
            except OSError as error:
                ending.trouble = error
            if tree.is_over and tree.status is None:
                # Someone killed the keeper, so nothing is known of the other processes.
                ending.stopped_by, ending.strays = "SIGKILL", False
        ending.status = -signal.SIGKILL if tree.status is None else tree.status
        ending.survivors = tree.survivors
    # A shutdown signals every process, and the command may be the first to notice.
    # Under a scheduler that goes for any status, since a command may save its work and exit 0.
    if is_scheduled or any(ending.status in (-number, 128 + number) for number in STOP_SIGNALS):
        if not stop.signal:
            time.sleep(2 * _TICK)
        ending.stopped_by = stop.signal or ending.stopped_by
    return ending


@contextmanager
def started(
    words: list[str],
    litter: Path | None = None,
    prepare: Sequence[Callable[[], object]] = (),
    **how: Any,
) -> Iterator[ProcessTree]:
    """Start a command, whose every process is killed when the block ends, or when ledgerd does.

    `how` goes to Popen. Raise OSError if the command cannot start.
    """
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
    zero = ctypes.c_ulong(0)
    _libc.prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), zero, zero, zero)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the status is lost.
    # A scheduler signals every process, and the keeper must last until the others have ended.
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, (*STOP_SIGNALS, *_WARNING_SIGNALS))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    command = os.fork()
    if command:
        try:
            start = machine.identify_process(command).start
            os.write(report, b"process %d %d\n" % (command, start))
            os.dup2(orders, 0)
            os.dup2(report, 1)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.chdir("/")
            words = [sys.executable, "-I", "-S", _KEEPER, str(command), litter]
            os.execv(sys.executable, words)
        finally:
            os.kill(command, signal.SIGKILL)
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, usual)
    for step in prepare:
        step()


def _copy_output(
    tree: ProcessTree, logs: dict[str, IO[bytes]], on_output: Callable[[str, bytes], None]
) -> Iterator[float]:
    """Copy pipes to their logs and hear the keeper, and yield the time after each tick of that.

    It ends once all are closed. A log may raise OSError.
    """
    selector = selectors.PollSelector()
    selector.register(tree.report, selectors.EVENT_READ)
    for name in logs:
        selector.register(getattr(tree, name), selectors.EVENT_READ, name)
    while selector.get_map():
        for key, _ in selector.select(_TICK):
            if key.fd == tree.report:
                tree.listen()
            elif chunk := os.read(key.fd, 1 << 16):
                on_output(key.data, chunk)
                while chunk:
                    chunk = chunk[logs[key.data].write(chunk) :]
            else:
                selector.unregister(key.fd)
        yield time.monotonic()
        if tree.is_over and tree.report in selector.get_map():
            selector.unregister(tree.report)


def _follow(
    tree: ProcessTree,
    ticks: Iterator[float],
    ending: Ending,
    timeout: float | None,
    stop: StopRequest,
) -> None:
    """Return once all has ended, or once `ending` says why not to wait for that."""
    last, exited, elapsed = time.monotonic(), None, 0.0
    for now in ticks:
        # A longer step is a job that was suspended, which is not the command's slowness.
        last, elapsed = now, elapsed + min(now - last, _LONGEST_STEP)
        if exited is None:
            # A command that ends after the signal may have ended because of it.
            ending.stopped_by = stop.signal
            exited = None if tree.wait(0) is None else now
        if exited is None:
            ending.timed_out = timeout is not None and elapsed > timeout
        else:
            ending.strays = now - exited > GRACE
        if ending.stopped_by or ending.timed_out or ending.strays:
            return


def _let_it_save(tree: ProcessTree, ticks: Iterator[float], stop: StopRequest) -> None:
    """Give a job that is told to stop time for its checkpoint. A second signal ends the wait."""
    deadline = time.monotonic() + _STOP_GRACE
    for now in ticks:
        if tree.status is not None:
            deadline = min(deadline, now + GRACE)
        if now >= deadline or stop.is_repeated:
            return
