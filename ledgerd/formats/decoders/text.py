"""Bytes as text, however it was saved, and text as rows. Plain text has a leaf for each line.

How it was saved stays visible, as `#encoding`, and so do line endings. Past its head, a file of
text, CSV or JSON Lines can be read a block at a time.
"""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

from ledgerd.formats.nodes import LAYOUT, Child, Node, Stream, TooMuch, Undecodable, new_node
from ledgerd.formats.sets import Budget, Limits
from ledgerd.store.blob import Blob

HEAD = 1 << 16

_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32-LE",
    codecs.BOM_UTF32_BE: "UTF-32-BE",
    codecs.BOM_UTF16_LE: "UTF-16-LE",
    codecs.BOM_UTF16_BE: "UTF-16-BE",
    codecs.BOM_UTF8: "UTF-8",
}
# Windows-1252 leaves five bytes out. With Latin-1 for those, no two bytes read the same.
_WESTERN = "".join(bytes([n]).decode("cp1252", "ignore") or chr(n) for n in range(256))
_ALL_BUT_SEPARATORS = bytes({*range(256)} - {*b"\n\r,;\t|"})

Column = Sequence[str]
"""The text of one leaf, in each of several rows."""
NUMBERED = ""
"""In place of the key of a row whose number is not known yet."""


class NotText(Undecodable):
    """It is not text at all."""


class TextReading(NamedTuple):
    """One way to understand a text."""

    tree: Node
    is_convincing: bool = True
    """Whether to take it when no mask speaks for it."""
    note: str = ""
    is_certain: bool = False


@dataclass(frozen=True)
class Text:
    blob: Blob
    """UTF-8, with no byte order mark."""
    layout: list[Child]
    limits: Limits
    errors: str = "strict"
    """Set 2 keeps a byte that is not UTF-8 as it is."""
    note: str = ""
    is_for_digest: bool = False
    """Then its tree is read once, from the start, so it need not be in memory."""

    @cached_property
    def head(self) -> str:
        return self.blob.read(0, HEAD).decode(errors="ignore")

    def head_lines(self) -> list[str]:
        lines = self.head.split("\n")
        return lines if self.blob.size <= HEAD or len(lines) == 1 else lines[:-1]

    def check_fits(self, name: str) -> None:
        self.limits.check_size(self.blob.size, f"over {{}} is not read as {name}")

    def whole(self, name: str, marks: bytes = b"") -> str:
        """Return all of it, or raise TooMuch. Each of the `marks` in it is taken for a leaf."""
        self.check_fits(name)
        if marks and self.blob.size > self.limits.WHOLE_LEAVES:
            chunks = self.blob.chunks()
            self.limits.check_leaves(sum(chunk.count(mark) for chunk in chunks for mark in marks))
        return self.blob.read().decode(errors=self.errors)

    def lines(self) -> Iterator[str]:
        """Yield the lines without their line feeds. Raise TooMuch at one that is too long."""
        rest = bytearray()
        for chunk in self.blob.chunks():
            before, feed, after = chunk.rpartition(b"\n")
            if feed:
                yield from (rest + before).decode(errors=self.errors).split("\n")
                rest.clear()
            rest += after
            if len(rest) > self.limits.LINE_BYTES:
                raise TooMuch(f"it has a line of over {self.limits.LINE_BYTES >> 20} MiB")
        if rest:
            yield rest.decode(errors=self.errors)

    def ending(self) -> list[Child]:
        is_unfinished = self.blob.size and self.blob.read(self.blob.size - 1) != b"\n"
        return [("#ending", Node(LAYOUT, "no final newline"))] if is_unfinished else []


def from_bytes(blob: Blob, budget: Budget, version: int = 1) -> Text:
    """Return the file as text, or raise NotText.

    Set 1 guesses at UTF-16 and Latin-1. Set 2 takes UTF-8, or what a byte order mark says.
    """
    saved = []
    mark = next(filter(blob.read(0, 4).startswith, _MARKS), None)
    wide = _unmarked_utf16(blob.read(0, 256)) if version == 1 else None
    if mark:
        saved.append(f"{_MARKS[mark]} with a BOM")
        blob = blob.part(len(mark))
        if mark != codecs.BOM_UTF8:
            blob = _from_wide(blob, _MARKS[mark])
    elif wide:
        saved.append(wide)
        blob = _from_wide(blob, wide)
    is_utf8, ends_in_cr = scan(blob, budget)
    if not is_utf8 and version == 1:
        saved.append("Latin-1")
        blob = Blob.gather(c.decode("latin-1").translate(_WESTERN).encode() for c in blob.chunks())
    if ends_in_cr and not (version > 2 and blob.read(0, 1) == b"\r"):  # As a progress bar starts.
        saved.append("lines end in CR")
        blob = Blob.gather(chunk.replace(b"\r", b"\n") for chunk in blob.chunks())
    layout = [("#encoding", Node(LAYOUT, ", ".join(saved)))] if saved else []
    if version == 1:
        return Text(blob, layout, budget.limits)
    note = "" if is_utf8 else "it is not UTF-8, so a mask needs * or . for each other byte"
    return Text(blob, layout, budget.limits, "surrogateescape", note)


