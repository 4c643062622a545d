"""zip, and so wheels, jars, npz and office files. No member is written under its name.

The directory is not read with `zipfile`, which refuses more with each Python.
"""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

from ledgerd.formats.decoders import archives
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.decoders.compression import inflate
from ledgerd.formats.nodes import META, Child, Node, Undecodable, bytes_leaf
from ledgerd.formats.sets import Budget, Limits
from ledgerd.store.blob import Blob

_END, _END_SIZE, _END_REACH = b"PK\5\6", 22, 22 + 0x10000
_ZIP64 = 0x0001
_LOCATOR_SIZE, _END64_SIZE = 20, 56
_ENTRY = struct.Struct("<4sxBBxHHHHIIIHHH4xII")
_UTF8_NAME, _NEWEST_VERSION, _TOO_LARGE = 0x800, 63, 0xFFFFFFFF

_METHODS = {0: "stored", 8: "deflate", 12: "bzip2"}
_ENCRYPTED, _HAS_DESCRIPTOR = 1, 8
_UNIX_TIME = 0x5455
# Sizes, times, and the padding of Android, PyTorch and the Open Packaging Conventions.
_NO_LOCAL_DATA = (_ZIP64, _UNIX_TIME, 0xD935, 0x4246, 0xA220)


class ZipEntry(NamedTuple):
    name: str
    raw_name: bytes
    system: int
    flags: int
    method: int
    mtime: str
    crc: int
    attributes: int
    extra: bytes
    comment: bytes
    size: int
    stored_size: int
    header_at: int


class ZipDirectory(NamedTuple):
    at: int
    entries: list[ZipEntry]
    comment: bytes


def read_directory(blob: Blob, limits: Limits) -> ZipDirectory:
    """Return the zip's directory. Raise ValueError or struct.error if it is damaged."""
    end, comment = _end_record(blob)
    size, stated_at = struct.unpack("<II", blob.read(end + 12, 8))
    large = _end64_record(blob, end)
    if large:
        end -= _LOCATOR_SIZE + _END64_SIZE
        size, stated_at = struct.unpack("<QQ", large[-16:])
    at = end - size
    if at < 0:
        raise ValueError
    limits.check_members(_count(blob.part(at, size), limits.MEMBERS + 1))
    # Whatever was put in front, such as a launcher, moves every member.
    return ZipDirectory(at, list(_entries(blob.read(at, size), at - stated_at)), comment)


def _count(directory: Blob, most: int) -> int:
    """Count the entries before any is in memory. Stop at damage, which `_entries` then finds."""
    number = 0
    with directory.open() as file:
        while number < most:
            entry = file.read(_ENTRY.size)
            if not entry.startswith(b"PK\1\2"):
                break
            file.seek(sum(struct.unpack_from("<3H", entry, 28)), os.SEEK_CUR)
            number += 1
    return number


