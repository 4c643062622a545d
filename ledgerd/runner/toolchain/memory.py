"""Remembers what was worked out from files, for as long as their stamps stay the same."""

import os
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

from msgspec import DecodeError, msgpack

from ledgerd.records.ids import sha256
from ledgerd.system import disk

K = TypeVar("K")
V = TypeVar("V")

Worked = tuple[str, Iterable[str]]
"""An answer, and the files and folders that it follows from."""

# A file written this shortly before it was read could change again within one tick of its clock.
_RACY_NS = 2 * 10**9
_MOST_ANSWERS, _MOST_DIGESTS = 2000, 300_000
_AT_ONCE, _MOST_STAMPS = 5000, 50_000
_MOST_LONG, _LONG = 32, 1 << 15


class _Table(Generic[K, V]):
    """A file of entries, the newest last. Losing it costs only time."""

    def __init__(self, path: Path | None, kind: type[dict[K, V]]) -> None:
        self._path, self._kind, self._is_changed = path, kind, False

    @cached_property
    def entries(self) -> dict[K, V]:
        with suppress(OSError, DecodeError):
            if self._path:
                return msgpack.decode(self._path.read_bytes(), type=self._kind)
        return {}

    def put(self, key: K, value: V) -> None:
        self.entries.pop(key, None)
        self.entries[key], self._is_changed = value, True

    def save(self, most: int) -> None:
        if self._path and self._is_changed:
            for key in list(self.entries)[:-most]:
                del self.entries[key]
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with disk.replacing(self._path) as file:
                    file.write(msgpack.encode(self.entries))
            self._is_changed = False


class Memory:
    """What one host has worked out for one procedure. With no `folder`, nothing is saved."""

    def __init__(self, folder: Path | None = None, name: str = "") -> None:
        stem = sha256(name.encode())[:16]
        answers, digests = (folder and folder / f"{stem}.{end}" for end in ("answers", "digests"))
        self._answers = _Table(answers, dict[bytes, tuple[bytes, list[bytes], int]])
        # In a file of its own, which is large, and is read only when something has changed.
        self._digests = _Table(digests, dict[int, str])
        self._settled_ns = time.time_ns() - _RACY_NS
        self._stamps: dict[bytes, int] = {}

    def answer(self, question: str, work: Callable[[], Worked]) -> str:
        """Return what `work` would, which is called only if one of its paths has changed."""
        key = os.fsencode(question)
        known = self._answers.entries.get(key)
        with suppress(zlib.error):
            if known and self._stamp_of_all(known[1]) == known[2]:
                return os.fsdecode(known[0])
        answer, sources = work()
        paths = iter(sources)
        chunks = iter(lambda: "".join(f"{path}\0" for path in islice(paths, _AT_ONCE)), "")
        packed = [zlib.compress(os.fsencode(chunk), 1) for chunk in chunks]
        stamp = self._stamp_of_all(packed)
        if stamp is not None:
            self._answers.put(key, (os.fsencode(answer), packed, stamp))
        return answer

    def digest(self, found: os.stat_result, kind: int, work: Callable[[], str], told: str) -> str:
        """Return a file's digest of one kind: the one that is known, or `told`, or from `work`."""
        key = _stamp(found) ^ kind
        digest = self._digests.entries.get(key)
        if not digest:
            digest = told or work()
            if told or found.st_ctime_ns < self._settled_ns:
                self._digests.put(key, digest)
        return digest

    def save(self) -> None:
        answers = self._answers.entries
        long = [key for key, one in answers.items() if len(one[0]) > _LONG or one[1][1:]]
        for key in long[:-_MOST_LONG]:
            del answers[key]
        self._answers.save(_MOST_ANSWERS)
        self._digests.save(_MOST_DIGESTS)

    def _stamp_of_all(self, packed: list[bytes]) -> int | None:
        """Return one stamp for these paths, or None if any is too new to go by."""
        whole, known = 0, self._stamps
        for chunk in packed:
            if len(known) > _MOST_STAMPS:
                known.clear()
            paths = zlib.decompress(chunk).split(b"\0")[:-1]
            for path in paths:
                if path not in known:
                    try:
                        found = disk.status(path)
                    except OSError:
                        known[path] = 0
                        continue
                    if found.st_ctime_ns >= self._settled_ns:
                        return None
                    known[path] = _stamp(found)
            whole = hash((whole, *map(known.__getitem__, paths)))
        return whole


def _stamp(found: os.stat_result) -> int:
    # Python's hash of numbers is the same in every process.
    return hash((found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
