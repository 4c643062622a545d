"""The durable folder between a run and its commit.

    started/<host>.<nonce>   the record so far, locked by its launcher while the run lasts
    started/.<the same>.left where its files are, in case the launcher is killed
    ready/<time>-<id>.toml   a finished record, until it is in the ledger
    held/<time>-<id>.toml    another kind of record, which `sync` cannot yet commit again
    dropped/<id>             marks a record that left the history, and names any in its place
    parked/                  what cannot be committed, each file with a .why beside it

A finished record replaces its note in one rename and moves on in another. Wherever a crash falls,
each run therefore has exactly one record.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ledgerd.records.codec import MAX_RECORD, Malformed, parse
from ledgerd.records.ids import sha256
from ledgerd.records.model import Record, Run
from ledgerd.system import disk, machine

_ROOM = 64 << 10
_REFUSED = "refused-"
_LEFT = "left"

LONGEST_RUN = 30 * 86400
"""In seconds, where no lock can say whether a run on another host is still going."""

Rescue = Callable[[bytes, Path], AbstractContextManager[bytes]]
"""Takes an abandoned note's record and path, keeps the run's files, and gives a fuller record."""


class RunNote:
    """What stands for a run in flight, until its finished record takes the place."""

    def __init__(self, spool: "Spool", path: Path, stack: ExitStack, void_record: bytes) -> None:
        self._spool, self.path, self._stack = spool, path, stack
        # Space for the finished record is taken now, in case the run fills the disk.
        self._room = _locked_beside(path, "room", bytes(len(void_record) + _ROOM), stack)
        self._room.seek(0)
        self._note = _replace_note(path, void_record, stack)
        disk.sync_path(self.path.parent)

    def update(self, record: bytes) -> None:
        """Have a better record stand for the run, if there is room for it."""
        with suppress(OSError):
            self._note = _replace_note(self.path, record, self._stack, self._note)
            disk.sync_path(self.path.parent)

    def leave_directions(self, directions: bytes) -> None:
        """Say where the run's files are, in case the launcher is killed."""
        _locked_beside(self.path, _LEFT, directions, self._stack)

    def discard(self) -> None:
        """Drop the note of a run whose program is known never to have started."""
        disk.remove(self.path)
        disk.let_go(self._note)

    def finish(self, record: bytes) -> None:
        """Put the finished record in the note's place, and move it on to `ready`."""
        self._room.write(record)
        self._room.truncate()
        self._room.flush()
        disk.sync(self._room.fileno())
        disk.let_go(self._note)
        disk.replace(self._room.name, self.path)
        self._spool.promote(self.path, record)
        disk.let_go(self._room)


def _beside(note: Path, suffix: str) -> Path:
    return note.with_name(f".{note.name}.{suffix}")


def _locked_beside(note: Path, suffix: str, content: bytes, stack: ExitStack) -> BinaryIO:
    """Write a new hidden file beside a note. It is locked until `stack` closes and removes it."""
    name = _beside(note, suffix)
    stack.callback(disk.remove, name)
    file = disk.open_shared(name, "xb")
    stack.callback(_close, file)
    disk.try_lock(file.fileno())
    file.write(content)
    file.flush()
    return file


def _replace_note(
    note: Path, record: bytes, stack: ExitStack, old: BinaryIO | None = None
) -> BinaryIO:
    """Put a record in a note's place, locked so that nobody else takes it up meanwhile."""
    _beside(note, "new").unlink(missing_ok=True)  # A writer that was killed may have left it.
    file = _locked_beside(note, "new", record, stack)
    disk.sync(file.fileno())
    if old:
        disk.let_go(old)
    disk.replace(file.name, note)
    return file


def _close(file: BinaryIO) -> None:
    with suppress(OSError):  # It tries again to flush what a full disk refused.
        file.close()