def _fields_of(extra: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the tag of each extra field, and the whole of the field."""
    at = 0
    while len(extra) - at >= 4:
        tag, size = struct.unpack_from("<HH", extra, at)
        end = at + 4 + size
        if end > len(extra):
            raise ValueError
        yield tag, extra[at:end]
        at = end


def _end_record(blob: Blob) -> tuple[int, bytes]:
    start = max(0, blob.size - _END_REACH)
    tail = blob.read(start)
    is_last = tail[-_END_SIZE:].startswith(_END) and tail.endswith(b"\0\0")
    at = len(tail) - _END_SIZE if is_last else tail.rfind(_END)
    if not 0 <= at <= len(tail) - _END_SIZE:
        raise ValueError
    length = int.from_bytes(tail[at + _END_SIZE - 2 : at + _END_SIZE], "little")
    return start + at, tail[at + _END_SIZE :][:length]


def _end64_record(blob: Blob, end: int) -> bytes | None:
    if end < _LOCATOR_SIZE:
        return None
    magic, disk, disks = struct.unpack("<4sI8xI", blob.read(end - _LOCATOR_SIZE, _LOCATOR_SIZE))
    if magic != b"PK\6\7":
        return None
    at = end - _LOCATOR_SIZE - _END64_SIZE
    if disk or disks > 1 or at < 0:
        raise ValueError
    return blob.read(at, _END64_SIZE) if blob.read(at, 4) == b"PK\6\6" else None


def _entries(data: bytes, shift: int) -> Iterator[ZipEntry]:
    at = 0
    while at < len(data):
        magic, system, version, flags, method, time, date, crc, *rest = _ENTRY.unpack_from(data, at)
        stored_size, size, *lengths, attributes, header_at = rest
        if magic != b"PK\1\2" or version > _NEWEST_VERSION:
            raise ValueError
        cuts = [*accumulate(lengths, initial=at + _ENTRY.size)]
        raw_name, extra, comment = (data[start:end] for start, end in pairwise(cuts))
        at = cuts[-1]
        name = raw_name.decode("utf-8" if flags & _UTF8_NAME else "cp437")
        size, stored_size, header_at = _widened([size, stored_size, header_at], extra)
        about = (system, flags, method, _spelled(date, time), crc, attributes, extra, comment)
        yield ZipEntry(name, raw_name, *about, size, stored_size, header_at + shift)


def _widened(numbers: list[int], extra: bytes) -> list[int]:
    """Return the numbers, taking each that was too large for its place from the zip64 field."""
    for field in (field for tag, field in _fields_of(extra) if tag == _ZIP64):
        at = 4
        for place, number in enumerate(numbers):
            if number == _TOO_LARGE or (place, number) == (0, 2**64 - 1):
                (numbers[place],), at = struct.unpack_from("<Q", field, at), at + 8
    return numbers


def _spelled(date: int, time: int) -> str:
    day = f"{1980 + (date >> 9)}-{date >> 5 & 15:02}-{date & 31:02}"
    return f"{day} {time >> 11:02}:{time >> 5 & 63:02}:{(time & 31) * 2:02}"


def decode(blob: Blob, request: DecodeRequest, version: int = 1) -> Node:
    try:
        directory = read_directory(blob, request.budget.limits)
        infos = directory.entries
        starts = [data_start(blob, info) for info in infos]
    except (ValueError, struct.error) as error:
        raise Undecodable("it is a damaged zip") from error

    def make(number: int) -> Node:
        info = infos[number]
        stored = blob.part(starts[number], info.stored_size)
        data = partial(data_of, stored, info, request.budget) if info.stored_size else None
        local = {"local": _only_local(blob, info, starts[number])} if version > 2 else {}
        return archives.member_node(_metadata(info) | local, data)

    rest = outside_members(blob, directory, starts)
    return archives.archive_node("zip", [info.name for info in infos], make, rest)


def outside_members(blob: Blob, directory: ZipDirectory, starts: Sequence[int] = ()) -> list[Child]:
    """Return the zip's comment, and the bytes before, between and after its members."""
    _, infos, comment = directory
    rest = [("#comment", Node(META, comment.decode("latin-1")))] if comment else []
    rest += _between(blob, infos, starts or [data_start(blob, one) for one in infos], directory.at)
    at = max(0, blob.size - _END_REACH)
    tail = blob.read(at)
    end = tail.rfind(_END) + _END_SIZE + len(comment)
    return rest + bytes_leaf("#trailing", blob.part(at + end))


def _only_local(blob: Blob, info: ZipEntry, start: int) -> str:
    """Return the extra fields that only a member's own header has, such as an access list."""
    at = info.header_at + 30 + len(info.raw_name)
    rest, own = blob.read(at, start - at), []
    with suppress(ValueError):
        for tag, field in _fields_of(rest):
            rest = rest[len(field) :]
            if tag not in _NO_LOCAL_DATA and any(field) and field not in info.extra:
                own.append(field)
    return b"".join([*own, rest.rstrip(b"\0")]).hex()


def data_start(blob: Blob, info: ZipEntry) -> int:
    header = blob.read(max(0, info.header_at), 30)
    magic, name, extra = struct.unpack("<4s22xHH", header)
    named = blob.read(info.header_at + 30, name)
    if magic != b"PK\3\4" or named != info.raw_name:
        raise ValueError
    return int(info.header_at + 30 + name + extra)


def _between(
    blob: Blob, infos: list[ZipEntry], starts: Sequence[int], directory: int
) -> Iterator[Child]:
    """Yield the bytes that belong to no member, such as a launcher or an APK's signature."""
    spans = sorted(
        (info.header_at, start + info.stored_size, info.flags & _HAS_DESCRIPTOR)
        for info, start in zip(infos, starts, strict=True)
    )
    for (_, end, described), (start, _, _) in pairwise([(0, 0, 0), *spans, (directory, 0, 0)]):
        if start < end:
            raise Undecodable("its zip members overlap")
        if not (described and start - end in (12, 16, 20, 24)):
            yield from bytes_leaf("#padding", blob.part(end, start - end))


def _metadata(info: ZipEntry) -> dict[str, str]:
    mtime, extra, rest = info.mtime, [], info.extra
    for tag, field in _fields_of(info.extra):
        rest = rest[len(field) :]
        if tag == _UNIX_TIME and len(field) == 9:
            mtime += f" ({int.from_bytes(field[5:], 'little')})"
        elif tag != _ZIP64:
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


def data_of(stored: Blob, info: ZipEntry, budget: Budget) -> Blob:
    """Return a member's data, or its stored bytes if those cannot be read. Check its CRC."""
    method = _METHODS.get(info.method)
    if method is None or info.flags & _ENCRYPTED:
        return stored
    data = stored if method == "stored" else Blob.gather(inflate(method, stored, budget))
    crc = 0
    for chunk in data.chunks():
        crc = zlib.crc32(chunk, crc)
    if (crc, data.size) != (info.crc, info.size):
        raise Undecodable(f"its zip member {info.name!r} is damaged")
    return data
