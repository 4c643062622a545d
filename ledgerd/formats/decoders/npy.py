"""NumPy's npy: `/dtype`, `/shape` and `/data/<i>/<j>`. Nothing is unpickled.

In set 1, an array of anything but real numbers, or of too many, has its data as bytes. Set 2 reads
every type, and a record as `/data/<field>/<i>`. Neither lets NumPy print a float, which varies with
its version. HDF5, Arrow and checkpoints make their arrays' nodes here too.
"""

import ast
import math
import struct
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledgerd.formats import arrays, nodes
from ledgerd.formats.arrays import Texts, array_node, complex_node
from ledgerd.formats.decoders import pickled
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.nodes import Child, Node, Stream, Undecodable
from ledgerd.formats.sets import Budget
from ledgerd.store.blob import Blob


def node_of(dtype: "np.dtype[Any]", shape: Sequence[int], data: Blob, budget: Budget) -> Node:
    """Return the node for `data`, which is in C order. A record's field is an array of its own."""
    if dtype.names is not None:
        return _fields(dtype, shape, data, budget)
    if dtype.kind in "SU":
        budget.limits.check_leaves(math.prod(shape))
        return _strings(dtype, shape, data)
    if dtype.str[0] == ">":
        data = Blob.gather(part.byteswap().tobytes() for part in _batches(dtype, data))
    if dtype.kind == "c" and dtype.itemsize <= 16:
        return complex_node(f"complex{8 * dtype.itemsize}", shape, data)
    sized = {"i": "int", "u": "uint", "f": "float"}.get(dtype.kind, "") + str(8 * dtype.itemsize)
    name = {"b": "bool", "m": "int64", "M": "int64"}.get(dtype.kind, sized)
    # What a long double's bytes mean depends on the processor that wrote them.
    return array_node(arrays.ELEMENTS.get(name) or arrays.raw_element(dtype.itemsize), shape, data)


def reordered(
    data: Blob, size: int, shape: Sequence[int], strides: Sequence[int], budget: Budget
) -> Blob:
    """Return the elements in C order. `strides` count elements of `size` bytes."""
    largest = max(data.size, size * math.prod(shape))
    budget.limits.check_size(largest, "an array of over {} is not in C order")
    steps = [stride * size for stride in strides]
    try:
        view: NDArray[Any] = np.ndarray(shape, f"V{size}", data.read(), 0, steps)
    except (ValueError, TypeError, OverflowError) as error:
        raise Undecodable("an array reaches outside its bytes") from error
    return Blob.of(view.tobytes())


