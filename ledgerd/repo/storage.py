"""How a ledger's objects are stored beyond what libgit2 does: in packs, and in a journal.

A pack takes one flush to disk for many objects, and far less room. This module leaves pygit2 out,
since `run` imports it.
"""

import hashlib
import os
import shutil
import time
import zlib
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, msgpack

from ledgerd.base.progress import Progress
from ledgerd.formats.decoders.compression import zstd_module
from ledgerd.records.gitobjects import object_id
from ledgerd.system import disk
from ledgerd.system.git import NoGit, plain_environment, run_git

Written = tuple[str, bytes]
"""An object's kind and its bytes."""

_MOST_LOOSE, _MOST_PACKS = 1000, 16
_TYPE_NUMBERS = {"commit": 1, "tree": 2, "blob": 3, "delta": 7}
_LARGE_TREE, _LONGEST_CHAIN = 1 << 14, 50
_MOST_COPIED, _MOST_INSERTED = 0xFFFFFF, 127
_HOUR = 3600
_LARGE = 1 << 20
"""Such a write has many trees that are nearly the same, and too far apart for zlib to notice."""
# As long as Git itself believes that a gc which left its gc.pid is still running.
_LONGEST_GC = 12 * _HOUR


def write_pack(repository: Path, objects: Collection[Written]) -> None:
    """Add the objects as one pack, which Git checks and indexes. Raise OSError with its words."""
    pack = bytearray(b"PACK" + (2).to_bytes(4) + len(objects).to_bytes(4))
    for kind, base, data in _shortened(objects):
        byte, size = _TYPE_NUMBERS[kind] << 4 | len(data) & 15, len(data) >> 4
        while size:
            pack.append(byte | 128)
            byte, size = size & 127, size >> 7
        pack += bytes([byte]) + base
        pack += zlib.compress(data, 0 if kind == "tree" else 1)  # A tree is mostly hashes.
    pack += hashlib.sha1(pack).digest()
    words = [f"--git-dir={repository}", "-c", "core.fsync=all", "index-pack", "--stdin"]
    done = run_git(*words, env=plain_environment(), stdin=bytes(pack))
    if done.returncode:
        # Git leaves the part that it wrote, which on a full disk would keep the disk full.
        for part in repository.glob("objects/pack/tmp_*"):
            with suppress(OSError):
                if 0 < part.stat().st_size <= len(pack) and pack.startswith(part.read_bytes()):
                    part.unlink()
        raise OSError(done.complaint)
    disk.sync_path(repository / "objects/pack")


def _shortened(objects: Collection[Written]) -> Iterator[tuple[str, bytes, bytes]]:
    """Yield each object's kind in the pack, the ID of its base if it is a delta, and its bytes.

    A folder of many records is nearly the same in each commit.
    """
    base, chain = b"", 0
    for kind, data in objects:
        if kind != "tree" or len(data) < _LARGE_TREE:
            yield kind, b"", data
            continue
        short = _delta(base, data) if chain < _LONGEST_CHAIN else None
        if short:
            yield "delta", bytes.fromhex(object_id(kind, base)), short
            chain += 1
        else:
            yield kind, b"", data
            chain = 0
        base = data


def _delta(base: bytes, data: bytes) -> bytes | None:
    """Return Git's delta of `data` against `base`, or None unless they are nearly the same."""
    most = range(min(len(base), len(data)) + 1)
    head = bisect_left(most, True, key=lambda n: not data.startswith(base[:n])) - 1
    rest = most[: len(most) - head]
    tail = bisect_left(rest, True, key=lambda n: not data.endswith(base[len(base) - n :])) - 1
    new = data[head : len(data) - tail]
    if len(new) > _MOST_INSERTED or len(base) > _MOST_COPIED:
        return None
    insertion = bytes([len(new)]) + new if new else b""
    steps = _copy(0, head) + insertion + _copy(len(base) - tail, tail)
    return _number(len(base)) + _number(len(data)) + steps


def _copy(start: int, size: int) -> bytes:
    return b"\xff" + start.to_bytes(4, "little") + size.to_bytes(3, "little") if size else b""


def _number(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _number(value >> 7)


def needs_repack(repository: Path) -> bool:
    """Return whether it has many loose objects, or many packs."""
    objects = repository / "objects"
    loose = sum(1 for _ in objects.glob("[0-9a-f][0-9a-f]/*"))
    return loose > _MOST_LOOSE or len(list(objects.glob("pack/*.idx"))) > _MOST_PACKS


def seems_untidy(repository: Path) -> bool:
    """Guess from one folder in 256 whether to repack, so that it costs a run nothing."""
    return len(disk.names(repository / "objects/17")) > _MOST_LOOSE // 256


def repack(repository: Path, progress: Progress) -> None:
    """Repack if it is needed and nobody else is at it. The ledger is sound without this."""
    with suppress(OSError, NoGit), (repository / "repack.lock").open("ab") as lock:
        if disk.try_lock(lock.fileno()) and needs_repack(repository):
            with progress.working("packing the ledger"):
                repack_now(repository)


def repack_now(repository: Path) -> None:
    """Repack, or raise OSError with Git's words."""
    there = [f"--git-dir={repository}", "-c", "core.fsync=all", "-c", "pack.threads=1"]
    # Geometric, so that old packs are left alone. It drops no object, so writers need not wait.
    how = ["-d", "-f", "-q", "--geometric=2", "--no-write-bitmap-index"]
    done = run_git(*there, "repack", *how, env=plain_environment())
    # HEAD's reflog repeats main's, and libgit2 cannot be told to keep just one.
    (repository / "logs/HEAD").unlink(missing_ok=True)
    if done.returncode:
        raise OSError(done.complaint)


class Journal:
    """A spare copy of the objects that were written lately, where Git's pruning does not reach.

    `git gc --prune=now` deletes whatever was unreachable as it began, even once main has moved on
    to it, and no writer can tell whether one is at work. So each write is kept for an hour or two,
    as `recent/<hour>/<name>`. The objects themselves are flushed to disk, so these copies are not.
    """

    def __init__(self, repository: Path) -> None:
        self._folder, self._gc = repository / "recent", repository / "gc.pid"

    def add(self, objects: Collection[Written]) -> None:
        folder = self._folder / str(int(time.time() // _HOUR))
        folder.mkdir(parents=True, exist_ok=True)
        data = msgpack.encode(list(objects))
        codec, suffix = (zstd_module(), ".zst") if len(data) > _LARGE else (zlib, "")
        with disk.temporary_name(folder) as draft:
            draft.write_bytes(codec.compress(data, 1))
            draft.rename(folder / (os.urandom(8).hex() + suffix))

    def objects(self) -> Iterator[Written]:
        for folder in disk.listing(self._folder):
            yield from _objects_in(folder)

    def expire(self, restore: Callable[[Iterator[Written]], object]) -> None:
        """Drop the old copies, once `restore` has put back those that are missed."""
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
