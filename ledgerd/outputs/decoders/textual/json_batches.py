"""Reads large JSON a window at a time, since its values in Python take up to 110 times its size."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ledgerd.outputs.decoders.limits import Limits

WINDOW = 1 << 16

_SPACE = re.compile(r"[ \t\n\r]*")
_COLON = re.compile(r"[ \t\n\r]*:[ \t\n\r]*")
_MARK = re.compile(r"[ \t\n\r]*([],}])[ \t\n\r]*")
_ENDS = {"[": "]", "{": "}"}
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_ELSE = bytes(set(range(256)) - set(b'[]{}"'))
_STRING = re.compile(rb'"[^"]*"')


class Batch(NamedTuple):
    values: list[Any]
    """Items, or pairs of a key and a value."""
    span: slice | None
    """Where they are in the text. None for one value that is longer than a window."""


Build = Callable[[str, Iterator[Batch]], Any]
"""Makes a value for a long container, from its opening bracket and all of its batches."""


def is_shallow(text: str, most: int) -> bool:
    """For JSON, exactly whether no more than so many containers are ever open."""
    data = text.encode(errors="surrogateescape")
    marks = data.replace(rb"\\", b"").replace(rb"\"", b"").translate(_AS_BRACKETS, _ALL_ELSE)
    # Two quotes in a row leave every bracket inside or outside a string, as it was.
    brackets = _STRING.sub(b"", marks.replace(b'""', b""))
    for _ in range(most):
        if not (brackets := brackets.replace(b"[]", b"")):
            break
    return not brackets


def read(text: str, decoder: json.JSONDecoder, build: Build, limits: Limits) -> Any:
    """Accepts and refuses what `decoder.decode` and the limit on nesting do."""
    reader = _Reader(text, decoder, build, limits)
    value = reader.value(0)
    if reader.skip(_SPACE) < len(text):
        raise json.JSONDecodeError("Extra data", text, reader.at)
    return value


class _Reader:
    def __init__(self, text: str, decoder: json.JSONDecoder, build: Build, limits: Limits) -> None:
        self._text, self._decoder, self._build, self._limits = text, decoder, build, limits
        self.at = 0

    def skip(self, pattern: re.Pattern[str]) -> int:
        if not (match := pattern.match(self._text, self.at)):
            raise json.JSONDecodeError("Expecting a mark", self._text, self.skip(_SPACE))
        self.at = match.end()
        return self.at

    def value(self, depth: int) -> Any:
        if (opening := self._text[self.skip(_SPACE) : self.at + 1]) in _ENDS:
            self._limits.check_depth(depth)
            self.at += 1
            return self._build(opening, self._batches(opening, depth + 1))
        value, self.at = self._decoder.raw_decode(self._text, self.at)
        return value

    def _batches(self, opening: str, depth: int) -> Iterator[Batch]:
        if self._text.startswith(_ENDS[opening], self.skip(_SPACE)):
            self.at += 1
            return
        while True:
            yield self._window(opening, depth) or Batch([self._one(opening, depth)], None)
            mark = self._text[self.skip(_SPACE) : self.at + 1]
            if mark not in (",", _ENDS[opening]):
                raise json.JSONDecodeError("Expecting ','", self._text, self.at)
            self.at += 1
            if mark != ",":
                return
            self.skip(_SPACE)

    def _one(self, opening: str, depth: int) -> Any:
        if opening == "[":
            return self.value(depth)
        if not self._text.startswith('"', self.at):
            raise json.JSONDecodeError("Expecting a key", self._text, self.at)
        key = self.value(depth)
        self.skip(_COLON)
        return key, self.value(depth)

    def _window(self, opening: str, depth: int) -> Batch | None:
        """The values that are whole within it. What is wrong with the next is found by `_one`."""
        window, values, at, end = self._text[self.at : self.at + WINDOW], [], 0, 0
        scan = self._decoder.scan_once  # type: ignore[attr-defined]
        try:
            while True:
                value, at = scan(window, start := at)
                if opening == "{":
                    if window[start] != '"' or not (colon := _COLON.match(window, at)):
                        break
                    item, at = scan(window, colon.end())
                    value = value, item
                # A number that ends with the window may go on.
                if not (mark := _MARK.match(window, at)):
                    break
                values.append(value)
                end, at = at, mark.end()
                if mark[1] != ",":
                    break
        except (StopIteration, ValueError, RecursionError):
            pass
        if not values:
            return None
        if not is_shallow(window[:end], self._limits.DEPTH + 1 - depth):
            self._limits.check_depth(self._limits.DEPTH + 1)
        self.at += end
        return Batch(values, slice(self.at - end, self.at))
