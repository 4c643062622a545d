"""ELF: `/#header/<field>`, `/<section>/<symbol>`, and the strings of a section by their numbers."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from ledgerd.formats import nodes
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.nodes import HASH, LAYOUT, META, Child, Node, Stream, Undecodable
from ledgerd.store.blob import Blob

BUILD_ID = "build-id"

_FIELDS = (
    "type machine version entry segments_at sections_at flags header_size segment_size segments "
    "section_size sections names"
)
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


def decode(blob: Blob, request: DecodeRequest, version: int = 2) -> Node:
    try:
        file = _ElfFile(blob, request)
    except (ValueError, IndexError, KeyError, struct.error) as error:
        raise Undecodable("it is a damaged ELF file") from error
    return Node("elf", "", Stream(partial(file.children, version)))


decode_3 = partial(decode, version=3)


class _ElfFile:
    def __init__(self, blob: Blob, request: DecodeRequest) -> None:
        self._blob, self._budget, self._ident = blob, request.budget, blob.read(0, 16)
        self._order, word = {1: "<", 2: ">"}[self._ident[5]], {1: "I", 2: "Q"}[self._ident[4]]
        self._is_wide = word == "Q"
        form = struct.Struct(f"{self._order}HHI3{word}I6H")
        values = form.unpack(blob.read(16, form.size))
        self._header = header = dict(zip(_FIELDS.split(), values, strict=True))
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
        self._symbols = {
            number: self._symbols_in(section)
            for number, section in enumerate(self._sections)
            if section.type in (_SYMBOLS, _DYNAMIC_SYMBOLS)
        }
        self._defined = defaultdict(list)
        for symbol in chain.from_iterable(self._symbols.values()):
            has_bytes = symbol.size and symbol.section < _RESERVED
            if has_bytes and symbol.info & 15 in (_OBJECT, _FUNCTION):
                self._defined[symbol.section].append(symbol)

    def children(self, version: int) -> Iterator[Child]:
        fields = [("ident", Node(META, self._ident.hex()))]
        for key, value in self._header.items():
            fields.append((key, Node(LAYOUT if key.endswith("_at") else META, str(value))))
        yield "#header", nodes.object_node(fields)
        yield "#segments", Node(LAYOUT, self._part(*self._segments).sha256)
        for number, section in enumerate(self._sections):
            yield self._names[number] or "#null", self._section(number, section)
        entries = (Node(LAYOUT, " ".join(map(str, one))) for one in self._sections)
        yield "#sections", nodes.object_node(zip(self._names, entries, strict=True))
        end, filled = 0, [span for span in self._spans if span[1]]
        for start, size in sorted([*filled, (self._blob.size, 0)]):
            gap = self._blob.part(end, max(0, start - end))
            if any(chunk.strip(b"\0") for chunk in gap.chunks()) or (gap.size and not size):
                yield "#rest", nodes.packed_bytes(gap)
                if version > 2:
                    yield "#rest_at", Node(LAYOUT, str(end))
            end = max(end, start + size)

    def _section(self, number: int, section: _Section) -> Node:
        if section.type == _NO_BITS or not section.size:
            return Node(META)
        data = self._part(section.offset, section.size)
        if number in self._symbols:
            texts = ((one.name, " ".join(map(str, one[1:]))) for one in self._symbols[number])
            return nodes.object_node((name, Node(LAYOUT, text)) for name, text in texts)
        if section.type == _NOTE and self._is_build_id(data):
            return nodes.object_node([(BUILD_ID, Node("hex", data.read(16).hex()))])
        if (section.type == _NAMES or section.flags & _STRINGS) and not section.flags & _COMPRESSED:
            whole = self._whole(section)
            self._budget.limits.check_leaves(whole.count(0))
            strings = whole.decode(errors="surrogateescape").split("\0")
            return Node("array", "", nodes.indexed(Node("line", text) for text in strings))
        symbols = self._defined[number]
        if not symbols:
            return nodes.packed_bytes(data)
        return Node("object", "", Stream(lambda: self._by_symbol(section, data, symbols)))

    def _is_build_id(self, note: Blob) -> bool:
        form = struct.Struct(f"{self._order}3I4s")
        return 16 < note.size < 100 and note.read(0, 16) == form.pack(4, note.size - 16, 3, b"GNU")

    def _by_symbol(self, section: _Section, data: Blob, symbols: list[_Symbol]) -> Iterator[Child]:
        """Yield each symbol's bytes. Bytes that have none are named for the one before them."""
        base, end, last = 0 if self._header["type"] == _RELOCATABLE else section.address, 0, ""
        for symbol in sorted(symbols, key=lambda one: (one.value, -one.size, one.name)):
            start, is_code = symbol.value - base, symbol.info & 15 == _FUNCTION
            if end <= start <= data.size - symbol.size:
                if start > end:
                    yield f"{last}+", nodes.packed_bytes(data.part(end, start - end))
                own, end, last = data.part(start, symbol.size), start + symbol.size, symbol.name
                yield last, Node(HASH, own.sha256) if is_code else nodes.packed_bytes(own)
        if end < data.size:
            yield f"{last}+", nodes.packed_bytes(data.part(end))

    def _symbols_in(self, section: _Section) -> list[_Symbol]:
        form = struct.Struct(self._order + ("IBBHQQ" if self._is_wide else "IIIBBH"))
        self._budget.limits.check_leaves(section.size // form.size)
        self._budget.expect_leaves(section.size // form.size)
        names, found = self._whole(self._sections[section.link]), []
        for at, *rest in form.iter_unpack(self._whole(section)):
            name = _string(names, at)
            found.append(_Symbol(name, at, *(rest[3:] + rest[:3] if self._is_wide else rest)))
            self._budget.unpack(len(name))
        return found

    def _part(self, offset: int, size: int) -> Blob:
        if size and offset + size > self._blob.size:
            raise ValueError
        return self._blob.part(offset, size)

    def _whole(self, section: _Section) -> bytes:
        self._budget.limits.check_size(section.size, "it has a table of over {}")
        return self._part(section.offset, section.size).read()


def _string(names: bytes, at: int) -> str:
    end = names.find(b"\0", at, at + _LONGEST_NAME)
    return names[at : end if end >= 0 else at + _LONGEST_NAME].decode(errors="surrogateescape")
