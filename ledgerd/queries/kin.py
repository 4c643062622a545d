"""Subjects that differ only in what they declare, which must not be a way out of dissent."""

from itertools import product

from msgspec import structs

from ledgerd.queries import lookup
from ledgerd.records import ids
from ledgerd.records.model import Row, Run, Subject
from ledgerd.rules import dissent
from ledgerd.rules.state import Dossier, State


def unrepeated(state: State, row: Row) -> list[str]:
    """Those that differ from the row's only in `packages`, `reads` or `sandbox`, and were split."""
    own = row.definition
    choices = product((own.packages, {}), (own.reads, []), (True, False))
    near = {
        ids.subject_id(structs.replace(own, packages=packages, reads=reads, sandbox=sandbox))
        for packages, reads, sandbox in choices
    }
    for subject, key in lookup.recent_subjects(state, row.procedure).items():
        run = state.dossier(subject).get(Run, key)
        near |= {subject} if run and _bare(run.definition) == _bare(own) else set()
    return sorted(one for one in near - {row.subject} if _is_split(state.dossier(one), row.masks))


def _bare(subject: Subject) -> Subject:
    return structs.replace(subject, packages={}, reads=[], sandbox=False)


def _is_split(dossier: Dossier, masks: str) -> bool:
    """Under these masks if it has runs under them, since masks are a fair cure."""
    complete = [run for run in dissent.counted_runs(dossier).values() if run.outcome]
    judged = [run for run in complete if run.masks == masks] or complete[-1:]
    return any(
        dissent.Objections(dossier, run.masks, [run.outcome or ""]).dissent for run in judged[:1]
    )
