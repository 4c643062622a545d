"""The answer of `status`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ledgerd.actions import uploads
from ledgerd.base.errors import Problem
from ledgerd.base.text import count, listed, short
from ledgerd.commands import policy, store
from ledgerd.host import state_files
from ledgerd.host.home import Home
from ledgerd.host.queue import list_jobs
from ledgerd.ledger import LocalLedger
from ledgerd.queries import changes
from ledgerd.queries.status import Status
from ledgerd.queries.subjects import FAILED
from ledgerd.queries.survey import Item
from ledgerd.render import claim_tables, rows, standing
from ledgerd.render.lines import Grid, Line, Styled, green, red, tally_text, warning_lines, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.rows import ClaimLine
from ledgerd.render.runs import call_of
from ledgerd.runner.captures import open_captures

_MOST_UNCLAIMED = 20


class ProcedureJson(Json):
    certified: bool
    subject: str
    other_rows: list[rows.RowInfo]
    stale: list[rows.StaleJson]
    changed: list[str]


class UnclaimedJson(Json):
    subject: str
    procedure: str
    standing: str
    runs: list[str]


class NotCertifiedJson(Json):
    not_certified: list[UnclaimedJson]
    waiting: list[claim_tables.WaitingInfo]


class DaemonJson(Json):
    running: bool
    pid: int | None = None
    host: str | None = None
    signer: str | None = None
    since: str | None = None
    committed: int | None = None
    trouble: str | None = None


class CaptureJson(Json):
    id: str
    procedure: str
    watch: str


class LastErrorJson(Json):
    at: str | None
    message: str


class HostJson(Json):
    """The part of `status` that is about this host, not about the ledger."""

    daemon: DaemonJson
    queue: dict[str, int]
    captures: list[CaptureJson]
    last_error: LastErrorJson | None
    warnings: list[str]


class Tables(NamedTuple):
    rows: list[ClaimLine]
    sets: list[ClaimLine]
    findings: list[ClaimLine]
    unclaimed: list[ClaimLine]
    unsigned: list[ClaimLine]


def status_reply(ledger: LocalLedger, found: Status, words: Sequence[str]) -> Reply:
    others = [UnclaimedJson.of(one, one.record) for one in found.unclaimed]
    unsigned = [*map(claim_tables.waiting_info, found.unsigned)]
    data: list[Json] = [standing.status_json(found), NotCertifiedJson(others, unsigned)]
    if found.plan:
        other_rows = rows.row_infos(found.other_rows)
        stale, changed = [*map(rows.StaleJson.of, found.stale)], list(dict(found.changes))
        data.append(
            ProcedureJson(found.code == 0, found.plan.subject_id, other_rows, stale, changed)
        )
    tables = Tables(
        [*map(rows.row_line, found.rows + found.other_rows)],
        [*map(claim_tables.set_line, found.sets)],
        [*map(claim_tables.finding_line, found.findings)],
        [*map(printed_unclaimed, found.unclaimed)],
        [*map(claim_tables.waiting_line, found.unsigned)],
    )
    return reply_with(ledger, found, words, tables, data)


def reply_with(
    ledger: LocalLedger, found: Status, words: Sequence[str], tables: Tables, data: list[Json]
) -> Reply:
    host, lines = _host(ledger.home, found), list(_lines(ledger, found, words, tables))
    if not (words or ledger.git.work_tree):
        lines += _host_lines(host, found.spooled)
        # `init` and `doctor` speak of an only admin, which is how most ledgers stay.
        lines += warning_lines(policy.policy_warnings(found.policy, of_only_admin=False))
        lines += store.unsent_lines(uploads.last(ledger.home))
    return reply_of(found.code, [*data, host], lines)


def _stale_lines(ledger: LocalLedger, found: Status, words: Sequence[str]) -> Iterator[Line]:
    said = f"since it ran: {changes.stale_text(found.stale)}"
    yield yellow(f"warning: {said}") if found.ok else red(f"{words[0]} is stale, {said}")
    yield f"next: {changes.stale_advice(found.stale, ledger.command('certify', *words, '--again'))}"


def _host(home: Home, found: Status) -> HostJson:
    up, last = state_files.running_daemon(home), state_files.last_daemon(home)
    tally: Counter[str] = Counter(job.state for job in list_jobs(home))
    return HostJson(
        DaemonJson.of(up, running=True) if up else DaemonJson(running=False),
        {state: tally[state] for state in ("queued", "running", "failed")},
        [CaptureJson(c.id, c.setup.procedure, c.setup.folder) for c in open_captures(home.path)],
        LastErrorJson(last.last_error_at, last.last_error) if last and last.last_error else None,
        policy.policy_warnings(found.policy),
    )


def _host_lines(host: HostJson, spooled: int) -> Iterator[Line]:
    up, queue = host.daemon, tally_text(host.queue)
    state = f"pid {up.pid} on {up.host}, since {up.since[:19]}Z" if up.since else "not running"
    yield f"daemon: {state}; queue: {queue or 'empty'}; spool: {count(spooled, 'run')}"
    if up.trouble:
        yield red(f"the daemon cannot commit: {up.trouble}")
    elif error := host.last_error:
        yield f"last error, at {str(error.at)[:19]}Z: {error.message}"
    yield from (f"capture {c.id[:8]} of {c.procedure} is open on {c.watch}" for c in host.captures)


def printed_unclaimed(one: Item) -> ClaimLine:
    word = "failed" if one.standing == FAILED else "did not repeat"
    return ClaimLine(one.id, word, [call_of(one.record), str(len(one.runs))])


def _unclaimed_lines(every: list[ClaimLine]) -> Iterator[Line]:
    table: list[list[str | Styled]] = [
        [short(one.id), red(one.standing), *one.cells] for one in every[-_MOST_UNCLAIMED:]
    ]
    if table:
        yield Grid(table, ["subject", "standing", "procedure", "runs"])
    if (more := len(every) - len(table)) > 0:
        yield f"and {more} earlier, which `ledgerd table` lists"


def _lines(
    ledger: LocalLedger, found: Status, words: Sequence[str], tables: Tables
) -> Iterator[Line]:
    yield from rows.table_of(tables.rows)
    yield from claim_tables.table_of_sets(tables.sets)
    yield from claim_tables.table_of_findings(tables.findings)
    yield from _unclaimed_lines(tables.unclaimed)
    yield from claim_tables.waiting_table(tables.unsigned)
    yield from warning_lines(rows.kin_warnings(found.unrepeated_kin))
    if found.stale:
        yield from _stale_lines(ledger, found, words)
        if not (found.ok or found.first_in_doubt):
            return
    if found.code == 2:
        yield yellow(f"cannot tell: {found.open_question}")
    elif found.plan and found.ok:
        yield green(f"{words[0]} is certified for today's inputs")
    elif found.plan:
        known = f"subject {short(found.plan.subject_id)} has {count(found.runs, 'run')}"
        yield red(f"{words[0]} is not certified for today's inputs, route and masks: {known}")
        if found.earlier and (changes := [text for _, text in found.changes]):
            yield f"  changed since row {short(found.earlier[0])}: {listed(changes)}"
    elif not words:
        tally = Counter(row.standing for row in tables.rows)
        yield f"{tally_text(tally) or 'no rows'}; {count(found.runs, 'run')} recorded"
    yield from _next_lines(ledger, found, words)
    yield from standing.waiting_lines(ledger, found)


def _next_lines(ledger: LocalLedger, found: Status, words: Sequence[str]) -> Iterator[Line]:
    if not found.ok and (doubted := found.first_in_doubt):
        show = ledger.command("show", short(doubted))
        withdraw = ledger.command("withdraw", short(doubted), "--why", "the cause")
        can_sign = ledger.key_files() and not ledger.git.work_tree
        yield f"next: `{show}` says why" + (f"; `{withdraw}` ends it" if can_sign else "")
    elif found.plan and found.unclaimed:
        yield f"next: `{ledger.command('certify', *words, '--no-run')}` says why, and what to do"
    elif found.unsigned:
        name = ""
        with suppress(Problem):
            name = ledger.home.host().name
        is_ours = name and any(one.is_open_to(name) for one in found.unsigned)
        line = ledger.command("cosign", *words[:1])
        yield f"next: `{line}`" + ("" if is_ours else ", on another signer's host")
    elif not (found.ok or found.sets):
        yield f"next: `{ledger.command('certify', *words)}`"
