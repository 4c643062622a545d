"""A NumPy array as nodes, whatever its type, byte order and order of axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledgerd.formats import arrays
from ledgerd.formats.arrays import Texts, array_node, complex_node
from ledgerd.formats.nodes import Node, Stream, Undecodable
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
