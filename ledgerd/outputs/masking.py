"""Applies masks to a decoded tree."""

import json
import re
from collections import Counter

from ledgerd.outputs import paths
from ledgerd.outputs.node import Node, leaves
from ledgerd.outputs.paths import Position
from ledgerd.records.model import MaskSet

PARTLY_HIDDEN = "~"


class Masker:
    """Counts as it goes: `hidden` leaves, and the leaves that each mask `hits`."""

    def __init__(self, mask_set: MaskSet) -> None:
        self._keys = sorted(mask_set.masks)
        split = [paths.split_key(key) for key in self._keys]
        self._names = [None if name is None else paths.wildcard(name) for name, _ in split]
        self._literal_names = [name for name, _ in split]
        texts = [mask_set.masks[key].pattern for key in self._keys]
        self._patterns = [re.compile(text) if text else None for text in texts]
        self.matcher = paths.Matcher([path for _, path in split])
        self.hidden = 0
        self.hits = Counter(dict.fromkeys(self._keys, 0))

    def start(self, *names: str) -> Position:
        """The masks that apply to an output known by any of these names."""
        return self.matcher.start(
            number
            for number, name in enumerate(self._names)
            if name is None
            or self._literal_names[number] in names
            or any(map(name.fullmatch, names))
        )

    def hides(self, position: Position, weight: int) -> bool:
        """Whether an ignore-mask covers this node, which then counts as `weight` leaves."""
        ignoring = self._ignoring(position)
        for number in ignoring:
            self.hits[self._keys[number]] += weight
        self.hidden += weight if ignoring else 0
        return bool(ignoring)

    def prune(self, node: Node, position: Position) -> Node | None:
        """What is left to compare. An ignored node leaves no trace, so it may also be absent."""
        if not position:
            return node
        if self._ignoring(position):
            self.hides(position, leaves(node))
            return None
        if not node.children:
            return self._blank_out(node, position)
        pruned = (
            (key, self.prune(child, self.matcher.step(position, key)))
            for key, child in node.children
        )
        return node._replace(children=[(key, kept) for key, kept in pruned if kept is not None])

    def _ignoring(self, position: Position) -> list[int]:
        return [n for n in self.matcher.matched(position) if self._patterns[n] is None]

    def _blank_out(self, leaf: Node, position: Position) -> Node:
        # Every pattern sees the original text, so the order of masks never matters.
        spans = []
        for number in self.matcher.matched(position):
            pattern = self._patterns[number]
            assert pattern is not None
            if found := [match.span() for match in pattern.finditer(leaf.text) if match[0]]:
                self.hits[self._keys[number]] += 1
                spans += found
        if not spans:
            return leaf
        pieces: list[str] = []
        at = 0
        for start, end in sorted(spans):
            if start > at or not pieces:
                pieces.append(leaf.text[at:start])
            at = max(at, end)
        pieces.append(leaf.text[at:])
        if not "".join(pieces).strip(" \t\r\n"):
            self.hidden += leaves(leaf)
        return Node(leaf.kind + PARTLY_HIDDEN, json.dumps(pieces))


def shown_text(leaf: Node) -> str:
    """A leaf's text, with an ellipsis for each part that a pattern hid."""
    return "…".join(json.loads(leaf.text)) if leaf.kind.endswith(PARTLY_HIDDEN) else leaf.text
