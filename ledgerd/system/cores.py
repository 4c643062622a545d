"""Spreads pure work over the machine's cores, in forks of this process."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

T = TypeVar("T")
R = TypeVar("R")

_MOST = 8
_KEPT_BYTES = 1 << 23


def available() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST)


def _ways() -> int:
    # A fork could inherit a lock that another thread holds.
    return available() if threading.active_count() == 1 else 1


def read_ahead(items: Iterator[T], batch: int) -> Iterator[T]:
    """Yields `items`. Past the first batch a fork makes them, so that must change nothing.

    If the fork fails they are made here, so errors are raised as and when `items` raises them.
    """
    first = given = 0
    for item in islice(items, batch):
        first += 1
        yield item
    if first == batch and _ways() > 1:
        with suppress(EOFError, OSError), _forked(lambda n: [*islice(items, n)], []) as line:
            line.send(batch)
            while made := line.recv():
                line.send(batch)
                yield from made
                given += len(made)
            return
    yield from islice(items, given, None)


@contextmanager
def spread(work: Callable[[T], R], items: Sequence[T]) -> Iterator[Iterator[R]]:
    """Yields what `map` would. Only a result comes back from a fork, so `work` must change nothing.

    What a fork fails to deliver is done here, so errors are raised as and when `map` raises them.
    Not a multiprocessing pool, whose workers outlive a parent that is killed.
    """
    ways = min(_ways(), len(items))
    if ways < 2:
        yield map(work, items)
        return
    # Once glibc has freed a block of this size, it stops handing back each item's memory, only to
    # fault it in again for the next. See the dynamic threshold in mallopt(3).
    bytes(_KEPT_BYTES)
    with ExitStack() as stack:
        lines: list[Connection] = []
        for _ in range(ways):
            with suppress(OSError):
                lines.append(stack.enter_context(_forked(lambda n: work(items[n]), lines)))
        yield _gather(work, items, lines)


def _gather(work: Callable[[T], R], items: Sequence[T], lines: list["Connection"]) -> Iterator[R]:
    """Each fork gets the next item as it delivers one, since cores are seldom equally free."""
    from multiprocessing.connection import wait

    numbers = iter(range(len(items)))
    busy: dict[int, Any] = {}
    done: dict[int, R] = {}

    def employ(line: Any) -> None:
        with suppress(OSError, StopIteration):
            line.send(number := next(numbers))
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


@contextmanager
def _forked(work: Callable[[int], object], others: list["Connection"]) -> Iterator["Connection"]:
    from multiprocessing.connection import Pipe

    ours, theirs = Pipe()
    with ours:
        with theirs:
            if not (pid := os.fork()):
                _serve(work, theirs, [ours, *others])
        try:
            yield ours
        finally:
            with suppress(ProcessLookupError, ChildProcessError):  # If SIGCHLD is ignored.
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _serve(work: Callable[[int], object], line: "Connection", ends: list["Connection"]) -> NoReturn:
    try:
        for end in ends:
            end.close()  # So that each line ends when the parent does.
        while True:
            line.send(work(line.recv()))
    finally:
        os._exit(0)
