"""cpio, in its two ASCII forms: `/<member>/mtime` and `/<member>/data/...`."""

import re

from ledgerd.outputs.decoders.binary import archive
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.node import Node, Undecodable, bytes_leaf
from ledgerd.store.blob import Blob

_NEW = "inode mode uid gid links mtime size major minor rmajor rminor name checksum"
_OLD = "device inode mode uid gid links rdevice mtime name size"
_FORMS = [
    (re.compile("07070[12]" + "([0-9A-Fa-f]{8})" * 13), _NEW.split(), 16, 4),
    (
        re.compile("070707" + "([0-7]{6})" * 7 + "([0-7]{11})([0-7]{6})([0-7]{11})"),
        _OLD.split(),
        8,
        1,
    ),
]
_LAST = "TRAILER!!!"
_LONGEST_NAME = 1 << 16


def decode(blob: Blob, request: Request) -> Node:
    names: list[str] = []
    starts: list[int] = []
    at = 0
    while _LAST not in names[-1:]:
        request.budget.limits.check_members(len(names))
        starts.append(at)
        name, _, _, at = _member(blob, at)
        names.append(name)

    def make(number: int) -> Node:
        _, metadata, data, _ = _member(blob, starts[number])
        return archive.member(metadata, (lambda: data) if data.size else None)

    rest = [("#trailer", make(-1))]
    has_more = any(chunk.strip(b"\0") for chunk in blob.part(at).chunks())
    return archive.archive(
        "cpio",
        names[:-1],
        make,
        rest + bytes_leaf("#trailing", blob.part(at)) if has_more else rest,
    )


def _member(blob: Blob, at: int) -> tuple[str, dict[str, str], Blob, int]:
    head = blob.read(at, 110).decode("latin-1")
    for pattern, keys, base, unit in _FORMS:
        if not (header := pattern.match(head)):
            continue
        fields = {key: int(text, base) for key, text in zip(keys, header.groups(), strict=True)}
        length, size = fields.pop("name"), fields.pop("size")
        named = at + header.end()
        start = (named + length + unit - 1) // unit * unit
        end = (start + size + unit - 1) // unit * unit
        if not 0 < length <= _LONGEST_NAME or start + size > blob.size:
            break
        if (
            blob.read(named + length - 1, start - named - length + 1)
            + blob.read(start + size, end - start - size)
        ).strip(b"\0"):
            break
        metadata = {
            key: f"{value:o}" if key == "mode" else str(value) for key, value in fields.items()
        }
        name = blob.read(named, length - 1).decode(errors="surrogateescape")
        return name, metadata | {"form": head[:6]}, blob.part(start, size), end
    raise Undecodable("it is a damaged cpio archive")