def _batches(dtype: "np.dtype[Any]", data: Blob) -> Iterator[NDArray[Any]]:
    step = max(1, (1 << 20) // max(1, dtype.itemsize)) * dtype.itemsize
    return (np.frombuffer(data.read(at, step), dtype) for at in range(0, data.size, step or 1))


def _fields(dtype: "np.dtype[Any]", shape: Sequence[int], data: Blob, budget: Budget) -> Node:
    budget.limits.check_depth(len(shape))

    def field(name: str) -> Node:
        own = Blob.gather(part[name].tobytes() for part in _batches(dtype, data))
        return node_of(dtype[name].base, (*shape, *dtype[name].shape), own, budget)

    return Node("object", "", Stream(lambda: ((name, field(name)) for name in dtype.names or ())))


def _strings(dtype: "np.dtype[Any]", shape: Sequence[int], data: Blob) -> Node:
    """Return the strings, numbered in C order, without the zeros that fill them up."""
    size, lengths, stream = dtype.itemsize, bytearray(), data.open()
    codec = "utf-32-be" if dtype.str[0] == ">" else "utf-32-le"

    def text(item: bytes) -> bytes:
        try:
            if dtype.kind == "U":
                item = item.decode(codec, "surrogatepass").encode("utf-8", "surrogatepass")
        except UnicodeError as error:
            raise Undecodable("a string in its array is not Unicode") from error
        item = item.rstrip(b"\0")
        lengths.extend(len(item).to_bytes(8, "little"))
        return item

    content = Blob.gather(map(text, iter(lambda: stream.read(size), b"")))
    kind = f"array string {'x'.join(map(str, shape))}"
    return Node(kind, "", Texts(Blob.of(bytes(lengths)), content) if lengths else ())


_CODES = {"b1": "B", "u1": "B", "u2": "H", "u4": "I", "u8": "Q", "f2": "e", "f4": "f", "f8": "d"}
_CODES |= {"i1": "b", "i2": "h", "i4": "i", "i8": "q"}
# Enough digits to tell any two apart.
_SPELLINGS = {"e": "{:.5g}".format, "f": "{:.9g}".format}
_MAX_HEADER, _MAX_HEADER_2 = 10_000, 1 << 16
_BAD_HEADER = (ValueError, SyntaxError, TypeError, LookupError, RecursionError)
_BATCH = 4096


def decode(blob: Blob, request: DecodeRequest) -> Node:
    dtype, is_fortran, shape, start = _header(blob)
    children = nodes.metadata({"dtype": dtype, "shape": shape, "order": "F" if is_fortran else "C"})
    data, most = blob.part(start), request.budget.limits.WHOLE_LEAVES
    code = _CODES.get(dtype[1:]) if dtype.startswith(("<", ">", "|")) else None
    if code is None or math.prod(max(1, size) for size in shape) > most:
        children.append(("data", nodes.packed_bytes(data)))
        return Node("npy", "", Stream(lambda: children))
    number, item = math.prod(shape), struct.calcsize("<" + code)
    if data.size < number * item:
        raise Undecodable("its array is cut short")
    request.budget.expect_leaves(number)
    if is_fortran:
        data = Blob.of(data.read(0, number * item))
    strides = [
        item * math.prod(shape[:axis] if is_fortran else shape[axis + 1 :])
        for axis in range(len(shape))
    ]
    array = _NumberArray(data, dtype[0].replace("|", "<"), code, item)
    children.append(("data", array.node(0, list(zip(shape, strides, strict=True)))))
    children += nodes.bytes_leaf("#trailing", blob.part(start + number * item))
    return Node("npy", "", Stream(lambda: children))


def _header(blob: Blob) -> tuple[str, bool, tuple[int, ...], int]:
    width = 2 if blob.read(6, 1) == b"\1" else 4
    size = int.from_bytes(blob.read(8, width), "little")
    try:
        if size > _MAX_HEADER:
            raise ValueError
        text = blob.read(8 + width, size).decode()
        dtype, is_fortran, shape = _header_fields(blob, text, most_axes=64)
        return str(dtype), is_fortran, shape, 8 + width + size
    except (*_BAD_HEADER, MemoryError) as error:
        raise Undecodable("it has no valid npy header") from error


@dataclass(frozen=True)
class _NumberArray:
    data: Blob
    order: str
    code: str
    item: int

    def node(self, at: int, axes: list[tuple[int, int]]) -> Node:
        if not axes:
            return next(self._numbers(at, 1, self.item))[1]
        (size, stride), *inner = axes

        def children() -> Iterator[Child]:
            if not inner:
                return self._numbers(at, size, stride)
            return ((str(n), self.node(at + n * stride, inner)) for n in range(size))

        is_small = math.prod(max(1, n) for n, _ in axes) <= _BATCH
        return Node("array", "", tuple(children()) if is_small else Stream(children))

    def _numbers(self, at: int, size: int, stride: int) -> Iterator[Child]:
        spell, item = _SPELLINGS.get(self.code, repr), self.item
        for first in range(0, size, _BATCH):
            batch = range(first, min(size, first + _BATCH))
            if stride == item:
                raw = self.data.read(at + first * item, len(batch) * item)
            else:
                raw = b"".join(self.data.read(at + n * stride, item) for n in batch)
            for n, value in enumerate(struct.unpack(f"{self.order}{len(batch)}{self.code}", raw)):
                # There are many NaNs.
                bits = f" {raw[n * item : (n + 1) * item].hex()}" if value != value else ""
                yield str(first + n), Node("number", spell(value) + bits)


def decode_2(blob: Blob, request: DecodeRequest) -> Node:
    described, dtype, is_fortran, shape, start = _header_2(blob)
    children = nodes.metadata(
        {"dtype": described, "shape": shape, "order": "F" if is_fortran else "C"}
    )
    data, size = blob.part(start), math.prod(shape) * dtype.itemsize
    if ["data", "bytes"] in (list(rest[:2]) for rest in request.ahead) or not dtype.itemsize:
        children.append(("data", nodes.packed_bytes(data)))
    elif dtype.hasobject:
        children.append(("data", pickled.tree_of(data, request.budget)))
    elif data.size < size:
        raise Undecodable("its array is cut short")
    else:
        data = data.part(0, size)
        if is_fortran and size and len(shape) > 1:
            strides = [math.prod(shape[:axis]) for axis in range(len(shape))]
            data = reordered(data, dtype.itemsize, shape, strides, request.budget)
        children.append(("data", node_of(dtype, shape, data, request.budget)))
        children += nodes.bytes_leaf("#trailing", blob.part(start + size))
    return Node("npy", "", Stream(lambda: children))


def _header_2(blob: Blob) -> tuple[str, "np.dtype[Any]", bool, tuple[int, ...], int]:
    version = blob.read(6, 2)
    width = 2 if version == b"\1\0" else 4
    size = int.from_bytes(blob.read(8, width), "little")
    try:
        if size > _MAX_HEADER_2 or version not in (b"\1\0", b"\2\0", b"\3\0"):
            raise ValueError
        text = blob.read(8 + width, size).decode("utf-8" if version[0] == 3 else "latin-1")
        with warnings.catch_warnings(action="ignore"):
            described, is_fortran, shape = _header_fields(blob, text, most_axes=32)
            dtype = np.lib.format.descr_to_dtype(described)
        if dtype.shape:
            raise ValueError
        name = described if isinstance(described, str) else ascii(described)
        return name, dtype, is_fortran, shape, 8 + width + size
    except (*_BAD_HEADER, OverflowError) as error:
        raise Undecodable("it has no valid npy header") from error


def _header_fields(blob: Blob, text: str, most_axes: int) -> tuple[Any, bool, tuple[int, ...]]:
    if blob.read(0, 6) != b"\x93NUMPY":
        raise ValueError
    header = ast.literal_eval(text)
    described, is_fortran, shape = (header[key] for key in ("descr", "fortran_order", "shape"))
    is_shape = len(shape) <= most_axes and all(type(n) is int and n >= 0 for n in shape)
    if len(header) != 3 or not is_shape:
        raise ValueError
    return described, bool(is_fortran), tuple(shape)
