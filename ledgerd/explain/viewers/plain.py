"""Hands what a viewer's library has read, as Python's plain values, to the process that asked."""

import logging
import sys
from collections.abc import Callable, Mapping
from typing import IO, Any, NoReturn

from ledgerd.formats.decoders import foreign
from ledgerd.formats.decoders.foreign import IndexEntry, Spill, SpilledBytes
from ledgerd.formats.nodes import FLOAT

_SHORT = 32


def show(view: Callable[[bytes], object]) -> NoReturn:
    """Serve what `view` makes of a file: dicts, lists, text, bytes, numbers and NumPy's arrays."""

    def read(_: str, file: IO[bytes], spill: Spill) -> IndexEntry:
        logging.disable()
        sys.stdout = sys.stderr  # What a library prints must not land among the values.
        return _Entries(spill).of(view(file.read()), 0)

    foreign.serve(read, ", or has something that its library cannot read")


def lines(data: bytes) -> list[str] | bytes:
    """Return the bytes as lines if they are text."""
    return data if b"\0" in data or not data[:200].isascii() else data.decode("latin-1").split("\n")


class _Entries:
    def __init__(self, spill: Spill) -> None:
        self._spill, self._count = spill, 0

    def of(self, value: Any, depth: int) -> IndexEntry:
        self._count += 1
        self._spill.limits.check_members(self._count)
        self._spill.limits.check_depth(depth)
        if hasattr(value, "dtype"):
            return self._array(value, depth)
        if isinstance(value, Mapping | list | tuple):
            pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
            children = [(str(key), self.of(one, depth + 1)) for key, one in pairs]
            return {
                "kind": "object" if isinstance(value, Mapping) else "array",
                "children": children,
            }
        if isinstance(value, bytes | bytearray):
            if len(value) > _SHORT:
                return foreign.as_bytes([bytes(value)], self._spill)
            return {"kind": "hex", "text": value.hex()}
        if value is None or isinstance(value, bool):
            return {"kind": "literal", "text": str(value)}
        kind = (
            FLOAT if isinstance(value, float) else "number" if isinstance(value, int) else "string"
        )
        self._spill.spend(len(str(value)))
        return {"kind": kind, "text": str(value)}

    def _array(self, array: Any, depth: int) -> IndexEntry:
        if array.dtype.names:
            return self.of({name: array[name] for name in array.dtype.names}, depth + 1)
        if array.dtype.kind not in "biufc":
            return self.of(array.tolist(), depth + 1)
        data = SpilledBytes(self._spill)
        data.add(array.tobytes())
        return {"dtype": repr(array.dtype.str), "shape": array.shape, "data": data.place()}
