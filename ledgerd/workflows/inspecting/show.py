"""One record or subject, with what the rest of the ledger says of it."""

from collections import defaultdict
from contextlib import suppress

from msgspec import Struct

from ledgerd.explain.groups import Group
from ledgerd.queries import claims, lookup, splits
from ledgerd.queries.splits import Split
from ledgerd.records.model import Entry, OutcomeSet, Row, Run
from ledgerd.rules import dissent
from ledgerd.rules.state import Dossier, State
from ledgerd.store.blob import Blob
from ledgerd.store.kept import NotKept
from ledgerd.workflows.explain import explain
from ledgerd.workflows.inspecting.status import Status, status_of, with_spool
from ledgerd.workflows.session import Session


class Shown(Struct):
    id: str
    record: Entry | None
    """None for a subject."""
    dossier: Dossier
    status: Status
    groups: list[Group] = []
    compared_with: list[str] = []
    splits: list[Split] = []
    cited_by: list[claims.FindingStatus] = []
    stderr: Blob | None = None
    unrepeated: dict[str, Run] = {}
    """Other subjects of the same procedure name that did not repeat, each with one of its runs."""


def show(session: Session, text: str) -> Shown:
    state = session.state()
    if subject := lookup.subject(state, text):
        dossier = state.dossier(subject)
        status = with_spool(session, state, claims.rows_of(dossier))
        status.sets = claims.sets_of(dossier)
        status.findings = claims.findings_about(state, {dossier.subject})
        return Shown(dossier.subject, None, dossier, status, splits=splits.of_subject(dossier))
    key, record = lookup.find(state, text)
    dossier, kept = state.dossier(record.subject), session.kept
    shown = Shown(key, record, dossier, status_of(session, state, key, record))
    rows = shown.status.rows
    if isinstance(record, Row):
        shown.compared_with = rows[0].dissent
        dissenters = (dossier.runs[run] for run in shown.compared_with)
        shown.groups = explain(rows[0].evidence[0], dissenters, record.mask_set, kept, dossier)
        shown.splits = splits.splits(dossier, record.masks, record.outcome)
        shown.unrepeated = _unrepeated(state, record)
        about = claims.findings_about(state, {record.subject})
        shown.cited_by = [one for one in about if key in (one.record.base, one.record.other.row)]
    elif isinstance(record, OutcomeSet):
        first, *rest = (dossier.runs[member.evidence[0]] for member in record.members)
        shown.compared_with = [member.evidence[0] for member in record.members[1:]]
        shown.groups = explain(first, rest, record.mask_set, kept, dossier)
        shown.splits = splits.splits(dossier, record.masks, record.members[0].outcome)
    elif isinstance(record, Run) and record.outcome:
        said = dissent.verdicts(dossier, record.masks, record.outcome)
        shown.compared_with = [run for run in said if said[run] is dissent.Verdict.DIFFERS]
        others = (dossier.runs[run] for run in shown.compared_with)
        shown.groups = explain(record, others, record.mask_set, kept, dossier)
        shown.splits = splits.of_subject(dossier)
    elif isinstance(record, Run) and "stderr" in record.logs:
        with suppress(NotKept):
            shown.stderr = kept.fetch(record.logs["stderr"])
    return shown


def _unrepeated(state: State, row: Row) -> dict[str, Run]:
    """A trivial edit of a command starts a new subject. This keeps the old one in sight."""
    found = {}
    for dossier in state.dossiers():
        if dossier.subject == row.subject or len(dossier.ids(Run)) < 2:
            continue
        runs = dissent.counted_runs(dossier).values()
        named = next((run for run in runs if run.procedure == row.procedure), None)
        outcomes = defaultdict(set)
        for run in runs:
            outcomes[run.masks].add(run.outcome)
        split = any(len(seen) > 1 for seen in outcomes.values())
        if named and split and not any(r.standing == "certified" for r in claims.rows_of(dossier)):
            found[dossier.subject] = named
    return found
