"""NumPy's arrays and numbers, from what a pickle says of them.

A form that is not known here stays a call with its arguments, and is compared as one.
"""

import io
import math
import re
from typing import Any

import numpy as np

from ledgerd.formats.decoders import npy
from ledgerd.formats.decoders.pickled import JOBLIB_ARRAY, PickleBuilder, PickledName, PickledObject
from ledgerd.formats.digest import tree_digest
from ledgerd.formats.nodes import Node
from ledgerd.formats.sets import Budget
from ledgerd.store.blob import Blob

# NumPy 2 renamed the package, and reads both names.
_CORE = re.compile(r"^numpy\._?core\.")
_CODE = re.compile("[biufcSUVMm][0-9]{1,9}")
_NDARRAY = PickledName("numpy.ndarray")
_HAS_OBJECTS = 1
_JOBLIB_PADS = "numpy_array_alignment_bytes"
_JOBLIB_FIELDS = {"subclass", "shape", "order", "dtype", "allow_mmap", _JOBLIB_PADS}
_MOST_AXES, _MOST_FIELDS = 32, 10_000


def array_of(made: PickledObject, builder: PickleBuilder, budget: Budget) -> Node | None:
    try:
        described, shape, is_fortran, data = _parts(made)
        dtype, shape, blob = _dtype(described), _shape(shape), Blob.of(_bytes(data))
        if dtype.shape or not dtype.itemsize or blob.size != math.prod(shape) * dtype.itemsize:
            return None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        return None
    budget.unpack(blob.size)
    traits = []
    if is_fortran and blob.size and len(shape) > 1:
        strides = [math.prod(shape[:axis]) for axis in range(len(shape))]
        blob, traits = npy.reordered(blob, dtype.itemsize, shape, strides, budget), ["by columns"]
    # A node's kind says all of a plain number's type, and not a unit of time or a field's title.
    if dtype.kind not in "biufc" or dtype.str[0] == ">" or len(described.states[0].items) > 8:
        traits.append(f"of type {tree_digest(builder.node(described))}")
    node = npy.node_of(dtype, shape, blob, budget)
    return node._replace(kind=" ".join([node.kind, *traits]))


def _parts(made: PickledObject) -> tuple[Any, Any, bool, Any]:
    """Return an array's type and shape, whether it is in Fortran's order, and its data."""
    name = _CORE.sub("", made.callee)
    if name == JOBLIB_ARRAY:
        fields, (data,) = _joblib_fields(made), made.items
        if fields["subclass"] == _NDARRAY and fields.keys() <= _JOBLIB_FIELDS:
            return fields["dtype"], fields["shape"], fields["order"] == "F", data
    elif made.kind == "reduce" and not (made.items or made.pairs):
        match name, made.call[1].items, [state.items for state in made.states]:
            case "multiarray.scalar", [dtype, data], []:
                return dtype, PickledObject("tuple"), False, data
            case "numeric._frombuffer", [data, dtype, shape, "C" | "F" as order], []:
                return dtype, shape, order == "F", data
            case "multiarray._reconstruct", [kind, _, _], [[1, shape, dtype, bool(order), data]]:
                if kind == _NDARRAY:
                    return dtype, shape, order, data
    raise ValueError


def _shape(shape: PickledObject) -> list[int]:
    is_valid = all(type(n) is int and 0 <= n < 1 << 63 for n in shape.items)
    if not is_valid or len(shape.items) > _MOST_AXES:
        raise ValueError
    return shape.items


def _bytes(data: Any) -> bytes:
    match data:
        case bytes() | bytearray():
            return bytes(data)
        # Protocol 2 has no operation for bytes.
        case PickledObject(call=[PickledName("_codecs.encode"), PickledObject(items=given)]):
            if given[1:] == ["latin1"]:
                return bytes(given[0], "latin-1")
    raise ValueError


def _text(value: Any) -> Any:
    return value.decode("latin-1") if isinstance(value, bytes) else value  # Python 2's strings.


def _table(made: PickledObject) -> dict[Any, Any]:
    return dict(zip(map(_text, made.pairs[::2]), made.pairs[1::2], strict=True))


def _dtype(made: PickledObject, room: int = _MOST_FIELDS) -> "np.dtype[Any]":
    """Return the type. Its parts share `room`, since a pickle may name one many times over."""
    (state,), code = made.states, _text(made.call[1].items[0])
    _, order, inner, names, fields, size, *_ = state.items
    if made.callee != "numpy.dtype" or not _CODE.fullmatch(code) or not room:
        raise ValueError
    if inner:
        return np.dtype((_dtype(inner.items[0], room // 2), tuple(_shape(inner.items[1]))))
    if not names:
        return np.dtype(f"{'>' if _text(order) == '>' else '<'}{code}")
    table, names = _table(fields), [*map(_text, names.items)]
    formats = [_dtype(table[name].items[0], room // (len(names) + 1)) for name in names]
    offsets = [table[name].items[1] for name in names]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def _joblib_fields(wrapper: PickledObject) -> dict[Any, Any]:
    (state,) = wrapper.states
    return _table(state)


def joblib_data(wrapper: PickledObject, stream: io.BytesIO) -> bytes | None:
    """Read the bytes of the array that the wrapper stands for, or return None if it has objects."""
    fields = _joblib_fields(wrapper)
    if fields["dtype"].states[0].items[7] & _HAS_OBJECTS:
        return None
    if fields.get(_JOBLIB_PADS) is not None and stream.read(stream.read(1)[0]).strip(b"\xff"):
        raise ValueError
    size = math.prod(_shape(fields["shape"])) * _dtype(fields["dtype"]).itemsize
    data = stream.read(size)
    if len(data) < size:
        raise ValueError
    return data
