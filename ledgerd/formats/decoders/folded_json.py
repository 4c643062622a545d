"""JSON for a comparison: the same tree as `json` makes, but a node costs nothing until it is read.

The parser is the same, so it accepts and refuses the same texts. It leaves a number as its bytes,
and a small object or array as marshalled bytes. Those start with a bracket, which no number does.
"""

import json
import marshal
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from ledgerd.formats.decoders.json import LITERALS, JsonBatch, read_in_batches
from ledgerd.formats.decoders.json import read as read_json
from ledgerd.formats.decoders.text import Text, TextReading
from ledgerd.formats.nodes import Node, new_node
from ledgerd.formats.sets import Limits
from ledgerd.formats.short_cuts import Folded, Items

# An object's bytes are copied into each object around it, so a large one must not be folded.
_SMALL = 1 << 16
_EMPTY = marshal.dumps([], 2)
_OBJECT, _ARRAY = _EMPTY[0], marshal.dumps((), 2)[0]


def read(text: Text, choice: str) -> list[TextReading]:
    return read_json(text, choice, folded_tree)


def folded_tree(text: str, limits: Limits) -> Node:
    return _node(read_in_batches(text, _DECODER, _container, limits))


def _container(opening: str, batches: Iterator[JsonBatch]) -> Any:
    """Return what the decoder would, or a value that gives the same node in less room."""
    values: list[Any] = []
    for batch in batches:
        values += batch.values
        if _folded(values) is None:
            break
    else:
        return _object(values) if opening == "{" else values
    rest = chain.from_iterable(batch.values for batch in batches)
    return _of_tokens(opening, chain(values, rest))


def _of_tokens(opening: str, values: Iterable[Any]) -> Node:
    if opening == "[":
        tokens = tuple(map(_token, values))
        return new_node(("array", "", Items(tokens, _node) if tokens else ()))
    flat = tuple(chain.from_iterable((key, _token(value)) for key, value in values))
    return Node("object", "", Folded(flat, _in_pairs, _node) if flat else ())


def _in_pairs(flat: Any) -> Iterable[tuple[str, Any]]:
    return zip(*[iter(flat)] * 2, strict=True)


def _folded(values: object) -> bytes | None:
    try:
        # Version 2 has no back-references, so equal values are equal bytes.
        data = marshal.dumps(values, 2)  # type: ignore[arg-type]
    except ValueError:  # It holds a Node, which only a large container is.
        return None
    return data if len(data) <= _SMALL else None


def _token(value: Any) -> Any:
    if type(value) is not list:
        return value
    return _folded(tuple(value)) or _of_tokens("[", value)


def _object(pairs: list[tuple[str, Any]]) -> bytes | Node:
    return _folded(pairs) or _of_tokens("{", pairs)


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=str.encode,
    parse_float=str.encode,
    parse_constant=str.encode,
)


def _node(value: Any) -> Node:
    kind = type(value)
    if kind is str:
        return new_node(("string", value, ()))
    if kind is bytes:
        if value[0] == _ARRAY:
            return _of_tokens("[", marshal.loads(value))
        if value[0] != _OBJECT:
            return new_node(("number", value.decode(), ()))
        pairs = () if value == _EMPTY else Folded(value, marshal.loads, _node)
        return new_node(("object", "", pairs))
    if kind is list:
        return _of_tokens("[", value)
    return value if kind is Node else LITERALS[value]
