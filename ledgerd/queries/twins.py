"""A subject's twins: those that differ from it only in files that their traces never touched.

A twin's dissent counts against its rows, or an edit of the README would be a way out of dissent.
"""

import zlib
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import DecodeError, Struct, msgpack, structs

from ledgerd.queries.claims import RowStatus
from ledgerd.queries.subjects import objections
from ledgerd.records import ids
from ledgerd.records.messages import trailers_of
from ledgerd.records.model import MODES, Run, Subject
from ledgerd.repo.index import WORTH_SAVING, CacheFile, IndexedState
from ledgerd.rules import toolchains
from ledgerd.rules.dissent import Objections
from ledgerd.rules.requirements import has_complete_trace
from ledgerd.rules.state import Dossier, State, back_from

if TYPE_CHECKING:
    from ledgerd.repo.git import Git

_SPLIT = -1


def dissenting(row: RowStatus, git: "Git | None") -> list[Objections]:
    """Return the objections of each twin that has dissent. `git` is where to keep an index."""
    ours = [row.dossier.runs[key] for key in row.member_of]

    def counts(said: Objections) -> bool:
        # With no run that agrees, nothing there shows whether the toolchain was to blame.
        failed = (toolchains.of_run(said.dossier.runs[key]) for key in said.dissent)
        is_here = (not toolchains.conflicts(f, toolchains.of_run(r)) for f in failed for r in ours)
        return bool(said.dissent) and (bool(said.member_of) or any(is_here))

    every = (objections(twin, row.record.mask_set.__eq__) for twin in in_doubt(row.dossier, git))
    return [said for said in every if counts(said)]


def in_doubt(dossier: Dossier, git: "Git | None") -> list[Dossier]:
    """Return the twins whose runs have not all ended alike, which alone can have dissent."""
    ours = _touched(dossier)
    if not ours:
        return []
    state = dossier.state
    near = _index(state, git).split.get(_outline(dossier.first_run.definition), ())
    others = (state.dossier(subject) for subject in near if subject != dossier.subject)
    return [other for other in others if ours & _touched(other)]


def _touched(dossier: Dossier) -> set[str]:
    runs = (run for run in dossier.runs.values() if run.end != "void" and has_complete_trace(run))
    return {run.trace.touched for run in runs if run.trace and run.trace.touched}


def _outline(subject: Subject) -> str:
    versions = {name: text for name, text in subject.versions.items() if name != MODES}
    return ids.subject_id(structs.replace(subject, inputs=[], versions=versions, git=None))


class _Index(Struct, array_like=True):
    """It only narrows the search, so that an answer reads no record of most subjects."""

    commit: str = ""
    endings: dict[int, int] = {}
    """By the start of a subject's ID: a checksum of how all its runs ended, or _SPLIT."""
    split: dict[str, list[str]] = {}
    """The subjects that are _SPLIT, by what they are but for their inputs."""


@lru_cache(maxsize=2)
def _index(state: State, git: "Git | None") -> _Index:
    file = CacheFile(git.path / "twins", f"1 {git.place}") if git else None
    saved, index, new = _Index(), _Index(), []
    with suppress(DecodeError):
        saved = msgpack.decode((file and file.read()) or b"", type=_Index)
    for oid, data in back_from(state.objects, state.commit):
        if oid == saved.commit:
            index = saved
            break
        new.append(_ending(data))
    split = defaultdict(list, index.split)
    for subject, ending in filter(None, new):
        start = int(subject[:15], 16)
        known = index.endings.get(start)
        if known != _SPLIT and (ending == _SPLIT or known not in (None, ending)):
            dossier, ending = state.dossier(subject), _SPLIT
            run = dossier.get(Run, dossier.ids(Run)[0])
            split[_outline(run.definition) if run else ""].append(subject)
        index.endings[start] = _SPLIT if known == _SPLIT else ending
    index.commit, index.split = state.commit, dict(split)
    # Any other state may have commits that are never written.
    if file and len(new) >= WORTH_SAVING and isinstance(state, IndexedState):
        file.write(msgpack.encode(index))
    return index


def _ending(commit: bytes) -> tuple[str, int] | None:
    """Return the subject of a commit that says how a run ended, and a checksum of that."""
    said = trailers_of(commit)
    if said.get("Kind") not in ("run", "rejudgement"):
        return None
    if "Outcome" not in said:  # It failed, or was void.
        return said["Subject"], _SPLIT
    return said["Subject"], zlib.crc32(f"{said['Masks']} {said['Outcome']}".encode())
