"""Runs users' regular expressions on leaves and on logs, with a limit on the time they take."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from itertools import repeat
from operator import add, ne

from ledgerd.formats.decoders.unicode_14 import for_search
from ledgerd.formats.nodes import TIMED_OUT, TooSlow
from ledgerd.records.messages import one_line
from ledgerd.store.blob import Blob
from ledgerd.system import process_control

_BRANCH_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\(\?.|.", re.DOTALL)
_LOOKS_BACK = re.compile(r"\^|\\[AbB0-9]|\(\?[^:=!>]")

SECONDS = 5.0
# Escapes and classes are matched too, so that braces in them are passed over.
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\{([a-z]+)\}", re.DOTALL)
_TICK = 0.1
_SECONDS_PER_CHARACTER = 1e-6

LOG_WINDOW = 16 << 20
LOG_OVERLAP = 1 << 20


@cache
def halves(pattern: re.Pattern[str]) -> tuple[re.Pattern[str], re.Pattern[str]] | None:
    """Return what finds a match at the start, and what finds the others in the text after that.

    `re` tries `^a|b` in full at every place of a line, and each half by itself is far quicker.
    Return None unless some branches start with `^`, and the others never look behind them.
    """
    tokens = _BRANCH_TOKEN.findall(pattern.pattern)
    if pattern.flags != re.UNICODE or any(re.fullmatch(r"\(\?[^:=!<>i]|#", t) for t in tokens):
        return None
    branches: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += token.startswith("(") - (token == ")")
        if token == "|" and not depth:
            branches.append([])
        else:
            branches[-1].append(token)
    loose = [branch for branch in branches if branch[:1] != ["^"]]
    looks_back = any(_LOOKS_BACK.fullmatch(token) for branch in loose for token in branch)
    if looks_back or len(loose) in (0, len(branches)):
        return None
    return re.compile(rf"\A(?:{pattern.pattern})"), re.compile("|".join(map("".join, loose)))


def names_in(pattern: str) -> list[str]:
    return [name for name in _TOKEN.findall(pattern) if name]


def expand(pattern: str, named: Mapping[str, str]) -> str:
    """Return the pattern with each `{name}` replaced by what it stands for."""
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
        with process_control.every(_TICK, self._tick, of_cpu=True):
            yield

    def spans(self, pattern: re.Pattern[str], text: str) -> list[tuple[int, int]]:
        """Return the spans of the matches that are not empty, or raise TooSlow."""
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
        """Return the texts with `gap` for each of `spans`, or None if `re.sub` can't give that."""
        whole = "".join(texts)
        if _may_be_empty(pattern) or for_search(pattern, whole)[1] != whole:
            return None
        self._start(pattern, whole)
        try:
            both = halves(pattern)
            if not both:
                return [*map(pattern.sub, repeat(gap), texts)]
            rests = [*map(both[0].sub, repeat(""), texts)]
            starts = map(("", gap).__getitem__, map(ne, texts, rests))
            return [*map(add, starts, map(both[1].sub, repeat(gap), rests))]
        finally:
            self._running = None

    def find(self, pattern: re.Pattern[str], text: str, last: bool) -> re.Match[str] | None:
        """Return the first match or the last. Only its places hold for `text`, and not its text."""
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

    def _tick(self) -> None:
        if self._read:
            self._credit = min(self._credit, SECONDS) + self._read * _SECONDS_PER_CHARACTER
            self._read = 0
        pattern = self._running
        if pattern:
            self._credit -= _TICK
            if self._credit < 0:
                self._stopped.add(pattern)
                self._credit, self._running = SECONDS, None
                raise _too_slow(pattern)


def _too_slow(pattern: re.Pattern[str]) -> TooSlow:
    shown = one_line(pattern.pattern, 40)
    return TooSlow(f"a pattern {TIMED_OUT}: {shown}; look for a repeat inside a repeat")


def first_failure(fail_on: str, log: Callable[[str], Blob]) -> tuple[str, str] | None:
    """Return the cause to record and the line to show, which may hold secrets, or else None."""
    for name in ("stdout", "stderr") if fail_on else ():
        for before, text, match in _matches_in_log(fail_on, log(name), last=False):
            at = match.start()
            number = before + text.count("\n", 0, at) + 1
            line = text[text.rfind("\n", 0, at) + 1 :].partition("\n")[0]
            return f"fail_on matched line {number} of {name}", line
    return None


def last_value(pattern: str, log: Blob) -> str | None:
    """Return the last match: all of it, its one group, or its groups as a JSON list."""
    value = None
    for _, text, last in _matches_in_log(pattern, log, last=True):
        whole, *groups = (text[start:end] if start >= 0 else None for start, end in last.regs)
        if len(groups) > 1:
            value = json.dumps(groups, ensure_ascii=False)
        else:
            value = (groups[0] if groups else whole) or ""
    return value


def _matches_in_log(
    pattern: str, log: Blob, last: bool
) -> Iterator[tuple[int, str, re.Match[str]]]:
    """Yield a match from each window that has one, after the count of lines before and its text."""
    watch, compiled = Watch(), re.compile(pattern, re.MULTILINE)
    at = lines = 0
    while True:
        data = log.read(at, LOG_WINDOW)
        is_last = at + LOG_WINDOW >= log.size
        end = data.rfind(b"\n", LOG_WINDOW - LOG_OVERLAP)
        if not is_last and end > 0:
            data = data[:end]
        text = data.decode("utf-8", "surrogateescape")
        with watch.watching():
            match = watch.find(compiled, text, last)
        if match:
            yield lines, text, match
        if is_last:
            return
        back = len(data) - LOG_OVERLAP
        onward = data.rfind(b"\n", back - LOG_OVERLAP, back) + 1 or back
        lines += data.count(b"\n", 0, onward)
        at += onward
