"""A decoded output: an ordered tree in which keys may repeat and numbers keep their spelling.

Children are a tuple, or a Stream that is read again each time. Whatever holds a Stream or a
packed file is a Stream itself, so a tuple is always wholly in memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.store.blob import Blob

INDEXED = frozenset({"array", "table", "text", "comments", "csv", "jsonl", "documents"})
ARCHIVES = ("zip", "tar", "ar", "cpio", "oci")
LAYOUT, META, HASH = "layout", "meta", "hash"
"""Kinds of leaf. Layout and metadata are compared but are no substance. A pattern never sees
layout or a hash."""
FLOAT = "number float"
"""The kind of a leaf that is a float, however it is spelt."""
ORDER = f"{LAYOUT} order"
TIMED_OUT = "takes too long"
ROWIDS = "rowids "
"""The start of the text of a table whose rowids have gaps."""


class Node(NamedTuple):
    kind: str
    """A word, and after a space any traits that must agree too, as in 'line cr'."""
    text: str = ""
    children: Iterable[tuple[str, "Node"]] = ()

    @property
    def base(self) -> str:
        return self.kind.partition(" ")[0]


Child = tuple[str, Node]

new_node: Callable[[tuple[str, str, Iterable[Child]]], Node] = partial(tuple.__new__, Node)
"""For the inner loops: it takes half the time of the constructor."""


class Stream:
    may_hold_files = True

    def __init__(self, make: Callable[[], Iterable[Child]]) -> None:
        self._make = make

    def __iter__(self) -> Iterator[Child]:
        return iter(self._make())

    def then(self, last: Sequence[Child]) -> "Stream":
        return Stream(lambda: chain(self, last))


class Long(Stream):
    """Stands for a tuple that would take too much memory, and has the digest of that tuple."""

    may_hold_files = False

    def then(self, last: Sequence[Child]) -> "Long":
        return Long(lambda: chain(self, last))


class Written(Stream):
    """A stream that can also give its children's compact JSON, each after a comma, far sooner."""

    def __init__(
        self, make: Callable[[], Iterable[Child]], json: Callable[[], Iterable[bytes]]
    ) -> None:
        super().__init__(make)
        self.json = json


class PackedFile(Stream):
    """In place of children: a file that is not decoded until a mask or a comparison asks."""

    def __init__(self, blob: Callable[[], Blob], choice: str | None = None) -> None:
        super().__init__(tuple)
        self.blob, self.choice = blob, choice


class Bulk(Stream, ABC):
    """Numbered children that are hashed whole, unless a mask tells some of them apart."""

    may_hold_files = False
    count: int
    """Of its leaves."""
    axes = 1
    """How many numbers lead to a leaf."""
    nulls: Blob | None = None
    """A byte for each leaf of a column, which is 1 where it is null."""

    @abstractmethod
    def sha256(self) -> str: ...


class Undecodable(Exception):
    """The data is not in this decoder's format. The message says where it stops being so."""


class TooMuch(Undecodable):
    """The data is past one of the limits."""


class TooSlow(TooMuch):
    """A pattern took too long. Unlike the other limits, this one depends on the host."""


class MissingExtra(Problem):
    """This host lacks a decoder's library. That is never a reason for another digest."""


def indexed(nodes: Iterable[Node]) -> tuple[Child, ...]:
    return tuple((str(index), node) for index, node in enumerate(nodes))


def object_node(children: Iterable[Child]) -> Node:
    return Node("object", "", tuple(children))


def metadata(values: Mapping[str, object]) -> list[Child]:
    return [(key, Node(META, str(value))) for key, value in values.items()]


def notes(key: str, comments: Sequence[Node]) -> list[Child]:
    """Return a child that holds the comments, or none if there are none."""
    return [(key, Node("comments", "", indexed(comments)))] if comments else []


def is_index(parent: Node, key: str) -> bool:
    return key.isdigit() and parent.base in INDEXED


def extended(node: Node, more: Iterable[Child]) -> Node:
    """Return the node with more children after its own."""
    last = tuple(more)
    if not last:
        return node
    if not isinstance(node.children, Stream):
        return node._replace(children=(*node.children, *last))
    return node._replace(children=node.children.then(last))


def bytes_leaf(key: str, blob: Blob) -> list[Child]:
    """Return a child for bytes that a format has no place for, or none if there are none."""
    return [(key, Node(LAYOUT, f"{blob.size} bytes {blob.sha256}"))] if blob.size else []


def packed_bytes(data: Blob) -> Node:
    """Return a node for bytes in which a comparison finds ranges, and a mask can hide some."""
    return Node("file", "", PackedFile(lambda: data, "bytes"))


def weight(leaf: Node) -> int:
    """Return 1 if the leaf has substance. Blanks and layout must not dilute the hidden share."""
    if leaf.kind.startswith(("line", "text", "value")):
        return 1 if leaf.text.strip(" \t\r") else 0
    return 0 if leaf.kind.startswith((LAYOUT, META, "comment")) else 1


def census(node: Node) -> tuple[int, int]:
    """Return how many leaves the node has, and how many of them count."""
    if not node.children or isinstance(node.children, PackedFile):
        return 1, weight(node)
    if isinstance(node.children, Bulk):
        return node.children.count, node.children.count
    every = counted = 0
    for _, child in node.children:
        below = census(child) if child.children else (1, weight(child))
        every += below[0]
        counted += below[1]
    return every, counted
