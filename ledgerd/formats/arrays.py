"""An array of numbers and a column of text, as a node's children. All is little-endian."""

import hashlib
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from decimal import Decimal
from functools import cache
from itertools import chain, count
from typing import NamedTuple

from ledgerd.formats.nodes import FLOAT, Bulk, Child, Node, Undecodable, new_node
from ledgerd.formats.tolerance import Tolerance
from ledgerd.store.blob import Blob

BATCH = 1 << 15
"""Elements at a time: few enough that the work on them stays in the processor's cache."""
_MOST_AXES = 64
DECIMAL = "decimal"
NULL = Node("literal", "null")


class Element(NamedTuple):
    name: str
    size: int
    code: str = ""
    """For `struct`. With none, it is only bytes, or a float of one or two that a table reads."""
    fraction: int = 0
    """A float's bits after the point."""
    scale: int | None = None
    """A decimal's digits after the point."""

    @property
    def is_float(self) -> bool:
        return bool(self.fraction)

    def spelt(self, data: bytes) -> Iterator[tuple[str, str]]:
        """Yield the kind and the text of each element. No two elements have one text."""
        size = self.size
        if self.scale is not None:
            each = (data[at : at + size] for at in range(0, len(data), size))
            whole = (int.from_bytes(one, "little", signed=True) for one in each)
            return ((DECIMAL, f"{Decimal(f'{n}e{-self.scale}'):f}") for n in whole)
        if not (self.code or self.is_float):
            return (("hex", data[at : at + size].hex()) for at in range(0, len(data), size))
        code = self.code or "BH"[size - 1]
        values = struct.unpack(f"<{len(data) // size}{code}", data)
        if not self.is_float:
            return (("number", str(value)) for value in values)
        spell = repr if size == 8 else f"{{:.{9 if size == 4 else 5}g}}".format
        floats = enumerate(values if self.code else map(float_table(self).__getitem__, values))
        # There are many NaNs.
        return (
            (FLOAT, spell(v) if v == v else f"nan {data[n * size : (n + 1) * size].hex()}")
            for n, v in floats
        )


def raw_element(size: int) -> Element:
    return Element(f"raw{size}", size)


@cache
def float_table(element: Element) -> list[float]:
    """Return the value of every bit pattern of a small float."""
    top, fraction = 8 * element.size - 1, element.fraction
    most = (1 << top - fraction) - 1
    values = []
    for bits in range(1 << top):
        power, digits = divmod(bits, 1 << fraction)
        value = math.ldexp(digits + (bool(power) << fraction), max(power, 1) - most // 2 - fraction)
        if element.name == "float8_e4m3fn":  # It has no infinity, and one NaN of each sign.
            value = math.nan if bits == 0x7F else value
        elif power == most:
            value = math.nan if digits else math.inf
        values.append(value)
    return values + [-value for value in values]


_EVERY = [
    Element("bool", 1, "B"),
    *(Element(f"int{8 << n}", 1 << n, code) for n, code in enumerate("bhiq")),
    *(Element(f"uint{8 << n}", 1 << n, code) for n, code in enumerate("BHIQ")),
    Element("float16", 2, "e", 10),
    Element("float32", 4, "f", 23),
    Element("float64", 8, "d", 52),
    Element("bfloat16", 2, "", 7),
    Element("float8_e4m3fn", 1, "", 3),
    Element("float8_e5m2", 1, "", 2),
]
ELEMENTS = {element.name: element for element in _EVERY}


class Array(Bulk):
    """Numbers whose bytes are in C order, so that one set of values has one hash."""

    def __init__(self, element: Element, shape: Sequence[int], data: Callable[[], Blob]) -> None:
        self.element, self.shape, self.data = element, tuple(shape), data
        self.count, self.axes = math.prod(shape), len(shape)
        self.tolerances: Sequence[Tolerance] = ()

    def within(self, tolerances: Sequence[Tolerance]) -> "Array":
        made = copy(self)
        made.tolerances = tolerances
        return made

    def batches(self) -> Iterator[bytes]:
        blob, step = self.data(), BATCH * self.element.size
        return (blob.read(at, step) for at in range(0, blob.size, step))

    def leaf(self, place: int) -> Node:
        size = self.element.size
        if self.nulls and any(self.nulls.read(place, 1)):
            return NULL
        return Node(*next(self.element.spelt(self.data().read(place * size, size))))

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for batch in self.batches():
            digest.update(batch)
        return digest.hexdigest() + (self.nulls.sha256 if self.nulls else "")

    def __iter__(self) -> Iterator[Child]:
        if self.axes == 1:
            pairs = chain.from_iterable(map(self.element.spelt, self.batches()))
            leaves = (new_node((*pair, ())) for pair in pairs)
            return _numbered(leaves, self.nulls)
        blob, inner = self.data(), self.shape[1:]
        step = math.prod(inner) * self.element.size
        rows = (blob.part(n * step, step) for n in range(self.shape[0]))
        return ((str(n), array_node(self.element, inner, row)) for n, row in enumerate(rows))


def _numbered(leaves: Iterator[Node], nulls: Blob | None) -> Iterator[Child]:
    if nulls:
        pairs = zip(leaves, chain.from_iterable(nulls.chunks()), strict=True)
        leaves = (NULL if is_null else leaf for leaf, is_null in pairs)
    return zip(map(str, count()), leaves, strict=False)


def array_node(element: Element, shape: Sequence[int], data: Blob | Callable[[], Blob]) -> Node:
    """Return an array, or a leaf if it has no axes. Raise Undecodable if the shape is wrong."""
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
    """Return an array whose last axis holds the real and the imaginary part."""
    node = array_node(ELEMENTS[f"float{int(name.removeprefix('complex')) // 2}"], (*shape, 2), data)
    return node._replace(kind=f"{node.kind} complex")


class Texts(Bulk):
    """Strings as their lengths, of 8 bytes each, and their bytes."""

    def __init__(self, lengths: Blob, content: Blob) -> None:
        self._lengths, self._content, self.count = lengths, content, lengths.size // 8

    def sha256(self) -> str:
        return (
            self._lengths.sha256 + self._content.sha256 + (self.nulls.sha256 if self.nulls else "")
        )

    def __iter__(self) -> Iterator[Child]:
        content = self._content.open()
        sizes = (struct.iter_unpack("<q", chunk) for chunk in self._lengths.chunks())
        texts = (content.read(size) for (size,) in chain.from_iterable(sizes))
        leaves = (new_node(("string", t.decode(errors="surrogateescape"), ())) for t in texts)
        return _numbered(leaves, self.nulls)
