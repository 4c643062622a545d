"""JSON, notebooks and JSON Lines. Key order, repeated keys and number spelling stay visible.

Large JSON is read a window at a time, since its values in Python take up to 110 times its size. In
JSON Lines, a line that is not an object or an array is a leaf of text.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count, islice
from operator import itemgetter
from typing import Any, NamedTuple

from ledgerd.formats.decoders.text import (
    HEAD,
    NUMBERED,
    Column,
    LineRows,
    RowReader,
    RowShape,
    Text,
    TextReading,
    line,
)
from ledgerd.formats.nodes import LAYOUT, Child, Long, Node, TooMuch, Undecodable, new_node
from ledgerd.formats.sets import Limits

WINDOW = 1 << 16

_SPACE = re.compile(r"[ \t\n\r]*")
_COLON = re.compile(r"[ \t\n\r]*:[ \t\n\r]*")
_MARK = re.compile(r"[ \t\n\r]*([],}])[ \t\n\r]*")
_ENDS = {"[": "]", "{": "}"}
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_ELSE = bytes(set(range(256)) - set(b'[]{}"'))
_STRING = re.compile(rb'"[^"]*"')

_SCALAR = r"-?[0-9][-+.0-9eE]*|true|false|null|NaN|-?Infinity"
_START = re.compile(rf'\s*(\{{\s*["}}]|\[\s*(["{{[\]]|({_SCALAR})\s*[],]))')
_OPENING = re.compile(r"[ \t\n\r]*[\[{]")
LITERALS = {value: Node("literal", json.dumps(value)) for value in (True, False, None)}
Build = Callable[[str, Limits], Node]

_CHECKER = json.JSONDecoder(parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode)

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


class JsonBatch(NamedTuple):
    values: list[Any]
    """Items, or pairs of a key and a value."""
    span: slice | None
    """Where they are in the text. None for one value that is longer than a window."""


BuildContainer = Callable[[str, Iterator[JsonBatch]], Any]
"""Makes a value for a long container, from its opening bracket and all of its batches."""


def is_shallow(text: str, most: int) -> bool:
    """Return whether no more than `most` containers are ever open in this valid JSON."""
    data = text.encode(errors="surrogateescape")
    marks = data.replace(rb"\\", b"").replace(rb"\"", b"").translate(_AS_BRACKETS, _ALL_ELSE)
    # Two quotes in a row leave every bracket inside or outside a string, as it was.
    brackets = _STRING.sub(b"", marks.replace(b'""', b""))
    for _ in range(most):
        brackets = brackets.replace(b"[]", b"")
        if not brackets:
            break
    return not brackets


def read_in_batches(
    text: str, decoder: json.JSONDecoder, build: BuildContainer, limits: Limits
) -> Any:
    """Return the text's value. Accept and refuse what `decoder` and the limit on nesting do."""
    reader = _BatchReader(text, decoder, build, limits)
    value = reader.value(0)
    if reader.skip(_SPACE) < len(text):
        raise json.JSONDecodeError("Extra data", text, reader.at)
    return value


class _BatchReader:
    def __init__(
        self, text: str, decoder: json.JSONDecoder, build: BuildContainer, limits: Limits
    ) -> None:
        self._text, self._decoder, self._build, self._limits = text, decoder, build, limits
        self.at = 0

    def skip(self, pattern: re.Pattern[str]) -> int:
        match = pattern.match(self._text, self.at)
        if not match:
            raise json.JSONDecodeError("Expecting a mark", self._text, self.skip(_SPACE))
        self.at = match.end()
        return self.at

    def value(self, depth: int) -> Any:
        opening = self._text[self.skip(_SPACE) : self.at + 1]
        if opening in _ENDS:
            self._limits.check_depth(depth)
            self.at += 1
            return self._build(opening, self._batches(opening, depth + 1))
        value, self.at = self._decoder.raw_decode(self._text, self.at)
        return value

    def _batches(self, opening: str, depth: int) -> Iterator[JsonBatch]:
        if self._text.startswith(_ENDS[opening], self.skip(_SPACE)):
            self.at += 1
            return
        while True:
            yield self._window(opening, depth) or JsonBatch([self._one(opening, depth)], None)
            mark = self._text[self.skip(_SPACE) : self.at + 1]
            if mark not in (",", _ENDS[opening]):
                raise json.JSONDecodeError("Expecting ','", self._text, self.at)
            self.at += 1
            if mark != ",":
                return
            self.skip(_SPACE)

    def _one(self, opening: str, depth: int) -> Any:
        if opening == "[":
            return self.value(depth)
        if not self._text.startswith('"', self.at):
            raise json.JSONDecodeError("Expecting a key", self._text, self.at)
        key = self.value(depth)
        self.skip(_COLON)
        return key, self.value(depth)

    def _window(self, opening: str, depth: int) -> JsonBatch | None:
        """Return the values that are whole in the next window. `_one` finds the next's fault."""
        window, values, at, end = self._text[self.at : self.at + WINDOW], [], 0, 0
        scan = self._decoder.scan_once  # type: ignore[attr-defined]
        try:
            while True:
                if opening == "{" and not window.startswith('"', at):
                    break
                value, at = scan(window, at)
                if opening == "{":
                    colon = _COLON.match(window, at)
                    if not colon:
                        break
                    item, at = scan(window, colon.end())
                    value = value, item
                mark = _MARK.match(window, at)
                if not mark:  # A number that ends with the window may go on.
                    break
                values.append(value)
                end, at = at, mark.end()
                if mark[1] != ",":
                    break
        except (StopIteration, ValueError, RecursionError):
            pass
        if not values:
            return None
        if not is_shallow(window[:end], self._limits.DEPTH + 1 - depth):
            self._limits.check_depth(self._limits.DEPTH + 1)
        self.at += end
        return JsonBatch(values, slice(self.at - end, self.at))


