"""One place at which two outputs differ, and what the differences between two arrays come to."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple
from unicodedata import normalize

from ledgerd.base.text import clip, short
from ledgerd.explain.fields import Field, changed
from ledgerd.formats import masking, paths
from ledgerd.formats.arrays import Element
from ledgerd.formats.masked_file import MaskedFile
from ledgerd.formats.nodes import HASH, INDEXED, ORDER, Node

MOST_PLACES = 8

SUMMARY = "summary"
AS_A_WHOLE = "compared as a whole"
INTERLEAVED = "each rank prints the same lines, and they only interleave in another way"
TIME_IN_NAME = "its name holds a time, which a `names` mask can hide"
ID_IN_NAME = "its name holds a random ID, which a `names` mask can hide"
SAME_DATA = "same data, other bytes"
UNREAD = "unread"
"""The kind of a summary that stands for bytes of which nothing is known."""
_EMPTY = {"object", "section", "element", *INDEXED}
_PREVIEW = 8
_COMPILED = ("elf", "PE")
Form = Literal["changed", "inserted", "removed", "order", "bytes", "layout", "whole"]
"""`inserted` and `removed` are for the items of a sequence. No mask hides `layout` or `whole`."""


@dataclass(eq=False)
class Spread:
    element: Element
    shape: tuple[int, ...]
    count: int = 0
    places: list[int] = field(default_factory=list)
    """The first few, counted through the whole array."""
    absolute: float = 0
    relative: float = 0
    ulps: int = 0
    scale: float = 0
    """The largest value near those that differ."""
    not_finite: int = 0
    step: int = 1
    growth: dict[int, tuple[int, float]] = field(default_factory=dict)
    """For each `step` items of the first axis: how many elements differ, and by how much."""
    region: list[tuple[int, int]] = field(default_factory=list)
    """The first and the last index on each axis."""

    @property
    def total(self) -> int:
        return math.prod(self.shape)

    @property
    def noise(self) -> float:
        """The largest share of a value that the order of sums is likely to explain."""
        return max(1e-5 if self.element.size == 8 else 1e-4, 4 / 2.0**self.element.fraction)

    @property
    def is_noise(self) -> bool:
        # A gradient that should be zero is nothing but noise. But a few tiny values may be data,
        # and one that is a hundred times another differs from it by nearly all of itself.
        is_data = self.count <= MOST_PLACES and abs(self.relative - 1) < 0.01
        floor = 0 if is_data else 1e-15 if self.element.size == 8 else 1e-7
        is_small = self.absolute <= max(self.noise * self.scale, floor)
        return self.element.is_float and is_small and not self.not_finite

    def index(self, place: int) -> list[int]:
        steps = (math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return [place // step % length for step, length in zip(steps, self.shape, strict=True)]


class Segment(NamedTuple):
    key: str
    wild: str = ""
    """What stands for this key and its siblings in a path, where they are of one kind."""
    is_loose: bool = False
    """In an unordered sequence, where nothing has a place of its own."""

    @property
    def text(self) -> str:
        return self.wild if self.is_loose else paths.escape(self.key)


Path = tuple[Segment, ...]


@dataclass(eq=False)
class LeafOrigin:
    """The file that the first side's leaf is in, and how many segments lead to that file."""

    file: MaskedFile
    depth: int
    format: str
    tree: Node | None
    """Dropped when the next file is opened, or a folder's would fill the memory."""
    outer: "LeafOrigin | None" = None
    is_viewed: bool = False
    """Its paths are a viewer's, which no mask can name."""

    @property
    def around(self) -> list["LeafOrigin"]:
        """This file, and each that holds it, from the innermost."""
        return [self, *(self.outer.around if self.outer else ())]

    @property
    def program(self) -> "LeafOrigin | None":
        """The compiled file that this is, or is a section of."""
        return next((one for one in self.around[:2] if one.format in _COMPILED), None)


class LeafDifference(NamedTuple):
    """A place, and the leaf on each side of it, which is None where the leaf is absent."""

    output: str
    path: Path
    a: Node | None
    b: Node | None
    form: Form = "changed"
    note: str = ""
    origin: LeafOrigin | None = None
    leaves: int = 1
    spread: Spread | None = None
    """Of the whole array, if the leaf is in one."""

    @property
    def pointer(self) -> str:
        return pointer_of(self.path)

    @property
    def texts(self) -> tuple[str, str] | None:
        """The text of each side, or None unless both are leaves."""
        if self.a and self.b and not {SUMMARY, UNREAD} & {self.a.kind, self.b.kind}:
            return masking.shown_text(self.a), masking.shown_text(self.b)
        return None

    @property
    def values(self) -> tuple[str, str] | None:
        """The text of each side, if both are leaves or signals."""
        is_signal = self.note == AS_A_WHOLE
        return (self.a.text, self.b.text) if self.a and self.b and is_signal else self.texts

    @property
    def is_line(self) -> bool:
        return self.a is not None and self.a.base == "line"

    @property
    def fields(self) -> list[Field]:
        """The words that differ, if both sides are leaves and are otherwise alike."""
        texts = self.texts
        return changed(*texts) if texts else []

    @property
    def is_opaque(self) -> bool:
        """Whether its bytes were not seen, or no decoder gave them a meaning."""
        return all(side and side.base in (UNREAD, HASH, "hex") for side in (self.a, self.b))

    def shown(self) -> list[str | None]:
        """Return each side for display, so that two which differ never look the same."""
        texts = [_shown(side) if side else None for side in (self.a, self.b)]
        a, b = (text or "" for text in texts)
        if a != b and normalize("NFC", a) == normalize("NFC", b):  # They would look the same.
            return [text.encode("ascii", "backslashreplace").decode() for text in (a, b)]
        if a == b and self.a and self.b and self.texts:
            return [f"{a} ({self.a.kind})", f"{b} ({self.b.kind})"]
        return texts


def pointer_of(path: Path) -> str:
    return "".join("/" + segment.text for segment in path)


def as_leaf(side: Node | str | None) -> Node | None:
    """Return a leaf as it is. A description, or anything larger than a leaf, becomes a summary."""
    if isinstance(side, str):
        return Node(SUMMARY, side)
    if side and side.children:
        first = [clip(_shown(leaf), 40) for leaf in islice(_leaves(side), _PREVIEW + 1)]
        more = ", ..." if len(first) > _PREVIEW else ""
        return as_leaf(f"{side.base}({', '.join(first[:_PREVIEW])}{more})" if first else side.base)
    if side and side.base in _EMPTY and not side.text:
        return Node(SUMMARY, f"empty {side.base}")
    return side


def _leaves(node: Node) -> Iterator[Node]:
    for _, child in node.children:
        yield from _leaves(child) if child.children else [child]


def _shown(leaf: Node) -> str:
    text = masking.shown_text(leaf)
    if leaf.kind == ORDER:
        return text.replace("\0", ", ")
    if leaf.base == HASH:
        return f"sha256 {short(text)}"
    return f'"{text}"' if leaf.base == "string" else text
