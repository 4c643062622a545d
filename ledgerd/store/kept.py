"""Output bytes, stored by their SHA-256 outside Git's history."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ledgerd.records.ids import sha256
from ledgerd.store.blob import Blob
from ledgerd.system import disk, hashing

_MANY = 256
_NOT_THERE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)


class NotKept(Exception):
    """The bytes with this hash are not on this host."""


Fetch = Callable[[str], Blob]
"""A SHA-256 to its bytes. Raises NotKept."""


class Kept:
    """Every read is checked against its hash, so a damaged file counts as not kept.

    With a `shared` folder, bytes go there. While that is away they go to the ledger's own. The file
    `hold` there lists what this copy of the ledger has added, so that no other's `gc` removes it.
    """

    trouble: str | None = None
    """Why bytes that are elsewhere could not be had."""

    def __init__(self, own: Path, shared: Path | None = None, hold: Path | None = None) -> None:
        self.own, self.shared, self.hold = own, shared, hold
        self._added: dict[str, str] = {}

    def fetch(self, digest: str) -> Blob:
        if found := self._find(digest):
            return found
        raise NotKept(digest)

    def has(self, digest: str) -> bool:
        return self._find(digest) is not None

    def path_of(self, digest: str) -> Path | None:
        """Where this host has a file of that name. Its bytes are not checked."""
        paths = (folder / digest[:2] / digest for folder in self._folders() if is_name(digest))
        return next(filter(os.path.isfile, paths), None)

    def prefetch(self, digests: Iterable[str]) -> None:
        """These will all be read soon."""

    def note_held(self, digests: Iterable[str]) -> None:
        if self.hold:
            self.hold.parent.mkdir(exist_ok=True)
            with self.hold.open("a") as file:
                file.writelines(f"{digest}\n" for digest in digests)

    def add(self, digest: str, source: str | Path | bytes) -> None:
        """Durable only after `sync`, which is far cheaper once all of a run's files are written."""
        for folder in self._folders():
            target = f"{folder}/{digest[:2]}/{digest}"
            try:
                if folder is self.shared:
                    self.note_held([digest])
                if not _touch(target, digest):
                    _copy(source, target, make_parents=folder is self.own)
            except OSError:
                if folder is self.own:
                    raise
            else:
                self._added[digest] = target
                return

    def add_bytes(self, data: bytes) -> str:
        self.add(digest := sha256(data), data)
        return digest

    def sync(self) -> None:
        files, self._added = list(self._added.values()), {}
        if len(files) > _MANY:
            os.sync()  # One flush of everything beats one for each of thousands of files.
            return
        for file in files:
            with open(file, "rb") as opened:
                os.fsync(opened.fileno())
        for folder in {folder for file in files for folder in Path(file).parents[:3]}:
            disk.sync_folder(folder)

    def files(self) -> Iterator[Path]:
        for folder in self._folders():
            yield from (p for p in folder.glob("??/*") if is_name(p.name))

    def drafts(self) -> Iterator[Path]:
        """Copies that are being written, or whose writer was killed."""
        for folder in self._folders():
            yield from folder.glob("??/.*.tmp")

    def _folders(self) -> list[Path]:
        return [self.shared, self.own] if self.shared else [self.own]

    def _find(self, digest: str) -> Blob | None:
        for folder in self._folders() if is_name(digest) else ():
            with suppress(*_NOT_THERE):
                if (blob := Blob.of(folder / digest[:2] / digest)).sha256 == digest:
                    return blob
        return None


def is_name(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", text))


def _touch(path: str, digest: str) -> bool:
    """Whether it is there already, and whole."""
    try:
        is_whole = hashing.hash_file(path).sha256 == digest
    except OSError:
        return False
    with suppress(OSError):
        os.utime(path)  # `gc` leaves what a run in progress has touched.
    return is_whole


def _copy(source: str | Path | bytes, target: str, make_parents: bool) -> None:
    if not os.path.isdir(folder := target.rpartition("/")[0]):
        Path(folder).mkdir(parents=make_parents, exist_ok=True)
    temporary = f"{folder}/.{os.urandom(8).hex()}.tmp"
    try:
        with open(temporary, "xb") as copy:
            disk.try_lock(copy.fileno())  # Or `gc` would take it for a killed run's.
            if isinstance(source, bytes):
                copy.write(source)
            else:
                with open(source, "rb", buffering=0) as original:
                    shutil.copyfileobj(original, copy)
            copy.flush()
            os.replace(temporary, target)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
