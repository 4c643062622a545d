"""Output bytes, stored by their SHA-256 outside Git's history.

Many small files go in one pack, since making each and flushing it costs more than the run:

    the bytes of each member, one after another
    for each, in the order of their hashes: SHA-256 (32 bytes), offset (8) and size (4)
    how many there are (8), and "ledgerd pack 1\\n"

Numbers are big-endian. A pack never changes. One that is damaged has no members, or wrong ones,
which their hashes show.
"""

import os
import re
import struct
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from ledgerd.records.ids import sha256
from ledgerd.store.blob import Blob
from ledgerd.system import CAN_LINK, NAME, disk
from ledgerd.system.files import BadFile, hash_file, require_holdable

MANY = 256
_RECENT_PACKS = 4
_LARGEST_PACKED = 1 << 15
_ENTRY, _END = struct.Struct(">32sQI"), struct.Struct(">Q15s")
_MAGIC = b"ledgerd pack 1\n"
_NOT_THERE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)


class NotKept(Exception):
    """The bytes with this hash are not on this host."""


Fetch = Callable[[str], Blob]
"""A SHA-256 to its bytes. Raises NotKept."""


class Kept:
    """This host's kept bytes. Every read is checked, so a damaged file counts as not kept.

    With a `shared` folder, bytes go there. While that is away they go to the ledger's own. The file
    `hold` there lists what this copy of the ledger has added, so that no other's `gc` removes it.
    """

    trouble: str | None = None
    """Why bytes that are elsewhere could not be had."""

    def __init__(self, own: Path, shared: Path | None = None, hold: Path | None = None) -> None:
        self.own, self.shared, self.hold = own, shared, hold
        self._added: set[Path] = set()
        self._packs: dict[Path, KeptPack] = {}

    def fetch(self, digest: str) -> Blob:
        """Return the bytes with this hash. Raise NotKept if they are not to be had."""
        found = self._find(digest)
        if found:
            return found
        raise NotKept(digest)

    def has(self, digest: str) -> bool:
        return self._find(digest) is not None

    def path_of(self, digest: str) -> Path | None:
        """Return this host's file of that name, unchecked, or None. A packed one is written out."""
        for path in self._paths(digest):
            if os.path.isfile(path):
                return path
        data = self._packed(digest)
        if data is None:
            return None
        path = self.own / digest[:2] / digest
        with self._writing(path) as file:
            file.write(data)
        return path

    def prefetch(self, digests: Iterable[str]) -> None:
        """Get ready to read all of these, if they are elsewhere."""

    def note_held(self, digests: Iterable[str]) -> None:
        """Note in the shared folder that this copy of the ledger wants these bytes."""
        if self.hold:
            self.hold.parent.mkdir(exist_ok=True)
            with self.hold.open("a", newline="") as file:
                file.writelines(f"{digest}\n" for digest in digests)

    def add(self, digest: str, source: str | Path | bytes) -> None:
        """Keep a file or bytes. It is durable after `sync`, which is cheapest done once."""
        if self.shared:
            with suppress(OSError):
                self.note_held([digest])
                self._put(source, self.shared / digest[:2] / digest)
                return
        self._put(source, self.own / digest[:2] / digest)

    def add_as_pack(self, sources: Mapping[str, str | bytes]) -> set[str]:
        """Keep the small ones in a pack, if they are many. Return those that are then kept."""
        if len(sources) <= MANY or self.shared:
            return set()
        small = [digest for digest, source in sources.items() if _size(source) <= _LARGEST_PACKED]
        lacking = set(small)
        for one in self.packs()[:_RECENT_PACKS]:
            with suppress(*_NOT_THERE):
                there = (digest for digest in one.places if digest in lacking)
                whole = {digest for digest in there if sha256(one.read(digest) or b"") == digest}
                if whole:
                    os.utime(one.path)
                    self._added.add(one.path)
                    lacking -= whole
        if len(lacking) <= MANY:
            return set(small) - lacking
        target = self.own / "packs" / f"{sha256(''.join(sorted(lacking)).encode())}.pack"
        with self._writing(target) as file:
            _write_pack(file, {digest: sources[digest] for digest in small if digest in lacking})
        self._added.add(target)
        self._packs.pop(target, None)
        return set(small)

    def packs(self) -> list["KeptPack"]:
        """Return the packs, with those that were last written or used first."""
        folder, dated = self.own / "packs", []
        for path in disk.listing(folder) if folder.is_dir() else ():
            with suppress(*_NOT_THERE):
                dated.append((-path.stat().st_mtime, path, self._packs.get(path) or KeptPack(path)))
        self._packs = {path: one for _, path, one in sorted(dated)}
        return [*self._packs.values()]

    def add_bytes(self, data: bytes) -> str:
        digest = sha256(data)
        self.add(digest, data)
        return digest

    def sync(self) -> None:
        """Make all that was added durable."""
        files, self._added = self._added, set()
        # One flush of everything beats one for each of thousands of files.
        if not (len(files) > MANY and disk.sync_everything()):
            for path in (*files, *{folder for file in files for folder in file.parents[:3]}):
                disk.sync_path(path)

    def files(self) -> Iterator[Path]:
        for folder in self._folders():
            yield from (p for p in folder.glob("??/*") if is_name(p.name))

    def drafts(self) -> Iterator[Path]:
        """Yield the copies that are being written, or whose writer was killed."""
        for folder in self._folders():
            yield from folder.glob("??/.*.tmp")
        yield from self.own.glob("packs/.*.tmp")

    def _put(self, source: str | Path | bytes, target: Path) -> None:
        if not _touch(target):
            with self._writing(target) as file:
                if isinstance(source, bytes):
                    file.write(source)
                else:
                    disk.copy_into(source, file.fileno())
        self._added.add(target)

    @contextmanager
    def _writing(self, target: Path) -> Iterator[BinaryIO]:
        if not target.parent.is_dir():
            # A shared folder that is not there is not mounted, and must not be made.
            target.parent.mkdir(parents=target.is_relative_to(self.own), exist_ok=True)
        with disk.replacing(target) as file:
            disk.try_lock(file.fileno())  # Or `gc` would take it for a killed run's.
            yield file

    def _folders(self) -> list[Path]:
        return [self.shared, self.own] if self.shared else [self.own]

    def _paths(self, digest: str) -> list[Path]:
        return [folder / digest[:2] / digest for folder in self._folders() if is_name(digest)]

    def _find(self, digest: str) -> Blob | None:
        for path in self._paths(digest):
            with suppress(*_NOT_THERE):
                blob = Blob.of(path)
                if blob.sha256 == digest:
                    return blob
        data = self._packed(digest)
        return None if data is None else Blob.of(data)

    def _packed(self, digest: str) -> bytes | None:
        if not is_name(digest):
            return None
        # The folder is listed again only if those that are known do not have it.
        for listing in (self._packs.values, self.packs):
            for one in listing():
                with suppress(OSError):
                    data = one.read(digest)
                    if data is not None and sha256(data) == digest:
                        if one is not next(iter(self._packs.values())):
                            self._packs = {one.path: one} | self._packs
                        return data
        return None


