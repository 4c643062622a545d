"""Does a procedure still give what its row says? One new run, held against the row.

MEND_ Whether a new run matched a row.
"""

from collections.abc import Iterator

from msgspec import Struct

from ledgerd.actions.evidence import Request
from ledgerd.actions.rejudge import rejudge_for_plan
from ledgerd.actions.runs import Recording
from ledgerd.actions.session import Session
from ledgerd.actions.tracing import Tracing
from ledgerd.base.errors import Problem
from ledgerd.base.text import short
from ledgerd.explain.groups import Group
from ledgerd.ledger import LocalLedger
from ledgerd.queries import changes, lookup
from ledgerd.queries.claims import RowStatus, row_status, rows_of
from ledgerd.queries.contrast import explain
from ledgerd.queries.status import status_of
from ledgerd.records.model import Row
from ledgerd.render import differences, rows, runs
from ledgerd.render.lines import Line, indented
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.runs import RunInfo
from ledgerd.repo.uncommitted import dissenting_runs
from ledgerd.rules.dissent import Objections
from ledgerd.rules.standing import Standing
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Plan


class Matched(Struct):
    plan: Plan
    row: RowStatus
    result: RunResult
    groups: list[Group] = []
    doubt: str | None = None
    """Why an equal outcome is not enough."""

    @property
    def holds(self) -> bool:
        agrees = self.result.run.outcome == self.row.record.outcome
        return self.row.standing is Standing.CERTIFIED and not self.doubt and agrees


def match(session: Session, words: list[str], row_id: str | None) -> Matched:
    with session.plan(session.procedure(words[0]), words[1:]) as plan:
        session.writer.flush()
        key, row = _reference(session, plan, words, row_id)
        plan = plan.held_to(row.mask_set)
        tracing = Tracing(session, plan, Request(words))
        tracing.first(tracing.stale())
        if tracing.is_void:
            raise Problem(f"its traced run is void: {tracing.made[-1].run.cause}")
        (result,) = Recording(session).runs(plan, 1)
    session.writer.flush()
    state = session.state()
    done = Matched(plan, row_status(state.dossier(row.subject), key), result)
    done.doubt = status_of(session, state, key, row).open_question
    if plan.subject_id != row.subject:
        done.doubt = done.doubt or _dissent(session, plan, row)
    if result.run.outcome not in (None, row.outcome):
        done.groups = explain(done.row.evidence[0], [result.run], row.mask_set, session.kept)
    return done


def _dissent(ledger: LocalLedger, plan: Plan, row: Row) -> str | None:
    """An edit starts a new subject, whose earlier runs the old row knows nothing of."""
    rejudge_for_plan(ledger, plan)
    dossier = ledger.state().dossier(plan.subject_id)
    if (said := Objections(dossier, row.masks, row.cited)).against:
        return f"with today's inputs, {said.described(1, said.against[:1])}"
    waiting = dissenting_runs(ledger.home.spool, dossier, row)
    return f"a run in the spool differs: {waiting[0].path}" if waiting else None


def _reference(
    ledger: LocalLedger, plan: Plan, words: list[str], text: str | None
) -> tuple[str, Row]:
    """Today's subject's row, or after an edit the newest of the same name and parameters."""
    state, certify = ledger.state(), f"Run `{ledger.command('certify', *words)}`."
    if text is not None:
        key, row = lookup.find(state, text, [Row])
        assert isinstance(row, Row)
    else:
        own = [row for row in rows_of(state.dossier(plan.subject_id)) if _fits(row, plan)]
        earlier = (row for dossier in state.dossiers() for row in rows_of(dossier))
        every = own or [row for row in earlier if _fits(row, plan) and _is_same_case(row, plan)]
        if not every:
            cause = f"{words[0]} has no row with these parameters, route and masks"
            raise Problem(f"{cause}. {certify}")
        every = [row for row in own if row.record.masks == plan.masks_id] or every
        newest = max(every, key=lambda status: status.record.at)
        key, row = newest.id, newest.record
    if not plan.declares(row.mask_set):
        raise Problem(f"the masks have changed since row {short(key)}. {certify}")
    return key, row


def _fits(status: RowStatus, plan: Plan) -> bool:
    row, is_live = status.record, status.id in status.dossier.live_rows
    return is_live and row.route == plan.procedure.route and plan.declares(row.mask_set)


def _is_same_case(status: RowStatus, plan: Plan) -> bool:
    """A file parameter's value is only its staged name, so the file itself must be the same."""
    then, now = status.record.definition, plan.subject
    given = [[i for i in side.inputs if i.name in plan.origins] for side in (then, now)]
    same_name = status.record.procedure == plan.procedure.name
    return same_name and then.params == now.params and given[0] == given[1]


class MatchesJson(Json):
    matches: bool
    row: rows.RowInfo
    runs: list[RunInfo]
    groups: list[differences.GroupInfo]


def matched_reply(done: Matched) -> Reply:
    made, groups = runs.run_infos([done.result]), differences.group_infos(done.groups)
    data = MatchesJson(done.holds, rows.row_info(done.row), made, groups)
    return reply_of(int(not done.holds), data, _lines(done))


def _lines(done: Matched) -> Iterator[Line]:
    row, run = done.row.record, done.result.run
    verb = "matches" if run.outcome == row.outcome else "no longer matches"
    yield f"{runs.claim_of(run)} {verb} row {short(done.row.id)} ({done.row.standing})"
    yield f"  run {short(done.result.id)}  {runs.ending(run)}; the row has {short(row.outcome)}"
    if done.doubt and run.outcome == row.outcome:
        yield f"  but {done.doubt}"
    if run.subject != row.subject:
        changed = changes.described(row.definition, run.definition)
        yield from indented(changed, "  since then, ")
    yield from indented(rows.remarks(done.row))
    yield from runs.trouble_lines(done.plan, [done.result])
    yield from differences.group_lines(done.groups, is_noise=run.subject == row.subject)
