"""Bytes as text, however it was saved. How it was saved stays visible, as `#encoding`."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ledgerd.outputs.decoders.limits import Budget, Limits
from ledgerd.outputs.node import LAYOUT, Child, Node, TooMuch, Undecodable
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


class Binary(Undecodable):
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


def read(blob: Blob, budget: Budget) -> Text:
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
        raise Binary(f"it starts as {name} text, and does not go on so") from error


def _converted(blob: Blob, convert: Callable[[bytes], bytes]) -> Blob:
    return Blob.gather(map(convert, blob.chunks()))


def scan(blob: Blob, budget: Budget) -> tuple[bool, bool]:
    """Whether it is UTF-8, and whether its lines end in CR alone."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    is_utf8, has_lf, has_cr, seen, separators = True, False, False, 0, 0
    for chunk in blob.chunks():
        if b"\0" in chunk:
            raise Binary("it is binary")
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
