"""JSON and notebooks, version 1. Key order, repeated keys and number spelling stay visible."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from operator import itemgetter
from typing import Any

from ledgerd.outputs.decoders.limits import Limits
from ledgerd.outputs.decoders.textual import json_batches
from ledgerd.outputs.decoders.textual.encoding import HEAD, Reading, Text
from ledgerd.outputs.decoders.textual.json_batches import Batch
from ledgerd.outputs.node import Child, Long, Node, TooMuch, Undecodable, new_node

_SCALAR = r"-?[0-9][-+.0-9eE]*|true|false|null|NaN|-?Infinity"
_START = re.compile(rf'\s*(\{{\s*["}}]|\[\s*(["{{[\]]|({_SCALAR})\s*[],]))')
_OPENING = re.compile(r"[ \t\n\r]*[\[{]")
_LITERALS = {value: Node("literal", json.dumps(value)) for value in (True, False, None)}

Build = Callable[[str, Limits], Node]


def _number(text: str) -> Node:
    return new_node(("number", text, ()))


_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=_number, parse_float=_number, parse_constant=_number
)
_CHECKER = json.JSONDecoder(parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode)


def plain_tree(text: str, limits: Limits) -> Node:
    return _node(_DECODER.decode(text), 0, limits)


def streamed_tree(text: str, limits: Limits) -> Node:
    """The same tree. A long container is checked now, and its nodes are made as they are read."""
    if len(text) <= json_batches.WINDOW or not _OPENING.match(text):
        return plain_tree(text, limits)

    def container(opening: str, batches: Iterator[Batch]) -> Node:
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

    root: Node = json_batches.read(text, _CHECKER, container, limits)
    return root


def builder(text: Text) -> Build:
    return streamed_tree if text.is_for_digest else plain_tree


def read(text: Text, choice: str, build: Build | None = None) -> list[Reading]:
    # A lone number is more likely a line of text, and must decode as its neighbours do.
    if choice == "auto" and not _START.match(text.head):
        return []
    if text.blob.size > HEAD:
        _check_start(text.head, text.limits)
    text.check_fits("JSON")
    text.check_marks(b",")
    root = parse(text.whole("JSON"), text.limits, build or builder(text))
    return [Reading(root if root.base in ("object", "array") else Node("json", "", (("#", root),)))]


def parse(text: str, limits: Limits, build: Build = plain_tree) -> Node:
    limits.check_leaves(text.count(","))
    try:
        return build(text, limits)
    except json.JSONDecodeError as error:
        raise _not_json(error) from error
    except RecursionError as error:
        raise TooMuch(f"it nests over {limits.DEPTH} deep") from error


def _check_start(head: str, limits: Limits) -> None:
    """A large log that only starts like JSON must not be read into memory."""
    try:
        parse(head, limits)
    except Undecodable as error:
        cause = error.__cause__
        if not isinstance(cause, json.JSONDecodeError):
            raise
        if cause.pos < len(head) - 20 and not cause.msg.startswith("Unterminated"):
            raise


def _not_json(error: json.JSONDecodeError) -> Undecodable:
    if error.msg == "Extra data":
        return Undecodable(f"other bytes follow its JSON, at line {error.lineno}")
    return Undecodable(f"it is not JSON at line {error.lineno}")


def _node(value: Any, depth: int, limits: Limits) -> Node:
    kind = type(value)
    if kind is str:
        return Node("string", value)
    if kind is not tuple and kind is not list:
        return value if kind is Node else _LITERALS[value]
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
