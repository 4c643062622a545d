"""Model checkpoints. Nothing is unpickled.

PyTorch's are zips, read as `/<key>/<tensor>/<i>/<j>`. safetensors are `/<tensor>/<i>/<j>`, sorted
by name, and `/__metadata__/<key>`.
"""

import json
import math
import re
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from ledgerd.formats import nodes
from ledgerd.formats.arrays import ELEMENTS, array_node, complex_node, raw_element
from ledgerd.formats.decoders import pickled, pickles
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.decoders.pickled import PickledObject
from ledgerd.formats.decoders.zip import data_of, data_start, outside_members, read_directory
from ledgerd.formats.decoders.zip import decode as decode_zip
from ledgerd.formats.digest import tree_digest
from ledgerd.formats.nodes import META, Child, Node, Stream, TooMuch, Undecodable
from ledgerd.store.blob import Blob

_FIRST_MEMBER = re.compile(rb"PK\x03\x04.{26}[^/]*/data\.pkl", re.DOTALL)
_STORAGES = {
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "BFloat16": "bfloat16",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_TENSORS = ("torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3")
_USUAL = ("False", "object reduce collections.OrderedDict")
_PARAMETER = "torch._utils._rebuild_parameter"
_SUBCLASS = "torch._tensor._rebuild_from_type_v2"
# It is made from the file's name and the other members' checksums.
_NOT_COMPARED = ".data/serialization_id"

_MAX_HEADER = 100_000_000
_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}
_SAFETENSORS_TYPES |= {
    f"{word[0].upper()}{bits}": f"{word}{bits}"
    for word in ("int", "uint", "float")
    for bits in (8, 16, 32, 64)
}
_METADATA = "__metadata__"


def decode_torch(blob: Blob, request: DecodeRequest, version: int = 2) -> Node:
    try:
        return (_Checkpoint if version == 2 else _WholeCheckpoint)(blob, request).tree()
    except (ValueError, TypeError, LookupError, AttributeError, struct.error) as error:
        raise Undecodable("it is a damaged PyTorch checkpoint") from error


class _Checkpoint:
    def __init__(self, blob: Blob, request: DecodeRequest) -> None:
        self._blob, self._budget = blob, request.budget
        infos = read_directory(blob, request.budget.limits)[1]
        # The members' folder has the name that the file was saved under.
        folder = infos[0].name.partition("/")[0] + "/"
        self._members = {info.name.removeprefix(folder): info for info in infos}
        if len(self._members) < len(infos) or not all(i.name.startswith(folder) for i in infos):
            raise ValueError
        self._read = {"data.pkl", _NOT_COMPARED}
        self._builder = pickled.PickleBuilder(self._budget, self._special)

    def tree(self) -> Node:
        if "byteorder" in self._members and self._member("byteorder").read(0, 9) != b"little":
            raise Undecodable("its tensors are not little-endian")
        top = self._builder.node(pickled.load(self._member("data.pkl"), self._budget))
        is_table = top.base == "object"
        children = list(top.children) if is_table else [("data", top)]
        for name in sorted(self._members.keys() - self._read):
            data = self._member(name)
            is_note = data.size < 100 and not name.startswith("data/")
            node = (
                Node(META, data.read().decode("latin-1")) if is_note else nodes.packed_bytes(data)
            )
            children.append((f"#{name}", node))
        return Node("checkpoint", top.kind if is_table else "", Stream(lambda: children))

    def _member(self, name: str) -> Blob:
        info = self._members[name]
        stored = self._blob.part(data_start(self._blob, info), info.stored_size)
        # PyTorch can be told to write no checksums.
        return data_of(stored, info, self._budget) if info.method else stored

    def _special(self, made: PickledObject) -> Node | None:
        if made.callee not in (*_TENSORS, _PARAMETER) or made.states or made.items or made.pairs:
            return None
        (given,) = made.call[1:]
        if made.callee == _PARAMETER:
            tensor, rest = self._builder.node(given.items[0]), given.items[1:]
            notes = "parameter"
        elif typed := self._tensor(made.callee, *given.items):
            (tensor, notes), rest = typed, given.items[4:]
        else:
            return None
        others = self._builder.node(PickledObject("tuple", items=rest))
        if isinstance(others.children, Stream):
            raise ValueError
        # Such as whether it wants gradients. The usual ones are left unsaid.
        plain = [leaf.text or leaf.kind for _, leaf in others.children if not leaf.children]
        is_usual = len(plain) == len(rest)
        said = [text for text in plain if text not in _USUAL] if is_usual else [tree_digest(others)]
        return tensor._replace(kind=" ".join(filter(None, [tensor.kind, notes, *said])))

    def _tensor(
        self, callee: str, storage: PickledObject, start: int, *rest: Any
    ) -> tuple[Node, str] | None:
        word, kind, key, device, _ = storage.call[0].items
        named = kind.text.removeprefix("torch.").removesuffix("Storage")
        is_typed = callee.endswith("2")
        name = _STORAGES.get(named, "") if is_typed else rest[4].text.removeprefix("torch.")
        is_complex = name in ("complex64", "complex128")
        if not (is_complex or name in ELEMENTS) or word != "storage" or storage.kind != "binpersid":
            return None
        size = int(name[7:]) // 8 if is_complex else ELEMENTS[name].size
        shape, strides = rest[0].items, rest[1].items
        if not all(type(n) is int and n >= 0 for n in (start, *shape, *strides)):
            raise ValueError
        self._read.add(f"data/{key}")
        self._budget.unpack(math.prod(shape) * size)
        span = 0
        if all(shape):
            span = 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
        data = self._member(f"data/{key}").part(start * size, span * size)
        wanted = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        read: Blob | Callable[[], Blob] = data
        if span and any(n > 1 and a != b for n, a, b in zip(shape, strides, wanted, strict=True)):
            from ledgerd.formats.decoders.npy import reordered

            read = partial(reordered, data, size, shape, strides, self._budget)
        node = (
            complex_node(name, shape, read)
            if is_complex
            else array_node(ELEMENTS[name], shape, read)
        )
        return node, "" if device == "cpu" else str(device)


