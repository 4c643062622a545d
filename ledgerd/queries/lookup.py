"""Finds a record by a shortened ID, and the recent ones of a procedure."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from functools import lru_cache
from itertools import tee
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed, short
from ledgerd.records.messages import trailers_of
from ledgerd.records.model import KINDS, Entry, OutcomeSet, Row, Run, kind_of
from ledgerd.repo.index import dossiers_with, successor_ids
from ledgerd.rules.state import Objects, State, back_from, first_parent

_PREFIX = re.compile(r"[0-9a-fA-F]{4,64}")
_RECENT = 2000


class UnknownId(Problem):
    """No record has such an ID, though one at the hub may."""


def looks_like_id(text: str) -> bool:
    return _PREFIX.fullmatch(text) is not None


def commit_prefix(option: str, text: str) -> str:
    """Return digits of a commit's ID. They are never looked up, or a tag could pose as them."""
    if not re.fullmatch(r"[0-9a-fA-F]{7,40}", text):
        raise Problem(f"{option} {text!r}: give a commit, with 7 to 40 hex digits")
    return text.lower()


def subject(state: State, text: str) -> str | None:
    """Return the one subject that starts so. It takes 8 digits, unlike a record's short ID."""
    found = list(state.subjects(text.lower()))
    return found[0] if len(found) == 1 and len(text) >= 8 else None


def find(state: State, text: str, kinds: Sequence[type[Entry]] = ()) -> tuple[str, Entry]:
    """Return the one record with this ID, or of the commit with this ID, or raise Problem."""
    if not looks_like_id(text):
        raise Problem(f"{text!r} is not an ID: give at least its first 4 hex digits")
    prefix = text.lower()
    found = _matching(state, prefix) or _in_its_place(state, prefix) or _of_commit(state, prefix)
    fitting = {key: record for key, record in found.items() if not kinds or type(record) in kinds}
    if len(fitting) == 1:
        return fitting.popitem()
    if fitting:
        starts = listed([key[:16] for key in fitting])
        raise Problem(f"{text} is the start of several IDs: {starts}")
    if found:
        wanted = " or a ".join(str(kind.__struct_config__.tag) for kind in kinds)
        record = found.popitem()[1]
        members = record.members if isinstance(record, OutcomeSet) else []
        runs = listed([short(member.evidence[0]) for member in members])
        hint = f". A run of each member: {runs}" if members else ""
        cause = f"{text} is a record of kind {kind_of(record)}"
        raise Problem(f"{cause}, and this takes a {wanted}{hint}")
    seen = next((one for key, one in state.observations() if key.startswith(prefix)), None)
    if seen:
        cause = f"{text} only lists hashes ({seen.summary})"
        raise Problem(f"{cause}. `ledgerd which FILE` looks one up.")
    raise UnknownId(f"no record in the ledger has an ID that starts with {text}")


def is_known(state: State, text: str) -> bool:
    """Return whether some record's ID starts with these hex digits."""
    return bool(_matching(state, text.lower()) or _in_its_place(state, text.lower()))


def _matching(state: State, prefix: str) -> dict[str, Entry]:
    found: dict[str, Entry | None] = {}
    for dossier in dossiers_with(state, prefix):
        for kind in KINDS:
            found |= {key: dossier.get(kind, key) for key in dossier.ids(kind, prefix)}
    return {key: record for key, record in found.items() if record}


def _in_its_place(state: State, prefix: str) -> dict[str, Entry]:
    """Return the hub's records that `sync` took for ours, so that a printed ID keeps working."""
    keys = successor_ids(state, prefix)
    return {key: one for each in keys for key, one in _matching(state, each).items()}


def _of_commit(state: State, prefix: str) -> dict[str, Entry]:
    """Return the record of the commit that starts so, since `git log` shows commits' IDs."""
    for oid, data in back_from(state.objects, state.commit) if len(prefix) >= 7 else ():
        record = trailers_of(data).get("Record") if oid.startswith(prefix) else None
        if record:
            return _matching(state, record)
    return {}


def recent_rows(state: State, procedure: str) -> Iterator[tuple[str, Row]]:
    """Yield a procedure's rows, newest first. So that it stays quick, old ones are left out."""
    return copy(_rows(state, procedure))


# Each step of a sweep asks again. A copy of a tee replays what was read, and then reads on.
@lru_cache(maxsize=1)
def _rows(state: State, procedure: str) -> Iterator[tuple[str, Row]]:
    named = _recent(state, "row", procedure, _RECENT)
    return tee(((key, state.dossier(subject).rows[key]) for subject, key in named), 1)[0]


def recent_subjects(state: State, procedure: str) -> dict[str, str]:
    """Return the subjects that a procedure has lately run, each with one of its runs."""
    return dict(_recent(state, "run", procedure, _RECENT // 4))


def _recent(state: State, kind: str, procedure: str, commits: int) -> Iterator[tuple[str, str]]:
    """Yield the subject and ID of each such record, newest first, from the trailers alone."""
    at: str | None = state.commit
    for _ in range(commits):
        if at is None:
            return
        found, at = _trailers(state.objects, at)
        if found.get("Kind") == kind and found.get("Procedure") == procedure:
            yield found["Subject"], found["Record"]


# Each step of `certify --all` asks again, a few commits further on.
@lru_cache(maxsize=2 * _RECENT)
def _trailers(objects: Objects, commit: str) -> tuple[dict[str, str], str | None]:
    """Return a commit's trailers, and its parent."""
    data = objects.read("commit", commit)
    return trailers_of(data), first_parent(data)


class NamedRun(NamedTuple):
    id: str
    run: Run
    record: Run | Row
    """What the ID named: the run, or a row that cites it first."""


def named_run(state: State, text: str) -> NamedRun:
    """Return the run with this ID, or the first evidence of the row with it."""
    key, record = find(state, text, [Run, Row])
    assert isinstance(record, Run | Row)
    key = record.evidence[0] if isinstance(record, Row) else key
    run = state.dossier(record.subject).get(Run, key)
    assert run is not None, "a verified row cites runs that are there"
    return NamedRun(key, run, record)
