"""Work on several cores, in forks that end with this process.

Not threads, since a run needs the signals. Not a process pool either: that starts a thread, beside
which nothing may fork, takes only work that can be pickled, and fails whole if one worker dies.
"""

import ctypes
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Generic, Self, TypeVar

from ledgerd.base.errors import Problem

T = TypeVar("T")
R = TypeVar("R")

_MOST_CORES = 8
_KEPT_BYTES = 1 << 23
_SET_DEATH_SIGNAL = 1


class _Fork:
    """A child that runs `serve` with its end of `line`. It gets `ending` if this process dies."""

    def __init__(
        self, serve: Callable[[Connection], None], siblings: Iterable["_Fork"], ending: int
    ) -> None:
        self.line, theirs = Pipe()
        self._ending, parent = ending, os.getpid()
        with theirs:
            self._pid = os.fork()
            if self._pid:
                return
            try:
                for fork in (self, *siblings):
                    fork.line.close()  # So that each line ends when the parent closes it.
                ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, ending)
                if os.getppid() == parent:
                    serve(theirs)
            finally:
                os._exit(0)

    def fileno(self) -> int:
        return self.line.fileno()

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._pid, self._ending)

    def join(self) -> None:
        self.line.close()
        with suppress(ChildProcessError):  # If SIGCHLD is ignored.
            os.waitpid(self._pid, 0)


def _first_to_answer(forks: Any) -> Any:
    return wait(forks)[0]


def _end_all(forks: list[_Fork]) -> None:
    for fork in forks:
        fork.stop()
    for fork in forks:
        fork.join()


def available() -> int:
    """Return how many cores to use."""
    return min(len(os.sched_getaffinity(0)), _MOST_CORES)


def _ways() -> int:
    # A fork could inherit a lock that another thread holds.
    return available() if threading.active_count() == 1 else 1


@contextmanager
def _servers(work: Callable[[int], object], most: int) -> Iterator[list[_Fork]]:
    """Yield as many forks as could be started, which answer each number with `work` of it."""

    def serve(line: Connection) -> None:
        while True:
            line.send(work(line.recv()))

    forks: list[_Fork] = []
    try:
        for _ in range(most):
            with suppress(OSError):
                forks.append(_Fork(serve, forks, signal.SIGKILL))
        yield forks
    finally:
        _end_all(forks)


def read_ahead(items: Iterator[T], batch: int) -> Iterator[T]:
    """Yield `items`. Past the first batch a fork makes them, so that must change nothing.

    If the fork fails they are made here, so errors are raised as and when `items` raises them.
    """
    first = given = 0
    for item in islice(items, batch):
        first += 1
        yield item
    if first == batch and _ways() > 1:
        with suppress(EOFError, OSError), _servers(lambda n: [*islice(items, n)], 1) as forks:
            if forks:
                line = forks[0].line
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
    with _servers(lambda number: work(items[number]), ways) as forks:
        yield _gather(work, items, forks)


def _gather(work: Callable[[T], R], items: Sequence[T], forks: list[_Fork]) -> Iterator[R]:
    """Give each fork the next item as it delivers one, since cores are seldom equally free."""
    numbers = iter(range(len(items)))
    busy: dict[int, _Fork] = {}
    done: dict[int, R] = {}

    def employ(fork: _Fork) -> None:
        with suppress(OSError, StopIteration):
            number = next(numbers)
            fork.line.send(number)
            busy[number] = fork

    for fork in forks * 2:  # With a second one waiting, it is not idle while this process is busy.
        employ(fork)
    for number, item in enumerate(items):
        while number in busy:
            ready = _first_to_answer({*busy.values()})
            owed = [n for n in busy if busy[n] is ready]
            try:
                done[owed[0]] = ready.line.recv()
            except (EOFError, OSError):
                # Results are known only by their order, so nothing more is taken from this fork.
                for lost in owed:
                    del busy[lost]
            else:
                del busy[owed[0]]
                employ(ready)
        yield done.pop(number) if number in done else work(item)


class Forks(Generic[T]):
    """Jobs that run side by side. They may change things, so none is ever done twice."""

    def __init__(self) -> None:
        self._busy: list[_Fork] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _end_all(self._busy)

    def __len__(self) -> int:
        return len(self._busy)

    def start(self, work: Callable[[], T]) -> None:
        _flush_output()
        self._busy.append(_Fork(partial(_do_job, work), self._busy, signal.SIGTERM))

    def next_result(self) -> T:
        """Return the result of the next job to end, or raise what it raised."""
        fork = _first_to_answer(self._busy)
        try:
            result: T | BaseException = fork.line.recv()
        except EOFError:
            raise Problem("a job was killed. Run the command again, to go on.") from None
        self._busy.remove(fork)
        fork.join()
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