class _WholeCheckpoint(_Checkpoint):
    """As set 3 reads it: a storage counts in full wherever it is not part of a known tensor."""

    def __init__(self, blob: Blob, request: DecodeRequest) -> None:
        super().__init__(blob, request)
        self._builder = pickles.Builder(self._budget, self._special)

    def tree(self) -> Node:
        directory = read_directory(self._blob, self._budget.limits)
        return nodes.extended(super().tree(), outside_members(self._blob, directory))

    def _special(self, made: PickledObject) -> Node | None:
        if made.states or made.items or made.pairs:
            return None
        if made.kind == "binpersid":
            return self._storage(*made.call[0].items)
        if made.callee == _SUBCLASS:
            rebuild, kind, given, state = made.call[1].items
            tensor = PickledObject("reduce", [rebuild, given])
            parts = ["data", tensor, "type", kind, "attributes", state]
            return self._builder.node(PickledObject("dict", [made.call[0]], pairs=parts))
        return super()._special(made)

    def _storage(self, word: str, kind: Any, key: str, device: str, _: int) -> Node:
        if word != "storage":
            raise ValueError
        data = self._member(f"data/{key}")
        self._read.add(f"data/{key}")
        self._budget.unpack(data.size)
        name = _STORAGES.get(kind.text.removeprefix("torch.").removesuffix("Storage"), "")
        element = ELEMENTS.get(name, ELEMENTS["uint8"])
        node = array_node(element, [data.size // element.size], data)
        return node._replace(kind=f"{node.kind} {kind.text} {device}")


def decode_zip_2(blob: Blob, request: DecodeRequest, version: int = 2) -> Node:
    """Decode a zip as later sets do: one that PyTorch saved is read as a checkpoint."""
    # Such a path names a member, as masks did before there was that decoder.
    names_member = any("~1" in rest[0] or rest[1:2] == ["data"] for rest in request.ahead if rest)
    if request.choice == "auto" and not names_member and _FIRST_MEMBER.match(blob.read(0, 512)):
        return decode_torch(blob, request, version)
    return decode_zip(blob, request, version)


decode_torch_3, decode_zip_3 = partial(decode_torch, version=3), partial(decode_zip_2, version=3)


def decode_safetensors(blob: Blob, request: DecodeRequest) -> Node:
    size = int.from_bytes(blob.read(0, 8), "little")
    if size > min(_MAX_HEADER, blob.size - 8):
        raise (TooMuch if size <= blob.size else Undecodable)("its safetensors header is too long")
    text = blob.read(8, size)
    request.budget.limits.check_members(text.count(b"{"))
    try:
        header = json.loads(text.decode(), object_pairs_hook=_once_each)
        children = _safetensors_children(header, blob.part(8 + size))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise Undecodable("it has no valid safetensors header") from error
    return Node("safetensors", "", Stream(lambda: children))


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        raise ValueError
    return table


def _safetensors_children(header: dict[str, Any], data: Blob) -> list[Child]:
    # Its writer puts these keys in a random order.
    remarks = dict(sorted((header.pop(_METADATA, None) or {}).items()))
    if not all(isinstance(text, str) for text in remarks.values()):
        raise ValueError
    children, end = [], 0
    for name, entry in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
        start, stop = entry["data_offsets"]
        is_next = start == end and start <= stop <= data.size
        if len(entry) != 3 or not is_next or {type(start), type(stop)} != {int}:
            raise ValueError
        tensor = _safetensor(entry["dtype"], [*entry["shape"]], data.part(start, stop - start))
        children.append((name, tensor))
        end = stop
    children.sort(key=lambda child: child[0])
    if remarks:
        children.append((_METADATA, nodes.object_node(nodes.metadata(remarks))))
    return children + nodes.bytes_leaf("#trailing", data.part(end))


def _safetensor(dtype: str, shape: list[int], data: Blob) -> Node:
    if dtype == "C64":
        return complex_node("complex64", shape, data)
    element = ELEMENTS.get(_SAFETENSORS_TYPES.get(dtype, ""))
    if element:
        return array_node(element, shape, data)
    packed = array_node(raw_element(1), [data.size], data)
    return packed._replace(text=f"{dtype} {shape}")
