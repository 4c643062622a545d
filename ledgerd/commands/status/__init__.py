"""`status`: how rows stand, and whether a procedure may be relied on. It writes nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import click
from msgspec import Struct, field, structs

from ledgerd.actions import uploads
from ledgerd.base.errors import Problem, Reason, ReasonKind
from ledgerd.base.text import count, listed, short
from ledgerd.commands import options
from ledgerd.commands.policy import policy_warnings
from ledgerd.commands.status import listing
from ledgerd.commands.status.listing import Listed, StandingInfo, UnclaimedInfo, listing_of
from ledgerd.commands.store import unsent_lines
from ledgerd.host.home import Home
from ledgerd.host.queue import list_jobs
from ledgerd.host.state_files import last_daemon, running_daemon
from ledgerd.ledger import LocalLedger
from ledgerd.project.project import Project
from ledgerd.queries import lookup
from ledgerd.queries.changes import last_row_of_case, since
from ledgerd.queries.claims import ClaimStatus, Waiting, claims_of, rows_of, sets_of
from ledgerd.queries.planner import NotReady, Planner
from ledgerd.queries.reliance import code_of
from ledgerd.queries.steps import Selection, look, select
from ledgerd.queries.subjects import unrepeated_twins
from ledgerd.queries.view import View, current_view
from ledgerd.records.model import Finding, OutcomeSet, Policy, Row
from ledgerd.render.claim_tables import WaitingInfo
from ledgerd.render.lines import Line, green, red, tally_text, warning_lines
from ledgerd.render.result import INLINE, Result
from ledgerd.render.rows import RowInfo, kin_warnings, row_infos
from ledgerd.render.steps import StepsResult, steps_result
from ledgerd.runner.captures import open_captures
from ledgerd.runner.trace_listing import Stale


class DaemonInfo(Struct):
    running: bool
    pid: int | None = None
    host: str | None = None
    signer: str | None = None
    since: str | None = None
    committed: int | None = None
    trouble: str | None = None


class CaptureInfo(Struct):
    id: str
    procedure: str
    watch: str


class LastErrorInfo(Struct):
    at: str | None
    message: str


class HostInfo(Struct):
    daemon: DaemonInfo
    queue: dict[str, int]
    captures: list[CaptureInfo]
    last_error: LastErrorInfo | None
    warnings: list[str]


class ProcedureInfo(Struct):
    certified: bool
    subject: str
    other_rows: list[RowInfo]
    stale: Sequence[Stale]
    changed: list[str]


class Status(Result, kw_only=True):
    """True if no claim is in doubt or, of a procedure, if it may be relied on."""

    standing: StandingInfo = field(name=f"{INLINE}standing")
    not_certified: list[UnclaimedInfo]
    waiting: list[WaitingInfo]
    procedure: ProcedureInfo | None = field(name=f"{INLINE}procedure", default=None)
    why_not: Sequence[Reason]
    host: HostInfo = field(name=f"{INLINE}host")

    @property
    def rows(self) -> tuple[RowInfo, ...]:
        return self.standing.rows


@options.words("words", "[ROW | PROCEDURE [NAME=VALUE]...]", options.either)
@options.sweep_options
@options.rev_option
def command(words: tuple[str, ...], every: bool, each: dict[str, list[str]]) -> Result:
    """List rows and their standing.

    Exits 1 if a row, outcome set or finding is contested, unsupported or unresolved. With a
    procedure, exits 0 only if it is certified for today's inputs, route, masks and policy.

    Example: ledgerd status one-turn save=t20.sav.xz
    """
    planner = options.planner()
    if not (every or names_procedure(planner.project, words)):
        if each or planner.project.rev:
            raise click.UsageError("--rev and --each go with a procedure, or with --all.")
        ledger = planner.ledger
        return of_claim(ledger, words[0]) if words else of_ledger(ledger, options.wants_json())
    selection = select(planner, words, each, every)
    if not selection:
        try:
            return of_procedure(planner, words)
        except NotReady:
            selection = select(planner, words, each, every=True)
    assert selection
    return of_steps(planner, selection, words)


def names_procedure(project: Project, words: Sequence[str]) -> bool:
    """Return whether the words are a procedure's, and not an ID. A name such as `beef` is both."""
    if len(words) != 1:
        return bool(words)
    try:
        return not lookup.looks_like_id(words[0]) or words[0] in project.names()
    except Problem:
        return False


def of_ledger(ledger: LocalLedger, with_json: bool = True) -> Status:
    """Return how every claim stands. Without JSON, its lists are left empty."""
    view = current_view(ledger)
    text, runs = listing.whole_listing(ledger, view.state, as_json=False)
    data = listing.whole_listing(ledger, view.state, as_json=True)[0] if with_json else []
    claims, waiting = listing.deciding(view, text)
    why_not, lines = (
        listing.verdict_on(ledger, view, claims),
        list(listing.tables(text, view.state)),
    )
    if code_of(why_not) != 2:
        tally = Counter(row.standing for row in listing.lines_of(text, "row"))
        lines.append(f"{tally_text(tally) or 'no rows'}; {count(runs, 'run')} recorded")
    if waiting and not why_not:
        lines.append(f"next: {_cosign(ledger, waiting)}")
    lines += listing.closing_lines(ledger, view, claims, why_not)
    status = _status(ledger, view, data, why_not, lines)
    if ledger.git.work_tree:
        return status
    return structs.replace(status, lines=[*lines, *_host_lines(ledger, view.state.policy, status)])


