"""Leaf paths: JSON Pointers in which `*` matches within a segment and `**` any segments."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ledgerd.outputs.node import Node

Position = frozenset[tuple[int, int]]
"""The (path number, segments matched) pairs that are alive at a node."""


def escape(segment: str) -> str:
    return segment.replace("~", "~0").replace("/", "~1").replace("*", "~2")


def pointer(segments: Iterable[str]) -> str:
    return "".join("/" + escape(segment) for segment in segments)


def split_key(key: str) -> tuple[str | None, str]:
    """'name:/path' as (name, path), and '/path' as (None, path)."""
    if key.startswith("/"):
        return None, key
    if (colon := key.find(":/", 1)) < 0:
        raise ValueError("a path starts with '/', or with a name and ':/'")
    return key[:colon], key[colon + 1 :]


def wildcard(segment: str) -> re.Pattern[str]:
    literals = (
        part.replace("~2", "*").replace("~1", "/").replace("~0", "~") for part in segment.split("*")
    )
    return re.compile(".*".join(map(re.escape, literals)), re.DOTALL)


class Matcher:
    """Follows several paths down a tree at once."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = [
            [None if segment == "**" else wildcard(segment) for segment in path.split("/")[1:]]
            for path in paths
        ]

    def start(self, numbers: Iterable[int]) -> Position:
        return self._spread((number, 0) for number in numbers)

    def step(self, position: Position, key: str) -> Position:
        """A path that has matched a node goes on matching everything below it."""
        onward = []
        for number, done in position:
            path = self._paths[number]
            if done == len(path) or (segment := path[done]) is None:
                onward.append((number, done))
            elif segment.fullmatch(key):
                onward.append((number, done + 1))
        return self._spread(onward)

    def matched(self, position: Position) -> list[int]:
        return sorted(number for number, done in position if done == len(self._paths[number]))

    def _spread(self, pairs: Iterable[tuple[int, int]]) -> Position:
        alive = set()
        for number, done in pairs:
            alive.add((number, done))
            path = self._paths[number]
            while done < len(path) and path[done] is None:
                done += 1
                alive.add((number, done))
        return frozenset(alive)


def select(root: Node, path: str) -> Iterator[tuple[str, Node]]:
    """The leaves at or below a path, each with its own pointer."""
    matcher = Matcher([path])

    def visit(node: Node, position: Position, here: str) -> Iterator[tuple[str, Node]]:
        if not node.children and matcher.matched(position):
            yield here, node
        for key, child in node.children:
            if onward := matcher.step(position, key):
                yield from visit(child, onward, f"{here}/{escape(key)}")

    return visit(root, matcher.start([0]), "")
