"""Spreads pure work over the machine's cores, in forks of this process."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, NoReturn, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST = 8


def available() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST)


@contextmanager
def spread(work: Callable[[T], R], items: Sequence[T]) -> Iterator[Iterator[R]]:
    """Yields what `map` would. Only a result comes back from a fork, so `work` must change nothing.

    What a fork fails to deliver is done here, so errors are raised as and when `map` raises them.
    Not multiprocessing, whose workers outlive a parent that is killed.
    """
    # A fork could inherit a lock that another thread holds.
    ways = min(available(), len(items)) if threading.active_count() == 1 else 1
    pipes: dict[int, BinaryIO] = {}

    def results() -> Iterator[R]:
        for index, item in enumerate(items):
            if pipe := pipes.get(index % ways):
                try:
                    delivered = pickle.load(pipe)
                except (EOFError, pickle.UnpicklingError):
                    del pipes[index % ways]
                else:
                    yield delivered
                    continue
            yield work(item)

    with ExitStack() as stack:
        for way in range(ways if ways > 1 else 0):
            with suppress(OSError):
                pipes[way] = stack.enter_context(_forked(work, items[way::ways]))
        yield results()


@contextmanager
def _forked(work: Callable[[T], R], items: Sequence[T]) -> Iterator[BinaryIO]:
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        with open(writing, "wb") as theirs:
            if not (pid := os.fork()):
                _deliver(work, items, reading, theirs)
        try:
            yield pipe
        finally:
            with suppress(ProcessLookupError, ChildProcessError):  # If SIGCHLD is ignored.
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _deliver(work: Callable[[T], R], items: Sequence[T], reading: int, pipe: BinaryIO) -> NoReturn:
    try:
        os.close(reading)  # So that a write fails once the parent is gone.
        for item in items:
            pipe.write(pickle.dumps(work(item)))
            pipe.flush()
    finally:
        os._exit(0)
