"""TensorBoard's events: `/<n>/wall_time`, `/<n>/step` and `/<n>/summary/<tag>`.

Each is a protocol buffer in a TFRecord. A field that has no name here is compared under its number.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ledgerd.formats import nodes
from ledgerd.formats.arrays import ELEMENTS, Element, array_node
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.nodes import Child, Node, PackedFile, Stream, Undecodable
from ledgerd.store.blob import Blob

_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5
_HEADER, _CHECKSUM = struct.Struct("<Q4x"), 4
_SHORT = 64
_FLOAT, _DOUBLE = ELEMENTS["float32"], ELEMENTS["float64"]
_BY_DTYPE = {"1": _FLOAT, "2": _DOUBLE, "3": ELEMENTS["int32"], "9": ELEMENTS["int64"]}


class _Field(NamedTuple):
    name: str
    holds: "Mapping[int, _Field] | Element | str" = ""
    """A message's fields, the type of its floats, "text" or "file"."""


def _fields(names: str, **holding: "Mapping[int, _Field] | Element | str") -> dict[int, _Field]:
    """Return a message's fields, which are named in the order of their numbers."""
    numbered = enumerate(names.split(), 1)
    return {n: _Field(name, holding.get(name, "")) for n, name in numbered if name != "-"}


_HISTOGRAM = "min max num sum sum_squares bucket_limit bucket"
_VALUE = _fields(
    "tag simple_value - image histo audio node_name tensor metadata",
    tag="text",
    simple_value=_FLOAT,
    image=_fields("height width colorspace data", data="file"),
    histo=_fields(_HISTOGRAM, **dict.fromkeys(_HISTOGRAM.split(), _DOUBLE)),
    node_name="text",
    tensor=_fields(
        "dtype tensor_shape version_number tensor_content float_val double_val int_val string_val",
        float_val=_FLOAT,
        double_val=_DOUBLE,
        string_val="text",
    ),
    metadata=_fields("plugin_data", plugin_data=_fields("plugin_name content", plugin_name="text")),
)
_EVENT = _fields(
    "wall_time step file_version graph_def summary log_message session_log run_metadata",
    wall_time=_DOUBLE,
    file_version="text",
    summary=_fields("value", value=_VALUE),
)


def decode(blob: Blob, request: DecodeRequest) -> Node:
    def events() -> Iterator[Child]:
        at = number = 0
        with blob.open() as file:
            while at + _HEADER.size <= blob.size:
                (size,) = _HEADER.unpack(file.read(_HEADER.size))
                end = at + _HEADER.size + size + _CHECKSUM
                if end > blob.size:  # Its writer was stopped.
                    break
                request.budget.limits.check_size(size, "it has an event of over {}")
                yield str(number), _event(file.read(size + _CHECKSUM)[:size], number, request)
                at, number = end, number + 1
        yield from nodes.bytes_leaf("#trailing", blob.part(at))

    return Node("array events", "", Stream(events))


def _event(data: bytes, number: int, request: DecodeRequest) -> Node:
    try:
        return _message(data, _EVENT, request)
    except (IndexError, ValueError) as error:
        raise Undecodable(f"its TensorBoard event {number} is damaged") from error


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (data[at + place] & 127) << 7 * place
        if data[at + place] < 128:
            return value, at + place + 1
    raise ValueError


def _wire(data: bytes) -> Iterator[tuple[int, int, int | bytes]]:
    """Yield each field's number, the way that it is written, and its value."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        number, way = divmod(key, 8)
        if way in (_VARINT, _SIZED):
            size, at = _varint(data, at)
        elif way in (_FIXED_32, _FIXED_64):
            size = 4 if way == _FIXED_32 else 8
        else:
            raise ValueError
        if way != _VARINT and at + size > len(data):
            raise ValueError
        yield number, way, size if way == _VARINT else data[at : at + size]
        at += 0 if way == _VARINT else size


def _message(data: bytes, fields: Mapping[int, _Field], request: DecodeRequest) -> Node:
    children: list[Child] = []
    for number, way, value in _wire(data):
        request.budget.limits.check_members(len(children))
        name, holds = fields.get(number) or _Field(f"#{number}")
        if name == "tensor_content":
            holds = _BY_DTYPE.get(dict(children).get("dtype", Node("")).text, "")
        node = _value(way, value, holds, request)
        children.append(_by_tag(node) if holds is _VALUE else (name, node))
    return _object(children)


def _object(children: list[Child]) -> Node:
    is_streamed = any(isinstance(node.children, Stream) for _, node in children)
    return Node("object", "", Stream(lambda: children) if is_streamed else tuple(children))


def _by_tag(value: Node) -> Child:
    """Return a summary's value under its tag. A plain number is then a leaf."""
    children = [*value.children]
    if not children or children[0][0] != "tag" or children[0][1].kind != "string":
        return "#value", value._replace(kind=f"{value.kind} untagged")
    (_, tag), *rest = children
    is_plain = [key for key, _ in rest] == ["simple_value"]
    return tag.text, rest[0][1] if is_plain else _object(rest)


def _value(way: int, value: int | bytes, holds: object, request: DecodeRequest) -> Node:
    if isinstance(value, int):
        return Node("number", str(value - (1 << 64) if value >> 63 == 1 else value))
    data = Blob.of(value)
    if isinstance(holds, Element):
        if way == _SIZED and not data.size % holds.size:
            return array_node(holds, [data.size // holds.size], data)
        if data.size == holds.size:
            return array_node(holds, [], data)
    elif way == _SIZED and isinstance(holds, Mapping):
        return _message(value, holds, request)
    elif way == _SIZED and holds == "text":
        return Node("string", value.decode(errors="surrogateescape"))
    elif way == _SIZED and holds == "file":
        return Node("file", "", PackedFile(lambda: data))
    return Node(f"hex {way}", value.hex()) if data.size <= _SHORT else nodes.packed_bytes(data)
