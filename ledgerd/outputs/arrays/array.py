"""An array and a column of text, as the children of a node."""

import hashlib
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING

from ledgerd.outputs.arrays.elements import ELEMENTS, Element
from ledgerd.outputs.node import Bulk, Child, Node, Undecodable, new_node
from ledgerd.store.blob import Blob

if TYPE_CHECKING:
    from ledgerd.outputs.tolerance.bounds import Tolerance

BATCH = 1 << 15
"""Elements at a time: few enough that the work on them stays in the processor's cache."""

_MOST_AXES = 64


class Array(Bulk):
    """Its bytes are in C order, so that one set of values has one hash."""

    def __init__(self, element: Element, shape: Sequence[int], data: Callable[[], Blob]) -> None:
        self.element, self.shape, self.data = element, tuple(shape), data
        self.count, self.axes = math.prod(shape), len(shape)
        self.tolerances: Sequence[Tolerance] = ()

    def within(self, tolerances: Sequence["Tolerance"]) -> "Array":
        made = Array(self.element, self.shape, self.data)
        made.tolerances = tolerances
        return made

    def batches(self) -> Iterator[bytes]:
        blob, step = self.data(), BATCH * self.element.size
        return (blob.read(at, step) for at in range(0, blob.size, step))

    def leaf(self, place: int) -> Node:
        size = self.element.size
        return Node(*next(self.element.spelt(self.data().read(place * size, size))))

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for batch in self.batches():
            digest.update(batch)
        return digest.hexdigest()

    def __iter__(self) -> Iterator[Child]:
        if self.axes == 1:
            leaves = (
                new_node((*pair, ())) for b in self.batches() for pair in self.element.spelt(b)
            )
            return zip(map(str, count()), leaves, strict=False)
        blob, inner = self.data(), self.shape[1:]
        step = math.prod(inner) * self.element.size
        rows = (blob.part(n * step, step) for n in range(self.shape[0]))
        return ((str(n), array_node(self.element, inner, row)) for n, row in enumerate(rows))


def array_node(element: Element, shape: Sequence[int], data: Blob | Callable[[], Blob]) -> Node:
    """One with no axes is a leaf."""
    if len(shape) > _MOST_AXES or not all(type(n) is int and 0 <= n < 1 << 63 for n in shape):
        raise Undecodable("an array has no valid shape")
    if isinstance(data, Blob) and data.size != math.prod(shape) * element.size:
        raise Undecodable("its array is cut short")
    read: Callable[[], Blob] = (lambda: data) if isinstance(data, Blob) else data
    if not shape:
        kind, text = next(element.spelt(read().read()))
        return Node(f"{kind} {element.name}", text)
    kind = f"array {element.name} {'x'.join(map(str, shape))}"
    return Node(kind, "", Array(element, shape, read) if math.prod(shape) else ())


def complex_node(name: str, shape: Sequence[int], data: Blob | Callable[[], Blob]) -> Node:
    """A last axis holds the real and the imaginary part."""
    node = array_node(ELEMENTS[f"float{int(name.removeprefix('complex')) // 2}"], (*shape, 2), data)
    return node._replace(kind=f"{node.kind} complex")


class Texts(Bulk):
    """Strings as their lengths, of 8 bytes each, and their bytes."""

    def __init__(self, lengths: Blob, content: Blob) -> None:
        self._lengths, self._content, self.count = lengths, content, lengths.size // 8

    def sha256(self) -> str:
        return self._lengths.sha256 + self._content.sha256

    def __iter__(self) -> Iterator[Child]:
        content = self._content.open()
        sizes = (
            size for chunk in self._lengths.chunks() for (size,) in struct.iter_unpack("<q", chunk)
        )
        for number, size in enumerate(sizes):
            yield (
                str(number),
                new_node(("string", content.read(size).decode(errors="surrogateescape"), ())),
            )
