"""JSON, version 1. Key order, repeated keys and the spelling of numbers stay visible."""

import json

from ledgerd.outputs.node import Node, Undecodable, indexed

# Far below any Python's own limit, so that every host decodes the same files.
_MAX_DEPTH = 100


def decode(data: bytes) -> Node:
    try:
        value = json.loads(
            data.decode("utf-8-sig"),
            object_pairs_hook=tuple,
            parse_int=_number,
            parse_float=_number,
            parse_constant=_number,
        )
    except (ValueError, RecursionError) as error:
        raise Undecodable("it is not JSON") from error
    # A lone number is more likely a line of text, and must decode as its neighbours do.
    if type(value) not in (list, tuple):
        raise Undecodable("it is not a JSON object or array")
    root = _node(value, 0)
    return root._replace(text="byte order mark") if data.startswith(b"\xef\xbb\xbf") else root


def _number(text: str) -> Node:
    return Node("number", text)


def _node(value: object, depth: int) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, str):
        return Node("string", value)
    if depth > _MAX_DEPTH:
        raise Undecodable(f"it nests over {_MAX_DEPTH} deep")
    if isinstance(value, tuple):
        return Node("object", "", [(key, _node(item, depth + 1)) for key, item in value])
    if isinstance(value, list):
        return Node("array", "", indexed([_node(item, depth + 1) for item in value]))
    return Node("literal", json.dumps(value))
