"""The ranges at which two files of bytes differ."""

import re
import time
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal, NamedTuple

from ledgerd.formats.nodes import Node
from ledgerd.formats.paths import Span
from ledgerd.formats.sets import NAMED
from ledgerd.store.blob import Blob

MOST = 200
MOVED = "the run's folder, which may also move what is near it"
BUILD_ID = "the build ID, which is a hash of the rest"
TIME = "a Unix time"

_BLOCK = 1 << 16
_CONTEXT = 200
# Random bytes agree now and then, and are still one field.
_GAP = 4
_LONGEST_NUMBER, _DAY = 24, 86400
# One in 800 random 32-bit numbers is this near to now.
_RECENT = 30 * _DAY
_RUN = re.compile(rb"[^\0]+(?:\0{1,%d}[^\0]+)*+" % _GAP)
_BUILD_ID = re.compile(rb"\x04\0\0\0([\x08-\x20])\0\0\0\x03\0\0\0GNU\0")
_FOLDER = re.compile(NAMED["folder"].encode())
_BYTE_ORDERS: tuple[Literal["little", "big"], ...] = ("little", "big")
_UNPRINTABLE = re.compile(rb"[^ -~]")


class Range(NamedTuple):
    start: int
    end: int
    differing: int
    """How many of its bytes."""


def differing(a: Blob, b: Blob, hidden: Sequence[Span]) -> Iterator[Range]:
    """Yield the ranges that differ at the same offsets and are not hidden, as far as both go."""
    last: Range | None = None
    size = min(a.size, b.size)
    for at in range(0, size, _BLOCK):
        ours, theirs = (side.read(at, min(_BLOCK, size - at)) for side in (a, b))
        if ours == theirs:
            continue
        mask = bytearray((int.from_bytes(ours) ^ int.from_bytes(theirs)).to_bytes(len(ours)))
        for start, end in hidden:
            start, end = max(0, start - at), min(len(mask), end - at)
            if start < end:
                mask[start:end] = bytes(end - start)
        for run in _RUN.finditer(mask):
            found = Range(at + run.start(), at + run.end(), len(run[0]) - run[0].count(0))
            if last and found.start - last.end <= _GAP:
                found = Range(last.start, found.end, last.differing + found.differing)
            elif last:
                yield last
            last = found
    if last:
        yield last


def field_at(a: Blob, b: Blob, moved: Range) -> tuple[Range, Node, Node, str]:
    """Return the whole field that a range is in, a leaf for each side of it, and a note.

    The field's other bytes will not agree tomorrow. A leaf is a string, or else hex.
    """
    found, note = _build_id(a, moved), BUILD_ID
    if not found and not (_string(a, moved) and _string(b, moved)):
        found, note = _unix_time(a, b, moved), TIME
    if not found:
        found, note = _word(a, moved), ""
    ours, theirs = _string(a, found), _string(b, found)
    if ours and theirs:
        return found, Node("line", ours), Node("line", theirs), note
    size = found.end - found.start
    # A linker orders strings by hash, so the run's folder may be anywhere in the range.
    x, y = (_FOLDER.search(side.read(found.start, min(size, _BLOCK))) for side in (a, b))
    if x and y and x[0] != y[0]:
        return found, Node("hex", x[0].decode()), Node("hex", y[0].decode()), MOVED
    ours, theirs = (side.read(found.start, min(size, 32)).hex(" ") for side in (a, b))
    return found, Node("hex", ours), Node("hex", theirs), note


def _word(blob: Blob, found: Range) -> Range:
    """Widen the range to a whole number. A letter may as well be a byte of something else."""
    at, lead = max(0, found.start - _LONGEST_NUMBER), min(found.start, _LONGEST_NUMBER)
    around = blob.read(at, lead + 2 * _LONGEST_NUMBER)
    for digits in re.finditer(rb"\d{4,}", around):
        if digits.start() <= lead and found.end - at <= digits.end():
            return Range(at + digits.start(), at + digits.end(), found.differing)
    return found


def _unix_time(a: Blob, b: Blob, found: Range) -> Range | None:
    """Return the field of two recent times a day or less apart, in any unit and byte order."""
    for size, unit in ((4, 1), (8, 10**3), (8, 10**6), (8, 10**9)):
        starts = range(max(0, found.end - size), min(found.start, a.size - size) + 1)
        for start, order in product(reversed(starts), _BYTE_ORDERS):
            x, y = (int.from_bytes(side.read(start, size), order) / unit for side in (a, b))
            if abs(x - y) < _DAY and abs(x - time.time()) < _RECENT:
                return Range(start, start + size, found.differing)
    return None


def _build_id(blob: Blob, found: Range) -> Range | None:
    """Return the whole GNU build ID that the range is in, though its first or last byte agreed."""
    at = max(0, found.start - 48)
    match = _BUILD_ID.search(blob.read(at, found.start - at))
    if not match:
        return None
    start, end = at + match.end(), at + match.end() + match[1][0]
    return Range(start, end, found.differing) if found.end <= end else None


def _string(blob: Blob, found: Range) -> str:
    lead, size = min(found.start, _CONTEXT), found.end - found.start
    around = blob.read(found.start - lead, lead + 2 * _CONTEXT)
    before, after = _printable(around[:lead][::-1])[::-1], _printable(around[lead:])
    return before + after if len(after) >= size and len(before + after) >= 8 else ""


def _printable(data: bytes) -> str:
    return _UNPRINTABLE.split(data, 1)[0].decode()
