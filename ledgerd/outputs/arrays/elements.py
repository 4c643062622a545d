"""The types that an array's elements may have. All are little-endian."""

import math
import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

FLOAT = "number float"
"""The kind of a leaf that is a float, however it is spelt."""


class Element(NamedTuple):
    name: str
    size: int
    code: str = ""
    """For `struct`. With none, it is only bytes, or a float of one or two that `table` reads."""
    fraction: int = 0
    """A float's bits after the point."""

    @property
    def is_float(self) -> bool:
        return bool(self.fraction)

    def spelt(self, data: bytes) -> Iterator[tuple[str, str]]:
        """The kind and the text of each. No two elements have one text."""
        size = self.size
        if not (self.code or self.is_float):
            return (("hex", data[at : at + size].hex()) for at in range(0, len(data), size))
        code = self.code or "BH"[size - 1]
        values = struct.unpack(f"<{len(data) // size}{code}", data)
        if not self.is_float:
            return (("number", str(value)) for value in values)
        spell = repr if size == 8 else f"{{:.{9 if size == 4 else 5}g}}".format
        floats = enumerate(values if self.code else map(table(self).__getitem__, values))
        # There are many NaNs.
        return (
            (FLOAT, spell(v) if v == v else f"nan {data[n * size : (n + 1) * size].hex()}")
            for n, v in floats
        )


def raw(size: int) -> Element:
    return Element(f"raw{size}", size)


@cache
def table(element: Element) -> list[float]:
    """The value of every bit pattern of a small float."""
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
