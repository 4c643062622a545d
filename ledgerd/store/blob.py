"""Blob: bytes that may be too many for memory, and are read a piece at a time."""

import errno
import hashlib
import io
import os
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from ledgerd.system import disk

CHUNK = 1 << 20
_IN_MEMORY = 8 << 20
_PAGE = 1 << 14
_HOLE = bytes(1 << 16)


class Blob:
    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read = read
        self.size = size

    @classmethod
    def of(cls, source: bytes | Path) -> "Blob":
        """Return a blob of these bytes, or of this file. Raise OSError if it cannot be opened."""
        if isinstance(source, bytes):
            return cls(lambda at, size: source[at : at + size], len(source))
        with source.open("rb") as file:
            first = os.fstat(file.fileno())

        # Opened for each read: a folder may have more files than a process has descriptors.
        def read(at: int, size: int) -> bytes:
            descriptor = disk.open_file(source, os.O_RDONLY)
            try:
                if not os.path.samestat(os.fstat(descriptor), first):
                    raise OSError(errno.ESTALE, "it was replaced while it was read", str(source))
                return disk.read_at(descriptor, size, at)
            finally:
                os.close(descriptor)

        return cls(partial(_paged, read), first.st_size)

    @classmethod
    def gather(cls, chunks: Iterable[bytes]) -> "Blob":
        """Collect chunks in memory if they are few, and else in a temporary file with no name."""
        rest, first = iter(chunks), bytearray()
        while len(first) <= _IN_MEMORY:
            chunk = next(rest, None)
            if chunk is None:
                return cls.of(bytes(first))
            first += chunk
        with tempfile.TemporaryFile() as file:
            file.writelines(chain([first], rest))
            file.flush()
            own = os.dup(file.fileno())
        blob = cls(lambda at, size: disk.read_at(own, size, at), os.fstat(own).st_size)
        weakref.finalize(blob, os.close, own)
        return blob

    def read(self, at: int = 0, size: int | None = None) -> bytes:
        left = self.size - at
        return self._read(at, left if size is None else min(size, left)) if left > 0 else b""

    def part(self, start: int, size: int | None = None) -> "Blob":
        """Return a view of a stretch, which is cut short where the bytes end."""
        left = max(0, self.size - start)
        length = left if size is None else min(size, left)
        return Blob(lambda at, n: self.read(start + at, n), length)

    def chunks(self) -> Iterator[bytes]:
        return (self.read(at, CHUNK) for at in range(0, self.size, CHUNK))

    def holds(self, wanted: Collection[bytes], apart_from: Collection[bytes] = ()) -> bool:
        """Return whether any of these is in it. A find within one of `apart_from` may not count."""
        overlap, before = max([1, *map(len, wanted)]), b""
        for chunk in self.chunks():
            text = before + chunk
            for one in apart_from:
                text = text.replace(one, b"\0")
            if any(one in text for one in wanted):
                return True
            before = text[-overlap:]
        return False

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_BlobFile(self), 1 << 16)

    def save(self, path: Path) -> None:
        """Write it to a new file, in which a long stretch of zeros becomes a hole."""
        with path.open("xb") as file:
            for chunk in self.chunks():
                for at in range(0, len(chunk), len(_HOLE)):
                    part = chunk[at : at + len(_HOLE)]
                    if part == _HOLE:
                        file.seek(len(part), os.SEEK_CUR)
                    else:
                        file.write(part)
            file.truncate()

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()


def _paged(read: Callable[[int, int], bytes], at: int, size: int) -> bytes:
    """Read through a cache: decoders take a few bytes at a time, and each read opens the file."""
    number, start = divmod(at, _PAGE)
    return _page(read, number)[start : start + size] if start + size < _PAGE else read(at, size)


@lru_cache(maxsize=4)
def _page(read: Callable[[int, int], bytes], number: int) -> bytes:
    return read(number * _PAGE, _PAGE)


class _BlobFile(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._blob, self._at = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = offset + (0, self._at, self._blob.size)[whence]
        if at < 0:
            raise OSError("a seek to before the start")
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        data = self._blob.read(self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
