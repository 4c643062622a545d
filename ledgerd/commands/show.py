"""`show`: one record or subject in full, with what the rest of the ledger says of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, field, structs

from ledgerd.base.text import clip, listed, short
from ledgerd.commands import options
from ledgerd.commands.run import NewRunInfo
from ledgerd.commands.status import listing
from ledgerd.explain.groups import Group
from ledgerd.formats.parts import TREES
from ledgerd.ledger import LocalLedger
from ledgerd.queries import changes, claims, instruments, lookup, stretches
from ledgerd.queries.claims import FindingStatus, RowStatus, SetStatus
from ledgerd.queries.contrast import explain
from ledgerd.queries.reliance import code_of
from ledgerd.queries.subjects import UNREPEATED, Split, splits, splits_of_subject, unrepeated
from ledgerd.queries.view import current_view
from ledgerd.records import model
from ledgerd.records.ids import plain
from ledgerd.records.model import Entry, Finding, OutcomeSet, Row, Run, kind_of
from ledgerd.render import claim_tables, fields, masks, rows, runs, toolchain
from ledgerd.render.differences import GroupInfo, group_infos, group_lines, split_lines
from ledgerd.render.fields import Pairs, many
from ledgerd.render.lines import Line, indented, paragraph, red, yellow
from ledgerd.render.result import INLINE, Result
from ledgerd.rules import dissent, requirements
from ledgerd.rules.state import Dossier, State
from ledgerd.store.kept import Kept


class ShowResult(Result, kw_only=True):
    id: str
    kind: str
    record: dict[str, Any] | None
    groups: list[GroupInfo]
    splits: list[Split]
    unrepeated_subjects: list[str]
    chains: list[stretches.ChainInfo]
    standing: listing.StandingInfo = field(name=f"{INLINE}standing")
    more: Struct | None = field(name=f"{INLINE}more")
    """For a run, the keys of one. For a subject or a correction, the subject's runs."""


class _SubjectInfo(Struct):
    runs: list[runs.RunInfo]


class _Differing(NamedTuple):
    """The runs that differ from what is shown, and how."""

    runs: list[str]
    groups: list[Group]
    splits: list[Split]

    def lines(self, lead: str, is_noise: bool = True) -> Iterator[Line]:
        yield from paragraph(*split_lines(self.splits if is_noise else []))
        if self.groups:
            yield from paragraph(f"{lead} run {listed([*map(short, self.runs)])}:")
            yield from group_lines(self.groups, is_noise=is_noise)


@options.id_argument("ID")
def command(identifier: str) -> Result:
    """Show a row, an outcome set, a finding, a run, a correction or a subject.

    IDs may be shortened, and a commit's ID stands for its record. Exits 1 for a row that is
    contested, unsupported or unresolved.

    Example: ledgerd show 3f9a1c
    """
    ledger = options.ledger()
    view = current_view(ledger)
    state, subject = view.state, lookup.subject(view.state, identifier)
    key, record = (subject, None) if subject else lookup.find(state, identifier)
    dossier = state.dossier(record.subject if record else key)
    shown, twins = claims.claims_of(dossier, key, record), {}
    is_claim = isinstance(record, Row | OutcomeSet | Finding)
    why_not = listing.verdict_on(ledger, view, shown) if is_claim else []
    differing = _differing(dossier, key, record, ledger.kept)
    more: Struct | None = None
    if isinstance(record, Row):
        about = claims.findings_about(state, {record.subject})
        citing = [one for one in about if key in (one.record.base, one.record.other.row)]
        shown, twins = [*shown, *citing], _unrepeated(state, record)
        lines = [*_row_lines(claims.row_status(dossier, key), differing)]
        lines += claim_tables.finding_table(citing)
        if twins:
            lines += paragraph(f"Other subjects of {record.procedure} that did not repeat:")
            lines += [f"  {short(other)}  {runs.claim_of(run)}" for other, run in twins.items()]
    elif isinstance(record, OutcomeSet):
        lines = [*_set_lines(claims.set_status(dossier, key), differing)]
    elif isinstance(record, Finding):
        sides = [one for one in shown if isinstance(one, RowStatus)]
        lines = [*_finding_lines(claims.finding_status(dossier, key), sides)]
    else:
        if not record:
            shown += claims.findings_about(state, {key})
        more = _runs_info(dossier, key)
        lines = [*_record_lines(dossier, key, record, ledger.kept)]
        contrast = _toolchain_contrast(dossier, key)
        lines[1:1] = map(yellow, contrast)
        # Between toolchains, a difference has no cure, and what else splits is by the way.
        is_noise = not contrast or any(one.in_doubt for one in shown)
        lines += differing.lines("It differs from", is_noise)
        lines += paragraph(*listing.tables(listing.listing_of(shown), state))
    chains = _chains(ledger, dossier, key)
    lines[1:1] = [(red if one.differing else str)(f"  {one}") for one in chains]
    # All of a no has been said above.
    doubts = why_not if code_of(why_not) == 2 else []
    return ShowResult(
        code=code_of(why_not),
        lines=[*lines, *listing.closing_lines(ledger, view, shown, doubts)],
        id=key,
        kind=kind_of(record) if record else "subject",
        record=plain(record),
        groups=group_infos(differing.groups),
        splits=differing.splits,
        unrepeated_subjects=list(twins),
        chains=chains,
        standing=listing.standing_info(ledger, view, listing.listing_of(shown, as_json=True)),
        more=more,
    )


