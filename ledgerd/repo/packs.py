"""Writes many objects as one pack, which takes one flush to disk instead of one for each."""

import hashlib
import os
import subprocess
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ledgerd import disk

_TYPE_NUMBERS = {"commit": 1, "tree": 2, "blob": 3}


def write_pack(repository: Path, objects: Collection[tuple[str, bytes]]) -> bool:
    """False if it could not. Git checks the pack and writes its index."""
    pack = bytearray(b"PACK" + (2).to_bytes(4) + len(objects).to_bytes(4))
    for kind, data in objects:
        byte, size = _TYPE_NUMBERS[kind] << 4 | len(data) & 15, len(data) >> 4
        while size:
            pack.append(byte | 128)
            byte, size = size & 127, size >> 7
        pack.append(byte)
        pack += zlib.compress(data, 1)
    pack += hashlib.sha1(pack).digest()
    words = ["git", f"--git-dir={repository}", "-c", "core.fsync=all", "index-pack", "--stdin"]
    try:
        done = subprocess.run(
            words, input=pack, env=plain_environment(), capture_output=True, check=False
        )
    except OSError:
        return False
    if done.returncode:
        # Git leaves the part that it wrote, which on a full disk would keep the disk full.
        for part in repository.glob("objects/pack/tmp_*"):
            with suppress(OSError):
                if 0 < part.stat().st_size <= len(pack) and pack.startswith(part.read_bytes()):
                    part.unlink()
        return False
    disk.sync_folder(repository / "objects/pack")
    return True


def plain_environment() -> dict[str, str]:
    """Without the variables by which a hook's Git would send objects to another repository."""
    return {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
