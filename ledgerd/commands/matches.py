"""`Ledger.matches`: does one new run still give what a row says? It has no command line."""

from collections.abc import Sequence

from msgspec import structs

from ledgerd.actions import evidence
from ledgerd.actions.runs import Request, make_runs, rejudge_others
from ledgerd.base.errors import Problem, Reason
from ledgerd.base.text import short
from ledgerd.queries import changes, lookup, reliance
from ledgerd.queries.claims import row_status
from ledgerd.queries.contrast import explain
from ledgerd.queries.planner import Planner
from ledgerd.queries.reliance import ProcedureCall, dissent_reason, doubts
from ledgerd.queries.today import Today
from ledgerd.queries.view import current_view
from ledgerd.records.model import Row
from ledgerd.render import rows, toolchain
from ledgerd.render.differences import GroupInfo, group_infos, group_lines
from ledgerd.render.lines import Line, indented
from ledgerd.render.result import Result
from ledgerd.render.rows import RowInfo, row_info
from ledgerd.render.runs import RunInfo, claim_of, ending, run_infos, trouble_lines
from ledgerd.rules.dissent import Objections
from ledgerd.rules.state import Dossier
from ledgerd.runner.plan import Plan


class MatchResult(Result, kw_only=True):
    """True if the run agrees with a row that may be relied on."""

    matches: bool
    row: RowInfo
    why_not: Sequence[Reason]
    runs: tuple[RunInfo, ...]
    groups: list[GroupInfo]


def match(planner: Planner, words: Sequence[str], row_id: str | None) -> MatchResult:
    """Record one run, and hold it against the row. Raises Problem if there is no such row."""
    ledger, request = planner.ledger, Request(words)
    with planner.plan_named(words) as plan:
        ledger.writer.flush()
        today = evidence.today_of(ledger, plan)
        key, record = _row_for(today, planner.call(words), row_id)
        plan = plan.held_to(record.mask_set)
        today = evidence.today_of(ledger, plan)
        evidence.staleness_before_runs(today, request)
        request = structs.replace(request, trace=evidence.is_trace_due(today, request, 0))
        made = make_runs(ledger, plan, request, 1)
    if made.void and not made.controls:
        raise Problem(f"its traced run is void: {made.void.run.cause}")
    rejudge_others(ledger, plan)
    view, new = current_view(ledger), made.controls[0]
    row, run = row_status(view.state.dossier(record.subject), key), new.run
    why_not = reliance.of_row(view, row, ledger.paths).why_not
    if not why_not and run.subject != record.subject:
        # An edit starts a new subject, whose earlier runs the old row knows nothing of.
        said = Objections(view.state.dossier(run.subject), record.masks, record.cited)
        why_not = doubts(view, [run.subject], record.masks, record.cited)
        if said.against:
            why_not = [dissent_reason(said, None, planner.call(words))]
    agrees = run.outcome == record.outcome
    groups = [] if agrees else explain(row.evidence[0], [run], record.mask_set, ledger.kept)

    verb = "matches" if agrees else "no longer matches"
    lines: list[Line] = [
        *toolchain.contrast_lines(row.evidence[0], [] if agrees else [run]),
        f"{claim_of(run)} {verb} row {short(key)} ({row.standing})",
        f"  run {short(new.id)}  {ending(run)}; the row has {short(record.outcome)}",
    ]
    if agrees:
        lines += [f"  but {reason.message}" for reason in why_not]
    if run.subject != record.subject:
        lines += indented(changes.described(record.definition, run.definition), "  since then, ")
    lines += [*indented(rows.remarks(row)), *trouble_lines(plan, [new])]
    lines += group_lines(groups, is_noise=run.subject == record.subject)
    return MatchResult(
        code=0 if agrees and not why_not else 1,
        lines=lines,
        matches=agrees and not why_not,
        row=row_info(row),
        why_not=why_not,
        runs=tuple(run_infos([new])),
        groups=group_infos(groups),
    )


def _row_for(today: Today, call: ProcedureCall, text: str | None) -> tuple[str, Row]:
    """Return the named row, or today's subject's, or after an edit the newest of the same case."""
    plan, state = today.plan, today.dossier.state
    certify = f"Run `{call.command('certify')}`."
    if text is not None:
        key, row = lookup.find(state, text, [Row])
        assert isinstance(row, Row)
        if not plan.declares(row.mask_set):
            raise Problem(f"the masks have changed since row {short(key)}. {certify}")
        return key, row

    def fitting(dossier: Dossier) -> list[tuple[str, Row]]:
        live = (pair for pair in dossier.live_rows.items() if pair[1].route == plan.procedure.route)
        return [(key, row) for key, row in live if plan.declares(row.mask_set)]

    own = fitting(state.dossier(plan.subject_id))
    earlier = (pair for dossier in state.dossiers() for pair in fitting(dossier))
    every = own or [pair for pair in earlier if _is_same_case(pair[1], plan)]
    if not every:
        name = call.words[0]
        raise Problem(f"{name} has no row with these parameters, route and masks. {certify}")
    todays = [pair for pair in own if pair[1].masks == plan.masks_id]
    here = [
        pair for pair in todays if not today.staleness(row_status(today.dossier, pair[0]).member_of)
    ]
    return max(here or todays or every, key=lambda pair: pair[1].at)


def _is_same_case(row: Row, plan: Plan) -> bool:
    # A file parameter's value is only its staged name, so the file itself must be the same.
    then, now = row.definition, plan.subject
    given = [[item for item in one.inputs if item.name in plan.origins] for one in (then, now)]
    is_alike = then.params == now.params and given[0] == given[1]
    return is_alike and row.procedure == plan.procedure.name
