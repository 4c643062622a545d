"""What a Parquet file's footer says that pyarrow does not pass on, or not in every version.

The footer is in Thrift's compact protocol. The numbers of its fields are those of parquet.thrift.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ledgerd.formats.decoders.foreign import as_text
from ledgerd.formats.nodes import Undecodable
from ledgerd.formats.sets import Limits
from ledgerd.store.blob import Blob

_Struct = dict[int, Any]
_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_INTEGERS = (4, 5, 6)

_SCHEMA, _ROW_GROUPS, _NOTES, _LAST_OF_FILE = 2, 4, 5, 7
_NAME, _CONVERTED, _LOGICAL = 4, 6, 10
_COLUMNS, _OTHER_FILE, _ABOUT, _INDEXES = 1, 1, 3, ((4, 5), (6, 7))
_SIZE, _COLUMN_NOTES, _DATA_AT, _DICTIONARY_AT, _BLOOM_AT = 7, 8, 9, 11, 14
# An Arrow type says all of these, and less of a time of day, JSON, a geometry and the like.
_IN_ARROW = {1, 2, 3, 5, 6, 8, 10, 11, 15}
_CONVERTED_BEYOND_ARROW = {4: "ENUM", 19: "JSON", 20: "BSON", 21: "INTERVAL"}
_LOGICAL_NAMES = {4: "ENUM", 7: "TIME", 12: "JSON", 13: "BSON", 14: "UUID", 16: "VARIANT"}
_LOGICAL_NAMES |= {17: "GEOMETRY", 18: "GEOGRAPHY"}
_LONGEST_COPY = 1 << 16


class _Thrift:
    def __init__(self, data: bytes, limits: Limits) -> None:
        self._data, self._limits, self.at = data, limits, 0

    def _byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]

    def _size(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError

    def _integer(self) -> int:
        half, is_negative = divmod(self._size(), 2)
        return ~half if is_negative else half

    def struct(self, depth: int = 0) -> _Struct:
        fields: _Struct = {}
        number = 0
        while head := self._byte():
            step, kind = divmod(head, 16)
            number = number + step if step else self._integer()
            fields[number] = kind == _TRUE if kind <= _FALSE else self._value(kind, depth + 1)
        return fields

    def _value(self, kind: int, depth: int) -> Any:
        if kind in _INTEGERS:
            return self._integer()
        if kind in (_TRUE, _FALSE, _BYTE):
            return self._byte()
        if kind in (_BINARY, _DOUBLE):
            size = 8 if kind == _DOUBLE else self._size()
            self.at += size
            return self._data[self.at - size : self.at]
        self._limits.check_depth(depth)
        if kind == _STRUCT:
            return self.struct(depth)
        if kind not in (_LIST, _SET):
            raise ValueError
        count, inner = divmod(self._byte(), 16)
        count = self._size() if count == 15 else count
        if count > len(self._data):
            raise ValueError
        return [self._value(inner, depth + 1) for _ in range(count)]


class Footer:
    def __init__(self, blob: Blob, limits: Limits) -> None:
        size = int.from_bytes(blob.read(max(0, blob.size - 8), 4), "little")
        if not 0 < size <= blob.size - 12:
            raise ValueError
        limits.check_size(size, "its footer is over {}")
        start = blob.size - 8 - size
        reader = _Thrift(blob.read(start, size), limits)
        self._blob, self._limits, self._fields = blob, limits, reader.struct()
        self._own = [(0, 4), (start, reader.at), (blob.size - 8, 8)]
        groups = self._fields[_ROW_GROUPS]
        self._chunks = [chunk for group in groups for chunk in group[_COLUMNS]]
        if any(chunk.get(_OTHER_FILE) for chunk in self._chunks):
            raise Undecodable("its columns are stored in other files")
        self.notes = _pairs(self._fields.get(_NOTES, ()))

    def remarks(self) -> Iterator[tuple[str, str]]:
        """Yield what it says of the columns beyond their Arrow types, and its unknown fields."""
        for column in self._fields[_SCHEMA]:
            logical = column.get(_LOGICAL, {})
            said = [
                f"{_LOGICAL_NAMES.get(kind, kind)} {details or ''}".strip()
                for kind, details in logical.items()
                if kind not in _IN_ARROW
            ]
            if not logical and column.get(_CONVERTED) in _CONVERTED_BEYOND_ARROW:
                said.append(_CONVERTED_BEYOND_ARROW[column[_CONVERTED]])
            said += [f"field {n}: {value}" for n, value in column.items() if n > _LOGICAL]
            yield from ((as_text(column[_NAME]), text) for text in said)
        for number, chunk in enumerate(self._chunks):
            notes = _pairs(chunk[_ABOUT].get(_COLUMN_NOTES, ()))
            yield from ((f"#chunk {number} {as_text(key)}", as_text(text)) for key, text in notes)
        yield from ((f"#{n}", str(value)) for n, value in self._fields.items() if n > _LAST_OF_FILE)

    def unread(self) -> list[Blob]:
        """Return each stretch that the footer gives no use, such as a second file's columns."""
        spans = [span for chunk in self._chunks for span in self._spans(chunk)]
        found, end = [], 0
        for start, size in sorted([*self._own, *spans]):
            gap = self._blob.part(end, max(0, start - end))
            if any(chunk.strip(b"\0") for chunk in gap.chunks()) and not self._is_copy(gap):
                found.append(gap)
            end = max(end, start + size)
        return found

    def _spans(self, chunk: _Struct) -> Iterator[tuple[int, int]]:
        about = chunk[_ABOUT]
        starts = (about[_DATA_AT], about.get(_DICTIONARY_AT))
        yield min(filter(None, starts), default=0), about[_SIZE]
        yield from ((chunk[at], chunk[size]) for at, size in _INDEXES if at in chunk)
        if about.get(_BLOOM_AT):
            header = _Thrift(self._blob.read(about[_BLOOM_AT], 256), self._limits)
            size = header.struct()[1]
            yield about[_BLOOM_AT], header.at + size

    def _is_copy(self, gap: Blob) -> bool:
        """Return whether it repeats a column's entry, as older writers do after each column."""
        with suppress(ValueError, LookupError, AttributeError, Undecodable):
            reader = _Thrift(gap.read(0, _LONGEST_COPY), self._limits)
            fields = reader.struct()
            about = fields if _DATA_AT in fields else fields[_ABOUT]
            return reader.at == gap.size and {_SIZE, _DATA_AT} <= about.keys()
        return False


def _pairs(notes: list[_Struct]) -> list[tuple[bytes, bytes]]:
    return [(one[1], one.get(2, b"")) for one in notes]
