"""Rescues from a damaged copy what a sound history has not got. The damaged copy is only read."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pygit2
from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.host.home import DEFAULT_NAME, Home, Host
from ledgerd.records import codec, gitobjects, ids, messages, sshsig
from ledgerd.records.model import Filed, Policy, Record, Run
from ledgerd.repo.git import GIT_ERRORS, OBJECT_TYPES, loose_objects
from ledgerd.repo.storage import Journal, Written
from ledgerd.rules.state import State, back_from
from ledgerd.system import disk

_BESIDE_THE_HISTORY = (
    "spool",
    "kept",
    "store.toml",
    "bucket",
    "queue",
    "captures",
    "invocations",
    "daemon",
)
_Found = Iterable[Written | None]
"""None stands for an object that cannot be read."""


class Salvaged(Struct):
    records: int = 0
    unsigned: int = 0
    """Runs whose commits cannot be read, which are parked."""
    lost: list[str] = []
    """The titles of commits whose records cannot be read."""
    unreadable: int = 0


class DamagedCopy:
    """What is left of a ledger, at a path. Raise Problem if nothing there looks like one."""

    def __init__(self, path: Path) -> None:
        self._home = Home(path / DEFAULT_NAME if (path / DEFAULT_NAME).is_dir() else path)
        if not any((self._home.path / name).exists() for name in ("objects", "spool")):
            raise Problem(f"--salvage {path}: this is not what is left of a ledger")

    def host(self) -> Host | None:
        """Return its settings, or None if they cannot be read."""
        try:
            return self._home.host()
        except Problem:
            return None

    def root(self) -> str | None:
        with suppress(OSError):
            config = (self._home.path / "config").read_bytes()
            found = re.search(rb"root = ([0-9a-f]{40})", config)
            if found:
                return found[1].decode()
        return None

    def salvage(self, home: Home, state: State, name: str, public: str) -> Salvaged:
        """Put what it has beyond `state` in the spool of `home`, for `sync` to judge."""
        for part in _BESIDE_THE_HISTORY:
            source = self._home.path / part
            if source.is_dir():
                copy = _link if part == "kept" else shutil.copy2
                shutil.copytree(source, home.path / part, symlinks=True, copy_function=copy)
            elif source.exists():
                shutil.copy2(source, home.path / part)
        recent = Journal(self._home.path).objects()
        found = chain(every_object(self._home.path / "objects"), recent)
        return respool(found, home, state, {name: public})


def respool(objects: _Found, home: Home, state: State, own: dict[str, str]) -> Salvaged:
    """Put back in the spool the records among these objects that `state` has not got.

    `own` is this host's name and key, which may be newer than the policy.
    """
    keys = own | {name: signer.key for name, signer in state.policy.signers.items()}
    done = Salvaged()
    records, titles = _search(objects, state, keys, done)
    parked = {ids.sha256(p.read_bytes()) for p in home.spool.parked_files() if p.is_file()}
    for key in sorted(records, key=lambda key: _order(records[key][1], records)):
        data, record = records[key]
        if key in parked or (home.spool.dropped / key).exists():
            continue
        if (record.signer, key) in titles:
            home.spool.put(data, isinstance(record, Run))
            done.records += 1
        elif isinstance(record, Run):
            why = "salvaged with no signed commit. If it is real, move it to spool/ready"
            home.spool.park(home.spool.put(data, is_run=True), why)
            done.unsigned += 1
    done.lost = sorted(title for (_, key), title in titles.items() if key not in records)
    disk.sync_everything()
    return done


def _search(
    objects: _Found, state: State, keys: dict[str, str], done: Salvaged
) -> tuple[dict[str, tuple[bytes, Record]], dict[tuple[str, str], str]]:
    """Return the records that `state` lacks, and the signed commits' titles by (signer, record)."""
    safe = {_record_of(data) for _, data in back_from(state.objects, state.commit)}
    records, titles = {}, {}
    for found in objects:
        if not found:
            done.unreadable += 1
            continue
        kind, data = found
        with suppress(codec.Malformed):
            if kind == "blob" and ids.sha256(data) not in safe:
                records[ids.sha256(data)] = (data, codec.parse(data))
            elif kind == "commit":
                commit, key = gitobjects.parse_commit(data), _record_of(data)
                if key and key not in safe and _is_by(commit, keys):
                    title = commit.message.partition(b"\n")[0].decode(errors="replace")
                    titles[commit.committer, key] = title
    return records, titles


def _record_of(commit: bytes) -> str | None:
    return messages.trailers_of(commit).get("Record")


def _is_by(commit: gitobjects.LedgerCommit, keys: dict[str, str]) -> bool:
    return sshsig.verify(commit.signature or b"", commit.signed_bytes) == keys.get(commit.committer)


def _order(record: Record, found: dict[str, tuple[bytes, Record]]) -> tuple[str, int]:
    """Return a key to sort by. Policies have no time, and each follows the one it replaces."""
    if isinstance(record, Policy) and record.replaces in found:
        return "", _order(found[record.replaces][1], found)[1] + 1
    return record.at if isinstance(record, Filed) else "", 0


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def every_object(folder: Path) -> Iterator[Written | None]:
    """Yield the objects of a repository that may not open, and None for each that is damaged."""
    # Each part by itself, so that one that is damaged hides no other.
    loose = (file.parent.name + file.name for file in folder.glob(f"??/{'?' * 38}"))
    yield from _read_each(loose_objects(folder), loose)
    for index in sorted(folder.glob("pack/*.idx")):
        with tempfile.TemporaryDirectory(prefix="ledgerd-", ignore_cleanup_errors=True) as alone:
            try:
                (Path(alone) / "pack").mkdir()
                for file in (index, index.with_suffix(".pack")):
                    _link(str(file), f"{alone}/pack/{file.name}")
                odb = pygit2.Odb(alone)
                oids = [str(oid) for oid in odb]
            except GIT_ERRORS:
                oids = []
            yield from _read_each(odb, oids) if oids else [None]


def _read_each(odb: pygit2.Odb, oids: Iterable[str]) -> Iterator[Written | None]:
    kinds = {number: kind for kind, number in OBJECT_TYPES.items()}
    for oid in oids:
        try:
            number, data = odb.read(oid)
        except GIT_ERRORS:
            yield None
        else:
            yield kinds.get(number, "tag"), data