def _number(text: str) -> Node:
    return new_node(("number", text, ()))


_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=_number, parse_float=_number, parse_constant=_number
)


def plain_tree(text: str, limits: Limits) -> Node:
    return _node(_DECODER.decode(text), 0, limits)


def streamed_tree(text: str, limits: Limits) -> Node:
    """Return the plain tree, but make a long container's nodes only as they are read."""
    if len(text) <= WINDOW or not _OPENING.match(text):
        return plain_tree(text, limits)

    def container(opening: str, batches: Iterator[JsonBatch]) -> Node:
        parts = [batch.span or long_one(opening, batch.values[0]) for batch in batches]
        closing = "]" if opening == "[" else "}"

        def nodes(part: slice | Child) -> Iterable[Child]:
            if isinstance(part, slice):
                return plain_tree(opening + text[part] + closing, limits).children
            return [part]

        def children() -> Iterable[Child]:
            every = chain.from_iterable(map(nodes, parts))
            if opening == "{":
                return every
            return zip(map(str, count()), map(itemgetter(1), every), strict=False)

        return Node("array" if opening == "[" else "object", "", Long(children) if parts else ())

    def long_one(opening: str, value: Any) -> Child:
        key, item = value if opening == "{" else ("", value)
        return key, _number(item.decode()) if type(item) is bytes else _node(item, 0, limits)

    root: Node = read_in_batches(text, _CHECKER, container, limits)
    return root


def builder(text: Text) -> Build:
    return streamed_tree if text.is_for_digest else plain_tree


def read(text: Text, choice: str, build: Build | None = None) -> list[TextReading]:
    # A lone number is more likely a line of text, and must decode as its neighbours do.
    if choice == "auto" and not _START.match(text.head):
        return []
    if text.blob.size > HEAD:
        _check_start(text.head, text.limits)
    root = parse(text.whole("JSON", b","), text.limits, build or builder(text))
    return [
        TextReading(root if root.base in ("object", "array") else Node("json", "", (("#", root),)))
    ]


def parse(text: str, limits: Limits, build: Build = plain_tree) -> Node:
    """Return the tree that `build` makes, or raise Undecodable with the line of the fault."""
    limits.check_leaves(text.count(","))
    try:
        return build(text, limits)
    except json.JSONDecodeError as error:
        is_extra = error.msg == "Extra data"
        fault = "other bytes follow its JSON," if is_extra else "it is not JSON"
        raise Undecodable(f"{fault} at line {error.lineno}") from error
    except RecursionError as error:
        raise TooMuch(f"it nests over {limits.DEPTH} deep") from error


def _check_start(head: str, limits: Limits) -> None:
    """Raise Undecodable for a large log that only starts like JSON, before it is read."""
    try:
        parse(head, limits)
    except Undecodable as error:
        cause = error.__cause__
        if not isinstance(cause, json.JSONDecodeError):
            raise
        if cause.pos < len(head) - 20 and not cause.msg.startswith("Unterminated"):
            raise


def _node(value: Any, depth: int, limits: Limits) -> Node:
    kind = type(value)
    if kind is str:
        return Node("string", value)
    if kind is not tuple and kind is not list:
        return value if kind is Node else LITERALS[value]
    limits.check_depth(depth)
    pairs = value if kind is tuple else zip(map(str, range(len(value))), value, strict=True)
    inner = depth + 1
    children = [
        (key, new_node(("string", item, ())) if type(item) is str else _node(item, inner, limits))
        if type(item) is not Node
        else (key, item)
        for key, item in pairs
    ]
    return new_node(("object" if kind is tuple else "array", "", tuple(children)))


def read_lines(text: Text, choice: str) -> list[TextReading]:
    if choice == "auto" and not any(raw.lstrip()[:1] in "{[" for raw in text.head_lines() if raw):
        return []
    rows = LineRows(text, partial(_JsonLinesReader, text))
    sample = [node.base for _, node in islice(rows, _SAMPLE) if node.kind != LAYOUT]
    records = len(sample) - sample.count("line")
    if choice == "auto" and not records:
        return []
    tree = Node("jsonl", "", rows)
    return [TextReading(tree, records * 2 > len(sample), is_certain=records == len(sample))]


class _JsonLinesReader(RowReader):
    def __init__(self, text: Text) -> None:
        self._limits, self._build = text.limits, builder(text)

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

    def shape(self, text: str, row: Node) -> RowShape | None:
        if row.base == "line" or isinstance(row.children, Long):
            return None
        parts = (_VALUES.get(t.lastgroup or "") or re.escape(t[0]) for t in _TOKEN.finditer(text))
        return RowShape("".join(parts), _unescaped)


def _unescaped(column: Column) -> Column:
    joined = '","'.join(column)
    return json.loads(f'["{joined}"]') if "\\" in joined else column


def _record(raw: str, limits: Limits, build: Build) -> Node:
    if raw.lstrip()[0] in "{[":
        with suppress(Undecodable):
            return parse(raw, limits, build)
    return line(raw)
