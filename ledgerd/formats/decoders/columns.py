"""Parquet and Arrow: `/<column>/<row>`, and `/#metadata/<key>`."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from ledgerd.formats.decoders.foreign import IndexEntry, Spill, SpilledBytes, as_text, note, serve
from ledgerd.formats.nodes import Undecodable

ROWS = 8192
# Which of these pyarrow knows depends on its version. Unknown, each is its storage and two notes.
_EXTENSIONS = ("bool8", "fixed_shape_tensor", "json", "opaque", "uuid", "variable_shape_tensor")
_TEXT = ("string", "large_string", "string_view")
_BINARY = ("binary", "large_binary", "binary_view")


def forget_extensions() -> None:
    for extension in _EXTENSIONS:
        with suppress(KeyError):
            pa.unregister_extension_type(f"arrow.{extension}")


def fill(columns: Sequence["Column"], batches: Iterable[Any]) -> int:
    """Add each batch's values to the columns, and return the number of rows."""
    rows = 0
    for batch in batches:
        batch.validate(full=True)
        rows += batch.num_rows
        for start in range(0, batch.num_rows if columns else 0, ROWS):
            for column, values in zip(columns, batch.columns, strict=True):
                column.add(values.slice(start, ROWS))
    return rows


def read(name: str, file: IO[bytes], spill: Spill) -> IndexEntry:
    forget_extensions()
    schema, notes, batches = (open_parquet if name == "parquet" else open_arrow)(file, spill)
    spill.limits.check_members(len(schema))
    columns = [Column(field, spill, 0) for field in schema]
    fill(columns, batches)
    children = [(field.name, one.entry()) for field, one in zip(schema, columns, strict=True)]
    # That one says again what the columns' types do.
    kept = [(as_text(k), note(v)) for k, v in sorted((notes or {}).items()) if k != b"ARROW:schema"]
    children += [("#metadata", {"kind": "object", "children": kept})] if kept else []
    return {"kind": "columns", "children": children}


def open_parquet(file: IO[bytes], spill: Spill) -> tuple[Any, Any, Iterable[Any]]:
    opened = pq.ParquetFile(file, page_checksum_verification=True, arrow_extensions_enabled=False)
    groups = map(opened.metadata.row_group, range(opened.num_row_groups))
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    spill.expect(sum(max(one.total_uncompressed_size, one.num_values) for one in chunks))
    batches = opened.iter_batches(ROWS, use_threads=False)
    return opened.schema_arrow, opened.metadata.metadata, batches


def open_arrow(file: IO[bytes], spill: Spill) -> tuple[Any, Any, Iterable[Any]]:
    is_file = file.read(6) == b"ARROW1"
    file.seek(0)
    opened = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(file)
    notes = dict(opened.schema.metadata or {})

    def batches() -> Iterator[Any]:
        if is_file:
            every = map(opened.get_batch_with_custom_metadata, range(opened.num_record_batches))
        else:
            every = opened.iter_batches_with_custom_metadata()
        for number, (batch, own) in enumerate(every):
            spill.expect(batch.num_rows)
            notes.update({b"%d %s" % (number, key): text for key, text in (own or {}).items()})
            yield batch
        if not is_file and file.read(1):
            raise Undecodable("it has bytes after its Arrow stream")

    return opened.schema, notes, batches()


class Column:
    """Gathers a column's values. A null is zero or has no length, and its place is hashed apart."""

    def __init__(self, field: Any, spill: Spill, depth: int) -> None:
        spill.limits.check_depth(depth)
        kind = field.type
        while types.is_dictionary(kind) or types.is_run_end_encoded(kind):
            kind = kind.value_type
        if types.is_union(kind) or isinstance(kind, pa.BaseExtensionType):
            raise Undecodable(f"column {field.name!r} is of a type that is not read")
        self._field, self._type, self._spill = field, kind, spill
        self._data, self._lengths = SpilledBytes(spill), SpilledBytes(spill)
        self._count, self._nulls, self._places = 0, 0, hashlib.sha256()
        self._inner = [type(self)(kind.field(n), spill, depth + 1) for n in range(kind.num_fields)]

    def add(self, values: Any) -> None:
        kind = self._type
        while values.type != kind:
            is_coded = types.is_dictionary(values.type)
            values = values.dictionary_decode() if is_coded else pc.run_end_decode(values)
        self._spill.spend(len(values) // 8)
        is_null = values.is_null().to_numpy(zero_copy_only=False)
        self._add_nulls(is_null)
        self._count += len(values)
        if types.is_struct(kind):
            for column, inner in zip(self._inner, values.flatten(), strict=True):
                column.add(inner)
        elif self._inner:
            values = values.cast(pa.list_(kind.field(0))) if types.is_map(kind) else values
            self._add_lengths(pc.list_value_length(values))
            self._inner[0].add(values.flatten())
        elif str(kind) in _TEXT + _BINARY:
            values = values.cast(pa.large_binary()).fill_null(b"")
            self._add_lengths(pc.binary_length(values))
            self._data.add(b"".join(values.to_pylist()))
        elif types.is_boolean(kind):
            self._data.add(values.fill_null(False).to_numpy(zero_copy_only=False).tobytes())
        elif len(values) and not types.is_null(kind):
            width = kind.bit_width // 8
            buffer = values.buffers()[1]
            data = np.frombuffer(buffer, "u1", len(values) * width, values.offset * width)
            if is_null.any():
                data = data.reshape(-1, width) * ~is_null[:, None]
            self._data.add(data.tobytes())

    def _add_nulls(self, is_null: Any) -> None:
        self._places.update((np.flatnonzero(is_null) + self._count).astype("<i8").tobytes())
        self._nulls += int(is_null.sum())

    def _add_lengths(self, lengths: Any) -> None:
        self._lengths.add(lengths.fill_null(0).to_numpy().astype("<i8").tobytes())

    def entry(self) -> IndexEntry:
        kind, shape = self._type, [self._count]
        notes = [f"{self._nulls} null, at {self._places.hexdigest()}"] if self._nulls else []
        notes += [] if self._field.nullable else ["never null"]
        notes += [ascii(pair) for pair in sorted((self._field.metadata or {}).items())]
        made: IndexEntry
        if types.is_struct(kind):
            made = {"kind": "object", "children": [(c._field.name, c.entry()) for c in self._inner]}
        elif self._inner:
            lengths = {"dtype": "'<i8'", "shape": shape, "data": self._lengths.place()}
            children = [("#lengths", lengths), ("values", self._inner[0].entry())]
            name = "object map" if types.is_map(kind) else "object list"
            made = {"kind": name, "children": children}
        elif str(kind) in _TEXT + _BINARY:
            name = f"array {'string' if str(kind) in _TEXT else 'binary'} {self._count}"
            made = {"kind": name, "lengths": self._lengths.place(), "data": self._data.place()}
        elif types.is_null(kind):
            made = {"kind": "literal"}
        else:
            made = {"dtype": repr(_dtype(kind)), "shape": shape, "data": self._data.place()}
            is_plain = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
            notes += [] if is_plain else [str(kind)]
        return made | {"text": "; ".join(notes)}


def _dtype(kind: Any) -> str:
    if types.is_boolean(kind):
        return "|b1"
    width = kind.bit_width // 8
    is_whole = types.is_signed_integer(kind) or (types.is_temporal(kind) and width <= 8)
    code = "f" if types.is_floating(kind) else "u" if types.is_unsigned_integer(kind) else "V"
    return f"<{'i' if is_whole else code}{width}"


if __name__ == "__main__":
    serve(read)
