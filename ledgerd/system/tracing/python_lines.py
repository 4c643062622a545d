"""Follows the lines of the user's Python, for factors that it reads without a system call.

Like `python_hook`, beside which it is copied, it runs in that Python.
"""

import atexit
import builtins
import json
import os
import sys
import threading
import time
import zlib
from collections import Counter
from contextlib import suppress
from itertools import islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

ASKING = 0x1ED6
"""No kernel knows this kind of priority. The tracer answers only for a line that is released."""
TRAIL_FILE = "trail"

_HERE = os.path.dirname(__file__)
_VISITS, _ITEMS, _LETTERS = 3, 30, 300


def start(order: "dict[str, Any]") -> None:
    on_line = _Switch(order).at if order else _Trail().at
    borrowed = (_HERE, os.path.dirname(os.__file__), "<frozen ")

    def trace(frame: "FrameType", event: str, value: object) -> "Any":
        file = frame.f_code.co_filename
        if event == "call":
            return None if file.startswith(borrowed) or "-packages/" in file else trace
        on_line(frame, event, value)
        return trace

    threading.settrace(trace)
    sys.settrace(trace)


class _Switch:
    """Gives the released lines other variables, or another umask."""

    def __init__(self, other: "dict[str, Any]") -> None:
        umask = os.umask(0)
        os.umask(umask)
        usual = {"env": {name: os.environ.get(name) for name in other["env"]}, "umask": umask}
        self._states = {False: usual, True: {**usual, **other}}
        self._is_on = False
        self._answers: dict[object, bool] = {}

    def at(self, frame: "FrameType", event: str, _: object) -> None:
        now = frame.f_back if event == "return" else frame
        line = now and (now.f_code.co_filename, now.f_lineno)
        if event == "line" and line not in self._answers:
            self._answers[line] = False
            with suppress(OSError):
                self._answers[line] = os.getpriority(ASKING, 0) is not None
        if self._answers.get(line, self._is_on) != self._is_on:
            self._is_on = not self._is_on
            self._apply(self._states[self._is_on])

    def _apply(self, state: "dict[str, Any]") -> None:
        for name, text in state["env"].items():
            os.environ.pop(name, None)
            os.environ.update({} if text is None else {name: text})
        os.umask(state["umask"])
        time.tzset()


class _Trail:
    """Notes what each line leaves behind, so that two runs show where they first part."""

    def __init__(self) -> None:
        self._steps: list[tuple[str, int, int]] = []
        self._visits: Counter[object] = Counter()
        self._last: tuple[str, int] | None = None
        self._printed, plain = "", builtins.print

        def noting(*values: object, **options: "Any") -> None:
            self._printed = repr([_outline(value, True) for value in values])
            plain(*values, **options)

        setattr(builtins, "print", noting)  # noqa: B010
        atexit.register(self._save)

    def at(self, frame: "FrameType", event: str, value: object) -> None:
        self._visits[self._last] += 1
        if self._last and self._visits[self._last] <= _VISITS:
            named = (one for name, one in frame.f_locals.items() if not name.startswith("__"))
            state = [_outline(one) for one in (value, *islice(named, 500))]
            text = ascii((frame.f_lineno, state, self._printed))
            self._steps.append((*self._last, zlib.crc32(text.encode())))
        self._printed = ""
        now = frame.f_back if event == "return" and frame.f_back else frame
        self._last = now.f_code.co_filename, now.f_lineno

    def _save(self) -> None:
        with open(os.path.join(_HERE, TRAIL_FILE), "a") as file:
            file.write(json.dumps(self._steps) + "\n")


def _outline(value: object, is_printed: bool = False, depth: int = 3) -> object:
    """Sum up a value, running none of the program's code. A set's order matters once iterated."""
    kind = type(value)
    if kind in (int, float, bool):
        return hash(value)
    if isinstance(value, (str, bytes)) and kind in (str, bytes):
        return value[:_LETTERS]
    if depth and (kind in (list, tuple, dict) or (is_printed and kind in (set, frozenset))):
        items: Any = value.items() if isinstance(value, dict) else value
        return [_outline(item, is_printed, depth - 1) for item in islice(items, _ITEMS)]
    return id(value) if is_printed and kind.__repr__ is object.__repr__ else None
