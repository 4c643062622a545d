"""The directory of a zip, version 1. Not `zipfile`, which refuses more with each Python.

Raises ValueError or struct.error for one that is damaged.
"""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ledgerd.outputs.decoders.limits import Limits
from ledgerd.store.blob import Blob

END, END_SIZE, END_REACH = b"PK\5\6", 22, 22 + 0x10000
ZIP64 = 0x0001
_LOCATOR_SIZE, _END64_SIZE = 20, 56
_ENTRY = struct.Struct("<4sxBBxHHHHIIIHHH4xII")
_UTF8_NAME, _NEWEST_VERSION, _TOO_LARGE = 0x800, 63, 0xFFFFFFFF


class Entry(NamedTuple):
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


class Directory(NamedTuple):
    at: int
    entries: list[Entry]
    comment: bytes


def read(blob: Blob, limits: Limits) -> Directory:
    end, comment = _end_record(blob)
    size, stated_at = struct.unpack("<II", blob.read(end + 12, 8))
    if large := _end64_record(blob, end):
        end -= _LOCATOR_SIZE + _END64_SIZE
        size, stated_at = struct.unpack("<QQ", large[-16:])
    if (at := end - size) < 0:
        raise ValueError
    limits.check_members(_count(blob.part(at, size), limits.MEMBERS + 1))
    # Whatever was put in front, such as a launcher, moves every member.
    return Directory(at, list(_entries(blob.read(at, size), at - stated_at)), comment)


def _count(directory: Blob, most: int) -> int:
    """Before any entry is in memory. It stops at damage, which `_entries` then finds."""
    number = 0
    with directory.open() as file:
        while number < most and (entry := file.read(_ENTRY.size)).startswith(b"PK\1\2"):
            file.seek(sum(struct.unpack_from("<3H", entry, 28)), os.SEEK_CUR)
            number += 1
    return number


def fields_of(extra: bytes) -> Iterator[tuple[int, bytes]]:
    """The tag of each field, and the whole of it."""
    at = 0
    while len(extra) - at >= 4:
        tag, size = struct.unpack_from("<HH", extra, at)
        if (end := at + 4 + size) > len(extra):
            raise ValueError
        yield tag, extra[at:end]
        at = end


def _end_record(blob: Blob) -> tuple[int, bytes]:
    tail = blob.read(start := max(0, blob.size - END_REACH))
    is_last = tail[-END_SIZE:].startswith(END) and tail.endswith(b"\0\0")
    at = len(tail) - END_SIZE if is_last else tail.rfind(END)
    if not 0 <= at <= len(tail) - END_SIZE:
        raise ValueError
    length = int.from_bytes(tail[at + END_SIZE - 2 : at + END_SIZE], "little")
    return start + at, tail[at + END_SIZE :][:length]


def _end64_record(blob: Blob, end: int) -> bytes | None:
    if end < _LOCATOR_SIZE:
        return None
    magic, disk, disks = struct.unpack("<4sI8xI", blob.read(end - _LOCATOR_SIZE, _LOCATOR_SIZE))
    if magic != b"PK\6\7":
        return None
    if disk or disks > 1 or (at := end - _LOCATOR_SIZE - _END64_SIZE) < 0:
        raise ValueError
    return record if (record := blob.read(at, _END64_SIZE)).startswith(b"PK\6\6") else None


def _entries(data: bytes, shift: int) -> Iterator[Entry]:
    at = 0
    while at < len(data):
        magic, system, version, flags, method, time, date, crc, *rest = _ENTRY.unpack_from(data, at)
        stored_size, size, *lengths, attributes, header_at = rest
        if magic != b"PK\1\2" or version > _NEWEST_VERSION:
            raise ValueError
        at += _ENTRY.size
        raw_name, extra, comment = [data[at : (at := at + length)] for length in lengths]
        name = raw_name.decode("utf-8" if flags & _UTF8_NAME else "cp437")
        size, stored_size, header_at = _widened([size, stored_size, header_at], extra)
        about = (system, flags, method, _spelled(date, time), crc, attributes, extra, comment)
        yield Entry(name, raw_name, *about, size, stored_size, header_at + shift)


def _widened(numbers: list[int], extra: bytes) -> list[int]:
    """Each that is too large for its own place is in the zip64 field."""
    for field in (field for tag, field in fields_of(extra) if tag == ZIP64):
        at = 4
        for place, number in enumerate(numbers):
            if number == _TOO_LARGE or (place, number) == (0, 2**64 - 1):
                (numbers[place],), at = struct.unpack_from("<Q", field, at), at + 8
    return numbers


def _spelled(date: int, time: int) -> str:
    day = f"{1980 + (date >> 9)}-{date >> 5 & 15:02}-{date & 31:02}"
    return f"{day} {time >> 11:02}:{time >> 5 & 63:02}:{(time & 31) * 2:02}"
