"""JSON for a comparison: the same tree as `json` makes, but a node costs nothing until it is read.

The parser is the same, so it accepts and refuses the same texts. It leaves a number as its bytes,
and a small object as its marshalled pairs. Those start with a bracket, which no number does.
"""

import json
import marshal
import re
from typing import Any

from ledgerd.outputs.decoders.limits import Limits
from ledgerd.outputs.decoders.textual import json as plain
from ledgerd.outputs.decoders.textual.encoding import Reading, Text
from ledgerd.outputs.node import Node, new_node
from ledgerd.outputs.short_cuts import Folded, Items

# An object's bytes are copied into each object around it, so a large one must not be folded.
_SMALL = 1 << 16
_LITERALS = {value: Node("literal", json.dumps(value)) for value in (True, False, None)}
_EMPTY = marshal.dumps([], 2)

_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_ELSE = bytes(set(range(256)) - set(b'[]{}"'))
_QUOTING = re.compile(rb'\\[\\"]')
_STRING = re.compile(rb'"[^"]*"')


def is_shallow(data: bytes, limits: Limits) -> bool:
    """For JSON, exactly whether it is within the limit on nesting."""
    marks = _QUOTING.sub(b"", data).translate(_AS_BRACKETS, _ALL_ELSE)
    # Two quotes in a row leave every bracket inside or outside a string, as it was.
    brackets = _STRING.sub(b"", marks.replace(b'""', b""))
    for _ in range(limits.DEPTH + 1):
        brackets = brackets.replace(b"[]", b"")
    return not brackets


def read(text: Text, choice: str) -> list[Reading]:
    return plain.read(text, choice, folded_tree)


def folded_tree(text: str, limits: Limits) -> Node:
    # The plain reader is the one that refuses a file for its depth.
    if not is_shallow(text.encode(errors="surrogateescape"), limits):
        return plain.plain_tree(text, limits)
    return _node(_DECODER.decode(text))


def _object(pairs: list[tuple[str, Any]]) -> bytes | Node:
    try:
        # Version 2 has no back-references, so equal values are equal bytes.
        if len(data := marshal.dumps(pairs, 2)) <= _SMALL:
            return data
    except ValueError:  # It holds a Node, which only a large object is.
        pass
    return Node("object", "", tuple((key, _node(value)) for key, value in pairs))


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
        if value[0] != _EMPTY[0]:
            return new_node(("number", value.decode(), ()))
        pairs = () if value == _EMPTY else Folded(value, marshal.loads, _node)
        return new_node(("object", "", pairs))
    if kind is list:
        tokens = tuple([_node(item) if type(item) is list else item for item in value])
        return new_node(("array", "", Items(tokens, _node) if tokens else ()))
    return value if kind is Node else _LITERALS[value]
