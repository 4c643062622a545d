"""A compressed debug section of an ELF file: the strings in it, and a hash of all of it."""

import re
import zlib

from ledgerd.formats import nodes
from ledgerd.formats.decoders import compression
from ledgerd.formats.nodes import HASH, Node, Undecodable
from ledgerd.formats.sets import Budget
from ledgerd.store.blob import Blob

_STRING = re.compile(rb"(?<![ -~])[ -~]{8,4096}(?=\0)")
_HEADER_SIZES = (24, 12)


def strings_in(data: bytes) -> list[str]:
    """Return the strings that are long enough to be no accident, each once."""
    return [text.decode() for text in dict.fromkeys(_STRING.findall(data))]


def view(blob: Blob, budget: Budget) -> Node:
    data = _unpacked(blob, budget)
    strings = nodes.indexed(Node("line", text) for text in strings_in(data))
    whole = Node(HASH, Blob.of(data).sha256)
    return nodes.object_node([("strings", Node("array", "", strings)), ("unpacked", whole)])


def as_table(blob: Blob, budget: Budget) -> Node:
    """Return a table of strings as the decoder reads one that is not compressed."""
    strings = _unpacked(blob, budget).decode(errors="surrogateescape").split("\0")
    return Node("array", "", nodes.indexed(Node("line", text) for text in strings))


def _unpacked(blob: Blob, budget: Budget) -> bytes:
    for packed in map(blob.part, _HEADER_SIZES):
        if compression.format_of(packed):
            inner = compression.unwrap(packed, budget)[0]
            budget.limits.check_size(inner.size, "it unpacks to over {}")
            return inner.read()
        try:
            stream = zlib.decompressobj()
            data = stream.decompress(packed.read(), budget.limits.WHOLE_BYTES)
        except zlib.error:
            continue
        if stream.eof:
            return data
    raise Undecodable("it is not a compressed section")