def _chains(ledger: LocalLedger, dossier: Dossier, key: str) -> list[stretches.ChainInfo]:
    """Return the spot checks of a run, or of all the subject's."""
    fullest = max(dossier.runs.values(), key=lambda run: len(run.files))
    types = [out.type for out in dossier.runs.get(key, fullest).files.values()]
    if types.count("file") < 2 and {*types}.isdisjoint(TREES):  # Then the ledger need not be read.
        return []
    found = stretches.by_subject(stretches.all_replays(ledger.git, dossier.state))
    every = found.get(dossier.subject, [])
    return [one for one in every if one.run == key or key not in dossier.runs]


def _runs_info(dossier: Dossier, key: str) -> Struct:
    if key not in dossier.runs:
        return _SubjectInfo([runs.run_info(*pair) for pair in dossier.runs.items()])
    info = structs.asdict(runs.run_info(key, dossier.runs[key]))
    return NewRunInfo(**info, reading=instruments.reading(dossier, key))


def _differing(dossier: Dossier, key: str, record: Entry | None, kept: Kept) -> _Differing:
    if isinstance(record, Row):
        status = claims.row_status(dossier, key)
        first, others = status.evidence[0], status.dissent + status.alone
        # Where the toolchain explains every difference, any other split is by the way.
        is_explained = (status.elsewhere or status.alone) and not status.dissent
        found = [] if is_explained else splits(dossier, record.masks, record.outcome)
    elif isinstance(record, OutcomeSet):
        key, *others = (member.evidence[0] for member in record.members)
        first, found = dossier.runs[key], splits(dossier, record.masks, record.members[0].outcome)
    elif isinstance(record, Run) and record.outcome:
        said = dissent.verdicts(dossier, record.masks, record.outcome)
        first, others = record, [key for key in said if said[key] is dissent.Verdict.DIFFERS]
        found = splits_of_subject(dossier)
    else:
        return _Differing([], [], [] if record else splits_of_subject(dossier))
    groups = explain(first, (dossier.runs[key] for key in others), record.mask_set, kept, dossier)
    return _Differing(others, groups, found)


def _toolchain_contrast(dossier: Dossier, key: str) -> list[str]:
    """Return how a run's toolchain conflicts with those of the runs that ended otherwise.

    For a subject, that is said of its last run.
    """
    counted = {k: run for k, run in dossier.runs.items() if run.end != "void"}
    run = next(reversed(counted.values()), None) if key == dossier.subject else counted.get(key)
    if not run:
        return []
    said = dissent.verdicts(dossier, run.masks, run.outcome or "")
    ended_otherwise = (k for k in said if said[k] is dissent.Verdict.DIFFERS)
    others = [counted[k] for k in ended_otherwise if k not in dossier.aside]
    return toolchain.contrast_texts((other, run) for other in toolchain.distinct(others))


