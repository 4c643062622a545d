"""Output bytes, stored by their SHA-256 outside Git's history."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from ledgerd import disk
from ledgerd.outputs.judge import NotKept

_MANY = 256


class Kept:
    """Every read is checked against its hash, so a damaged file counts as not kept."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, digest: str) -> bytes:
        with self.open(digest) as file:
            return file.read()

    @contextmanager
    def open(self, digest: str) -> Iterator[BinaryIO]:
        if not self.has(digest):
            raise NotKept(digest)
        with self._path(digest).open("rb") as file:
            yield file

    def has(self, digest: str) -> bool:
        try:
            with self._path(digest).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == digest
        except FileNotFoundError:
            return False

    def add(self, digest: str, source: Path | bytes) -> None:
        """Durable only after `sync`, which is far cheaper once all of a run's files are written."""
        if self.has(digest):
            return
        target = self._path(digest)
        target.parent.mkdir(parents=True, exist_ok=True)
        with disk.temporary_name(target.parent) as temporary:
            reader = BytesIO(source) if isinstance(source, bytes) else source.open("rb")
            with reader, temporary.open("wb") as writer:
                shutil.copyfileobj(reader, writer)
            os.replace(temporary, target)

    def sync(self, digests: set[str]) -> None:
        if len(digests) > _MANY:
            os.sync()  # One flush of everything beats one for each of thousands of files.
            return
        files = [self._path(digest) for digest in digests]
        for file in files:
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
        for folder in {folder for file in files for folder in file.parents[:3]}:
            disk.sync_folder(folder)

    def _path(self, digest: str) -> Path:
        return self.folder / digest[:2] / digest
