"""One place at which two outputs differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple
from unicodedata import normalize

from ledgerd.base.text import clip, short
from ledgerd.outputs.arrays.spread import Spread
from ledgerd.outputs.masks import masking, paths
from ledgerd.outputs.masks.masked_file import File
from ledgerd.outputs.node import HASH, INDEXED, ORDER, Node

SUMMARY = "summary"
AS_A_WHOLE = "compared as a whole"
UNREAD = "unread"
"""The kind of a summary that stands for bytes of which nothing is known."""
_EMPTY = {"object", "section", "element", *INDEXED}
_PREVIEW = 8


Form = Literal["changed", "inserted", "removed", "order", "bytes", "layout", "whole"]
"""`inserted` and `removed` are for the items of a sequence. No mask hides `layout` or `whole`."""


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


@dataclass
class Origin:
    """The file that the first side's leaf is in, and how many segments lead to that file."""

    file: File
    depth: int
    format: str
    tree: Node | None
    """Dropped when the next file is opened, or a folder's would fill the memory."""
    outer: "Origin | None" = None


class Difference(NamedTuple):
    """`a` or `b` is None where the leaf is absent."""

    output: str
    path: Path
    a: Node | None
    b: Node | None
    form: Form = "changed"
    note: str = ""
    origin: Origin | None = None
    leaves: int = 1
    spread: Spread | None = None
    """Of the whole array, if the leaf is in one."""

    @property
    def pointer(self) -> str:
        return "".join("/" + segment.text for segment in self.path)

    @property
    def texts(self) -> tuple[str, str] | None:
        """If both sides are leaves."""
        if self.a and self.b and not {SUMMARY, UNREAD} & {self.a.kind, self.b.kind}:
            return masking.shown_text(self.a), masking.shown_text(self.b)
        return None

    @property
    def values(self) -> tuple[str, str] | None:
        """The same, or those of a signal."""
        is_signal = self.note == AS_A_WHOLE
        return (self.a.text, self.b.text) if self.a and self.b and is_signal else self.texts

    @property
    def is_opaque(self) -> bool:
        """Its bytes were not seen, or no decoder gave them a meaning."""
        return bool(self.a and self.b and _is_opaque(self.a) and _is_opaque(self.b))

    def shown(self) -> list[str | None]:
        sides = self.a, self.b
        texts = [side and _shown(side) for side in sides]
        a, b = (text or "" for text in texts)
        if a != b and normalize("NFC", a) == normalize("NFC", b):  # They would look the same.
            return [text.encode("ascii", "backslashreplace").decode() for text in (a, b)]
        if texts[0] != texts[1] or not self.texts:
            return texts
        return [side and f"{text} ({side.kind})" for text, side in zip(texts, sides, strict=True)]


def said(text: str) -> Node:
    return Node(SUMMARY, text)


def unread(text: str) -> Node:
    return Node(UNREAD, text)


def _is_opaque(leaf: Node) -> bool:
    return leaf.base in (UNREAD, HASH, "hex")


def brief(node: Node | None) -> Node | None:
    """A leaf as it is, and anything larger by its first few leaves."""
    if node is None:
        return None
    if not node.children:
        is_container = node.base in _EMPTY and not node.text
        return said(f"empty {node.base}") if is_container else node
    first = [clip(_shown(leaf), 40) for leaf in islice(_leaves(node), _PREVIEW + 1)]
    more = ", ..." if len(first) > _PREVIEW else ""
    return said(f"{node.base}({', '.join(first[:_PREVIEW])}{more})" if first else node.base)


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
