"""One record or subject, with what the rest of the ledger says of it.

MEND_ One record or subject in full, for `show`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from ledgerd.actions.session import Session
from ledgerd.base.text import clip, listed, short
from ledgerd.commands import options
from ledgerd.explain.groups import Group
from ledgerd.queries import changes, claims, instruments, lookup, subjects
from ledgerd.queries import instruments as readings
from ledgerd.queries.claims import FindingStatus, RowStatus, SetStatus
from ledgerd.queries.contrast import explain
from ledgerd.queries.status import Status, status_of, with_spool
from ledgerd.queries.subjects import Split
from ledgerd.records import model
from ledgerd.records.ids import plain
from ledgerd.records.model import Entry, Finding, OutcomeSet, Row, Run
from ledgerd.render import claim_tables, differences, fields, rows, runs, standing
from ledgerd.render.differences import SplitJson
from ledgerd.render.fields import Pairs, many
from ledgerd.render.lines import Line, indented, paragraph
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.runs import RunInfo
from ledgerd.rules import dissent
from ledgerd.rules.state import Dossier, State
from ledgerd.store.blob import Blob
from ledgerd.store.kept import NotKept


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
        return Shown(
            dossier.subject, None, dossier, status, splits=subjects.splits_of_subject(dossier)
        )
    key, record = lookup.find(state, text)
    dossier, kept = state.dossier(record.subject), session.kept
    shown = Shown(key, record, dossier, status_of(session, state, key, record))
    rows = shown.status.rows
    if isinstance(record, Row):
        shown.compared_with = rows[0].dissent
        dissenters = (dossier.runs[run] for run in shown.compared_with)
        shown.groups = explain(rows[0].evidence[0], dissenters, record.mask_set, kept, dossier)
        shown.splits = subjects.splits(dossier, record.masks, record.outcome)
        shown.unrepeated = _unrepeated(state, record)
        about = claims.findings_about(state, {record.subject})
        shown.cited_by = [one for one in about if key in (one.record.base, one.record.other.row)]
    elif isinstance(record, OutcomeSet):
        first, *rest = (dossier.runs[member.evidence[0]] for member in record.members)
        shown.compared_with = [member.evidence[0] for member in record.members[1:]]
        shown.groups = explain(first, rest, record.mask_set, kept, dossier)
        shown.splits = subjects.splits(dossier, record.masks, record.members[0].outcome)
    elif isinstance(record, Run) and record.outcome:
        said = dissent.verdicts(dossier, record.masks, record.outcome)
        shown.compared_with = [run for run in said if said[run] is dissent.Verdict.DIFFERS]
        others = (dossier.runs[run] for run in shown.compared_with)
        shown.groups = explain(record, others, record.mask_set, kept, dossier)
        shown.splits = subjects.splits_of_subject(dossier)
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


class ShownJson(Json):
    id: str
    kind: str
    record: dict[str, Any] | None
    groups: list[differences.GroupInfo]
    splits: list[SplitJson]
    unrepeated_subjects: list[str]


class ReadingJson(Json):
    reading: str | None


class SubjectJson(Json):
    runs: list[RunInfo]


def shown_json(shown: Shown) -> list[Any]:
    record, status = shown.record, standing.status_json(shown.status)
    data = ShownJson(
        id=shown.id,
        kind=model.kind_of(record) if record else "subject",
        record=plain(record),
        groups=differences.group_infos(shown.groups),
        splits=[*map(SplitJson.of, shown.splits)],
        unrepeated_subjects=list(shown.unrepeated),
    )
    if isinstance(record, model.Row):
        status.findings = [*map(claim_tables.finding_info, shown.cited_by)]
    if isinstance(record, model.Claim | model.Finding):
        return [data, status]
    if isinstance(record, model.Run):
        reading = ReadingJson(readings.reading(shown.dossier, shown.id))
        return [runs.run_info(shown.id, record), data, status, reading]
    return [data, status, SubjectJson([runs.run_info(*p) for p in shown.dossier.runs.items()])]


def shown_lines(shown: Shown) -> Iterator[Line]:
    if isinstance(shown.record, model.Row):
        return _row_lines(shown, shown.status.rows[0])
    if isinstance(shown.record, model.OutcomeSet):
        return _set_lines(shown, shown.status.sets[0])
    if isinstance(shown.record, model.Finding):
        return _finding_lines(shown, shown.status.findings[0])
    return _other_lines(shown)


def _other_lines(shown: Shown) -> Iterator[Line]:
    if (record := shown.record) is None:
        yield f"subject {shown.id}"
        first = shown.dossier.first_run
        yield fields.grid(fields.of_subject(first.definition, first.sources))
        yield from _run_table(shown.dossier, {})
    else:
        yield f"{model.kind_of(record)} {shown.id}"
        yield fields.grid(_record(shown, record))
    if (log := shown.stderr) and log.size:
        yield from runs.stderr_lines(log.read(max(0, log.size - 8192)), log.size)
    yield from _difference_lines(shown, "It differs from")
    yield from paragraph(*rows.table_lines(shown.status.rows))
    yield from claim_tables.set_table(shown.status.sets)
    yield from claim_tables.finding_table(shown.status.findings)


def _record(shown: Shown, record: model.Entry) -> Pairs:
    yield "summary", record.summary
    yield "signed", f"by {record.signer}, at {record.at}"
    yield "subject", record.subject
    if isinstance(record, model.Run):
        yield from _run(shown.dossier, shown.id, record)
    elif isinstance(record, model.Rejudgement):
        yield "run", record.run
        yield from fields.of_outputs(record.outputs)
        yield from fields.of_masks(record, [])
    elif isinstance(record, model.SetAside | model.Withdrawal):
        yield "target", record.run if isinstance(record, model.SetAside) else record.target
        yield "why", record.why
    if withdrawal := shown.dossier.withdrawn.get(shown.id):
        yield "withdrawn", f"{short(withdrawal)}: {shown.dossier.withdrawals[withdrawal].why}"


def _run(dossier: Dossier, key: str, run: model.Run) -> Pairs:
    yield "end", f"{run.end}: {run.cause or run.outcome}"
    if aside := dossier.aside.get(key):
        yield "set aside", f"{short(aside)}: {dossier.set_asides[aside].why}"
    if run.instrument:
        command = fields.command_text(run.instrument.run)
        yield "instrument", f"{run.instrument.name} {command}".strip()
        yield from (("", f"{name}={clip(text, 200)}") for name, text in run.instrument.env.items())
    if reading := readings.reading(dossier, key):
        yield "reading", rows.READINGS[reading]
    facts = {"pid": run.process and run.process.pid, "exit": run.exit, "ended": run.ended}
    yield "process", ", ".join([run.grade, *(f"{k} {v}" for k, v in facts.items() if v)])
    yield from fields.of_subject(run.definition, run.sources)
    yield from fields.provenance_of_run(run)
    yield from fields.of_outputs(run.files)
    yield from fields.of_masks(run, [run] if run.outcome else [])
    for name, value in run.conditions.items():
        listing = [value] if isinstance(value, str) else [f"{k}: {v}" for k, v in value.items()]
        yield from many(name, listing)


def _row_lines(shown: Shown, status: RowStatus) -> Iterator[Line]:
    row, first = status.record, status.evidence[0]

    def pairs() -> Pairs:
        yield "claim", runs.claim_of(row)
        yield "outcome", row.outcome
        yield "processes", rows.processes_of(status)
        if not status.in_doubt:
            yield "strength", rows.strength_of(status)
        varied = instruments.variation(status.dossier, status.verdicts)
        yield "varied", ", ".join(varied.varied)
        yield "not varied", ", ".join(varied.not_varied)
        yield "signed", f"by {row.signer}, at {row.at}"
        yield "subject", row.subject
        yield from fields.of_subject(row.definition, first.sources)
        yield from fields.provenance_of_row(status)
        yield from fields.of_outputs(first.outputs)
        yield from fields.of_masks(row, status.evidence)
        yield from fields.of_facts(row)

    yield rows.coloured(status.standing, f"row {status.id}: {status.standing}")
    yield from indented(rows.remarks(status))
    yield fields.grid(pairs())
    roles = {**status.verdicts, **dict.fromkeys(row.evidence, "evidence")}
    yield from _run_table(shown.dossier, roles, status.dissent)
    yield from _difference_lines(shown, "Its evidence differs from")
    yield from claim_tables.finding_table(shown.cited_by)
    if shown.unrepeated:
        yield from paragraph(f"Other subjects of {row.procedure} that did not repeat:")
        yield from (f"  {short(k)}  {runs.claim_of(r)}" for k, r in shown.unrepeated.items())


def _set_lines(shown: Shown, status: SetStatus) -> Iterator[Line]:
    record, cited = status.record, [shown.dossier.runs[key] for key in status.record.evidence]

    def pairs() -> Pairs:
        yield (
            "claim",
            f"{runs.claim_of(record)}: not certified, {claim_tables.members_seen(status)}",
        )
        yield from many("members", [f"{key}  x{n}" for key, n in status.counts.items()])
        yield "signed", f"by {record.signer}, at {record.at}"
        yield "subject", record.subject
        yield from fields.of_subject(record.definition, cited[0].sources)
        yield from fields.of_masks(record, cited)
        yield from fields.of_facts(record)

    yield rows.coloured(status.standing, f"outcome set {status.id}: {status.standing}")
    yield from indented(claim_tables.set_remarks(status))
    yield fields.grid(pairs())
    roles = {**status.verdicts, **dict.fromkeys(status.member_of, "inside")}
    yield from _run_table(shown.dossier, roles, status.dissent)
    yield from _difference_lines(shown, "Its first member differs from")


def _finding_lines(shown: Shown, status: FindingStatus) -> Iterator[Line]:
    record, (base, other) = status.record, status.rows

    def pairs() -> Pairs:
        yield "verdict", record.verdict
        yield from many("changed", changes.described(base.definition, other.definition))
        yield "compared", ", ".join(record.compared)
        yield "differing", ", ".join(record.differing)
        for one in record.leaves[: fields.MOST_LISTED]:
            values = ("(absent)" if v is None else v for v in (one.before, one.after))
            yield "leaves", f"{one.output}{one.path}  {one.count}: {' against '.join(values)}"
        yield from fields.of_masks(base, shown.status.rows[0].evidence)
        yield "signed", f"by {record.signer}, at {record.at}"

    yield rows.coloured(status.standing, f"finding {status.id}: {status.standing}")
    yield from indented(claim_tables.finding_remarks(status))
    yield fields.grid(pairs())
    yield from ("", *rows.table_lines(shown.status.rows))


def _run_table(dossier: Dossier, roles: Mapping[str, str], first: Sequence[str] = ()) -> list[Line]:
    table = []
    for key, run in sorted(dossier.runs.items(), key=lambda pair: pair[0] not in first):
        role = "set aside" if key in dossier.aside else str(roles.get(key, run.end))
        role += f", under {run.instrument.name}" if run.instrument else ""
        role += ", attested" if run.grade == "attested" else ""
        table.append([short(key), role, run.at[:19] + "Z", run.signer, run.route, runs.ending(run)])
    header = ["run", "counts as", "started", "signer", "route", "end"]
    lister = f"`ledgerd show {short(dossier.subject)} --json`"
    return paragraph(*fields.first_rows(table, *header, lister=lister))


def _difference_lines(shown: Shown, lead: str) -> Iterator[Line]:
    yield from paragraph(*differences.split_lines(shown.splits))
    if shown.groups:
        yield from paragraph(f"{lead} run {listed([*map(short, shown.compared_with)])}:")
        yield from differences.group_lines(shown.groups)


@options.id_argument("ID")
def command(identifier: str) -> Reply:
    """Show a row, an outcome set, a finding, a run, a correction or a subject.

    IDs may be shortened, and a commit's ID stands for its record. Exits 1 for a row that is
    contested, unsupported or unresolved.

    Example: ledgerd show 3f9a1c
    """
    session = options.session()
    shown = show(session, identifier)
    lines = [*shown_lines(shown), *standing.waiting_lines(session, shown.status)]
    code = shown.status.code if isinstance(shown.record, Row | OutcomeSet | Finding) else 0
    return reply_of(code, shown_json(shown), lines)
