"""rpm: `/header/<tag>`, `/signature/<tag>` and `/payload/<member>/...`."""

import struct
from itertools import pairwise

from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.node import (
    LAYOUT,
    META,
    Child,
    Node,
    Packed,
    Stream,
    TooMuch,
    Undecodable,
    indexed,
)
from ledgerd.store.blob import Blob

_LEAD = 96
_MAGIC = b"\x8e\xad\xe8\1\0\0\0\0"
_NUMBERS = {2: "B", 3: "H", 4: "I", 5: "Q"}
_STRINGS = (6, 8, 9)
_LARGEST = 64 << 20
_NAMES = {
    "header": {
        1000: "name",
        1001: "version",
        1002: "release",
        1004: "summary",
        1006: "buildtime",
        1007: "buildhost",
        1009: "size",
        1022: "arch",
        1028: "filesizes",
        1030: "filemodes",
        1034: "filemtimes",
        1035: "filedigests",
        1094: "cookie",
        1096: "fileinodes",
        1117: "basenames",
        1118: "dirnames",
        5092: "payloaddigest",
        5097: "payloaddigestalt",
    },
    "signature": {269: "sha1", 273: "sha256", 1000: "size", 1004: "md5", 1007: "payloadsize"},
}


def decode(blob: Blob, request: Request) -> Node:
    try:
        signature, end = _tags(blob, _LEAD, "signature")
        header, start = _tags(blob, end + -end % 8, "header")
    except (ValueError, struct.error) as error:
        raise Undecodable("it is a damaged rpm") from error
    lead = Node(LAYOUT, (blob.read(0, _LEAD) + blob.read(end, -end % 8)).hex())
    payload = Node("file", "", Packed(lambda: blob.part(start)))
    children = [("#lead", lead), ("signature", signature), ("header", header), ("payload", payload)]
    return Node("rpm", "", Stream(lambda: children))


def _tags(blob: Blob, at: int, part: str) -> tuple[Node, int]:
    """And where they end."""
    magic, number, size = struct.unpack(">8sII", blob.read(at, 16))
    if magic != _MAGIC or (end := at + 16 + 16 * number + size) > blob.size or not number:
        raise ValueError
    if end - at > _LARGEST:
        raise TooMuch(f"its rpm {part} is over {_LARGEST >> 20} MiB")
    entries = list(struct.iter_unpack(">4I", blob.read(at + 16, 16 * number)))
    store, starts = blob.read(end - size, size), sorted(entry[2] for entry in entries)
    if starts[0] or starts[-1] > size or len({*starts}) < number:
        raise ValueError
    # Each value reaches to the next, so that no byte between two goes unseen.
    stops = dict(pairwise([*starts, size]))
    children: list[Child] = [
        (_NAMES[part].get(tag, str(tag)), _value(kind, count, store[start : stops[start]]))
        for tag, kind, start, count in entries
    ]
    return Node("object", "", tuple(children)), end


def _value(kind: int, count: int, data: bytes) -> Node:
    if code := _NUMBERS.get(kind):
        texts = [*map(str, struct.unpack_from(f">{count}{code}", data))]
        rest = data[count * struct.calcsize(code) :]
    elif kind in _STRINGS:
        *strings, rest = data.split(b"\0", count)
        texts = [text.decode(errors="surrogateescape") for text in strings]
    else:
        texts, rest = [data[:count].hex()], data[count:]
    if rest.strip(b"\0") or count > len(data) or (kind in _STRINGS and len(texts) < count):
        raise ValueError
    leaves = [Node(f"{META} {kind}", text) for text in texts]
    return leaves[0] if len(leaves) == 1 else Node(f"array {kind}", "", indexed(leaves))
