"""All that `status` lists when it is given no argument, without reading every subject again.

MEND_ The answer of `status` with no argument.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct, structs

from ledgerd.commands.status import text
from ledgerd.commands.status.text import NotCertifiedJson, Tables, UnclaimedJson
from ledgerd.ledger import LocalLedger
from ledgerd.queries import claims
from ledgerd.queries.claims import FindingStatus, RowStatus, SetStatus, Waiting, waiting_of
from ledgerd.queries.status import Status, with_spool
from ledgerd.queries.survey import Item, unclaimed
from ledgerd.records.model import Run, subjects_of
from ledgerd.render import claim_tables, rows, standing
from ledgerd.render.result import Json, Reply
from ledgerd.render.rows import ClaimLine
from ledgerd.repo.index import summaries
from ledgerd.rules.state import Dossier, State

Listable = RowStatus | SetStatus | FindingStatus | Item | Waiting
Show = Callable[[Listable], Any]
"""Gives plain lists, dictionaries and values."""


class Listed(Struct, array_like=True, gc=False):
    at: str
    id: str
    subject: str
    likeness: str
    """Those that are alike bear on the answer in the same way."""
    rests_on: list[str]
    shown: Any


class Overview(Struct, array_like=True, gc=False):
    """Of one subject, or of all."""

    runs: int = 0
    rows: list[Listed] = []
    sets: list[Listed] = []
    findings: list[Listed] = []
    unclaimed: list[Listed] = []
    unsigned: list[Listed] = []


def overview(ledger: LocalLedger, state: State, name: str, show: Show) -> Overview:
    """`name` stands for `show`."""

    def listed(one: Listable) -> Listed:
        record, likeness, others = one.record, "", list[str]()
        if isinstance(one, Waiting):
            likeness = repr([one.signers, one.needs])
        elif not isinstance(one, Item):
            likeness = f"{one.standing} {one.in_doubt}"
            others = sorted(subjects_of(one.record) - {record.subject})
        return Listed(record.at, one.id, record.subject, likeness, others, show(one))

    def of_subject(dossier: Dossier) -> Overview:
        return Overview(
            len(dossier.ids(Run)),
            [*map(listed, claims.rows_of(dossier))],
            [*map(listed, claims.sets_of(dossier))],
            [*map(listed, claims.findings_of(dossier))],
            [*map(listed, filter(None, [unclaimed(dossier)]))],
            [*map(listed, waiting_of(dossier))],
        )

    parts = summaries(ledger.git, state, name, Overview, of_subject).values()
    by_time = attrgetter("at", "id")
    return Overview(
        sum(part.runs for part in parts),
        sorted((one for part in parts for one in part.rows), key=by_time),
        [one for part in parts for one in part.sets],
        sorted((one for part in parts for one in part.findings), key=by_time),
        sorted((one for part in parts for one in part.unclaimed), key=attrgetter("at")),
        sorted((one for part in parts for one in part.unsigned), key=by_time),
    )


def deciding(ledger: LocalLedger, state: State, whole: Overview) -> Status:
    """With only as many claims as decide the answer, each of them read from the ledger."""
    found = with_spool(ledger, state, [])
    affected = {one.subject for one in found.waiting}
    unpushed = found.hub.unpushed if found.hub else ()

    def telling(every: list[Listed]) -> Iterator[tuple[Dossier, str]]:
        met = set()
        for one in every:
            is_affected = one.subject in affected or not affected.isdisjoint(one.rests_on)
            if one.likeness not in met or is_affected or one.id in unpushed:
                met.add(one.likeness)
                yield state.dossier(one.subject), one.id

    found.runs = whole.runs
    found.rows = [claims.row_status(*one) for one in telling(whole.rows)]
    found.sets = [claims.set_status(*one) for one in telling(whole.sets)]
    found.findings = [claims.finding_status(*one) for one in telling(whole.findings)]
    found.unsigned = [one for at, _ in telling(whole.unsigned) for one in waiting_of(at)]
    return found


def overview_reply(ledger: LocalLedger, with_json: bool) -> Reply:
    whole = overview(ledger, state := ledger.state(), "status", _as_text)
    found = deciding(ledger, state, whole)
    lists = whole.rows, whole.sets, whole.findings, whole.unclaimed, whole.unsigned
    tables = Tables(*([ClaimLine(*one.shown) for one in every] for every in lists))
    data: list[Json] = []
    if with_json:
        whole, hub = overview(ledger, state, "status-json", _as_json), found.hub
        listed = [one.shown | {"on_hub": hub and one.id not in hub.unpushed} for one in whole.rows]
        of_claims = {"outcome_sets": _shown(whole.sets), "findings": _shown(whole.findings)}
        data = [
            structs.replace(standing.status_json(found), rows=listed, **of_claims),
            NotCertifiedJson(_shown(whole.unclaimed), _shown(whole.unsigned)),
        ]
    return text.reply_with(ledger, found, [], tables, data)


def _shown(every: list[Listed]) -> list[Any]:
    return [one.shown for one in every]


def _as_text(one: Listable) -> tuple[Any, ...]:
    match one:
        case RowStatus():
            return rows.row_line(one)
        case SetStatus():
            return claim_tables.set_line(one)
        case FindingStatus():
            return claim_tables.finding_line(one)
        case Waiting():
            return claim_tables.waiting_line(one)
    return text.printed_unclaimed(one)


def _as_json(one: Listable) -> Any:
    made: Struct
    match one:
        case RowStatus():
            made = rows.row_info(one)
        case SetStatus():
            made = claim_tables.set_info(one)
        case FindingStatus():
            made = claim_tables.finding_info(one)
        case Waiting():
            made = claim_tables.waiting_info(one)
        case _:
            made = UnclaimedJson.of(one, one.record)
    return msgspec.to_builtins(made, enc_hook=str)