def _unrepeated(state: State, row: Row) -> dict[str, Run]:
    """Return the other subjects of the row's name that did not repeat, each with one of its runs.

    A trivial edit of a command starts a new subject. This keeps the old one in sight.
    """
    found = {}
    for dossier in state.dossiers():
        if dossier.subject == row.subject or len(dossier.ids(Run)) < 2:
            continue
        counted = dissent.counted_runs(dossier).values()
        named = next((run for run in counted if run.procedure == row.procedure), None)
        if not named or unrepeated(dossier) != UNREPEATED:
            continue
        if not any(one.standing.holds for one in claims.rows_of(dossier)):
            found[dossier.subject] = named
    return found


def _record_lines(dossier: Dossier, key: str, record: Entry | None, kept: Kept) -> Iterator[Line]:
    if record is None:
        yield f"subject {key}"
        first = dossier.first_run
        yield fields.grid(fields.of_subject(first.definition, first.sources))
        yield from _run_table(dossier, {})
        return
    yield f"{kind_of(record)} {key}"
    yield fields.grid(_record(dossier, key, record))
    if isinstance(record, Run) and not record.outcome:
        yield from runs.kept_stderr_lines(record, kept)


def _record(dossier: Dossier, key: str, record: Entry) -> Pairs:
    yield "summary", record.summary
    yield "signed", f"by {record.signer}, at {record.at}"
    yield "subject", record.subject
    if isinstance(record, Run):
        yield from _run(dossier, key, record)
    elif isinstance(record, model.Rejudgement):
        yield "run", record.run
        yield from fields.of_outputs(record.outputs)
        yield from fields.of_masks(record, [])
    elif isinstance(record, model.SetAside | model.Withdrawal):
        yield "target", record.run if isinstance(record, model.SetAside) else record.target
        yield "why", record.why
    withdrawal = dossier.withdrawn.get(key)
    if withdrawal:
        yield "withdrawn", f"{short(withdrawal)}: {dossier.withdrawals[withdrawal].why}"


def _run(dossier: Dossier, key: str, run: Run) -> Pairs:
    yield "end", f"{run.end}: {run.cause or run.outcome}"
    aside = dossier.aside.get(key)
    if aside:
        yield "set aside", f"{short(aside)}: {dossier.set_asides[aside].why}"
    if run.instrument and not run.trace:
        command = fields.command_text(run.instrument.run)
        yield "instrument", f"{run.instrument.name} {command}".strip()
        yield from (("", f"{name}={clip(text, 200)}") for name, text in run.instrument.env.items())
    reading = instruments.reading(dossier, key)
    if reading and not (run.trace and run.format >= 3):
        yield "reading", rows.READINGS[reading]
    if run.trace:
        yield "trace", runs.trace_word(run)
    if run.stretch:
        one, verdict = run.stretch, "agrees" if stretches.agrees(run) else "differs"
        where = f"{one.number} of run {short(one.run)}, from {one.start} to {one.end}"
        yield "stretch", f"{where}: {stretches.doubt_about(run) or verdict}"
    facts = {"pid": run.process and run.process.pid, "exit": run.exit, "ended": run.ended}
    yield "process", ", ".join([run.grade, *(f"{k} {v}" for k, v in facts.items() if v)])
    yield from fields.of_subject(run.definition, run.sources)
    yield from fields.provenance_of_run(run)
    yield from fields.of_outputs(run.files)
    yield from fields.of_masks(run, [run] if run.outcome else [])
    for name, value in run.conditions.items():
        values = [value] if isinstance(value, str) else [f"{k}: {v}" for k, v in value.items()]
        yield from many(name, values)


def _run_table(dossier: Dossier, roles: Mapping[str, str], first: Sequence[str] = ()) -> list[Line]:
    table = []
    for key, run in sorted(dossier.runs.items(), key=lambda pair: pair[0] not in first):
        role = "set aside" if key in dossier.aside else str(roles.get(key, run.end))
        role += f", {runs.instrument_text(run)}" if run.instrument else ""
        role += ", attested" if run.grade == "attested" else ""
        table.append([short(key), role, run.at[:19] + "Z", run.signer, run.route, runs.ending(run)])
    header = ["run", "counts as", "started", "signer", "route", "end"]
    lister = f"`ledgerd show {short(dossier.subject)} --json`"
    return paragraph(*fields.first_rows(table, *header, lister=lister))


