"""JSON Lines, version 1. A line that is not a JSON object or array is a leaf of text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from json import loads

from ledgerd.outputs.decoders.limits import Limits
from ledgerd.outputs.decoders.textual import json
from ledgerd.outputs.decoders.textual.encoding import Reading, Text
from ledgerd.outputs.decoders.textual.rows import NUMBERED, Column, LineRows, Reader, Shape
from ledgerd.outputs.decoders.textual.text import line
from ledgerd.outputs.node import LAYOUT, Child, Long, Node, Undecodable

_SAMPLE = 50

_BARE = r'[^"\\\x00-\x1f]*'
_VALUES = {
    "string": rf'"({_BARE})"',
    "escaped": rf'"({_BARE}(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{{4}}){_BARE})*)"',
    # An empty branch is quicker than a `?`.
    "number": r"(-?(?:[1-9][0-9]*|0)(?:\.[0-9]+|)(?:[eE][-+]?[0-9]+|)|NaN|-?Infinity)",
    "literal": "(true|false|null)",
}
# Of a line that is known to be JSON. What has no name is a key or a mark.
_TOKEN = re.compile(
    r'"(?:[^"\\]|\\.)*"\s*:|(?P<string>"[^"\\]*")|(?P<escaped>"(?:[^"\\]|\\.)*")'
    r"|(?P<literal>true|false|null)|(?P<number>[-+.\w]+)|."
)


def read(text: Text, choice: str) -> list[Reading]:
    if choice == "auto" and not any(raw.lstrip()[:1] in "{[" for raw in text.head_lines() if raw):
        return []
    rows = LineRows(text, partial(_Reader, text))
    sample = [node.base for _, node in islice(rows, _SAMPLE) if node.kind != LAYOUT]
    records = len(sample) - sample.count("line")
    if choice == "auto" and not records:
        return []
    tree = Node("jsonl", "", rows)
    return [Reading(tree, records * 2 > len(sample), is_certain=records == len(sample))]


class _Reader(Reader):
    def __init__(self, text: Text) -> None:
        self._limits, self._build = text.limits, json.builder(text)

    def children(self, lines: Iterator[str]) -> Iterator[Child]:
        for key, node in map(self.child, lines):
            if key != NUMBERED:
                yield key, node
            elif self.number or node.base != "line":
                yield self.numbered(node)
            else:
                yield "#title", node

    def child(self, text: str) -> Child:
        if not text.strip():
            return "#blank", Node(LAYOUT, text)
        return NUMBERED, _record(text, self._limits, self._build)

    def shape(self, text: str, row: Node) -> Shape | None:
        if row.base == "line" or isinstance(row.children, Long):
            return None
        parts = (_VALUES.get(t.lastgroup or "") or re.escape(t[0]) for t in _TOKEN.finditer(text))
        return Shape("".join(parts), _unescaped)


def _unescaped(column: Column) -> Column:
    joined = '","'.join(column)
    return loads(f'["{joined}"]') if "\\" in joined else column


def _record(raw: str, limits: Limits, build: json.Build) -> Node:
    if raw.lstrip()[0] in "{[":
        with suppress(Undecodable):
            return json.parse(raw, limits, build)
    return line(raw)
