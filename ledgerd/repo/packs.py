"""Packs, which take one flush to disk for many objects, and far less room."""

import hashlib
import os
import subprocess
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ledgerd.base.progress import Progress
from ledgerd.system import disk

_MOST_LOOSE, _MOST_PACKS = 1000, 16
_TYPE_NUMBERS = {"commit": 1, "tree": 2, "blob": 3, "delta": 7}
_LARGE_TREE, _LONGEST_CHAIN = 1 << 14, 50


def write_pack(repository: Path, objects: Collection[tuple[str, bytes]]) -> None:
    """Git checks the pack and writes its index. Raises OSError with what Git said."""
    pack = bytearray(b"PACK" + (2).to_bytes(4) + len(objects).to_bytes(4))
    for kind, base, data in _shortened(objects):
        byte, size = _TYPE_NUMBERS[kind] << 4 | len(data) & 15, len(data) >> 4
        while size:
            pack.append(byte | 128)
            byte, size = size & 127, size >> 7
        pack += bytes([byte]) + base
        pack += zlib.compress(data, 0 if kind == "tree" else 1)  # A tree is mostly hashes.
    pack += hashlib.sha1(pack).digest()
    words = ["git", f"--git-dir={repository}", "-c", "core.fsync=all", "index-pack", "--stdin"]
    done = subprocess.run(words, input=pack, env=plain_environment(), capture_output=True)
    if done.returncode:
        # Git leaves the part that it wrote, which on a full disk would keep the disk full.
        for part in repository.glob("objects/pack/tmp_*"):
            with suppress(OSError):
                if 0 < part.stat().st_size <= len(pack) and pack.startswith(part.read_bytes()):
                    part.unlink()
        raise OSError(os.fsdecode(done.stderr).strip() or f"git ended with {done.returncode}")
    disk.sync_folder(repository / "objects/pack")


def _shortened(objects: Collection[tuple[str, bytes]]) -> Iterator[tuple[str, bytes, bytes]]:
    """A folder of many records is nearly the same in each commit. A delta names its base."""
    from ledgerd.records.gitobjects import object_id
    from ledgerd.repo.deltas import delta

    base, chain = b"", 0
    for kind, data in objects:
        if kind != "tree" or len(data) < _LARGE_TREE:
            yield kind, b"", data
            continue
        if chain < _LONGEST_CHAIN and (short := delta(base, data)):
            yield "delta", bytes.fromhex(object_id(kind, base)), short
            chain += 1
        else:
            yield kind, b"", data
            chain = 0
        base = data


def repack_command(repository: Path) -> list[str] | None:
    """None while there is no need."""
    objects = repository / "objects"
    loose = sum(1 for _ in objects.glob("[0-9a-f][0-9a-f]/*"))
    if loose <= _MOST_LOOSE and len(list(objects.glob("pack/*.idx"))) <= _MOST_PACKS:
        return None
    git = ["git", f"--git-dir={repository}", "-c", "core.fsync=all", "-c", "pack.threads=1"]
    # Geometric, so that old packs are left alone. It drops no object, so writers need not wait.
    return [*git, "repack", "-d", "-f", "-q", "--geometric=2", "--no-write-bitmap-index"]


def seems_untidy(repository: Path) -> bool:
    """From one folder in 256, so that it costs a run nothing."""
    return len(disk.names(repository / "objects/17")) > _MOST_LOOSE // 256


def repack(repository: Path, progress: Progress) -> None:
    """If it is needed and nobody else is at it. The ledger is sound without this."""
    with suppress(OSError), (repository / "repack.lock").open("ab") as lock:
        if disk.try_lock(lock.fileno()) and (words := repack_command(repository)):
            with progress.working("packing the ledger"):
                subprocess.run(words, env=plain_environment(), capture_output=True)
            drop_spare_log(repository)


def drop_spare_log(repository: Path) -> None:
    """HEAD's reflog repeats main's, line for line, and libgit2 cannot be told to keep just one."""
    (repository / "logs/HEAD").unlink(missing_ok=True)


def plain_environment() -> dict[str, str]:
    """Without the variables by which a hook's Git would send objects to another repository."""
    return {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
