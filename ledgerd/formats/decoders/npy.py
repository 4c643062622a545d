"""NumPy's npy, version 1: `/dtype`, `/shape` and `/data/<i>/<j>`. Nothing is unpickled.

An array of anything but real numbers, or of too many, has its data as bytes. NumPy itself is not
needed, so its printing of floats, which varies with its version, cannot change a digest.

MEND_ NumPy's npy in set 2: `/data/<i>/<j>` for every type, and `/data/<field>/<i>` for a record.
"""

import ast
import math
import struct
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ledgerd.formats.decoders import numpy_data, pickled
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.node import (
    META,
    Child,
    Node,
    Packed,
    Stream,
    Undecodable,
    bytes_leaf,
    packed_bytes,
)
from ledgerd.store.blob import Blob

_CODES = {"b1": "B", "u1": "B", "u2": "H", "u4": "I", "u8": "Q", "f2": "e", "f4": "f", "f8": "d"}
_CODES |= {"i1": "b", "i2": "h", "i4": "i", "i8": "q"}
# Enough digits to tell any two apart.
_SPELLINGS = {"e": "{:.5g}".format, "f": "{:.9g}".format}
_MAX_HEADER = 10_000
_BATCH = 4096


def decode(blob: Blob, request: DecodeRequest) -> Node:
    dtype, is_fortran, shape, start = _header(blob)
    described = {"dtype": dtype, "shape": str(shape), "order": "F" if is_fortran else "C"}
    children = [(key, Node(META, text)) for key, text in described.items()]
    data = blob.part(start)
    code = _CODES.get(dtype[1:]) if dtype.startswith(("<", ">", "|")) else None
    if (
        code is None
        or math.prod(max(1, size) for size in shape) > request.budget.limits.WHOLE_LEAVES
    ):
        children.append(("data", Node("file", "", Packed(lambda: data, "bytes"))))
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
    children += bytes_leaf("#trailing", blob.part(start + number * item))
    return Node("npy", "", Stream(lambda: children))


def _header(blob: Blob) -> tuple[str, bool, tuple[int, ...], int]:
    width = 2 if blob.read(6, 1) == b"\1" else 4
    size = int.from_bytes(blob.read(8, width), "little")
    try:
        if size > _MAX_HEADER or blob.read(0, 6) != b"\x93NUMPY":
            raise ValueError
        header = ast.literal_eval(blob.read(8 + width, size).decode())
        dtype, is_fortran, shape = (header[key] for key in ("descr", "fortran_order", "shape"))
        if len(header) != 3 or len(shape) > 64 or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError
        return str(dtype), bool(is_fortran), tuple(shape), 8 + width + size
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError) as error:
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


_MAX_HEADER_2 = 1 << 16


def decode_2(blob: Blob, request: DecodeRequest) -> Node:
    described, dtype, is_fortran, shape, start = _header_2(blob)
    header = {"dtype": described, "shape": str(shape), "order": "F" if is_fortran else "C"}
    children, data = [(key, Node(META, text)) for key, text in header.items()], blob.part(start)
    size = math.prod(shape) * dtype.itemsize
    if ["data", "bytes"] in (list(rest[:2]) for rest in request.ahead) or not dtype.itemsize:
        children.append(("data", packed_bytes(data)))
    elif dtype.hasobject:
        children.append(("data", pickled.tree_of(data, request.budget)))
    elif data.size < size:
        raise Undecodable("its array is cut short")
    else:
        data = data.part(0, size)
        if is_fortran and size and len(shape) > 1:
            strides = [math.prod(shape[:axis]) for axis in range(len(shape))]
            data = numpy_data.reordered(data, dtype.itemsize, shape, strides, request.budget)
        children.append(("data", numpy_data.node_of(dtype, shape, data, request.budget)))
        children += bytes_leaf("#trailing", blob.part(start + size))
    return Node("npy", "", Stream(lambda: children))


def _header_2(blob: Blob) -> tuple[str, "np.dtype[Any]", bool, tuple[int, ...], int]:
    version = blob.read(6, 2)
    width = 2 if version == b"\1\0" else 4
    size = int.from_bytes(blob.read(8, width), "little")
    try:
        if (
            size > _MAX_HEADER_2
            or blob.read(0, 6) != b"\x93NUMPY"
            or version not in (b"\1\0", b"\2\0", b"\3\0")
        ):
            raise ValueError
        text = blob.read(8 + width, size).decode("utf-8" if version[0] == 3 else "latin-1")
        with warnings.catch_warnings(action="ignore"):
            header = ast.literal_eval(text)
            described, is_fortran, shape = (
                header[key] for key in ("descr", "fortran_order", "shape")
            )
            dtype = np.lib.format.descr_to_dtype(described)
        if (
            len(header) != 3
            or len(shape) > 32
            or dtype.shape
            or not all(type(n) is int and n >= 0 for n in shape)
        ):
            raise ValueError
        return (
            ascii(described) if not isinstance(described, str) else described,
            dtype,
            bool(is_fortran),
            tuple(shape),
            8 + width + size,
        )
    except (
        ValueError,
        SyntaxError,
        TypeError,
        LookupError,
        RecursionError,
        OverflowError,
    ) as error:
        raise Undecodable("it has no valid npy header") from error
