"""One system call of a steered run, and the state that such calls share."""

import os
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any

from ledgerd.system.steering.order import Observed, Steering
from ledgerd.system.steering.sites import Sites
from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.calls import MACHINE, Call

Steps = Generator[None, int, None]
"""What comes before `yield` runs as the call starts. The rest gets its result."""

_RED_ZONE = 128


class Thread:
    def __init__(self, lineage: str, program: str) -> None:
        self.lineage = lineage
        """Which child of which child it is. Unlike a PID, that is the same in each run."""
        self.program = program
        self.counts: Counter[object] = Counter()
        self.clock_errors: dict[bool, int] = {}

    def next(self, what: object) -> int:
        self.counts[what] += 1
        return self.counts[what]


class Run:
    def __init__(self, order: Steering) -> None:
        self.order, self.factors, self.observed = order, order.factors, Observed()
        self.sites = Sites(order, self.observed.sites)
        self.ticks = 0
        self.clock_errors: dict[bool, int] = {}
        self.bound: set[object] = set()


class Stop:
    def __init__(
        self, run: Run, thread: Thread, pid: int, call: Call, arguments: tuple[int, ...] = ()
    ) -> None:
        self.run, self.thread, self.pid = run, thread, pid
        self.call, self.arguments = call, arguments
        self.undo: list[Callable[[], None]] = []

    def asks(self, factor: str, call: str = "", counts: bool = True) -> Any:
        """The factor's value for this read, or None for the real one. Only once it returned."""
        order = self.run.order
        self.run.observed.reads[factor] += counts
        if (release := order.release) and release.factor == factor:
            site = self.run.sites.at(self.pid, self.thread.lineage, call or self.call.action)
            if release.sites is None or site in release.sites:
                return release.value
        return order.values.get(factor)

    def steers(self, factor: str) -> bool:
        order = self.run.order
        is_released = order.release is not None and order.release.factor == factor
        return is_released or order.values.get(factor) is not None

    def path(self) -> str:
        named = tracee.paths(self.pid, self.call, self.arguments)
        return named[0] if named else tracee.opened(self.pid, self.arguments[0])

    def read(self, place: int, size: int) -> bytes:
        return tracee.read(self.pid, self.arguments[place], size)

    def write(self, place: int, data: bytes, offset: int = 0) -> None:
        tracee.write(self.pid, self.arguments[place] + offset, data)

    def answer(self, result: int) -> None:
        tracee.set_register(self.pid, tracee.RESULT, result)

    def substitute(self, place: int, value: int | bytes) -> None:
        """For this call only. Bytes go below the stack, since the argument's own may be shared."""
        pid, register = self.pid, tracee.ARGUMENTS[place]
        if isinstance(value, bytes):
            at = (tracee.register(pid, tracee.STACK) - _RED_ZONE - len(value)) & ~15
            tracee.write(pid, at, value)
            value = at
        tracee.set_register(pid, register, value)
        if place or MACHINE == "x86_64":  # Elsewhere the first is where the result goes.
            self.undo.append(lambda: tracee.set_register(pid, register, self.arguments[place]))

    def open_instead(self, path: str) -> None:
        self.substitute(self.call.paths[0][1], os.fsencode(path) + b"\0")
