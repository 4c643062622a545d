"""`status`: how rows stand, and whether a procedure may be relied on. It writes nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import click
import msgspec
from msgspec import Struct, field, structs

from ledgerd.actions import uploads
from ledgerd.base.errors import Problem, Reason, ReasonKind
from ledgerd.base.text import count, listed, short
from ledgerd.commands import options
from ledgerd.commands.policy import policy_warnings
from ledgerd.commands.status.listing import (
    Listed,
    StatusListing,
    UnclaimedInfo,
    deciding,
    listing_of,
    whole_listing,
)
from ledgerd.commands.store import unsent_lines
from ledgerd.host.home import Home
from ledgerd.host.queue import list_jobs
from ledgerd.host.state_files import last_daemon, running_daemon
from ledgerd.ledger import LocalLedger
from ledgerd.project.project import Project
from ledgerd.queries import lookup
from ledgerd.queries.changes import between, last_row_of_case, stale_advice, stale_text
from ledgerd.queries.claims import (
    Claims,
    FindingStatus,
    RowStatus,
    SetStatus,
    Waiting,
    claims_of,
    rows_of,
    sets_of,
)
from ledgerd.queries.lookup import looks_like_id
from ledgerd.queries.planner import NotReady, Planner
from ledgerd.queries.reliance import KIND_OF_STANDING, code_of, doubts_about
from ledgerd.queries.steps import Selection, look, select
from ledgerd.queries.subjects import unrepeated_twins
from ledgerd.queries.view import View, current_view
from ledgerd.records.model import Finding, OutcomeSet, Policy, Row
from ledgerd.render.claim_tables import (
    FindingInfo,
    SetInfo,
    WaitingInfo,
    table_of_findings,
    table_of_sets,
    waiting_table,
)
from ledgerd.render.hub import HubInfo, backlog_lines, hub_info
from ledgerd.render.lines import Grid, Line, Styled, green, red, tally_text, warning_lines, yellow
from ledgerd.render.result import INLINE, Result
from ledgerd.render.rows import ClaimLine, RowInfo, kin_warnings, row_infos, table_of
from ledgerd.render.steps import StepsResult, steps_result
from ledgerd.runner.captures import open_captures
from ledgerd.runner.trace_listing import Stale

_MOST_UNCLAIMED = 20


class ListedRow(RowInfo):
    on_hub: bool | None = None


class StandingInfo(Struct):
    """Some claims, and what this host has that is not counted in them."""

    rows: tuple[ListedRow, ...]
    outcome_sets: list[SetInfo]
    findings: list[FindingInfo]
    spooled: int
    parked: list[Path]
    hub: HubInfo | None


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
        return not looks_like_id(words[0]) or words[0] in project.names()
    except Problem:
        return False


def of_ledger(ledger: LocalLedger, with_json: bool = True) -> Status:
    """Return how every claim stands. Without JSON, its lists are left empty."""
    view = current_view(ledger)
    text = whole_listing(ledger, view.state, as_json=False)
    data = whole_listing(ledger, view.state, as_json=True) if with_json else StatusListing()
    claims, waiting = deciding(view, text)
    why_not = verdict_on(ledger, view, claims)
    tally = Counter(ClaimLine(*one.shown).standing for one in text.rows)
    lines = [*_tables(text), *_doubt_lines(why_not)]
    if code_of(why_not) != 2:
        lines.append(f"{tally_text(tally) or 'no rows'}; {count(text.runs, 'run')} recorded")
    lines += _next_lines(ledger, why_not, waiting)
    lines += waiting_lines(ledger, view, claims)
    if not ledger.git.work_tree:
        lines += _host_lines(ledger, view)
    return _status(ledger, view, data, why_not, lines)


def of_claim(ledger: LocalLedger, text: str) -> Status:
    """Return how the row, outcome set or finding with this ID stands."""
    view = current_view(ledger)
    claims = claims_of(view.state, *lookup.find(view.state, text, [Row, OutcomeSet, Finding]))
    why_not = verdict_on(ledger, view, claims)
    lines = [*_tables(listing_of(claims, as_json=False)), *_doubt_lines(why_not)]
    lines += [*_next_lines(ledger, why_not, []), *waiting_lines(ledger, view, claims)]
    return _status(ledger, view, listing_of(claims, as_json=True), why_not, lines)


def of_procedure(planner: Planner, words: Sequence[str]) -> Status:
    """Return whether a procedure may be relied on. Raises NotReady if it waits for another."""
    ledger, view = planner.ledger, current_view(planner.ledger)
    with planner.plan(planner.project.procedure(words[0]), words[1:], will_run=False) as plan:
        _, answer, staleness = planner.assess_plan(plan, words, view)
    dossier, claim = view.state.dossier(plan.subject_id), (plan.procedure.route, plan.masks_id)
    every = rows_of(dossier)
    claims = Claims(
        [r for r in every if (r.record.route, r.record.masks) == claim], sets_of(dossier)
    )
    others = [row for row in every if row not in claims.rows]
    last = None
    if not every:
        newest = next(lookup.recent_rows(view.state, plan.procedure.name), None)
        last = last_row_of_case(view.state, plan) or newest
    changes = between(last[1].definition, plan.subject) if last else []

    lines = [*_tables(listing_of(Claims(claims.rows + others, claims.sets), False, dossier))]
    if answer.row:
        lines += warning_lines(kin_warnings(unrepeated_twins(view.state, answer.row.record)))
    if staleness.changed and not plan.procedure.trace:
        again = planner.call(words).command("certify", "--again")
        lines.append(yellow(f"warning: since it ran: {stale_text(staleness.changed)}"))
        lines.append(f"next: {stale_advice(staleness.changed, again)}")
    if answer.code == 0:
        lines.append(green(f"{words[0]} is certified for today's inputs"))
    elif answer.code == 1:
        known = f"subject {short(plan.subject_id)} has {count(len(dossier.runs), 'run')}"
        lines.append(
            red(f"{words[0]} is not certified for today's inputs, route and masks: {known}")
        )
        lines += [f"  {reason.message}" for reason in answer.why_not]
    lines += _doubt_lines(answer.why_not)
    if last and changes:
        lines.append(f"  changed since row {short(last[0])}: {listed([*map(str, changes)])}")
    lines += [*_next_lines(ledger, answer.why_not, []), *waiting_lines(ledger, view, claims)]

    changed = list(dict.fromkeys(change.key for change in changes))
    info = ProcedureInfo(
        answer.code == 0, plan.subject_id, row_infos(others), staleness.changed, changed
    )
    status = _status(ledger, view, listing_of(claims, True, dossier), answer.why_not, lines)
    return structs.replace(status, procedure=info)


def of_steps(planner: Planner, selection: Selection, words: Sequence[str]) -> StepsResult:
    """Return whether each step of a pipeline or a sweep may be relied on."""
    view = current_view(planner.ledger)
    every = [look(planner, step, view) for step in selection.steps]
    each = [f"--each={name}={','.join(values)}" for name, values in selection.each.items()]
    certify = f"`{planner.call(['--all', *words, *each]).command('certify')}`"
    plain = (ReasonKind.NO_ROW, ReasonKind.UPSTREAM)
    steps = (certify if r.kind in plain else r.next for one in every for r in one.why_not)
    return steps_result(
        selection, every, [], [f"next: {step}" for step in list(dict.fromkeys(steps))[:3]]
    )


def verdict_on(ledger: LocalLedger, view: View, claims: Claims) -> list[Reason]:
    """Return the first of the claims that is in doubt, or else what could overturn one."""
    every: list[RowStatus | SetStatus | FindingStatus] = [
        *claims.rows,
        *claims.sets,
        *claims.findings,
    ]
    doubted = next((one for one in every if one.in_doubt), None)
    if not doubted:
        return doubts_about(view, claims)
    key, step = short(doubted.id), f"`{ledger.command('show', short(doubted.id))}` says why"
    if ledger.key_files() and not ledger.git.work_tree:
        step += f"; `{ledger.command('withdraw', key, '--why', 'the cause')}` ends it"
    return [Reason(KIND_OF_STANDING[doubted.standing], f"{key} is {doubted.standing}", step)]


def standing_info(ledger: LocalLedger, view: View, data: StatusListing) -> StandingInfo:
    hub, spool = view.hub, ledger.home.spool
    rows = [one.shown | {"on_hub": hub and one.id not in hub.unpushed} for one in data.rows]
    return StandingInfo(
        msgspec.convert(rows, tuple[ListedRow, ...]),
        _infos(data.sets, SetInfo),
        _infos(data.findings, FindingInfo),
        len(spool.pending()),
        spool.parked_files(),
        hub_info(hub) if hub else None,
    )


T = TypeVar("T")


def _infos(every: list[Listed], kind: type[T]) -> list[T]:
    return [msgspec.convert(one.shown, kind) for one in every]


def _status(
    ledger: LocalLedger, view: View, data: StatusListing, why_not: list[Reason], lines: list[Line]
) -> Status:
    return Status(
        code=code_of(why_not),
        lines=lines,
        standing=standing_info(ledger, view, data),
        not_certified=_infos(data.unclaimed, UnclaimedInfo),
        waiting=_infos(data.waiting, WaitingInfo),
        why_not=why_not,
        host=_host(ledger.home, view.state.policy),
    )


def _tables(listing: StatusListing) -> Iterator[Line]:
    def lines_of(every: list[Listed]) -> list[ClaimLine]:
        return [ClaimLine(*one.shown) for one in every]

    yield from table_of(lines_of(listing.rows))
    yield from table_of_sets(lines_of(listing.sets))
    yield from table_of_findings(lines_of(listing.findings))
    unclaimed: list[list[str | Styled]] = [
        [short(one.id), red(one.standing), *one.cells]
        for one in lines_of(listing.unclaimed[-_MOST_UNCLAIMED:])
    ]
    if unclaimed:
        yield Grid(unclaimed, ["subject", "standing", "procedure", "runs"])
    if len(listing.unclaimed) > _MOST_UNCLAIMED:
        yield f"and {len(listing.unclaimed) - _MOST_UNCLAIMED} earlier, which `ledgerd table` lists"
    yield from waiting_table(lines_of(listing.waiting))


def _doubt_lines(why_not: list[Reason]) -> list[Line]:
    return [yellow(f"cannot tell: {one.message}") for one in why_not if code_of(why_not) == 2]


def _next_lines(ledger: LocalLedger, why_not: list[Reason], waiting: list[Waiting]) -> list[str]:
    if why_not or not waiting:
        return [f"next: {step}" for step in dict.fromkeys(one.next for one in why_not)]
    name = ""
    with suppress(Problem):  # A clone has no signer of its own.
        name = ledger.home.host().name
    is_ours = name and any(one.is_open_to(name) for one in waiting)
    return [
        f"next: `{ledger.command('cosign')}`" + ("" if is_ours else ", on another signer's host")
    ]


def waiting_lines(ledger: LocalLedger, view: View, claims: Claims) -> Iterator[Line]:
    """Yield what this host knows and others may not, and the reverse."""
    for row in claims.rows:
        if view.hub and row.id in view.hub.unpushed:
            yield f"{short(row.id)}: not on the hub yet, where other hosts' runs may refuse it"
    yield from backlog_lines(ledger, view.hub)
    spooled, parked = ledger.home.spool.pending(), ledger.home.spool.parked_files()
    if spooled:
        waiting, flush = count(len(spooled), "run"), ledger.command("flush")
        yield yellow(f"{waiting} in the spool, not yet counted: `{flush}` commits it")
    if parked:
        yield yellow(
            f"parked, each with its reason in a .why file: {listed([*map(str, parked)], 3)}"
        )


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


def _host_lines(ledger: LocalLedger, view: View) -> Iterator[Line]:
    host, spooled = _host(ledger.home, view.state.policy), len(ledger.home.spool.pending())
    up, queue = host.daemon, tally_text(host.queue)
    state = f"pid {up.pid} on {up.host}, since {up.since[:19]}Z" if up.since else "not running"
    yield f"daemon: {state}; queue: {queue or 'empty'}; spool: {count(spooled, 'run')}"
    if up.trouble:
        yield red(f"the daemon cannot commit: {up.trouble}")
    elif host.last_error:
        yield f"last error, at {str(host.last_error.at)[:19]}Z: {host.last_error.message}"
    yield from (f"capture {c.id[:8]} of {c.procedure} is open on {c.watch}" for c in host.captures)
    # `init` and `doctor` speak of an only admin, which is how most ledgers stay.
    yield from warning_lines(policy_warnings(view.state.policy, of_only_admin=False))
    yield from unsent_lines(uploads.last(ledger.home))
