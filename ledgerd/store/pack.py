"""Many small kept files in one, since making each and flushing it costs more than the run.

    the bytes of each member, one after another
    for each, in the order of their hashes: SHA-256 (32 bytes), offset (8) and size (4)
    how many there are (8), and "ledgerd pack 1\\n"

Numbers are big-endian. A pack never changes. One that is damaged has no members, or wrong ones,
which their hashes show.
"""

import os
import struct
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from ledgerd.store.blob import Blob

SUFFIX = ".pack"
LARGEST = 1 << 15
"""Of a member."""

_ENTRY, _END = struct.Struct(">32sQI"), struct.Struct(">Q15s")
_MAGIC = b"ledgerd pack 1\n"


def write(file: BinaryIO, members: Iterable[tuple[str, bytes]]) -> None:
    entries, at = [], 0
    for digest, data in members:
        entries.append(_ENTRY.pack(bytes.fromhex(digest), at, len(data)))
        at += file.write(data)
    file.write(b"".join(sorted(entries)) + _END.pack(len(entries), _MAGIC))


class Pack:
    """Raises OSError."""

    def __init__(self, path: Path) -> None:
        self.path, self._blob = path, Blob.of(path)
        end = max(0, self._blob.size - _END.size)
        count, magic = _END.unpack(self._blob.read(end).ljust(_END.size))
        self._count: int = count if magic == _MAGIC and count * _ENTRY.size <= end else 0
        self._index = self._blob.part(end - self._count * _ENTRY.size, self._count * _ENTRY.size)
        self._hits = 0

    @cached_property
    def places(self) -> dict[str, tuple[int, int]]:
        entries = _ENTRY.iter_unpack(self._index.read())
        return {digest.hex(): (at, size) for digest, at, size in entries}

    def read(self, digest: str) -> bytes | None:
        """Not checked against its hash."""
        # The whole index is read only for a caller that keeps coming back.
        place = self.places.get(digest) if self._hits > 16 else self._search(bytes.fromhex(digest))
        self._hits += place is not None
        return self._blob.read(place[0], min(place[1], LARGEST)) if place else None

    def touch(self) -> None:
        os.utime(self.path)

    def _search(self, digest: bytes) -> tuple[int, int] | None:
        def entry(number: int) -> bytes:
            return self._index.read(number * _ENTRY.size, _ENTRY.size)

        found = entry(bisect_left(range(self._count), digest, key=entry))
        return _ENTRY.unpack(found)[1:] if found.startswith(digest) else None
