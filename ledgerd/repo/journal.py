"""A spare copy of the objects that were written lately, where Git's pruning does not reach.

`git gc --prune=now` deletes whatever was unreachable as it began, even once main has moved on to
it, and no writer can tell whether one is at work. So each write is also kept for an hour or two,
as `recent/<hour>/<name>`. The objects themselves are flushed to disk, so these copies are not.
"""

import os
import shutil
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, msgpack

from ledgerd.outputs.decoders.compression import zstd_module
from ledgerd.system import disk

Written = tuple[str, bytes]
"""An object's kind and its bytes."""
_HOUR = 3600
_LARGE = 1 << 20
"""Then it has many trees that are nearly the same, and too far apart for zlib to notice."""
# As long as Git itself believes that a gc which left its gc.pid is still running.
_LONGEST_GC = 12 * _HOUR


class Journal:
    def __init__(self, repository: Path) -> None:
        self._folder, self._gc = repository / "recent", repository / "gc.pid"

    def add(self, objects: Collection[Written]) -> None:
        (folder := self._folder / str(int(time.time() // _HOUR))).mkdir(parents=True, exist_ok=True)
        with disk.temporary_name(folder) as draft:
            is_large = len(data := msgpack.encode(list(objects))) > _LARGE
            draft.write_bytes(
                zstd_module().compress(data, 1) if is_large else zlib.compress(data, 1)
            )
            draft.rename(folder / (os.urandom(8).hex() + (".zst" if is_large else "")))

    def objects(self) -> Iterator[Written]:
        for folder in disk.listing(self._folder):
            yield from _objects_in(folder)

    def expire(self, restore: Callable[[Iterator[Written]], object]) -> None:
        """Drops the old copies, once `restore` has put back those that are missed."""
        with suppress(FileNotFoundError):
            if time.time() - self._gc.stat().st_mtime < _LONGEST_GC:
                return
        hour = time.time() // _HOUR
        for folder in disk.listing(self._folder):
            if folder.name.isdecimal() and abs(hour - int(folder.name)) > 1:
                restore(_objects_in(folder))
                shutil.rmtree(folder, ignore_errors=True)


def _objects_in(folder: Path) -> Iterator[Written]:
    for file in disk.listing(folder):
        zstd = zstd_module()
        with suppress(FileNotFoundError, zlib.error, zstd.ZstdError, DecodeError):
            data = (zstd if file.suffix else zlib).decompress(file.read_bytes())
            yield from msgpack.decode(data, type=list[Written])
