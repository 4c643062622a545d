"""Users' regular expressions, and a limit on the time that any takes."""

import re
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from itertools import repeat
from operator import add, ne

from ledgerd.outputs.decoders.unicode_14 import for_search
from ledgerd.outputs.masks import anchors
from ledgerd.outputs.node import TIMED_OUT, TooSlow
from ledgerd.records.messages import one_line

SECONDS = 5.0

# Escapes and classes are matched too, so that braces in them are passed over.
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\{([a-z]+)\}", re.DOTALL)
_TICK = 0.1
_SECONDS_PER_CHARACTER = 1e-6


def names_in(pattern: str) -> list[str]:
    return [name for name in _TOKEN.findall(pattern) if name]


def expand(pattern: str, named: Mapping[str, str]) -> str:
    return _TOKEN.sub(lambda m: f"(?:{named[m[1]]})" if m[1] in named else m[0], pattern)


@cache
def _may_be_empty(pattern: re.Pattern[str]) -> bool:
    least: int = import_module("re._parser").parse(pattern.pattern).getwidth()[0]
    return least == 0


class Watch:
    """Stops a pattern that uses far more CPU time than the length of its text explains.

    `re` has no timeout, but it lets a signal's handler run. Sampling costs nothing per line.
    """

    def __init__(self) -> None:
        self._running: re.Pattern[str] | None = None
        self._credit, self._read = SECONDS, 0
        self._stopped: set[re.Pattern[str]] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        handler = signal.signal(signal.SIGVTALRM, self._tick)
        timer = signal.setitimer(signal.ITIMER_VIRTUAL, _TICK, _TICK)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
            signal.signal(signal.SIGVTALRM, handler)

    def spans(self, pattern: re.Pattern[str], text: str) -> list[tuple[int, int]]:
        """Of the matches that are not empty."""
        if not text.isascii():
            pattern, text = for_search(pattern, text)
        self._start(pattern, text)
        try:
            return [match.span() for match in pattern.finditer(text) if match[0]]
        finally:
            self._running = None

    def replaced(
        self, pattern: re.Pattern[str], gap: str, texts: Sequence[str]
    ) -> list[str] | None:
        """With `gap` for each of its `spans`, or None where `re.sub` would not give just that."""
        whole = "".join(texts)
        if _may_be_empty(pattern) or for_search(pattern, whole)[1] != whole:
            return None
        self._start(pattern, whole)
        try:
            if not (both := anchors.halves(pattern)):
                return [*map(pattern.sub, repeat(gap), texts)]
            rests = [*map(both[0].sub, repeat(""), texts)]
            starts = map(("", gap).__getitem__, map(ne, texts, rests))
            return [*map(add, starts, map(both[1].sub, repeat(gap), rests))]
        finally:
            self._running = None

    def find(self, pattern: re.Pattern[str], text: str, last: bool) -> re.Match[str] | None:
        """Only its places are to be read, and not its text."""
        pattern, text = for_search(pattern, text)
        self._start(pattern, text)
        found = None
        try:
            for found in pattern.finditer(text):
                if not last:
                    return found
        finally:
            self._running = None
        return found

    def _start(self, pattern: re.Pattern[str], text: str) -> None:
        if self._stopped and pattern in self._stopped:
            raise _too_slow(pattern)
        self._read += len(text)
        self._running = pattern

    def _tick(self, *_: object) -> None:
        if self._read:
            self._credit = min(self._credit, SECONDS) + self._read * _SECONDS_PER_CHARACTER
            self._read = 0
        if pattern := self._running:
            self._credit -= _TICK
            if self._credit < 0:
                self._stopped.add(pattern)
                self._credit, self._running = SECONDS, None
                raise _too_slow(pattern)


def _too_slow(pattern: re.Pattern[str]) -> TooSlow:
    return TooSlow(
        f"a pattern {TIMED_OUT}: {one_line(pattern.pattern, 40)}; look for a repeat inside a repeat"
    )
