"""The durable folder between a run and its commit.

    started/<host>.<nonce>   a void record, locked by its launcher while the run lasts
    ready/<time>-<id>.toml   a finished record, until it is in the ledger
    parked/                  what cannot be committed, each file with a .why beside it

A finished record replaces its note in one rename and moves on in another. Wherever a crash falls,
each run therefore has exactly one record.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ledgerd import disk
from ledgerd.records.codec import MAX_RECORD, Malformed, parse
from ledgerd.records.ids import sha256
from ledgerd.records.model import Run

_ROOM = 64 << 10


class Note:
    """A run in flight."""

    def __init__(self, spool: "Spool", path: Path, room: BinaryIO) -> None:
        self._spool = spool
        self._path = path
        self._room = room

    def finish(self, record: bytes) -> None:
        self._room.write(record)
        self._room.truncate()
        self._room.flush()
        os.fsync(self._room.fileno())
        os.replace(self._room.name, self._path)
        self._spool.promote(self._path, record)


class Spool:
    def __init__(self, folder: Path) -> None:
        self.started = folder / "started"
        self.ready = folder / "ready"
        self.parked = folder / "parked"

    @contextmanager
    def note(self, nonce: str, void_record: bytes) -> Iterator[Note]:
        """Note a run's start. Unless the note is finished, `recover` makes it the run's record."""
        disk.make_folder(self.ready)
        path = disk.make_folder(self.started) / f"{this_host()}.{nonce}"
        with ExitStack() as stack:

            def locked_file(suffix: str, content: bytes) -> BinaryIO:
                name = path.with_name(f".{path.name}.{suffix}")
                stack.callback(name.unlink, missing_ok=True)
                file = stack.enter_context(name.open("xb"))
                disk.try_lock(file.fileno())
                file.write(content)
                file.flush()
                return file

            # Space for the finished record is taken now, in case the run fills the disk.
            room = locked_file("room", bytes(len(void_record) + _ROOM))
            room.seek(0)
            note = locked_file("new", void_record)
            os.fsync(note.fileno())
            os.replace(note.name, path)
            disk.sync_folder(self.started)
            yield Note(self, path, room)

    def promote(self, note: Path, record: bytes) -> None:
        name = f"{time.time_ns():020}-{sha256(record)}.toml"
        os.replace(note, disk.make_folder(self.ready) / name)
        disk.sync_folder(self.ready)
        disk.sync_folder(note.parent)

    def recover(self) -> None:
        """Move on the notes of this host's runs whose launchers are gone."""
        for path, file in self._abandoned():
            self.promote(path, file.read(MAX_RECORD + 1))
            path.with_name(f".{path.name}.room").unlink(missing_ok=True)

    def waiting(self) -> list[Path]:
        return disk.listing(self.ready)

    def pending(self) -> list[Path]:
        return [*self.waiting(), *(path for path, _ in self._abandoned())]

    def park(self, path: Path, reason: str) -> None:
        target = disk.make_folder(self.parked) / path.name
        while os.path.lexists(target) or target.suffix == ".why":
            target = target.with_name(target.name + "+")
        disk.write_atomically(target.with_name(target.name + ".why"), f"{reason}\n".encode())
        os.replace(path, target)
        disk.sync_folder(self.parked)

    def parked_files(self) -> list[Path]:
        return [path for path in disk.listing(self.parked) if path.suffix != ".why"]

    def _abandoned(self) -> Iterator[tuple[Path, BinaryIO]]:
        for path in disk.listing(self.started):
            if path.name.startswith(f"{this_host()}."):
                with suppress(FileNotFoundError), path.open("r+b") as file:
                    # The launcher may have replaced the note between the open and the lock.
                    free = disk.try_lock(file.fileno())
                    if free and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                        yield path, file


def read_run(path: Path, record_id: str | None = None) -> tuple[bytes, Run]:
    if path.is_symlink() or not path.is_file():
        raise Malformed("it is not a regular file")
    with path.open("rb") as file:
        data = file.read(MAX_RECORD + 1)
    if record_id not in (None, sha256(data)):
        raise Malformed("its bytes do not match the ID in its name")
    if not isinstance(record := parse(data), Run):
        raise Malformed("it is another kind of record")
    return data, record


def this_host() -> str:
    return sha256(os.fsencode(socket.gethostname()))[:12]
