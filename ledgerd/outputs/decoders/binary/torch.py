"""PyTorch's zip checkpoints: `/<key>/<tensor>/<i>/<j>`. Nothing is unpickled."""

import math
import re
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from ledgerd.outputs.arrays import elements
from ledgerd.outputs.arrays.array import array_node, complex_node
from ledgerd.outputs.decoders.binary import pickled, zip_directory
from ledgerd.outputs.decoders.binary.pickled import Made
from ledgerd.outputs.decoders.binary.zip import data_of, data_start
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.digest import tree_digest
from ledgerd.outputs.node import META, Node, Stream, Undecodable, packed_bytes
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
# It is made from the file's name and the other members' checksums.
_NOT_COMPARED = ".data/serialization_id"


def is_checkpoint(blob: Blob) -> bool:
    return _FIRST_MEMBER.match(blob.read(0, 512)) is not None


def decode(blob: Blob, request: Request) -> Node:
    try:
        return _Checkpoint(blob, request).tree()
    except (ValueError, TypeError, LookupError, AttributeError, struct.error) as error:
        raise Undecodable("it is a damaged PyTorch checkpoint") from error


class _Checkpoint:
    def __init__(self, blob: Blob, request: Request) -> None:
        self._blob, self._budget = blob, request.budget
        infos = zip_directory.read(blob, request.budget.limits)[1]
        # The members' folder has the name that the file was saved under.
        folder = infos[0].name.partition("/")[0] + "/"
        self._members = {info.name.removeprefix(folder): info for info in infos}
        if len(self._members) < len(infos) or not all(i.name.startswith(folder) for i in infos):
            raise ValueError
        self._read = {"data.pkl", _NOT_COMPARED}
        self._builder = pickled.Builder(self._budget, self._special)

    def tree(self) -> Node:
        if "byteorder" in self._members and self._member("byteorder").read(0, 9) != b"little":
            raise Undecodable("its tensors are not little-endian")
        top = self._builder.node(pickled.load(self._member("data.pkl"), self._budget))
        is_table = top.base == "object"
        children = list(top.children) if is_table else [("data", top)]
        for name in sorted(self._members.keys() - self._read):
            data = self._member(name)
            is_note = data.size < 100 and not name.startswith("data/")
            node = Node(META, data.read().decode("latin-1")) if is_note else packed_bytes(data)
            children.append((f"#{name}", node))
        return Node("checkpoint", top.kind * is_table, Stream(lambda: children))

    def _member(self, name: str) -> Blob:
        info = self._members[name]
        stored = self._blob.part(data_start(self._blob, info), info.stored_size)
        # PyTorch can be told to write no checksums.
        return data_of(stored, info, self._budget) if info.method else stored

    def _special(self, made: Made) -> Node | None:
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
        others = self._builder.node(Made("tuple", items=rest))
        if isinstance(others.children, Stream):
            raise ValueError
        # Such as whether it wants gradients. The usual ones are left unsaid.
        plain = [leaf.text or leaf.kind for _, leaf in others.children if not leaf.children]
        is_usual = len(plain) == len(rest)
        said = [text for text in plain if text not in _USUAL] if is_usual else [tree_digest(others)]
        return tensor._replace(kind=" ".join(filter(None, [tensor.kind, notes, *said])))

    def _tensor(
        self, callee: str, storage: Made, start: int, *rest: Any
    ) -> tuple[Node, str] | None:
        word, kind, key, device, _ = storage.call[0].items
        named = kind.text.removeprefix("torch.").removesuffix("Storage")
        name = (
            _STORAGES.get(named, "")
            if callee.endswith("2")
            else rest[4].text.removeprefix("torch.")
        )
        is_complex = name in ("complex64", "complex128")
        if not (is_complex or name in elements.ELEMENTS) or (word, storage.kind) != (
            "storage",
            "binpersid",
        ):
            return None
        size = int(name[7:]) // 8 if is_complex else elements.ELEMENTS[name].size
        shape, strides = rest[0].items, rest[1].items
        if not all(type(n) is int and n >= 0 for n in (start, *shape, *strides)):
            raise ValueError
        self._read.add(member := f"data/{key}")
        self._budget.unpack(math.prod(shape) * size)
        span = (
            1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) if all(shape) else 0
        )
        data = self._member(member).part(start * size, span * size)
        wanted = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        read: Blob | Callable[[], Blob] = data
        if span and any(n > 1 and a != b for n, a, b in zip(shape, strides, wanted, strict=True)):
            from ledgerd.outputs.decoders.binary.numpy_data import reordered

            read = partial(reordered, data, size, shape, strides, self._budget)
        node = (
            complex_node(name, shape, read)
            if is_complex
            else array_node(elements.ELEMENTS[name], shape, read)
        )
        return node, "" if device == "cpu" else str(device)
