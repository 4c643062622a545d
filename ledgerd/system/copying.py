"""Copies a file as cheaply as its file system allows. The standard library fills in every hole."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_FICLONE = 0x40049409
_WORTH_CLONING, _CHUNK = 1 << 16, 1 << 20


def copy_into(source: str | Path, target: int) -> None:
    """`target` is the descriptor of an empty file. A clone shares blocks until they change."""
    with open(source, "rb", buffering=0) as file:
        found = os.fstat(origin := file.fileno())
        if found.st_size >= _WORTH_CLONING:
            with suppress(OSError):
                fcntl.ioctl(target, _FICLONE, origin)
                return
        is_sparse = found.st_blocks * 512 < found.st_size
        for start, end in _data(origin) if is_sparse else [(0, found.st_size)]:
            while start < end and (chunk := os.pread(origin, min(_CHUNK, end - start), start)):
                start += os.pwrite(target, chunk, start)
        if is_sparse:
            os.ftruncate(target, found.st_size)


def _data(descriptor: int) -> Iterator[tuple[int, int]]:
    end = 0
    while True:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Only a hole is left.
                return
            raise
        yield start, (end := os.lseek(descriptor, start, os.SEEK_HOLE))
