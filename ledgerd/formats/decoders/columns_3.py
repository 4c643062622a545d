"""Parquet and Arrow as set 3 reads them.

A null and a decimal are leaves of their own kinds. What pyarrow would pass over is compared too:
the order of categories, a footer's notes, and bytes that belong to no column.
"""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from ledgerd.formats.decoders import columns, foreign
from ledgerd.formats.decoders.foreign import IndexEntry, Spill, SpilledBytes, as_text, note
from ledgerd.formats.decoders.parquet_footer import Footer
from ledgerd.formats.nodes import Undecodable
from ledgerd.store.blob import Blob

_Entries = list[tuple[str, IndexEntry]]
_MOST_MILLISECONDS = (1 << 63) // 10**6 - 1
_MOST_SCALE = 1000
_MAGIC, _FOOTER_END = 8, 10


def read(name: str, file: IO[bytes], spill: Spill) -> IndexEntry:
    columns.forget_extensions()
    is_parquet, blob = name == "parquet", foreign.mapped(file)
    footer = Footer(blob, spill.limits) if is_parquet else None
    schema, notes, batches = (columns.open_parquet if footer else columns.open_arrow)(file, spill)
    spill.limits.check_members(len(schema))
    every = [_Column(field, spill, 0) for field in schema]
    rows = columns.fill(every, batches)
    children = [(field.name, one.entry()) for field, one in zip(schema, every, strict=True)]
    children += [] if every else [("#rows", note(str(rows)))]
    orders = [pair for one in every for pair in one.orders()]
    children += _table("#order", orders)
    pairs = footer.notes if footer else (notes or {}).items()
    # That one says again what the columns' types do.
    kept = [(as_text(key), note(text)) for key, text in sorted(pairs) if key != b"ARROW:schema"]
    children += _table("#metadata", kept)
    if footer:
        _check_old_times(file)
        children += _table("#footer", [(key, note(text)) for key, text in footer.remarks()])
        unread = footer.unread()
    else:
        children, unread = children + _arrow_footer(file, blob), _unread_in_arrow(file, blob)
    children += [("#unread", foreign.as_bytes(part.chunks(), spill)) for part in unread]
    return {"kind": "columns", "children": children}


def _table(key: str, entries: _Entries) -> _Entries:
    return [(key, {"kind": "object notes", "children": entries})] if entries else []


def _check_old_times(file: IO[bytes]) -> None:
    """Raise Undecodable if an INT96 time is too far off for 64 bits, in which it would wrap."""
    opened = pq.ParquetFile(file, coerce_int96_timestamp_unit="ms", arrow_extensions_enabled=False)
    old = [one.path for one in opened.schema if one.physical_type == "INT96"]
    for batch in opened.iter_batches(columns.ROWS, columns=old, use_threads=False) if old else ():
        waiting = [*batch.columns]
        while waiting:
            values = waiting.pop()
            if types.is_timestamp(values.type):
                if (pc.max(pc.abs(values.cast(pa.int64()))).as_py() or 0) > _MOST_MILLISECONDS:
                    raise Undecodable("it has an INT96 time that is not within 1677 to 2262")
            elif values.type.num_fields:
                waiting += values.flatten() if types.is_struct(values.type) else [values.values]


def _is_arrow_file(blob: Blob) -> bool:
    return blob.read(0, 6) == b"ARROW1"


def _arrow_footer(file: IO[bytes], blob: Blob) -> _Entries:
    notes = pa.ipc.open_file(file).metadata if _is_arrow_file(blob) else None
    return _table("#footer", [(as_text(k), note(v)) for k, v in sorted((notes or {}).items())])


def _unread_in_arrow(file: IO[bytes], blob: Blob) -> list[Blob]:
    """Return what lies between the messages that a file's footer lists, and that footer."""
    if not _is_arrow_file(blob):
        return []
    end = blob.size - _FOOTER_END - int.from_bytes(blob.read(blob.size - _FOOTER_END, 4), "little")
    left, at = pa.ipc.open_file(file).num_record_batches, _MAGIC
    while blob.read(at, 8) == bytes(8):  # Some writers align the first.
        at += 8
    stream = pa.PythonFile(blob.part(at, end - at).open(), "r")
    read = 0
    for message in pa.ipc.MessageReader.open_stream(stream):
        left -= message.type == "record batch"
        if left < 0:
            break
        read = stream.tell()
    rest = blob.part(at + read, end - at - read)
    is_end = rest.size < 128 and rest.read().rstrip(b"\0") in (b"", b"\xff" * 4)
    return [] if is_end else [rest]


class _Column(columns.Column):
    def __init__(self, field: Any, spill: Spill, depth: int) -> None:
        super().__init__(field, spill, depth)
        self._flags, self._has_nulls = SpilledBytes(spill), False
        is_ordered = types.is_dictionary(field.type) and field.type.ordered
        categories = pa.field(field.name, self._type)
        self._order = _Column(categories, spill, depth + 1) if is_ordered else None
        self._latest = None

    def add(self, values: Any) -> None:
        if self._order and not (self._latest is not None and values.dictionary == self._latest):
            self._latest = values.dictionary
            self._order.add(values.dictionary)
        super().add(values)

    def _add_nulls(self, is_null: Any) -> None:
        self._flags.add(is_null.tobytes())
        self._has_nulls |= bool(is_null.any())

    def orders(self) -> Iterator[tuple[str, IndexEntry]]:
        """Yield the categories of each part of the column whose order has a meaning."""
        if self._order:
            yield self._field.name, self._order.entry()
        for inner in self._inner:
            assert isinstance(inner, _Column)
            yield from ((f"{self._field.name}.{name}", entry) for name, entry in inner.orders())

    def entry(self) -> IndexEntry:
        kind, made = self._type, super().entry()
        if types.is_decimal(kind) and abs(kind.scale) <= _MOST_SCALE:
            made |= {"scale": kind.scale, "width": kind.bit_width // 8}
        if types.is_map(kind) and kind.keys_sorted:
            made["trait"] = "sorted"
        if types.is_struct(kind) or types.is_null(kind):
            if self._has_nulls or not self._inner:
                flags = {"dtype": "'|b1'", "shape": [self._count], "data": self._flags.place()}
                inner = [*made.get("children", ()), ("#null", flags | {"trait": "of rows"})]
                made |= {"kind": made["kind"].replace("literal", "object null"), "children": inner}
        elif self._has_nulls:
            # A list is null where its length is.
            (made["children"][0][1] if self._inner else made)["nulls"] = self._flags.place()
        return made


if __name__ == "__main__":
    foreign.serve(read, ", or has something that pyarrow cannot read")
