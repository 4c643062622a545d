"""The layers of a gzip file: each field of its header, its deflate stream, and what it holds."""

import struct

from ledgerd.formats import nodes
from ledgerd.formats.decoders import compression
from ledgerd.formats.nodes import Node
from ledgerd.formats.sets import Budget
from ledgerd.store.blob import Blob

TIME, NAME = "the gzip header's time", "the gzip header's file name"
SYSTEM, DEFLATE, CONTENTS = "the gzip header's OS byte", "the deflate stream", "what is inside"

_HAS_CHECKSUM, _HAS_EXTRA, _HAS_NAME, _HAS_COMMENT = 2, 4, 8, 16


def view(blob: Blob, budget: Budget) -> Node:
    contents, head = compression.unwrap_3(blob, budget)[0], blob.read(0, 1 << 17)
    flags, time, level, system = struct.unpack_from("<3xBIBB", head)
    rest, extra, texts = head[10:], b"", {}
    if flags & _HAS_EXTRA:
        end = 2 + int.from_bytes(rest[:2], "little")
        extra, rest = rest[2:end], rest[end:]
    for flag in (_HAS_NAME, _HAS_COMMENT):
        texts[flag], _, rest = rest.partition(b"\0") if flags & flag else (b"", b"", rest)
    layers = {
        TIME: time,
        NAME: texts[_HAS_NAME].decode("latin-1") or "none",
        SYSTEM: system,
        "the gzip header's level": level,
        "the gzip header's comment": texts[_HAS_COMMENT].decode("latin-1") or "none",
        "the gzip header's extra field": extra.hex() or "none",
        DEFLATE: blob.part(len(head) - len(rest) + (flags & _HAS_CHECKSUM)).sha256,
        CONTENTS: contents.sha256,
    }
    return nodes.object_node(nodes.metadata(layers))
