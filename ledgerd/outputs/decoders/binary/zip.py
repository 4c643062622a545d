"""zip, version 1: wheels, jars, npz and office files too. No member is written under its name."""

import struct
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from ledgerd.outputs.decoders import compression
from ledgerd.outputs.decoders.binary import archive, zip_directory
from ledgerd.outputs.decoders.binary.zip_directory import END, END_REACH, END_SIZE, ZIP64, Entry
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.decoders.limits import Budget
from ledgerd.outputs.node import META, Child, Node, Undecodable, bytes_leaf
from ledgerd.store.blob import Blob

_METHODS = {0: "stored", 8: "deflate", 12: "bzip2"}
_ENCRYPTED, _HAS_DESCRIPTOR = 1, 8
_UNIX_TIME = 0x5455


def decode(blob: Blob, request: Request) -> Node:
    try:
        directory, infos, comment = zip_directory.read(blob, request.budget.limits)
        starts = [data_start(blob, info) for info in infos]
    except (ValueError, struct.error) as error:
        raise Undecodable("it is a damaged zip") from error

    def make(number: int) -> Node:
        info = infos[number]
        stored = blob.part(starts[number], info.stored_size)
        data = partial(data_of, stored, info, request.budget) if info.stored_size else None
        return archive.member(_metadata(info), data)

    rest = [("#comment", Node(META, comment.decode("latin-1")))] if comment else []
    rest += _between(blob, infos, starts, directory)
    tail = blob.read(at := max(0, blob.size - END_REACH))
    end = tail.rfind(END) + END_SIZE + len(comment)
    rest += bytes_leaf("#trailing", blob.part(at + end))
    return archive.archive("zip", [info.name for info in infos], make, rest)


def data_start(blob: Blob, info: Entry) -> int:
    header = blob.read(max(0, info.header_at), 30)
    magic, name, extra = struct.unpack("<4s22xHH", header)
    named = blob.read(info.header_at + 30, name)
    if magic != b"PK\3\4" or named != info.raw_name:
        raise ValueError
    return int(info.header_at + 30 + name + extra)


def _between(blob: Blob, infos: list[Entry], starts: list[int], directory: int) -> Iterator[Child]:
    """Bytes that belong to no member, such as a launcher or an APK's signature."""
    spans = sorted(
        (info.header_at, start + info.stored_size, info.flags & _HAS_DESCRIPTOR)
        for info, start in zip(infos, starts, strict=True)
    )
    for (_, end, described), (start, _, _) in pairwise([(0, 0, 0), *spans, (directory, 0, 0)]):
        if start < end:
            raise Undecodable("its zip members overlap")
        if not (described and start - end in (12, 16, 20, 24)):
            yield from bytes_leaf("#padding", blob.part(end, start - end))


def _metadata(info: Entry) -> dict[str, str]:
    mtime, extra, rest = info.mtime, [], info.extra
    for tag, field in zip_directory.fields_of(info.extra):
        rest = rest[len(field) :]
        if tag == _UNIX_TIME and len(field) == 9:
            mtime += f" ({int.from_bytes(field[5:], 'little')})"
        elif tag != ZIP64:
            extra.append(field.hex())
    return {
        "mtime": mtime,
        "mode": f"{info.attributes >> 16:o}",
        "system": f"{info.system}, attributes {info.attributes & 0xFFFF:#x}",
        "method": _METHODS.get(info.method, str(info.method))
        + (", encrypted" if info.flags & _ENCRYPTED else ""),
        "extra": " ".join([*extra, rest.hex()]).strip(),
        "comment": info.comment.decode("latin-1"),
    }


def data_of(stored: Blob, info: Entry, budget: Budget) -> Blob:
    method = _METHODS.get(info.method)
    if method is None or info.flags & _ENCRYPTED:
        return stored
    data = (
        stored if method == "stored" else Blob.gather(compression.inflate(method, stored, budget))
    )
    crc = 0
    for chunk in data.chunks():
        crc = zlib.crc32(chunk, crc)
    if (crc, data.size) != (info.crc, info.size):
        raise Undecodable(f"its zip member {info.name!r} is damaged")
    return data
