"""All that `status` lists of each subject, kept so that one which has not changed is not read."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import (
    Claims,
    FindingStatus,
    RowStatus,
    SetStatus,
    Waiting,
    finding_status,
    findings_of,
    row_status,
    rows_of,
    set_status,
    sets_of,
    waiting_of,
)
from ledgerd.queries.subjects import FAILED
from ledgerd.queries.survey import Item, unclaimed
from ledgerd.queries.view import View
from ledgerd.records.model import Run, subjects_of
from ledgerd.render.claim_tables import (
    finding_info,
    finding_line,
    set_info,
    set_line,
    waiting_info,
    waiting_line,
)
from ledgerd.render.rows import ClaimLine, row_info, row_line
from ledgerd.render.runs import call_of
from ledgerd.repo.index import summaries
from ledgerd.rules.state import Dossier, State

Listable = RowStatus | SetStatus | FindingStatus | Item | Waiting


class UnclaimedInfo(Struct):
    """A subject that has no claim, because it failed or did not repeat."""

    subject: str
    procedure: str
    standing: str
    runs: list[str]


class Listed(Struct, array_like=True, gc=False):
    at: str
    id: str
    subject: str
    likeness: str
    """Those that are alike bear on the answer in the same way."""
    rests_on: list[str]
    shown: Any
    """Its line or its JSON, as plain lists, dictionaries and values."""


class StatusListing(Struct, array_like=True, gc=False):
    runs: int = 0
    rows: list[Listed] = []
    sets: list[Listed] = []
    findings: list[Listed] = []
    unclaimed: list[Listed] = []
    waiting: list[Listed] = []


def listing_of(claims: Claims, as_json: bool, dossier: Dossier | None = None) -> StatusListing:
    """Return the claims as lines or as JSON, with what else there is to say of their subject."""

    def listed(one: Listable) -> Listed:
        record, likeness, others = one.record, "", list[str]()
        if isinstance(one, Waiting):
            likeness = repr([one.signers, one.needs])
        elif not isinstance(one, Item):
            likeness = f"{one.standing} {one.in_doubt}"
            others = sorted(subjects_of(one.record) - {record.subject})
        shown = msgspec.to_builtins(_info(one), enc_hook=str) if as_json else _line(one)
        return Listed(record.at, one.id, record.subject, likeness, others, shown)

    item = unclaimed(dossier) if dossier else None
    return StatusListing(
        len(dossier.ids(Run)) if dossier else 0,
        [*map(listed, claims.rows)],
        [*map(listed, claims.sets)],
        [*map(listed, claims.findings)],
        [listed(item)] if item else [],
        [*map(listed, waiting_of(dossier))] if dossier else [],
    )


def _line(one: Listable) -> ClaimLine:
    match one:
        case RowStatus():
            return row_line(one)
        case SetStatus():
            return set_line(one)
        case FindingStatus():
            return finding_line(one)
        case Waiting():
            return waiting_line(one)
    word = "failed" if one.standing == FAILED else "did not repeat"
    return ClaimLine(one.id, word, [call_of(one.record), str(len(one.runs))])


def _info(one: Listable) -> Struct:
    match one:
        case RowStatus():
            return row_info(one)
        case SetStatus():
            return set_info(one)
        case FindingStatus():
            return finding_info(one)
        case Waiting():
            return waiting_info(one)
    return UnclaimedInfo(one.record.subject, one.record.procedure, one.standing, one.runs)


def whole_listing(ledger: LocalLedger, state: State, as_json: bool) -> StatusListing:
    """Return the listing of every subject, oldest first."""

    def of_subject(dossier: Dossier) -> StatusListing:
        claims = Claims(rows_of(dossier), sets_of(dossier), findings_of(dossier))
        return listing_of(claims, as_json, dossier)

    name, by_time = "status-json" if as_json else "status", attrgetter("at", "id")
    parts = summaries(ledger.git, state, name, StatusListing, of_subject).values()
    return StatusListing(
        sum(part.runs for part in parts),
        sorted((one for part in parts for one in part.rows), key=by_time),
        [one for part in parts for one in part.sets],
        sorted((one for part in parts for one in part.findings), key=by_time),
        sorted((one for part in parts for one in part.unclaimed), key=attrgetter("at")),
        sorted((one for part in parts for one in part.waiting), key=by_time),
    )


def deciding(view: View, whole: StatusListing) -> tuple[Claims, list[Waiting]]:
    """Return only as many claims and waiting runs as decide the answer, read from the ledger."""
    affected = {one.subject for one in view.pending}
    unpushed = view.hub.unpushed if view.hub else ()

    def telling(every: list[Listed]) -> Iterator[tuple[Dossier, str]]:
        met = set()
        for one in every:
            is_affected = one.subject in affected or not affected.isdisjoint(one.rests_on)
            if one.likeness not in met or is_affected or one.id in unpushed:
                met.add(one.likeness)
                yield view.state.dossier(one.subject), one.id

    claims = Claims(
        [row_status(*one) for one in telling(whole.rows)],
        [set_status(*one) for one in telling(whole.sets)],
        [finding_status(*one) for one in telling(whole.findings)],
    )
    return claims, [one for dossier, _ in telling(whole.waiting) for one in waiting_of(dossier)]
