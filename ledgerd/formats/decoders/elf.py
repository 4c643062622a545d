"""ELF: `/#header/<field>`, `/<section>/<symbol>`, and the strings of a section by their numbers."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.node import (
    HASH,
    LAYOUT,
    META,
    Child,
    Node,
    Stream,
    TooMuch,
    Undecodable,
    indexed,
    packed_bytes,
)
from ledgerd.store.blob import Blob

BUILD_ID = "build-id"

_FIELDS = [
    "type",
    "machine",
    "version",
    "entry",
    "segments_at",
    "sections_at",
    "flags",
    "header_size",
    "segment_size",
    "segments",
    "section_size",
    "sections",
    "names",
]
_SYMBOLS, _NAMES, _NOTE, _NO_BITS, _DYNAMIC_SYMBOLS = 2, 3, 7, 8, 11
_STRINGS, _COMPRESSED = 0x20, 0x800
_OBJECT, _FUNCTION, _RELOCATABLE = 1, 2, 1
_RESERVED = 0xFF00
_LONGEST_NAME = 4096


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Symbol(NamedTuple):
    name: str
    at: int
    value: int
    size: int
    info: int
    other: int
    section: int


def decode(blob: Blob, request: DecodeRequest) -> Node:
    try:
        file = _ElfFile(blob, request)
    except (ValueError, IndexError, KeyError, struct.error) as error:
        raise Undecodable("it is a damaged ELF file") from error
    return Node("elf", "", Stream(file.children))


class _ElfFile:
    def __init__(self, blob: Blob, request: DecodeRequest) -> None:
        self._blob, self._budget, self._ident = blob, request.budget, blob.read(0, 16)
        self._order, word = {1: "<", 2: ">"}[self._ident[5]], {1: "I", 2: "Q"}[self._ident[4]]
        self._is_wide = word == "Q"
        form = struct.Struct(f"{self._order}HHI3{word}I6H")
        self._header = header = dict(
            zip(_FIELDS, form.unpack(blob.read(16, form.size)), strict=True)
        )
        entry = struct.Struct(f"{self._order}II4{word}II2{word}")
        if header["sections"] and header["section_size"] != entry.size:
            raise ValueError
        table = (header["sections_at"], header["sections"] * entry.size)
        self._sections = [_Section(*one) for one in entry.iter_unpack(self._part(*table).read())]
        self._segments = (header["segments_at"], header["segments"] * header["segment_size"])
        self._spans = [(0, 16 + form.size), table, self._segments]
        self._spans += [(one.offset, one.size) for one in self._sections if one.type != _NO_BITS]
        self._budget.unpack(sum(self._part(*span).size for span in self._spans))
        names = self._whole(self._sections[header["names"]]) if self._sections else b""
        self._names = [_string(names, one.name) for one in self._sections]
        tables = (
            n for n, one in enumerate(self._sections) if one.type in (_SYMBOLS, _DYNAMIC_SYMBOLS)
        )
        self._symbols = {n: self._symbols_in(self._sections[n]) for n in tables}
        self._defined = defaultdict(list)
        for symbol in (symbol for every in self._symbols.values() for symbol in every):
            if (
                symbol.size
                and symbol.info & 15 in (_OBJECT, _FUNCTION)
                and symbol.section < _RESERVED
            ):
                self._defined[symbol.section].append(symbol)

    def children(self) -> Iterator[Child]:
        places = {key for key in _FIELDS if key.endswith("_at")}
        fields = [
            (k, Node(LAYOUT if k in places else META, str(v))) for k, v in self._header.items()
        ]
        yield "#header", Node("object", "", (("ident", Node(META, self._ident.hex())), *fields))
        yield "#segments", Node(LAYOUT, self._part(*self._segments).sha256)
        for number, section in enumerate(self._sections):
            yield self._names[number] or "#null", self._section(number, section)
        entries = (Node(LAYOUT, " ".join(map(str, one))) for one in self._sections)
        yield "#sections", Node("object", "", tuple(zip(self._names, entries, strict=True)))
        end = 0
        for start, size in sorted(
            [*(span for span in self._spans if span[1]), (self._blob.size, 0)]
        ):
            gap = self._blob.part(end, max(0, start - end))
            if any(chunk.strip(b"\0") for chunk in gap.chunks()) or (gap.size and not size):
                yield "#rest", packed_bytes(gap)
            end = max(end, start + size)

    def _section(self, number: int, section: _Section) -> Node:
        if section.type == _NO_BITS or not section.size:
            return Node(META)
        data = self._part(section.offset, section.size)
        if number in self._symbols:
            texts = ((one.name, " ".join(map(str, one[1:]))) for one in self._symbols[number])
            return Node("object", "", tuple((name, Node(LAYOUT, text)) for name, text in texts))
        if (
            section.type == _NOTE
            and 16 < data.size < 100
            and data.read(0, 16) == self._id_note(data)
        ):
            return Node("object", "", ((BUILD_ID, Node("hex", data.read(16).hex())),))
        if (section.type == _NAMES or section.flags & _STRINGS) and not section.flags & _COMPRESSED:
            self._budget.limits.check_leaves((whole := self._whole(section)).count(0))
            strings = whole.decode(errors="surrogateescape").split("\0")
            return Node("array", "", indexed(Node("line", text) for text in strings))
        if not self._defined[number]:
            return packed_bytes(data)
        return Node(
            "object", "", Stream(lambda: self._by_symbol(section, data, self._defined[number]))
        )

    def _id_note(self, data: Blob) -> bytes:
        return struct.pack(f"{self._order}3I", 4, data.size - 16, 3) + b"GNU\0"

    def _by_symbol(self, section: _Section, data: Blob, symbols: list[_Symbol]) -> Iterator[Child]:
        """Bytes that have no symbol are named for the one before them."""
        base, end, last = 0 if self._header["type"] == _RELOCATABLE else section.address, 0, ""
        for symbol in sorted(symbols, key=lambda one: (one.value, -one.size, one.name)):
            if end <= (start := symbol.value - base) <= data.size - symbol.size:
                if start > end:
                    yield f"{last}+", packed_bytes(data.part(end, start - end))
                own, end, last = data.part(start, symbol.size), start + symbol.size, symbol.name
                yield (
                    last,
                    Node(HASH, own.sha256) if symbol.info & 15 == _FUNCTION else packed_bytes(own),
                )
        if end < data.size:
            yield f"{last}+", packed_bytes(data.part(end))

    def _symbols_in(self, section: _Section) -> list[_Symbol]:
        form = struct.Struct(self._order + ("IBBHQQ" if self._is_wide else "IIIBBH"))
        self._budget.limits.check_leaves(section.size // form.size)
        self._budget.expect_leaves(section.size // form.size)
        names, found = self._whole(self._sections[section.link]), []
        for at, *rest in form.iter_unpack(self._whole(section)):
            found.append(
                _Symbol(
                    name := _string(names, at),
                    at,
                    *(rest[3:] + rest[:3] if self._is_wide else rest),
                )
            )
            self._budget.unpack(len(name))
        return found

    def _part(self, offset: int, size: int) -> Blob:
        if size and offset + size > self._blob.size:
            raise ValueError
        return self._blob.part(offset, size)

    def _whole(self, section: _Section) -> bytes:
        if section.size > (most := self._budget.limits.WHOLE_BYTES):
            raise TooMuch(f"it has a table of over {most >> 20} MiB")
        return self._part(section.offset, section.size).read()


def _string(names: bytes, at: int) -> str:
    end = names.find(b"\0", at, at + _LONGEST_NAME)
    return names[at : end if end >= 0 else at + _LONGEST_NAME].decode(errors="surrogateescape")
