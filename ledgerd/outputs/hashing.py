"""The SHA-256 of files on disk, which may be very many or very large."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

LARGE = 4 << 20
"""Worth a thread."""

_FIRST, _BUFFER, _MOST_THREADS = 1 << 15, 1 << 18, 8


class Hashed(NamedTuple):
    sha256: str
    size: int
    content: bytes | None
    """Of a small file."""


def hash_file(path: str | os.PathLike[str]) -> Hashed:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        digest = hashlib.sha256(first := os.read(descriptor, _FIRST))
        if not (more := os.read(descriptor, 1)):
            return Hashed(digest.hexdigest(), len(first), first)
        digest.update(more)
        size, buffer = len(first) + 1, memoryview(bytearray(_BUFFER))
        while length := os.readv(descriptor, [buffer]):
            digest.update(buffer[:length])
            size += length
        return Hashed(digest.hexdigest(), size, None)
    finally:
        os.close(descriptor)


def hash_together(paths: Sequence[str]) -> dict[str, Hashed]:
    """On several threads. A file that cannot be read, or is alone, is left to the caller."""
    done: dict[str, Hashed] = {}

    def work(path: str) -> None:
        with suppress(OSError):
            done[path] = hash_file(path)

    if len(paths) > 1:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as pool:
            list(pool.map(work, paths))
    return done
