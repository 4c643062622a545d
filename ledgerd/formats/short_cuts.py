"""Quicker forms of a node's children, for comparisons.

Each yields the same children as the plain form when it is iterated, which is all that masks and
digests ever do. `Folded` and `Items` stand for a tuple whose nodes are made each time that they
are looked at, and they may lie below a real one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from msgspec import Struct

from ledgerd.formats.nodes import Child, Node, Stream, Undecodable


class Folded(Struct, frozen=True):
    """Children as bytes or tokens, which are equal exactly if the children are."""

    data: Hashable
    pairs: Callable[[Any], Iterable[tuple[str, Any]]]
    node: Callable[[Any], Node]

    def __iter__(self) -> Iterator[Child]:
        return ((key, self.node(value)) for key, value in self.pairs(self.data))


class Items(Struct, frozen=True):
    """Numbered children as tokens. Under one `node`, tokens are equal exactly if children are."""

    tokens: Iterable[Hashable]
    node: Callable[[Any], Node]

    def __iter__(self) -> Iterator[Child]:
        return zip(map(str, count()), map(self.node, self.tokens), strict=False)


class Rows(Stream, ABC):
    """A table's rows, which can also be read as tokens, or for one key of each."""

    may_hold_files = False

    @abstractmethod
    def items(self) -> Items: ...

    @abstractmethod
    def column(self, key: str) -> Iterable[tuple[int, Node]] | None:
        """Return the leaves under a key with their rows' numbers, or None if that is no quicker."""


def as_items(node: Node) -> Items | None:
    """Return the node's children as tokens, or None if they have no such form."""
    if isinstance(node.children, Rows):
        with suppress(Undecodable):  # It is raised again, in its turn, when the stream is read.
            return node.children.items()
    return node.children if isinstance(node.children, Items) else None


def named(parent: Node, name: str) -> Iterable[Node]:
    """Return the children under one key, without making the nodes of the others."""
    children = parent.children
    if isinstance(children, Folded):
        return [children.node(value) for key, value in children.pairs(children.data) if key == name]
    return (child for key, child in children if key == name)
