"""Rows and their standing. Reads the ledger and never writes to it."""

from collections.abc import Sequence

from msgspec import Struct

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.ledger import LocalLedger
from ledgerd.queries import changes, claims, kin, lookup
from ledgerd.queries.claims import Waiting, waiting_of
from ledgerd.queries.survey import Item, unclaimed
from ledgerd.queries.view import Backlog, backlog
from ledgerd.records.model import Entry, Finding, OutcomeSet, Policy, Row, Run, subjects_of
from ledgerd.repo.uncommitted import Uncommitted, committed_since, uncommitted
from ledgerd.rules import findings
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import State
from ledgerd.runner import readiness
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import Stale


class Status(Struct):
    rows: list[claims.RowStatus]
    spooled: int
    waiting: list[Uncommitted]
    parked: list[str]
    hub: Backlog | None
    policy: Policy
    plan: Plan | None = None
    """Set when the question was whether a procedure is certified for today's inputs."""
    other_rows: list[claims.RowStatus] = []
    runs: int = 0
    sets: list[claims.SetStatus] = []
    findings: list[claims.FindingStatus] = []

    unclaimed: list[Item] = []
    unsigned: list[Waiting] = []
    """What waits for another signer."""
    earlier: tuple[str, Row] | None = None
    """Where today's subject has no row, the procedure's last row."""
    stale: list[Stale] = []
    trace_doubt: str | None = None
    """Why it is not known whether the trace is stale."""
    unrepeated_kin: list[str] = []

    @property
    def changes(self) -> list[tuple[str, str]]:
        """The name of each input, key or package that is not as in that row, and how."""
        if not (self.plan and self.earlier):
            return []
        return list(readiness.subject_changes(self.earlier[1].definition, self.plan.subject))

    @property
    def ok(self) -> bool:
        if self.plan:
            is_barred = self.stale and self.plan.procedure.trace
            return not is_barred and any(row.standing is Standing.CERTIFIED for row in self.rows)
        return self.first_in_doubt is None

    @property
    def first_in_doubt(self) -> str | None:
        kinds = (self.rows, self.sets, self.findings)
        return next((one.id for kind in kinds for one in kind if one.in_doubt), None)

    @property
    def code(self) -> int:
        """A yes is withheld while a record that could overturn it is not yet in the ledger."""
        return 1 if not self.ok else 2 if self.open_question else 0

    @property
    def open_question(self) -> str | None:
        every: list[claims.RowStatus | claims.SetStatus] = [*self.rows, *self.sets]
        holding = [one.record for one in every if one.standing.holds]
        if holding and self.hub and self.hub.is_behind:
            return "records that were fetched are not counted yet, and may contest a row: sync"
        for one in self.waiting:
            if any(one.could_overturn(subjects_of(c), c.masks, c.cited) for c in holding):
                what = "a run" if isinstance(one.record, Run) else "a record"
                return f"{what} in the spool may contest a row: {one.path}"
        return self.trace_doubt


def with_spool(ledger: LocalLedger, state: State, rows: list[claims.RowStatus]) -> Status:
    spool = ledger.home.spool
    waiting = [*uncommitted(spool, state), *committed_since(ledger.git, spool, state)]
    parked = [str(path) for path in spool.parked_files()]
    spooled, hub = len(spool.pending()), backlog(ledger, state)
    return Status(rows, spooled, waiting, parked, hub, state.policy)


def status_of(ledger: LocalLedger, state: State, key: str, record: Entry) -> Status:
    """Of one claim. For any other record, of all the claims on its subject."""
    dossier, found = state.dossier(record.subject), with_spool(ledger, state, [])
    if isinstance(record, Row):
        found.rows = [claims.row_status(dossier, key)]
    elif isinstance(record, OutcomeSet):
        found.sets = [claims.set_status(dossier, key)]
    elif isinstance(record, Finding):
        found.rows = [claims.row_status(*side) for side in findings.sides(dossier, record)]
        found.findings = [claims.finding_status(dossier, key)]
    else:
        found.rows, found.sets = claims.rows_of(dossier), claims.sets_of(dossier)
        found.unsigned = list(waiting_of(dossier))
    return found


def status(session: Session, words: list[str]) -> Status:
    state = session.state()
    name, *params = words
    if not names_procedure(session, words):
        return status_of(session, state, *lookup.find(state, name, [Row, OutcomeSet, Finding]))
    with session.plan(session.procedure(name), params, will_run=False) as plan:
        return of_plan(session, plan, state)


def of_plan(ledger: LocalLedger, plan: Plan, state: State, is_brief: bool = False) -> Status:
    """A brief one leaves out the warnings that take a search of the history."""
    dossier, claim = state.dossier(plan.subject_id), (plan.procedure.route, plan.masks_id)
    found = with_spool(ledger, state, [])
    found.plan, found.runs, found.sets = plan, len(dossier.runs), claims.sets_of(dossier)
    for row in claims.rows_of(dossier):
        is_todays = (row.record.route, row.record.masks) == claim
        (found.rows if is_todays else found.other_rows).append(row)
    found.unclaimed = list(filter(None, [unclaimed(dossier)]))
    found.unsigned = [o for o in waiting_of(dossier) if (o.record.route, o.record.masks) == claim]
    found.earlier = (
        None if dossier.rows else lookup.last_row(state, plan.procedure.name, plan.subject)
    )
    for row in [row for row in found.rows if row.id in dossier.live_rows][-1:]:
        try:
            found.stale = changes.stale(ledger, plan, dossier, list(row.member_of))
        except changes.ListingLost as error:
            found.trace_doubt = str(error)
        found.unrepeated_kin = [] if is_brief else kin.unrepeated(state, row.record)
    return found


def names_procedure(session: Session, words: Sequence[str]) -> bool:
    """A name such as `beef` could be an ID too."""
    try:
        return (
            bool(words[1:])
            or not lookup.looks_like_id(words[0])
            or words[0] in session.procedure_names()
        )
    except Problem:
        return False
