"""Masks many rows of one shape a column at a time, and writes the JSON that each would have."""

import re
from collections.abc import Iterable
from itertools import compress, repeat
from json.encoder import encode_basestring_ascii
from operator import ne, not_

from ledgerd.outputs.decoders.textual.rows import Column
from ledgerd.outputs.digest import compact
from ledgerd.outputs.masks.masking import GAP, PARTLY_HIDDEN, Masker
from ledgerd.outputs.masks.paths import Position
from ledgerd.outputs.node import Node, weight

NUMBER = "\1"
"""Where a row's number goes. Compact JSON has no control character of its own."""

_UNESCAPED = bytes({0, *range(0x20, 0x7F)} - {*b'"\\'})
_GAPS = re.compile(f"(?:{re.escape(GAP)})+")
_CONTAINERS = ("object", "array")

_Part = str | Iterable[str]
"""The same for every row, or one for each."""


def finished(strings: list[str]) -> tuple[bytes, int]:
    """As JSON with a `%d` for each row's number, and how many of those it has."""
    json = "".join(strings).encode().replace(b"\0", rb"\u0000").replace(b"%", b"%%")
    with_numbers = json.replace(NUMBER.encode(), b"%d")
    return with_numbers, len(with_numbers) - len(json)


class Template:
    """For ignore masks and patterns only. It counts in the masker's tally."""

    def __init__(self, masker: Masker, columns: list[Column]) -> None:
        self._masker, self._columns, self._rows = masker, iter(columns), len(columns[0])

    def fill(self, sample: Node, position: Position) -> list[str]:
        """`sample` is one of the rows. Each row gets the same number of strings."""
        parts = [f',["{NUMBER}",', *self._parts(sample, position), "]"]
        merged: list[_Part] = []
        for part in parts:
            if merged and isinstance(last := merged[-1], str) and isinstance(part, str):
                merged[-1] = last + part
            else:
                merged.append(part)
        strings = [part if isinstance(part, str) else "" for part in merged] * self._rows
        for at, part in enumerate(merged):
            if not isinstance(part, str):
                strings[at :: len(merged)] = part
        return strings

    def _parts(self, node: Node, position: Position) -> list[_Part]:
        effects = self._masker.masks.at(position)
        if effects.ignore:
            self._hide(node, effects.ignore)
            return []
        if not node.children:
            return self._leaf(node, position)
        inner: list[_Part] = []
        for key, child, below in position.below(node):
            if parts := self._parts(child, below):
                inner += [f"{',' if inner else ''}[{compact(key)},", *parts, "]"]
        return [compact(node[:2])[:-1] + ",[", *inner, "]]"]

    def _hide(self, node: Node, numbers: list[int]) -> None:
        for _, child in node.children:
            self._hide(child, numbers)
        if not node.children:
            self._masker.tally.hide(numbers, self._rows, _weight(node, self._column(node)))

    def _column(self, leaf: Node) -> Column:
        return [""] * self._rows if leaf.kind in _CONTAINERS else next(self._columns)

    def _leaf(self, leaf: Node, position: Position) -> list[_Part]:
        masker, texts = self._masker, self._column(leaf)
        kinds: _Part = leaf.kind
        left: Column | None = texts
        if numbers := masker.masks.at(position).pattern:
            left = self._replaced(numbers, texts)
        if left is None:
            return [[compact(masker.prune(Node(leaf.kind, text), position)) for text in texts]]
        masker.tally.leaves += _weight(leaf, texts)
        if numbers:
            hit = [*map(ne, texts, left)]
            masker.tally.hits[numbers[0]] += hit.count(True)
            masker.tally.hidden += _weight(leaf, _wholly_hidden(texts, left))
            both = leaf.kind, leaf.kind + PARTLY_HIDDEN
            kinds = both[1] if all(hit) else map(both.__getitem__, hit)
        whole = "".join(left)
        if whole.isascii() and not whole.encode().translate(None, _UNESCAPED):
            return ['["', kinds, '","', left, '",[]]']
        return ['["', kinds, '",', map(encode_basestring_ascii, left), ",[]]"]

    def _replaced(self, numbers: list[int], texts: Column) -> Column | None:
        """None where each must be masked by itself."""
        masks = self._masker.masks
        if len(numbers) > 1 or "\0" in "".join(texts):
            return None
        left = masks.watch.replaced(masks.patterns[numbers[0]], GAP, texts)
        if left and GAP + GAP in "\n".join(left):
            return [*map(_GAPS.sub, repeat(GAP), left)]
        return left


def _weight(leaf: Node, texts: Column) -> int:
    if weight(Node(leaf.kind)) or all(map(str.strip, texts)):
        return len(texts)
    return len(texts) - [*map(str.strip, texts, repeat(" \t\r"))].count("")


def _wholly_hidden(texts: Column, left: Column) -> Column:
    if all(rests := [*map(str.rstrip, left, repeat(" \t\r\n" + GAP))]):
        return []
    return [
        text
        for text, rest in compress(zip(texts, left, strict=True), map(not_, rests))
        if text != rest and not rest.replace(GAP, "").strip(" \t\r\n")
    ]
