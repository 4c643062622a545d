"""Work on several cores, in forks that end with this process.

Not threads, since a run needs the signals. Not a process pool either: that starts a thread, beside
which nothing may fork, takes only work that can be pickled, and fails whole if one worker dies.
Windows has no fork, so there the work is done in turn.
"""

import ctypes
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Generic, Self, TypeVar

from ledgerd.base.errors import Problem
from ledgerd.system import CAN_FORK, IS_LINUX

T = TypeVar("T")
R = TypeVar("R")

_MOST_CORES = 8
_KEPT_BYTES = 1 << 23
_SET_DEATH_SIGNAL = 1


class _Children:
    """Forks, each known by its line. They get `ending` at the block's end, or if this one dies."""

    def __init__(self, ending: int) -> None:
        self._ending = ending
        self._pids: dict[Connection, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pid in self._pids.values():
            with suppress(ProcessLookupError):
                os.kill(pid, self._ending)
        for line in [*self._pids]:
            self._reap(line)

    def fork(self, serve: Callable[[Connection], None]) -> Connection:
        """Start a child that runs `serve` on the other end of the line. Or raise OSError."""
        (ours, theirs), parent = Pipe(), os.getpid()
        with theirs:
            pid = os.fork()
            if not pid:
                try:
                    for line in (ours, *self._pids):
                        line.close()  # So that each line ends when the parent closes it.
                    if IS_LINUX:  # Elsewhere it ends when it next uses its line.
                        ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, self._ending)
                    if os.getppid() == parent:
                        serve(theirs)
                finally:
                    os._exit(0)
        self._pids[ours] = pid
        return ours

    def _reap(self, line: Connection) -> None:
        line.close()
        with suppress(ChildProcessError):  # If SIGCHLD is ignored.
            os.waitpid(self._pids.pop(line), 0)


def available() -> int:
    """Return how many cores to use."""
    return min(len(os.sched_getaffinity(0)) if IS_LINUX else os.cpu_count() or 1, _MOST_CORES)


def _ways() -> int:
    # A fork could inherit a lock that another thread holds.
    return available() if CAN_FORK and threading.active_count() == 1 else 1


def _answer_each(work: Callable[[int], object], line: Connection) -> None:
    while True:
        line.send(work(line.recv()))


def read_ahead(items: Iterator[T], batch: int) -> Iterator[T]:
    """Yield `items`. Past the first batch a fork makes them, so that must change nothing.

    If the fork fails they are made here, so errors are raised as and when `items` raises them.
    """
    first = given = 0
    for item in islice(items, batch):
        first += 1
        yield item
    if first == batch and _ways() > 1:
        with suppress(EOFError, OSError), _Children(signal.SIGKILL) as children:
            line = children.fork(partial(_answer_each, lambda n: [*islice(items, n)]))
            line.send(batch)
            while made := line.recv():
                line.send(batch)
                yield from made
                given += len(made)
            return
    yield from islice(items, given, None)


@contextmanager
def spread(work: Callable[[T], R], items: Sequence[T]) -> Iterator[Iterator[R]]:
    """Yield what `map` would. Only a result comes back from a fork, so `work` must change nothing.

    What a fork fails to deliver is done here, so errors are raised as and when `map` raises them.
    """
    ways = min(_ways(), len(items))
    if ways < 2:
        yield map(work, items)
        return
    # Once glibc has freed a block of this size, it stops handing back each item's memory, only to
    # fault it in again for the next. See the dynamic threshold in mallopt(3).
    bytes(_KEPT_BYTES)
    with _Children(signal.SIGKILL) as children:
        lines = []
        with suppress(OSError):  # Fewer will do.
            for _ in range(ways):
                lines.append(children.fork(partial(_answer_each, lambda n: work(items[n]))))
        yield _gather(work, items, lines)


def _gather(work: Callable[[T], R], items: Sequence[T], lines: list[Connection]) -> Iterator[R]:
    """Give each fork the next item as it delivers one, since cores are seldom equally free."""
    numbers = iter(range(len(items)))
    busy: dict[int, Connection] = {}
    done: dict[int, R] = {}

    def employ(line: Connection) -> None:
        with suppress(OSError, StopIteration):
            number = next(numbers)
            line.send(number)
            busy[number] = line

    for line in lines * 2:  # With a second one waiting, it is not idle while this process is busy.
        employ(line)
    for number, item in enumerate(items):
        while number in busy:
            ready: Any = wait({*busy.values()})[0]
            owed = [n for n in busy if busy[n] is ready]
            try:
                done[owed[0]] = ready.recv()
            except (EOFError, OSError):
                # Results are known only by their order, so nothing more is taken from this fork.
                for lost in owed:
                    del busy[lost]
            else:
                del busy[owed[0]]
                employ(ready)
        yield done.pop(number) if number in done else work(item)


class Forks(_Children, Generic[T]):
    """Jobs that run side by side. They may change things, so none is ever done twice."""

    def __init__(self) -> None:
        super().__init__(signal.SIGTERM)

    def __len__(self) -> int:
        return len(self._pids)

    def start(self, work: Callable[[], T]) -> None:
        _flush_output()
        self.fork(partial(_do_job, work))

    def next_result(self) -> T:
        """Return the result of the next job to end, or raise what it raised."""
        line: Any = wait(self._pids)[0]
        try:
            result: T | BaseException = line.recv()
        except EOFError:
            raise Problem("a job was killed. Run the command again, to go on.") from None
        self._reap(line)
        if isinstance(result, BaseException):
            raise result
        return result


def _do_job(work: Callable[[], object], line: Connection) -> None:
    try:
        with open(os.devnull) as sys.stdin:  # Jobs cannot share the terminal's input.
            result = work()
    except (KeyboardInterrupt, Problem, OSError, MemoryError) as error:
        result = error if type(error).__module__ == "builtins" else Problem(str(error))
    except Exception:
        result = RuntimeError(traceback.format_exc())
    _flush_output()
    line.send(result)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, ValueError, OSError):  # It is missing, closed or broken.
            stream.flush()
