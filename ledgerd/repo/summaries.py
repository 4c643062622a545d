"""Something small about every subject, worked out again only where a record has been added.

A summary holds for as long as the policy, this code, and each subject that it read are the same.
The file has a checksum, and is made again if it is damaged, copied, or of another history.
"""

import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from msgspec import DecodeError, Struct, msgpack

from ledgerd.base.errors import Problem
from ledgerd.outputs.decoders.compression import zstd_module
from ledgerd.records.ids import subject_folder
from ledgerd.records.trees import TreeEntry
from ledgerd.repo.git import Git
from ledgerd.rules.changes import changes
from ledgerd.rules.state import Dossier, State
from ledgerd.system import cores, disk, own_code

T = TypeVar("T")

WORTH_SAVING = 32
"""Subjects. Fewer are sooner worked out each time."""
_SHARE = 200
_EVERYTHING = ""


class _Saved(Struct, Generic[T], array_like=True):
    tree: str
    summaries: dict[str, T]
    others: dict[str, list[str]]
    """The other subjects that a summary read, where there were any."""


class _Watched(State):
    """Notes the subjects that are looked at."""

    def __init__(self, state: State) -> None:
        super().__init__(state.objects, state.commit, state.tree)
        self.policy, self.policy_id = state.policy, state.policy_id
        self.seen: set[str] = set()

    def entry(self, path: Sequence[str]) -> TreeEntry | None:
        self.seen.add(path[2] if path[0] == "subjects" and path[2:] else _EVERYTHING)
        return super().entry(path)


def summaries(
    git: Git, state: State, name: str, kind: type[T], work: Callable[[Dossier], T]
) -> dict[str, T]:
    """By subject, in order. `work` may read nothing but the ledger, and `name` stands for it."""
    file = git.path / "summaries" / name
    seal = f"{git.place} {own_code.fingerprint()} {state.policy_id}".encode()
    saved, due = _Saved[T](state.tree, {}, {}), None
    with suppress(OSError, DecodeError, Problem):
        data = file.read_bytes()
        if data[:4] == _checksum(seal, data[4:]):
            shape: Any = _Saved
            old = msgpack.decode(zstd_module().decompress(data[4:]), type=shape[kind])
            saved, due = old, _due(old, state)
    subjects = [*state.subjects()] if due is None else due

    def work_on(share: list[str]) -> list[tuple[T, list[str]]]:
        made = []
        for subject in share:
            watched = _Watched(state)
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


def _due(saved: _Saved[T], state: State) -> list[str]:
    """Raises Problem if the tree that it is of is gone. Takes out the subjects that are."""
    changed = {_EVERYTHING} if saved.tree != state.tree else set()
    for change in changes(state.objects, saved.tree, state.tree, depth=3):
        if change.path[0] == "subjects":
            changed.add(change.path[2])
            saved.summaries.pop(change.path[2], None)
    changed |= {key for key, others in saved.others.items() if not changed.isdisjoint(others)}
    return [subject for subject in sorted(changed - {_EVERYTHING}) if _has(state, subject)]


def _has(state: State, subject: str) -> bool:
    return state.entry(subject_folder(subject)) is not None


def _checksum(seal: bytes, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(seal)).to_bytes(4)
