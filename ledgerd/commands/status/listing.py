"""Claims as `status` and `show` list them, and what bears on the exit status of that.

The whole ledger's listing is kept for each subject, so one that has not changed is not read again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ledgerd.base.errors import Reason
from ledgerd.base.text import count, listed, short
from ledgerd.ledger import LocalLedger
from ledgerd.queries import claims
from ledgerd.queries.claims import ClaimStatus, FindingStatus, RowStatus, SetStatus, Waiting
from ledgerd.queries.reliance import KIND_OF_STANDING, code_of, doubts
from ledgerd.queries.subjects import ONCE
from ledgerd.queries.survey import Item, unclaimed
from ledgerd.queries.view import View
from ledgerd.records.model import Run, subjects_of
from ledgerd.render import claim_tables
from ledgerd.render.claim_tables import FindingInfo, SetInfo
from ledgerd.render.hub import HubInfo, backlog_lines, hub_info
from ledgerd.render.lines import Grid, Line, Styled, red, yellow
from ledgerd.render.rows import ClaimLine, RowInfo, row_info, row_line, table_of, upstream_notes
from ledgerd.render.runs import call_of, what_ran
from ledgerd.repo.index import summaries
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier, State

Listable = ClaimStatus | Item | Waiting
T = TypeVar("T")

_MOST_UNCLAIMED = 20


class ListedRow(RowInfo):
    on_hub: bool | None = None


class UnclaimedInfo(Struct):
    """A subject that has no claim, because it failed, did not repeat or ran once."""

    subject: str
    procedure: str
    standing: str
    runs: list[str]


class StandingInfo(Struct):
    """Some claims, and what this host has that is not counted in them."""

    rows: tuple[ListedRow, ...]
    outcome_sets: list[SetInfo]
    findings: list[FindingInfo]
    spooled: int
    parked: list[Path]
    hub: HubInfo | None


class Listed(Struct, array_like=True, gc=False):
    kind: str
    at: str
    id: str
    likeness: str
    """Those that are alike bear on the answer in the same way."""
    subjects: list[str]
    """Its own, and then those that it rests on."""
    shown: Any
    """Its line or its JSON, as plain lists, dictionaries and values."""


class _Summary(Struct, array_like=True, gc=False):
    runs: int
    listing: list[Listed]


def _unclaimed_line(one: Item) -> ClaimLine:
    run = one.judged(one.runs[0])
    ran = what_ran(run) if one.standing == ONCE else ""
    cells = [call_of(one.record), str(len(one.runs)), ran]
    return ClaimLine(one.id, one.standing.replace("-", " "), cells)


def _unclaimed_info(one: Item) -> UnclaimedInfo:
    return UnclaimedInfo(one.record.subject, one.record.procedure, one.standing, one.runs)


_KINDS: dict[type, tuple[str, Callable[[Any], ClaimLine], Callable[[Any], Struct]]] = {
    RowStatus: ("row", row_line, row_info),
    SetStatus: ("set", claim_tables.set_line, claim_tables.set_info),
    FindingStatus: ("finding", claim_tables.finding_line, claim_tables.finding_info),
    Item: ("unclaimed", _unclaimed_line, _unclaimed_info),
    Waiting: ("waiting", claim_tables.waiting_line, claim_tables.waiting_info),
}
_READERS: dict[str, Callable[[Dossier, str], ClaimStatus]] = {
    "row": claims.row_status,
    "set": claims.set_status,
    "finding": claims.finding_status,
}


def listing_of(every: Iterable[Listable], *, as_json: bool = False) -> list[Listed]:
    """Return each with its line of a table, or with its JSON."""
    found = []
    for one in every:
        kind, line_of, info_of = _KINDS[type(one)]
        record, likeness = one.record, kind
        subjects = [record.subject]
        if isinstance(one, ClaimStatus):
            likeness += f" {one.standing} {one.in_doubt}"
            subjects += sorted(subjects_of(one.record) - {record.subject})
        elif isinstance(one, Waiting):
            likeness += f" {one.signers} {one.needs}"
        shown = msgspec.to_builtins(info_of(one), enc_hook=str) if as_json else line_of(one)
        found.append(Listed(kind, record.at, one.id, likeness, subjects, shown))
    return found


def besides_claims(dossier: Dossier) -> list[Listable]:
    """Return the subject if it has no claim and did not repeat, and its runs that wait."""
    return [*filter(None, [unclaimed(dossier)]), *claims.waiting_of(dossier)]


def whole_listing(ledger: LocalLedger, state: State, *, as_json: bool) -> tuple[list[Listed], int]:
    """Return the listing of every subject, oldest first, and how many runs they have."""

    def of_subject(dossier: Dossier) -> _Summary:
        every = (*claims.claims_on(dossier), *claims.findings_of(dossier), *besides_claims(dossier))
        return _Summary(len(dossier.ids(Run)), listing_of(every, as_json=as_json))

    name = "status-json" if as_json else "status"
    parts = summaries(ledger.git, state, name, _Summary, of_subject).values()
    listing = sorted((one for part in parts for one in part.listing), key=attrgetter("at", "id"))
    return listing, sum(part.runs for part in parts)


def deciding(view: View, whole: list[Listed]) -> tuple[list[ClaimStatus], list[Waiting]]:
    """Return only as many claims and waiting runs as decide the answer, read from the ledger."""
    affected, met = {one.subject for one in view.pending}, set()
    found: list[ClaimStatus] = []
    waiting: list[Waiting] = []
    for one in whole:
        is_affected = view.is_unpushed(one.id) or not affected.isdisjoint(one.subjects)
        if one.likeness in met and not is_affected:
            continue
        met.add(one.likeness)
        dossier = view.state.dossier(one.subjects[0])
        if one.kind == "waiting":
            waiting += claims.waiting_of(dossier)
        elif one.kind in _READERS:
            found.append(_READERS[one.kind](dossier, one.id))
    return found, waiting


def verdict_on(ledger: LocalLedger, view: View, every: Sequence[ClaimStatus]) -> list[Reason]:
    """Return the first of the claims that is in doubt, or else what could overturn one."""
    doubted = next((one for one in every if one.in_doubt), None)
    if not doubted:
        cited = (one for one in every if not isinstance(one, FindingStatus))
        holding = (one.record for one in cited if one.standing.holds)
        found = (doubts(view, subjects_of(claim), claim.masks, claim.cited) for claim in holding)
        return next(filter(None, found), [])
    key, step = short(doubted.id), f"`{ledger.command('show', short(doubted.id))}` says why"
    if ledger.key_files() and not ledger.git.work_tree:
        step += f"; `{ledger.command('withdraw', key, '--why', 'the cause')}` ends it"
    return [Reason(KIND_OF_STANDING[doubted.standing], f"{key} is {doubted.standing}", step)]


def infos(listing: list[Listed], kind: str, shape: type[T]) -> list[T]:
    """Return those of one kind, from a listing that was made as JSON."""
    return [msgspec.convert(one.shown, shape) for one in listing if one.kind == kind]


def standing_info(ledger: LocalLedger, view: View, listing: list[Listed]) -> StandingInfo:
    """Return the claims of a listing that was made as JSON, with the spool and the hub."""
    rows, spool = infos(listing, "row", ListedRow), ledger.home.spool
    for row in rows if view.hub else ():
        row.on_hub = not view.is_unpushed(row.id)
    return StandingInfo(
        tuple(rows),
        infos(listing, "set", SetInfo),
        infos(listing, "finding", FindingInfo),
        len(spool.pending()),
        spool.parked_files(),
        hub_info(view.hub) if view.hub else None,
    )


def lines_of(listing: list[Listed], kind: str) -> list[ClaimLine]:
    return [ClaimLine(*one.shown) for one in listing if one.kind == kind]


def _coloured(standing: str) -> Styled:
    return yellow(standing) if standing == ONCE.replace("-", " ") else red(standing)


def tables(listing: list[Listed], state: State) -> Iterator[Line]:
    """Yield a table for each kind that the listing has."""
    # These depend on other subjects, so no summary of one can hold them.
    upstream, rows = upstream_notes(state), []
    for one in (one for one in listing if one.kind == "row"):
        line = ClaimLine(*one.shown)
        notes = upstream.get(one.subjects[0]) if line.standing != Standing.WITHDRAWN else None
        rows.append(line._replace(remarks=[*line.remarks, *notes]) if notes else line)
    yield from table_of(rows)
    yield from claim_tables.table_of_sets(lines_of(listing, "set"))
    yield from claim_tables.table_of_findings(lines_of(listing, "finding"))
    others = lines_of(listing, "unclaimed")
    table: list[list[str | Styled]] = [
        [short(one.id), _coloured(one.standing), *one.cells] for one in others[-_MOST_UNCLAIMED:]
    ]
    if table:
        yield Grid(table, ["subject", "standing", "procedure", "runs", ""])
    if len(others) > len(table):
        yield f"and {len(others) - len(table)} earlier, which `ledgerd table` lists"
    yield from claim_tables.waiting_table(lines_of(listing, "waiting"))


def closing_lines(
    ledger: LocalLedger, view: View, every: Sequence[ClaimStatus], why_not: list[Reason]
) -> Iterator[Line]:
    """Yield what to do next, and what this host knows and others may not, and the reverse."""
    if code_of(why_not) == 2:
        yield from (yellow(f"cannot tell: {one.message}") for one in why_not)
    yield from dict.fromkeys(f"next: {one.next}" for one in why_not)
    for one in every:
        if isinstance(one, RowStatus) and view.is_unpushed(one.id):
            yield f"{short(one.id)}: not on the hub yet, where other hosts' runs may refuse it"
    yield from backlog_lines(ledger, view.hub)
    spooled, parked = ledger.home.spool.pending(), [*map(str, ledger.home.spool.parked_files())]
    if spooled:
        waiting, flush = count(len(spooled), "run"), ledger.command("flush")
        yield yellow(f"{waiting} in the spool, not yet counted: `{flush}` commits it")
    if parked:
        yield yellow(f"parked, each with its reason in a .why file: {listed(parked, 3)}")