def write_listing(
    kept: Kept, members: Sequence[tuple[str, str, str, int]], top: Path, as_inputs: bool = False
) -> None:
    """Write a listing's members (path, kind, SHA-256, size) under `top`. The path "" is `top`.

    Raise BadFile for one that would lie outside it, and NotKept if its bytes are not to be had.
    With `as_inputs` a link is a BadFile too, and a file that is there already stays as it is.
    """
    top = Path(os.path.realpath(top))
    require_holdable(name for name, *_ in members)
    kept.prefetch(digest for _, kind, digest, _ in members if kind != "dir")
    for name, kind, digest, _ in members:
        if as_inputs and kind not in ("file", "exec", "dir"):
            raise BadFile(f"{name!r} is a link", name)
        path = top / name
        # An earlier member may be a link, so only the real path tells.
        real = Path(os.path.realpath(path))
        if name.startswith("/") or ".." in path.parts or not real.is_relative_to(top):
            raise BadFile(f"{name!r} leaves the run's folder", name)
        if kind == "dir":
            path.mkdir(parents=True, exist_ok=True)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "link" and not CAN_LINK:
            raise BadFile(f"{name!r} is a link, which {NAME} cannot hold", name)
        if kind == "link":
            os.symlink(kept.fetch(digest).read(), os.fsencode(path))
        elif not (as_inputs and path.exists()):
            kept.fetch(digest).save(path)
            path.chmod(0o755 if kind == "exec" else 0o644)


def is_name(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", text))


def _touch(path: Path) -> bool:
    """Mark a kept file as just used, and return whether it is there and whole."""
    try:
        is_whole = hash_file(path).sha256 == path.name
    except OSError:
        return False
    with suppress(OSError):
        os.utime(path)  # `gc` leaves what a run in progress has touched.
    return is_whole


def _size(source: str | bytes) -> int:
    return len(source) if isinstance(source, bytes) else os.path.getsize(source)


def _write_pack(file: BinaryIO, sources: Mapping[str, str | bytes]) -> None:
    entries, at = [], 0
    for digest, source in sources.items():
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        entries.append(_ENTRY.pack(bytes.fromhex(digest), at, len(data)))
        at += file.write(data)
    file.write(b"".join(sorted(entries)) + _END.pack(len(entries), _MAGIC))


class KeptPack:
    """One pack. Opening or reading it may raise OSError."""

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
        """Return a member's bytes, unchecked, or None if it has no such member."""
        # The whole index is read only for a caller that keeps coming back.
        place = self.places.get(digest) if self._hits > 16 else self._search(bytes.fromhex(digest))
        self._hits += place is not None
        return self._blob.read(place[0], min(place[1], _LARGEST_PACKED)) if place else None

    def _search(self, digest: bytes) -> tuple[int, int] | None:
        def entry(number: int) -> bytes:
            return self._index.read(number * _ENTRY.size, _ENTRY.size)

        found = entry(bisect_left(range(self._count), digest, key=entry))
        return _ENTRY.unpack(found)[1:] if found.startswith(digest) else None


def wanted_by_others(kept: Kept) -> set[str]:
    """Return the bytes in the shared folder that other copies of the ledger still want."""
    if not kept.hold:
        return set()
    files = (path for path in disk.listing(kept.hold.parent) if path.stem != kept.hold.name)
    return {digest for path in files for digest in _listed_in(path)}


def stop_wanting(kept: Kept, digests: Collection[str]) -> None:
    """Take these off the list of what this copy of the ledger wants in the shared folder."""
    if not (kept.hold and kept.hold.exists() and digests):
        return
    # Moved aside and not rewritten, since a run may be adding to it. Others still count it there.
    aside = kept.hold.with_suffix(".old")
    if not aside.exists():
        kept.hold.rename(aside)
    kept.note_held(_listed_in(aside).difference(digests))
    aside.unlink()


def _listed_in(path: Path) -> set[str]:
    with suppress(FileNotFoundError):
        return set(path.read_text(errors="replace").split())
    return set()
