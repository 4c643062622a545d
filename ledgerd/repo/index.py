"""Caches that spare a command from opening every subject: an index of IDs, and summaries.

Neither is trusted further than its checksum, and each is made again if it is damaged, copied, or
of another history. The index only narrows a search: a record is still read from the verified tree.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import DecodeError, Struct, msgpack

from ledgerd.base.errors import Problem
from ledgerd.formats.decoders.compression import zstd_module
from ledgerd.host.home import Home
from ledgerd.records.gitobjects import TreeEntry
from ledgerd.records.ids import subject_folder
from ledgerd.records.messages import trailers_of
from ledgerd.rules.state import Dossier, State, back_from, changed_paths
from ledgerd.system import cores, disk, installed

if TYPE_CHECKING:  # Looking up an ID must not make `run` import pygit2.
    from ledgerd.repo.git import Git

T = TypeVar("T")

WORTH_SAVING = 32
"""Commits, or subjects. Fewer are sooner worked out each time."""
# An entry of the index is this many bytes of a record's ID, then as many of its subject's.
_HALF = 4
_SHARE, _FEW_FANS = 200, 128
_EVERYTHING = ""


class CacheFile:
    """A file that is written whole, and is read only if its checksum fits its body and `seal`."""

    def __init__(self, path: Path, seal: str) -> None:
        self._path, self._seal = path, seal

    def read(self) -> bytes | None:
        try:
            data = self._path.read_bytes()
        except OSError:
            return None
        return data[4:] if data[:4] == self._checksum(data[4:]) else None

    def write(self, body: bytes) -> None:
        with suppress(OSError):  # A copy that cannot be written to is only slower.
            disk.make_folder(self._path.parent)
            disk.write_atomically(self._path, self._checksum(body) + body)

    def _checksum(self, body: bytes) -> bytes:
        return zlib.crc32(body, zlib.crc32(self._seal.encode())).to_bytes(4)


class IndexedState(State):
    """A state whose whole history has passed the rules, so that its trailers are true."""

    def __init__(self, git: "Git", commit: str) -> None:
        super().__init__(git.objects, commit)
        self.git = git

    @cached_property
    def index(self) -> bytes:
        """An entry for each record of a subject. The file is brought up to date on the way."""
        file = CacheFile(self.git.path / "ids", f"1 {self.git.place}")
        saved = file.read() or b""
        known, entries = saved[:40].decode(errors="replace"), b""
        new = []
        for oid, data in back_from(self.objects, self.commit):
            if oid == known:
                entries = saved[40:]
                break
            trailers = trailers_of(data)
            keys = (trailers["Record"], trailers["Subject"]) if "Subject" in trailers else ()
            new.append("".join(key[: 2 * _HALF] for key in keys))
        entries += bytes.fromhex("".join(new))
        if len(new) >= WORTH_SAVING:
            file.write(self.commit.encode() + entries)
        return entries


def dossiers_with(state: State, prefix: str) -> Iterator[Dossier]:
    """Return at least the dossiers that have a record whose ID starts with `prefix`."""
    if not isinstance(state, IndexedState):
        return state.dossiers()
    wanted = bytes.fromhex(prefix[: min(len(prefix) // 2, _HALF) * 2])
    entries, subjects = state.index, set()
    at = entries.find(wanted)
    while 0 <= at < len(entries):
        if at % (2 * _HALF) == 0:
            subjects.add(entries[at + _HALF : at + 2 * _HALF].hex())
        at = entries.find(wanted, at + 1)
    return (dossier for start in sorted(subjects) for dossier in state.dossiers(start))


def successor_ids(state: State, prefix: str) -> list[str]:
    """Return the records that took the place, on this host, of any whose ID starts so."""
    return Home(state.git.path).spool.successors(prefix) if isinstance(state, IndexedState) else []


def subject_shares(state: State) -> list[str]:
    """Return prefixes that divide the subjects for work on several cores: one, if they are few."""
    fans = state.names("subjects")
    return fans if len(fans) > _FEW_FANS else [""]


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
    """Return what `work` gives for each subject, in order, cached under `name`.

    `work` may read nothing but the ledger. Its result is used again for as long as the policy, this
    code, and each subject that it read are the same.
    """
    seal = f"{git.place} {installed.fingerprint()} {state.policy_id}"
    file = CacheFile(git.path / "summaries" / name, seal)
    saved, due = _still_true(file.read(), state, kind)

    def work_on(share: list[str]) -> list[tuple[T, list[str]]]:
        made = []
        for subject in share:
            watched = _WatchedState(state)
            made.append((work(watched.dossier(subject)), sorted(watched.seen - {subject})))
        return made

    shares = [due[at : at + _SHARE] for at in range(0, len(due), _SHARE)]
    with cores.spread(work_on, shares) as results:
        for subject, (summary, others) in zip(due, chain.from_iterable(results), strict=True):
            saved.summaries[subject] = summary
            if others or subject in saved.others:
                saved.others[subject] = others
    saved.tree, saved.summaries = state.tree, dict(sorted(saved.summaries.items()))
    if len(due) >= WORTH_SAVING:
        file.write(zstd_module().compress(msgpack.encode(saved)))
    return saved.summaries


def _still_true(
    body: bytes | None, state: State, kind: type[T]
) -> tuple[_SavedSummaries[T], list[str]]:
    """Return the saved summaries, and the subjects whose summaries must be worked out again."""
    if body:
        with suppress(DecodeError, Problem):  # The tree that they are of may have been pruned.
            shape: Any = _SavedSummaries
            saved = msgpack.decode(zstd_module().decompress(body), type=shape[kind])
            return saved, _drop_changed(saved, state)
    return _SavedSummaries(state.tree, {}, {}), list(state.subjects())


def _drop_changed(saved: _SavedSummaries[T], state: State) -> list[str]:
    """Take out the subjects that changed, and return those that are left to work out."""
    changed = {_EVERYTHING} if saved.tree != state.tree else set()
    for change in changed_paths(state.objects, saved.tree, state.tree, depth=3):
        if change.path[0] == "subjects":
            changed.add(change.path[2])
            saved.summaries.pop(change.path[2], None)
    changed |= {key for key, others in saved.others.items() if not changed.isdisjoint(others)}
    return [key for key in sorted(changed - {_EVERYTHING}) if state.entry(subject_folder(key))]
