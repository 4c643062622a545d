"""A decoded output: an ordered tree in which keys may repeat and numbers keep their spelling."""

from collections.abc import Sequence
from typing import NamedTuple

INDEXED = frozenset({"array", "table", "text", "comments"})


class Node(NamedTuple):
    kind: str
    text: str = ""
    children: Sequence[tuple[str, "Node"]] = ()


class Undecodable(Exception):
    """The data is not in this decoder's format. The message says where it stops being so."""


def indexed(nodes: Sequence[Node]) -> list[tuple[str, Node]]:
    return [(str(index), node) for index, node in enumerate(nodes)]


def leaves(node: Node) -> int:
    """Blank lines are compared but not counted: they must not dilute the share that is hidden."""
    if node.children:
        return sum(leaves(child) for _, child in node.children)
    return 0 if node.kind in ("text", "line") and not node.text.strip(" \t\r") else 1
