"""Finds a record by a shortened ID."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from functools import lru_cache
from itertools import tee
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed, short
from ledgerd.records.model import KINDS, Entry, OutcomeSet, Row, Run, Subject, kind_of
from ledgerd.repo.index import dossiers_with, successor_ids
from ledgerd.rules.state import Objects, State, back_from, first_parent

_PREFIX = re.compile(r"[0-9a-fA-F]{4,64}")


_RECENT = 2000
_TRAILERS = re.compile(rb"\nKind: (\w+)\nRecord: (\w+)\nSubject: (\w+)\nProcedure: (.*)\n")
_known_trailers: dict[str, tuple[re.Match[bytes], str | None]] = {}
"""By commit. Each step of `certify --all` asks again, a few commits further on."""


class UnknownId(Problem):
    """No record has such an ID, though one at the hub may."""


def looks_like_id(text: str) -> bool:
    return _PREFIX.fullmatch(text) is not None


def commit_prefix(option: str, text: str) -> str:
    """Never looked up as a name, or a tag could pose as the commit."""
    if not re.fullmatch(r"[0-9a-fA-F]{7,40}", text):
        raise Problem(f"{option} {text!r}: give a commit, with 7 to 40 hex digits")
    return text.lower()


def subject(state: State, text: str) -> str | None:
    """It takes 8 digits, so that a record's short ID is not mistaken for one."""
    found = list(state.subjects(text.lower()))
    return found[0] if len(found) == 1 and len(text) >= 8 else None


def find(state: State, text: str, kinds: Sequence[type[Entry]] = ()) -> tuple[str, Entry]:
    """The one record with this ID, or the record of the commit with this ID."""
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
    if seen := next((one for key, one in state.observations() if key.startswith(prefix)), None):
        cause = f"{text} only lists hashes ({seen.summary})"
        raise Problem(f"{cause}. `ledgerd which FILE` looks one up.")
    raise UnknownId(f"no record in the ledger has an ID that starts with {text}")


def is_known(state: State, text: str) -> bool:
    return bool(_matching(state, text.lower()) or _in_its_place(state, text.lower()))


def recent_rows(state: State, procedure: str) -> Iterator[tuple[str, Row]]:
    """Newest first, from recent commits only, so that the time does not grow with the ledger."""
    return copy(_rows(state, procedure))


# Each step of a sweep asks again. A copy of a tee replays what was read, and then reads on.
@lru_cache(maxsize=1)
def _rows(state: State, procedure: str) -> Iterator[tuple[str, Row]]:
    named = _recent(state, "row", procedure, _RECENT)
    return tee(((key, state.dossier(subject).rows[key]) for subject, key in named), 1)[0]


def _trailers(objects: Objects, commit: str) -> tuple[re.Match[bytes] | None, str | None]:
    """With the commit before it."""
    if known := _known_trailers.get(commit):
        return known
    _, data = next(back_from(objects, commit))
    found, parent = _TRAILERS.search(data), first_parent(data)
    if len(_known_trailers) > 2 * _RECENT:
        _known_trailers.clear()
    if found:
        _known_trailers[commit] = found, parent
    return found, parent


def last_row(state: State, procedure: str, like: Subject) -> tuple[str, Row] | None:
    """The newest with the same parameters, or else the newest."""
    newest = None
    for key, row in recent_rows(state, procedure):
        if row.definition.params == like.params:
            return key, row
        newest = newest or (key, row)
    return newest


def recent_subjects(state: State, procedure: str) -> dict[str, str]:
    """Each with one of its runs, from the newest commits."""
    return dict(_recent(state, "run", procedure, _RECENT // 4))


def _recent(state: State, kind: str, procedure: str, commits: int) -> Iterator[tuple[str, str]]:
    """The subject and ID of each such record, newest first, from the trailers alone."""
    wanted, at = (kind.encode(), procedure.encode()), state.commit
    for _ in range(commits):
        found, parent = _trailers(state.objects, at)
        if found and (found[1], found[4]) == wanted:
            yield found[3].decode(), found[2].decode()
        if not parent:
            return
        at = parent


def _matching(state: State, prefix: str) -> dict[str, Entry]:
    return {
        key: record
        for dossier in dossiers_with(state, prefix)
        for kind in KINDS
        for key in dossier.ids(kind, prefix)
        if (record := dossier.get(kind, key))
    }


def _in_its_place(state: State, prefix: str) -> dict[str, Entry]:
    """An ID that was printed here keeps working once `sync` has found the same claim at the hub."""
    keys = successor_ids(state, prefix)
    return {key: one for each in keys for key, one in _matching(state, each).items()}


def _of_commit(state: State, prefix: str) -> dict[str, Entry]:
    """`git log --oneline` shows commits' IDs, so those are what people copy."""
    for oid, data in back_from(state.objects, state.commit) if len(prefix) >= 7 else ():
        if oid.startswith(prefix) and (named := re.search(rb"\nRecord: (\w+)", data)):
            return _matching(state, named[1].decode())
    return {}


class NamedRun(NamedTuple):
    id: str
    run: Run
    record: Run | Row
    """What the ID named: the run, or a row that cites it first."""


def named_run(state: State, text: str) -> NamedRun:
    key, record = find(state, text, [Run, Row])
    assert isinstance(record, Run | Row)
    key = record.evidence[0] if isinstance(record, Row) else key
    run = state.dossier(record.subject).get(Run, key)
    assert run is not None, "a verified row cites runs that are there"
    return NamedRun(key, run, record)
