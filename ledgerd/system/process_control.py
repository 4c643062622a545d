"""Runs one command, sees to it that all its processes end, and heeds the signals to stop."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO

from msgspec import Struct

from ledgerd.system.process_info import ProcessId

if sys.platform == "win32":
    from ledgerd.system.windows import trees
else:
    from ledgerd.system.posix import trees

STOP_SIGNALS = trees.STOP_SIGNALS
CHILD_SIGNALS = trees.CHILD_SIGNALS
"""What comes when a child has ended, if anything does."""
ProcessTree = trees.ProcessTree
started = trees.started
"""Start a command, whose every process is killed when the block ends, or when ledgerd does.

Its keywords go to Popen. Raise OSError if the command cannot start.
"""
limited = trees.limited
"""Start a program of ledgerd's own, which gets only so much CPU time and memory."""
crash_name = trees.crash_name
"""Return the name of the crash that a status stands for, or None."""
APART, end_apart = trees.APART, trees.end_apart
"""Popen's keywords for a child that has no part in the terminal, and how to end such a child."""
wait_for_end_of_input, has_bytes = trees.wait_for_end_of_input, trees.has_bytes
interrupt = trees.interrupt
"""Send the main thread a signal."""
holding_stops = trees.holding_stops
"""Hold stop signals back for the block, and yield a function that lets in those that wait."""
every = trees.every
"""Interrupt the main thread with a call, each time so much time or CPU time has gone."""
give_way = trees.give_way
"""Lower this process's priority."""

# Long enough for most runs to be judged whole, and short enough to feel like a stop.
_FINISH_SECONDS = 1
# How long the command's children get to finish, once it has exited.
GRACE = 2.0
# How long a command that is asked to stop gets to save its work.
_STOP_GRACE = 10.0
_TICK, _LONGEST_STEP = 0.05, 0.5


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

        def cut() -> None:
            if is_open:
                raise StoppedMidway

        def count_down() -> None:
            self.then = None
            stack.enter_context(every(_FINISH_SECONDS, cut))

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
        numbers += [n for n in trees.WARNING_SIGNALS if signal.getsignal(n) == signal.SIG_DFL]
    with handling_signals(numbers, stop.ask):
        yield stop


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return "SIGKILL" if number == -trees.KILLED else f"SIG{number}"


def never_drop_interrupts() -> None:
    """Resend an interrupt that lands in a finalizer, as after any import, where it is dropped."""
    usual = sys.unraisablehook

    def send_again(dropped: "sys.UnraisableHookArgs") -> None:
        heeded = heeded_stops()
        if dropped.exc_type is KeyboardInterrupt and heeded:
            # Later, or it would land in this hook.
            timer = threading.Timer(0.02, interrupt, heeded[:1])
            timer.daemon = True
            timer.start()
        else:
            usual(dropped)

    sys.unraisablehook = send_again


class Ending(Struct):
    """How a command ended. A negative `status` is a signal."""

    process: ProcessId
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
                # A scheduler has told it already.
                if ending.stopped_by and (is_scheduled or tree.ask_to_stop()):
                    _let_it_save(tree, ticks, stop)
            except OSError as error:
                ending.trouble = error
            if tree.is_over and tree.status is None:
                # Someone killed the keeper, so nothing is known of the other processes.
                ending.stopped_by, ending.strays = "SIGKILL", False
        ending.status = trees.KILLED if tree.status is None else tree.status
        ending.survivors = tree.survivors
    # A shutdown signals every process, and the command may be the first to notice.
    # Under a scheduler that goes for any status, since a command may save its work and exit 0.
    if is_scheduled or any(ending.status in (-number, 128 + number) for number in STOP_SIGNALS):
        if not stop.signal:
            time.sleep(2 * _TICK)
        ending.stopped_by = stop.signal or ending.stopped_by
    return ending


def _copy_output(
    tree: ProcessTree, logs: dict[str, IO[bytes]], on_output: Callable[[str, bytes], None]
) -> Iterator[float]:
    """Copy its output to the logs, and yield the time after each tick. A log may raise OSError."""
    for printed in tree.output():
        for name, chunk in printed:
            on_output(name, chunk)
            while chunk:
                chunk = chunk[logs[name].write(chunk) :]
        yield time.monotonic()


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
