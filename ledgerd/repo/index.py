"""Which subjects to look in for a record's ID, so that a search need not open them all.

The file only narrows a search: each record is still read from the verified tree. It is written
whole, with a checksum, and is made again if it is damaged, copied, or of another history.

Something small about every subject, worked out again only where a record has been added.

A summary holds for as long as the policy, this code, and each subject that it read are the same.
The file has a checksum, and is made again if it is damaged, copied, or of another history.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import DecodeError, Struct, msgpack

from ledgerd.base.errors import Problem
from ledgerd.formats.decoders.compression import zstd_module
from ledgerd.host.home import Home
from ledgerd.records.gitobjects import TreeEntry
from ledgerd.records.ids import subject_folder
from ledgerd.rules import state
from ledgerd.rules.state import Dossier, State, changed_paths
from ledgerd.system import cores, disk, installed

if TYPE_CHECKING:  # Looking up an ID must not make `run` import pygit2.
    from ledgerd.repo.git import Git

_FILE = "ids"
_WORTH_SAVING = 32
# An entry is the start of a record's ID, then the start of its subject's.
_HALF = 4
_FEW_FANS = 128
_TRAILERS = re.compile(rb"\nRecord: (\w{8})\w+\nSubject: (\w{8})")


class IndexedState(State):
    """A state whose whole history has passed the rules, so that its trailers are true."""

    def __init__(self, git: "Git", commit: str) -> None:
        super().__init__(git.objects, commit)
        self.git = git

    def indexed(self, prefix: str) -> Iterator[Dossier]:
        wanted = bytes.fromhex(prefix[: min(len(prefix) // 2, _HALF) * 2])
        entries, starts, at = self._entries, set(), -1
        while (at := entries.find(wanted, at + 1)) >= 0:
            if at % (2 * _HALF) == 0 and at < len(entries):
                starts.add(entries[at + _HALF : at + 2 * _HALF].hex())
        for start in sorted(starts):
            yield from self.dossiers(start)

    @cached_property
    def _entries(self) -> bytes:
        known, entries = self._load()
        new = []
        for oid, data in state.back_from(self.objects, self.commit):
            if oid == known:
                break
            new.append(b"".join(found.groups()) if (found := _TRAILERS.search(data)) else b"")
        else:
            entries = b""
        entries += bytes.fromhex(b"".join(new).decode())
        if len(new) >= _WORTH_SAVING:
            with suppress(OSError):
                body = self.commit.encode() + entries
                disk.write_atomically(self.git.path / _FILE, self._checksum(body) + body)
        return entries

    def _load(self) -> tuple[str | None, bytes]:
        with suppress(OSError):
            data = (self.git.path / _FILE).read_bytes()
            if data[:4] == self._checksum(data[4:]):
                return data[4:44].decode(errors="replace"), data[44:]
        return None, b""

    def _checksum(self, body: bytes) -> bytes:
        return zlib.crc32(body, zlib.crc32(f"1 {self.git.place}".encode())).to_bytes(4)


T = TypeVar("T")

WORTH_SAVING = 32
"""Subjects. Fewer are sooner worked out each time."""
_SHARE = 200
_EVERYTHING = ""


class _SavedSummaries(Struct, Generic[T], array_like=True):
    tree: str
    summaries: dict[str, T]
    others: dict[str, list[str]]
    """The other subjects that a summary read, where there were any."""


class _WatchedState(State):
    """Notes the subjects that are looked at."""

    def __init__(self, state: State) -> None:
        super().__init__(state.objects, state.commit, state.tree)
        self.policy, self.policy_id = state.policy, state.policy_id
        self.seen: set[str] = set()

    def entry(self, path: Sequence[str]) -> TreeEntry | None:
        self.seen.add(path[2] if path[0] == "subjects" and path[2:] else _EVERYTHING)
        return super().entry(path)


def summaries(
    git: "Git", state: State, name: str, kind: type[T], work: Callable[[Dossier], T]
) -> dict[str, T]:
    """By subject, in order. `work` may read nothing but the ledger, and `name` stands for it."""
    file = git.path / "summaries" / name
    seal = f"{git.place} {installed.fingerprint()} {state.policy_id}".encode()
    saved, due = _SavedSummaries[T](state.tree, {}, {}), None
    with suppress(OSError, DecodeError, Problem):
        data = file.read_bytes()
        if data[:4] == _checksum(seal, data[4:]):
            shape: Any = _SavedSummaries
            old = msgpack.decode(zstd_module().decompress(data[4:]), type=shape[kind])
            saved, due = old, _due(old, state)
    subjects = [*state.subjects()] if due is None else due

    def work_on(share: list[str]) -> list[tuple[T, list[str]]]:
        made = []
        for subject in share:
            watched = _WatchedState(state)
            made.append((work(watched.dossier(subject)), sorted(watched.seen - {subject})))
        return made

    shares = [subjects[at : at + _SHARE] for at in range(0, len(subjects), _SHARE)]
    with cores.spread(work_on, shares) as results:
        every = (one for share in results for one in share)
        for subject, (summary, others) in zip(subjects, every, strict=True):
            saved.summaries[subject] = summary
            if others or subject in saved.others:
                saved.others[subject] = others
    saved.tree, saved.summaries = state.tree, dict(sorted(saved.summaries.items()))
    if len(subjects) >= WORTH_SAVING:
        with suppress(OSError):
            disk.make_folder(file.parent)
            body = zstd_module().compress(msgpack.encode(saved))
            disk.write_atomically(file, _checksum(seal, body) + body)
    return saved.summaries


def _due(saved: _SavedSummaries[T], state: State) -> list[str]:
    """Raises Problem if the tree that it is of is gone. Takes out the subjects that are."""
    changed = {_EVERYTHING} if saved.tree != state.tree else set()
    for change in changed_paths(state.objects, saved.tree, state.tree, depth=3):
        if change.path[0] == "subjects":
            changed.add(change.path[2])
            saved.summaries.pop(change.path[2], None)
    changed |= {key for key, others in saved.others.items() if not changed.isdisjoint(others)}
    return [subject for subject in sorted(changed - {_EVERYTHING}) if _has(state, subject)]


def _has(state: State, subject: str) -> bool:
    return state.entry(subject_folder(subject)) is not None


def _checksum(seal: bytes, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(seal)).to_bytes(4)


def dossiers_with(state: State, prefix: str) -> Iterator[Dossier]:
    """Yield at least the dossiers that have a record whose ID starts with `prefix`."""
    return state.indexed(prefix) if isinstance(state, IndexedState) else state.dossiers()


def successor_ids(state: State, prefix: str) -> list[str]:
    """Return the records that took the place, on this host, of any whose ID starts so."""
    return Home(state.git.path).spool.successors(prefix) if isinstance(state, IndexedState) else []


def subject_shares(state: State) -> list[str]:
    """Return prefixes that divide the subjects for work on several cores: one, if they are few."""
    fans = state.names("subjects")
    return fans if len(fans) > _FEW_FANS else [""]