def of_claim(ledger: LocalLedger, text: str) -> Status:
    """Return how the row, outcome set or finding with this ID stands."""
    view = current_view(ledger)
    key, record = lookup.find(view.state, text, [Row, OutcomeSet, Finding])
    claims = claims_of(view.state.dossier(record.subject), key, record)
    why_not, lines = (
        listing.verdict_on(ledger, view, claims),
        [*listing.tables(listing_of(claims), view.state)],
    )
    lines += listing.closing_lines(ledger, view, claims, why_not)
    return _status(ledger, view, listing_of(claims, as_json=True), why_not, lines)


def of_procedure(planner: Planner, words: Sequence[str]) -> Status:
    """Return whether a procedure may be relied on. Raises NotReady if it waits for another."""
    ledger, view, name = planner.ledger, current_view(planner.ledger), words[0]
    with planner.plan(planner.project.procedure(name), words[1:], will_run=False) as plan:
        _, answer, staleness = planner.assess_plan(plan, words, view)
    dossier, claim = view.state.dossier(plan.subject_id), (plan.procedure.route, plan.masks_id)
    rows, rest = rows_of(dossier), listing.besides_claims(dossier)
    others = [row for row in rows if (row.record.route, row.record.masks) != claim]
    claims: list[ClaimStatus] = [*(row for row in rows if row not in others), *sets_of(dossier)]
    last = None
    if not rows:
        newest = next(lookup.recent_rows(view.state, plan.procedure.name), None)
        last = last_row_of_case(view.state, plan) or newest
    changes = since(view.state, last[1], plan) if last else []

    lines = list(listing.tables(listing_of([*claims, *others, *rest]), view.state))
    if answer.row:
        lines += warning_lines(kin_warnings(unrepeated_twins(view.state, answer.row.record)))
    if answer.row and answer.code == 0:
        which = f", by row {short(answer.row.id)}" if len(rows) > 1 else ""
        lines.append(green(f"{name} is certified for today's inputs{which}"))
    elif answer.code == 1:
        known = f"subject {short(plan.subject_id)} has {count(len(dossier.runs), 'run')}"
        lines.append(red(f"{name} is not certified for today's inputs, route and masks: {known}"))
        lines += [f"  {reason.message}" for reason in answer.why_not]
    if last and changes:
        lines.append(f"  changed since row {short(last[0])}: {listed([*map(str, changes)])}")
    lines += listing.closing_lines(ledger, view, claims, answer.why_not)

    data = listing_of([*claims, *rest], as_json=True)
    status = _status(ledger, view, data, answer.why_not, lines)
    changed = list(dict.fromkeys(change.key for change in changes))
    info = ProcedureInfo(status.ok, plan.subject_id, row_infos(others), staleness.changed, changed)
    return structs.replace(status, procedure=info)


def of_steps(planner: Planner, selection: Selection, words: Sequence[str]) -> StepsResult:
    """Return whether each step of a pipeline or a sweep may be relied on."""
    view = current_view(planner.ledger)
    every = [look(planner, step, view) for step in selection.steps]
    each = [f"--each={name}={','.join(values)}" for name, values in selection.each.items()]
    certify = f"`{planner.call(['--all', *words, *each]).command('certify')}`"
    plain = (ReasonKind.NO_ROW, ReasonKind.UPSTREAM)
    steps = (certify if r.kind in plain else r.next for one in every for r in one.why_not)
    after = [f"next: {step}" for step in dict.fromkeys(steps)]
    return steps_result(selection, every, [], after[:3])


def _status(
    ledger: LocalLedger, view: View, data: list[Listed], why_not: list[Reason], lines: list[Line]
) -> Status:
    return Status(
        code=code_of(why_not),
        lines=lines,
        standing=listing.standing_info(ledger, view, data),
        not_certified=listing.infos(data, "unclaimed", UnclaimedInfo),
        waiting=listing.infos(data, "waiting", WaitingInfo),
        why_not=why_not,
        host=_host(ledger.home, view.state.policy),
    )


def _cosign(ledger: LocalLedger, waiting: list[Waiting]) -> str:
    with suppress(Problem):  # A clone has no signer of its own.
        name = ledger.home.host().name
        if any(one.is_open_to(name) for one in waiting):
            return f"`{ledger.command('cosign')}`"
    return f"`{ledger.command('cosign')}`, on another signer's host"


def _host(home: Home, policy: Policy) -> HostInfo:
    up, last = running_daemon(home), last_daemon(home)
    tally: Counter[str] = Counter(job.state for job in list_jobs(home))
    return HostInfo(
        DaemonInfo(True, up.pid, up.host, up.signer, up.since, up.committed, up.trouble)
        if up
        else DaemonInfo(False),
        {state: tally[state] for state in ("queued", "running", "failed")},
        [CaptureInfo(c.id, c.setup.procedure, c.setup.folder) for c in open_captures(home.path)],
        LastErrorInfo(last.last_error_at, last.last_error) if last and last.last_error else None,
        policy_warnings(policy),
    )


def _host_lines(ledger: LocalLedger, policy: Policy, status: Status) -> Iterator[Line]:
    host, spooled = status.host, status.standing.spooled
    up, queue = host.daemon, tally_text(host.queue)
    state = f"pid {up.pid} on {up.host}, since {up.since[:19]}Z" if up.since else "not running"
    yield f"daemon: {state}; queue: {queue or 'empty'}; spool: {count(spooled, 'run')}"
    if up.trouble:
        yield red(f"the daemon cannot commit: {up.trouble}")
    elif host.last_error:
        yield f"last error, at {str(host.last_error.at)[:19]}Z: {host.last_error.message}"
    yield from (f"capture {c.id[:8]} of {c.procedure} is open on {c.watch}" for c in host.captures)
    # `init` and `doctor` speak of an only admin, which is how most ledgers stay.
    yield from warning_lines(policy_warnings(policy, of_only_admin=False))
    yield from unsent_lines(uploads.last(ledger.home))