from_bytes_2 = partial(from_bytes, version=2)
from_bytes_3 = partial(from_bytes, version=3)


def _unmarked_utf16(head: bytes) -> str | None:
    """Return the codec if it starts as lines of ASCII, which an array of numbers hardly does."""
    for name in ("UTF-16-LE", "UTF-16-BE") if len(head) >= 16 and b"\0" in head[:2] else ():
        text = head.decode(name, "ignore")
        if "\n" in text and sum(" " <= c <= "~" or c in "\t\r\n" for c in text) > 0.9 * len(text):
            return name
    return None


def _from_wide(blob: Blob, name: str) -> Blob:
    try:
        return Blob.gather(text.encode() for text in codecs.iterdecode(blob.chunks(), name))
    except UnicodeError as error:
        raise NotText(f"it starts as {name} text, and does not go on so") from error


def scan(blob: Blob, budget: Budget) -> tuple[bool, bool]:
    """Return whether it is UTF-8, and whether its lines end in CR alone. Raise NotText at a NUL."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    is_utf8, has_lf, has_cr, seen, separators = True, False, False, 0, 0
    for chunk in blob.chunks():
        if b"\0" in chunk:
            raise NotText("it is binary")
        has_lf, has_cr = has_lf or b"\n" in chunk, has_cr or b"\r" in chunk
        separators += len(chunk.translate(None, _ALL_BUT_SEPARATORS))
        seen += len(chunk)
        try:
            if is_utf8 and (decoder.getstate()[0] or not chunk.isascii()):
                decoder.decode(chunk, final=seen == blob.size)
        except UnicodeError:
            is_utf8 = False
    budget.expect_leaves(separators)
    return is_utf8, has_cr and not has_lf


class RowShape(NamedTuple):
    """Rows that differ only in the text of their leaves."""

    pattern: str
    """Matches only such lines, and no line feed. Each leaf but an empty container is a group."""
    unescape: Callable[[Column], Column] = lambda column: column


class RowReader(ABC):
    """Reads rows. `children` says what a file means, and the rest are quicker ways to it."""

    number = 0
    """Of the next row."""

    @abstractmethod
    def children(self, lines: Iterator[str]) -> Iterator[Child]:
        """Yield the file's children, taking no line before it is needed."""

    @property
    def is_steady(self) -> bool:
        """Whether the head is behind, so that a row's meaning depends on no earlier one."""
        return self.number > 0

    @abstractmethod
    def child(self, text: str) -> Child | None:
        """Return the child for one line of a steady file, or None if it goes on in the next."""

    @abstractmethod
    def shape(self, text: str, row: Node) -> RowShape | None: ...

    def columns(self, block: str) -> list[Column] | None:
        """Return the columns of lines with no CR, if all plainly have the shape of the first."""
        return None

    def numbered(self, row: Node) -> Child:
        self.number += 1
        return str(self.number - 1), row


class LineRows(Stream):
    may_hold_files = False

    def __init__(
        self, text: Text, reader: Callable[[], RowReader], last: Sequence[Child] = ()
    ) -> None:
        self.text, self.reader, self._last = text, reader, last

    def __iter__(self) -> Iterator[Child]:
        return chain(self.reader().children(self.text.lines()), self.rest)

    @property
    def rest(self) -> list[Child]:
        """What follows the rows."""
        return [*self.text.ending(), *self._last]

    def then(self, last: Sequence[Child]) -> "LineRows":
        return LineRows(self.text, self.reader, [*self._last, *last])


def read(text: Text, choice: str) -> list[TextReading]:
    return [TextReading(Node("text", "", LineRows(text, _LineReader)))]


def line(text: str) -> Node:
    """Return a line's leaf. A CR goes into the kind, so that `$` in a pattern finds the end."""
    return new_node(("line cr", text[:-1], ()) if text.endswith("\r") else ("line", text, ()))


class _LineReader(RowReader):
    def children(self, lines: Iterator[str]) -> Iterator[Child]:
        return map(self.numbered, map(line, lines))

    def child(self, text: str) -> Child:
        return NUMBERED, line(text)

    def shape(self, text: str, row: Node) -> RowShape:
        return RowShape(r"(.*)\r" if text.endswith("\r") else r"(.*)(?<!\r)")

    def columns(self, block: str) -> list[Column]:
        return [block.split("\n")]