class Spool:
    def __init__(self, folder: Path) -> None:
        self.started = folder / "started"
        self.ready = folder / "ready"
        self.held = folder / "held"
        self.dropped = folder / "dropped"
        self.parked = folder / "parked"

    @contextmanager
    def note(self, nonce: str, void_record: bytes) -> Iterator[RunNote]:
        """Note a run's start. Unless the note is finished, `recover` makes it the run's record."""
        disk.make_folder(self.ready)
        path = disk.make_folder(self.started) / f"{this_host()}.{nonce}"
        with ExitStack() as stack:
            yield RunNote(self, path, stack, void_record)

    def lock_folder(self, folder: Path, on_wait: Callable[[], None]) -> AbstractContextManager[int]:
        file = self.started.parent.parent / f"folder-{sha256(os.fsencode(folder))[:12]}.lock"
        return disk.locked(file, on_wait)

    def promote(self, note: Path, record: bytes) -> None:
        disk.replace(note, disk.make_folder(self.ready) / _name_for(record))
        disk.sync_path(self.ready)
        disk.sync_path(note.parent)

    def put(self, record: bytes, is_run: bool) -> Path:
        """Take back a record that has left the history."""
        folder = disk.make_folder(self.ready if is_run else self.held)
        path = folder / _name_for(record)
        disk.write_atomically(path, record)
        return path

    def mark_dropped(self, record_id: str, successor: str | None) -> None:
        mark = disk.make_folder(self.dropped) / record_id
        disk.write_atomically(mark, (successor or "").encode())

    def successors(self, prefix: str) -> list[str]:
        """Return the IDs of the records that took the place of those whose IDs start so."""
        marks = (mark for mark in disk.listing(self.dropped) if mark.name.startswith(prefix))
        return list(filter(None, (mark.read_text("ascii", "replace") for mark in marks)))

    def recover(self, rescue: Rescue | None = None) -> None:
        """Move on the notes whose launchers are gone.

        Another host's room stays, so that one which was only cut off can still finish its record.
        """
        for path, file in self._abandoned(self._is_known_dead):
            self._move_on(path, file, file.read(MAX_RECORD + 1), rescue)
            if _is_from_here(path):
                _beside(path, "room").unlink(missing_ok=True)

    def recover_job(self, job: str, rescue: Rescue) -> None:
        """Move on the notes of a job that its scheduler says has ended."""
        for path, file in self._abandoned(lambda _: True):
            data = file.read(MAX_RECORD + 1)
            with suppress(Malformed):
                if parse(data).extra.get("job") == job:
                    self._move_on(path, file, data, rescue)

    def _move_on(self, path: Path, file: BinaryIO, record: bytes, rescue: Rescue | None) -> None:
        if not (rescue and directions_of(path).exists()):
            self.promote(path, record)
            return
        with rescue(record, path) as fuller, ExitStack() as stack:
            with suppress(OSError):  # On a full disk, the old record stands.
                _replace_note(path, fuller, stack, file)
                record = fuller
            self.promote(path, record)
            directions_of(path).unlink(missing_ok=True)

    def waiting(self) -> list[Path]:
        return disk.listing(self.ready)

    def backlog(self) -> int:
        return len(disk.names(self.ready))

    def pending(self) -> list[Path]:
        """Return the finished records, and the notes whose launchers are gone."""
        return [*self.waiting(), *(path for path, _ in self._abandoned(self._is_known_dead))]

    def park(self, path: Path, reason: str) -> None:
        """Put a file that cannot be committed out of the way, with the reason beside it."""
        target = disk.make_folder(self.parked) / path.name
        while os.path.lexists(target) or target.suffix == ".why":
            target = target.with_name(target.name + "+")
        disk.write_atomically(target.with_name(target.name + ".why"), f"{reason}\n".encode())
        disk.replace(path, target)
        disk.sync_path(self.parked)

    def park_refused(self, record: bytes, reason: str) -> Path:
        """Park a record other than a run, and return its path."""
        path = disk.make_folder(self.parked) / f"{_REFUSED}{sha256(record)}.toml"
        disk.write_atomically(path.with_name(path.name + ".why"), f"{reason}\n".encode())
        disk.write_atomically(path, record)
        return path

    def parked_runs(self) -> list[Path]:
        """Return the parked files that may be runs."""
        return [path for path in self.parked_files() if not path.name.startswith(_REFUSED)]

    def parked_files(self) -> list[Path]:
        return [path for path in disk.listing(self.parked) if path.suffix != ".why"]

    def _is_known_dead(self, note: Path) -> bool:
        """Return whether a free lock shows it. On some mounts, another host's is never seen."""
        if _is_from_here(note) or not disk.unsafe_mount_option(self.started):
            return True
        return time.time() - note.stat().st_mtime > LONGEST_RUN

    def _abandoned(self, may_be: Callable[[Path], bool]) -> Iterator[tuple[Path, BinaryIO]]:
        for path in disk.listing(self.started):
            with suppress(FileNotFoundError, PermissionError):
                if may_be(path):
                    with disk.open_shared(path, "r+b") as file:
                        # The launcher may have replaced the note between the open and the lock.
                        free = disk.try_lock(file.fileno()) and not _is_changing_hands(path)
                        if free and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                            yield path, file


def _is_changing_hands(note: Path) -> bool:
    """Whether its holder has let go only to replace it, as Windows needs."""
    return any(disk.is_locked(_beside(note, suffix)) for suffix in ("room", "new"))


def directions_of(note: Path) -> Path:
    return _beside(note, _LEFT)


def _is_from_here(note: Path) -> bool:
    return note.name.startswith(f"{this_host()}.")


def _name_for(record: bytes) -> str:
    return f"{time.time_ns():020}-{sha256(record)}.toml"


def id_in(path: Path) -> str:
    return path.stem.rpartition("-")[2]


def read_run(path: Path, record_id: str | None = None) -> tuple[bytes, Run]:
    data, record = read_record(path, record_id)
    if not isinstance(record, Run):
        raise Malformed("it is another kind of record")
    return data, record


def read_record(path: Path, record_id: str | None = None) -> tuple[bytes, Record]:
    """Return a spooled file's bytes and record. Raise Malformed unless it is one, with that ID."""
    if path.is_symlink() or not path.is_file():
        raise Malformed("it is not a regular file")
    with disk.open_shared(path, "rb") as file:
        data = file.read(MAX_RECORD + 1)
    if record_id not in (None, sha256(data)):
        raise Malformed("its bytes do not match the ID in its name")
    return data, parse(data)


def this_host() -> str:
    return sha256(os.fsencode(machine.host_name()))[:12]