def _roles(status: RowStatus | SetStatus) -> dict[str, str]:
    roles = {key: str(verdict) for key, verdict in status.verdicts.items()}
    roles |= dict.fromkeys(status.elsewhere, "differs elsewhere")
    return roles | dict.fromkeys(status.alone, "alone in its toolchain")


def _row_lines(status: RowStatus, differing: _Differing) -> Iterator[Line]:
    row, first = status.record, status.evidence[0]

    def pairs() -> Pairs:
        yield "claim", runs.claim_of(row)
        yield "outcome", row.outcome
        yield "processes", rows.processes_of(status)
        inexact = requirements.inexact_outputs(status.evidence, row.mask_set)
        if inexact:
            yield "not exact", f"the bytes of {listed(inexact)} differ between its runs"
        if not status.in_doubt:
            yield "strength", rows.strength_of(status)
        varied = instruments.variation(status.dossier, instruments.verdicts_here(status))
        yield "varied", ", ".join(varied.varied)
        yield "not varied", ", ".join(varied.not_varied)
        yield "signed", f"by {row.signer}, at {row.at}"
        yield "subject", row.subject
        yield from fields.of_subject(row.definition, first.sources)
        yield from fields.provenance_of_row(status)
        yield from fields.of_outputs(first.outputs)
        yield from fields.of_masks(row, masks.decoded_runs(status))
        yield from fields.of_facts(row)

    yield rows.coloured(status.standing, f"row {status.id}: {status.standing}")
    yield from indented(rows.remarks(status))
    yield from indented(rows.upstream_notes(status.dossier.state).get(row.subject, ()))
    yield fields.grid(pairs())
    roles = _roles(status) | dict.fromkeys(row.evidence, "evidence")
    yield from _run_table(status.dossier, roles, status.against)
    yield from differing.lines("Its evidence differs from")


def _set_lines(status: SetStatus, differing: _Differing) -> Iterator[Line]:
    record, cited = status.record, [status.dossier.runs[key] for key in status.record.evidence]

    def pairs() -> Pairs:
        seen = claim_tables.members_seen(status)
        yield "claim", f"{runs.claim_of(record)}: not certified, {seen}"
        yield from many("members", [f"{key}  x{n}" for key, n in status.counts.items()])
        yield "signed", f"by {record.signer}, at {record.at}"
        yield "subject", record.subject
        yield from fields.of_subject(record.definition, cited[0].sources)
        yield from fields.of_toolchain(toolchain.of_claim(status))
        yield from fields.of_masks(record, cited)
        yield from fields.of_facts(record)

    yield rows.coloured(status.standing, f"outcome set {status.id}: {status.standing}")
    yield from indented(claim_tables.set_remarks(status))
    yield fields.grid(pairs())
    roles = _roles(status) | dict.fromkeys(status.member_of, "inside")
    yield from _run_table(status.dossier, roles, status.against)
    yield from differing.lines("Its first member differs from")


def _finding_lines(status: FindingStatus, sides: list[RowStatus]) -> Iterator[Line]:
    record, (base, other) = status.record, status.rows

    def pairs() -> Pairs:
        yield "verdict", record.verdict
        yield from many("changed", changes.described(base.definition, other.definition))
        yield "compared", ", ".join(record.compared)
        yield "differing", ", ".join(record.differing)
        for one in record.leaves[: fields.MOST_LISTED]:
            values = ("(absent)" if v is None else v for v in (one.before, one.after))
            yield "leaves", f"{one.output}{one.path}  {one.count}: {' against '.join(values)}"
        yield from fields.of_masks(base, masks.decoded_runs(sides[0]))
        yield "signed", f"by {record.signer}, at {record.at}"

    yield rows.coloured(status.standing, f"finding {status.id}: {status.standing}")
    yield from indented(claim_tables.finding_remarks(status))
    yield fields.grid(pairs())
    yield from paragraph(*rows.table_lines(sides))
