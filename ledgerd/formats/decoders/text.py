"""Bytes as text, however it was saved. How it was saved stays visible, as `#encoding`.

MEND_ Bytes as text, in set 2: UTF-8, or what a byte order mark says. Nothing is guessed.

MEND_ Text, CSV and JSON Lines as rows. Past its head, such a file can be read a block at a time.

MEND_ Text, version 1: a leaf for each line. Line endings stay visible.
"""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from ledgerd.formats.node import LAYOUT, Child, Node, Stream, TooMuch, Undecodable, new_node
from ledgerd.formats.sets import Budget, Limits
from ledgerd.store.blob import Blob

HEAD = 1 << 16

MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32-LE",
    codecs.BOM_UTF32_BE: "UTF-32-BE",
    codecs.BOM_UTF16_LE: "UTF-16-LE",
    codecs.BOM_UTF16_BE: "UTF-16-BE",
    codecs.BOM_UTF8: "UTF-8",
}
# Windows-1252 leaves five bytes out. With Latin-1 for those, no two bytes read the same.
_WESTERN = "".join(bytes([n]).decode("cp1252", "ignore") or chr(n) for n in range(256))
_ALL_BUT_SEPARATORS = bytes({*range(256)} - {*b"\n\r,;\t|"})


class NotText(Undecodable):
    """It is not text at all."""


class Reading(NamedTuple):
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
        if self.blob.size > self.limits.WHOLE_BYTES:
            raise TooMuch(f"over {self.limits.WHOLE_BYTES >> 20} MiB is not read as {name}")

    def check_marks(self, marks: bytes) -> None:
        """Takes each for a leaf, before the text is in memory."""
        if self.blob.size > self.limits.WHOLE_LEAVES:
            chunks = self.blob.chunks()
            self.limits.check_leaves(sum(chunk.count(mark) for chunk in chunks for mark in marks))

    def whole(self, name: str) -> str:
        self.check_fits(name)
        return self.blob.read().decode(errors=self.errors)

    def lines(self) -> Iterator[str]:
        """Without their line feeds."""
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


def from_bytes(blob: Blob, budget: Budget) -> Text:
    start, saved = blob.read(0, 4), []
    if mark := next(filter(start.startswith, MARKS), None):
        saved.append(f"{MARKS[mark]} with a BOM")
        blob = blob.part(len(mark))
        if mark != codecs.BOM_UTF8:
            blob = from_wide(blob, MARKS[mark])
    elif wide := _unmarked_utf16(blob.read(0, 256)):
        saved.append(wide)
        blob = from_wide(blob, wide)
    is_utf8, ends_in_cr = scan(blob, budget)
    if not is_utf8:
        saved.append("Latin-1")
        blob = _converted(blob, lambda c: c.decode("latin-1").translate(_WESTERN).encode())
    if ends_in_cr:
        saved.append("lines end in CR")
        blob = _converted(blob, lambda chunk: chunk.replace(b"\r", b"\n"))
    layout = [("#encoding", Node(LAYOUT, ", ".join(saved)))] if saved else []
    return Text(blob, layout, budget.limits)


def _unmarked_utf16(head: bytes) -> str | None:
    """Only where it starts as lines of ASCII, which an array of 16-bit numbers hardly does."""
    for name in ("UTF-16-LE", "UTF-16-BE") if len(head) >= 16 and b"\0" in head[:2] else ():
        text = head.decode(name, "ignore")
        if "\n" in text and sum(" " <= c <= "~" or c in "\t\r\n" for c in text) > 0.9 * len(text):
            return name
    return None


def from_wide(blob: Blob, name: str) -> Blob:
    try:
        return Blob.gather(text.encode() for text in codecs.iterdecode(blob.chunks(), name))
    except UnicodeError as error:
        raise NotText(f"it starts as {name} text, and does not go on so") from error


def _converted(blob: Blob, convert: Callable[[bytes], bytes]) -> Blob:
    return Blob.gather(map(convert, blob.chunks()))


def scan(blob: Blob, budget: Budget) -> tuple[bool, bool]:
    """Whether it is UTF-8, and whether its lines end in CR alone."""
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


def from_bytes_2(blob: Blob, budget: Budget) -> Text:
    saved = []
    if mark := next(filter(blob.read(0, 4).startswith, MARKS), None):
        saved.append(f"{MARKS[mark]} with a BOM")
        blob = blob.part(len(mark))
        blob = blob if mark == codecs.BOM_UTF8 else from_wide(blob, MARKS[mark])
    is_utf8, ends_in_cr = scan(blob, budget)
    if ends_in_cr:
        saved.append("lines end in CR")
        blob = Blob.gather(chunk.replace(b"\r", b"\n") for chunk in blob.chunks())
    layout = [("#encoding", Node(LAYOUT, ", ".join(saved)))] if saved else []
    note = "" if is_utf8 else "it is not UTF-8, so a mask needs * or . for each other byte"
    return Text(blob, layout, budget.limits, "surrogateescape", note)


Column = Sequence[str]
"""The text of one leaf, in each of several rows."""

NUMBERED = ""
"""In place of the key of a row whose number is not known yet."""


class RowShape(NamedTuple):
    """Rows that differ only in the text of their leaves."""

    pattern: str
    """Matches only such lines, and no line feed. Each leaf but an empty container is a group."""
    unescape: Callable[[Column], Column] = lambda column: column


class RowReader(ABC):
    """`children` says what a file means. The rest are quicker ways to it, once `is_steady`."""

    number = 0
    """Of the next row."""

    @abstractmethod
    def children(self, lines: Iterator[str]) -> Iterator[Child]:
        """It takes no line before it needs it."""

    @property
    def is_steady(self) -> bool:
        """Whether the head is behind, so that a row's meaning depends on no earlier one."""
        return self.number > 0

    @abstractmethod
    def child(self, text: str) -> Child | None:
        """None if it goes on in the next line."""

    @abstractmethod
    def shape(self, text: str, row: Node) -> RowShape | None: ...

    def columns(self, block: str) -> list[Column] | None:
        """Of lines with no CR, if it is plain to see that all have the shape of the first."""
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


def read(text: Text, choice: str) -> list[Reading]:
    return [Reading(Node("text", "", LineRows(text, _LineReader)))]


def line(text: str) -> Node:
    """A CR goes into the kind, so that `$` in a pattern finds the end of the line."""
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
