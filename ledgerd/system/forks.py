"""Pieces of work that run side by side, each in a fork that ends with this process."""

import ctypes
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, Self, TypeVar

from ledgerd.base.errors import Problem

T = TypeVar("T")

_SET_DEATH_SIGNAL = 1


class Forks(Generic[T]):
    """Not threads, since a run needs the signals, and not a pool, which outlives a kill."""

    def __init__(self) -> None:
        self._busy: dict[Any, multiprocessing.process.BaseProcess] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._busy.values():
            process.terminate()
        for line, process in self._busy.items():
            line.close()
            process.join()

    def __len__(self) -> int:
        return len(self._busy)

    def start(self, work: Callable[[], T]) -> None:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        with theirs:
            given = (work, theirs, [ours, *self._busy], os.getpid())
            process = multiprocessing.get_context("fork").Process(target=_serve, args=given)
            process.start()
            self._busy[ours] = process

    def next_result(self) -> T:
        line: Any = wait(list(self._busy))[0]
        try:
            result: T | BaseException = line.recv()
        except EOFError:
            raise Problem("a job was killed. Run the command again, to go on.") from None
        self._busy.pop(line).join()
        line.close()
        if isinstance(result, BaseException):
            raise result
        return result


def _serve(work: Callable[[], object], line: Connection, ends: list[Any], parent: int) -> None:
    try:
        for end in ends:
            end.close()
        ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGTERM)
        result = work() if os.getppid() == parent else None
    except (KeyboardInterrupt, Problem, OSError, MemoryError) as error:
        result = error if type(error).__module__ == "builtins" else Problem(str(error))
    except Exception:
        result = RuntimeError(traceback.format_exc())
    with suppress(OSError, KeyboardInterrupt):
        line.send(result)
