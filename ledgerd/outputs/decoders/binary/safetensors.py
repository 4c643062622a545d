"""safetensors: `/<tensor>/<i>/<j>`, and `/__metadata__/<key>`. Names are sorted."""

import json
from typing import Any

from ledgerd.outputs.arrays import elements
from ledgerd.outputs.arrays.array import array_node, complex_node
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.node import META, Child, Node, Stream, TooMuch, Undecodable, bytes_leaf
from ledgerd.store.blob import Blob

_MAX_HEADER = 100_000_000
_NAMES = {"BOOL": "bool", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
_NAMES |= {
    f"{word[0].upper()}{bits}": f"{word}{bits}"
    for word in ("int", "uint", "float")
    for bits in (8, 16, 32, 64)
}
_METADATA = "__metadata__"


def decode(blob: Blob, request: Request) -> Node:
    if (size := int.from_bytes(blob.read(0, 8), "little")) > min(_MAX_HEADER, blob.size - 8):
        raise (TooMuch if size <= blob.size else Undecodable)("its safetensors header is too long")
    request.budget.limits.check_members((text := blob.read(8, size)).count(b"{"))
    try:
        header = json.loads(text.decode(), object_pairs_hook=_once_each)
        children = _children(header, blob.part(8 + size))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise Undecodable("it has no valid safetensors header") from error
    return Node("safetensors", "", Stream(lambda: children))


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError
    return table


def _children(header: dict[str, Any], data: Blob) -> list[Child]:
    # Its writer puts these keys in a random order.
    notes = [
        (key, Node(META, text + ""))
        for key, text in sorted((header.pop(_METADATA, None) or {}).items())
    ]
    children, end = [], 0
    for name, entry in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
        start, stop = entry["data_offsets"]
        if (
            len(entry) != 3
            or start != end
            or not start <= stop <= data.size
            or {type(start), type(stop)} != {int}
        ):
            raise ValueError
        children.append(
            (name, _tensor(entry["dtype"], [*entry["shape"]], data.part(start, stop - start)))
        )
        end = stop
    children.sort(key=lambda child: child[0])
    children += [(_METADATA, Node("object", "", tuple(notes)))] if notes else []
    return children + bytes_leaf("#trailing", data.part(end))


def _tensor(dtype: str, shape: list[int], data: Blob) -> Node:
    if dtype == "C64":
        return complex_node("complex64", shape, data)
    if element := elements.ELEMENTS.get(_NAMES.get(dtype, "")):
        return array_node(element, shape, data)
    packed = array_node(elements.raw(1), [data.size], data)
    return packed._replace(text=f"{dtype} {shape}")
