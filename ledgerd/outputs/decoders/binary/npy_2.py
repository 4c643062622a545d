"""NumPy's npy in set 2: `/data/<i>/<j>` for every type, and `/data/<field>/<i>` for a record."""

import ast
import math
import warnings
from typing import Any

import numpy as np

from ledgerd.outputs.decoders.binary import numpy_data, pickled
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.node import META, Node, Stream, Undecodable, bytes_leaf, packed_bytes
from ledgerd.store.blob import Blob

_MAX_HEADER = 1 << 16


def decode(blob: Blob, request: Request) -> Node:
    described, dtype, is_fortran, shape, start = _header(blob)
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


def _header(blob: Blob) -> tuple[str, "np.dtype[Any]", bool, tuple[int, ...], int]:
    version = blob.read(6, 2)
    width = 2 if version == b"\1\0" else 4
    size = int.from_bytes(blob.read(8, width), "little")
    try:
        if (
            size > _MAX_HEADER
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
