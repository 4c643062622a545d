"""The answer of `status` with no argument."""

from typing import Any

import msgspec
from msgspec import structs

from ledgerd.queries.claims import FindingStatus, RowStatus, SetStatus
from ledgerd.queries.waiting import Waiting
from ledgerd.report.parts import claims, rows, waiting
from ledgerd.report.parts.claims import Printed
from ledgerd.report.reply import Json, Reply
from ledgerd.report.start import status
from ledgerd.report.start.status import NotCertifiedJson, Tables, UnclaimedJson
from ledgerd.workflows.inspecting.overview import Listable, Listed, deciding, overview
from ledgerd.workflows.session import Session


def overview_reply(session: Session, with_json: bool) -> Reply:
    whole = overview(session, state := session.state(), "status", _as_text)
    found = deciding(session, state, whole)
    lists = whole.rows, whole.sets, whole.findings, whole.unclaimed, whole.unsigned
    tables = Tables(*([Printed(*one.shown) for one in every] for every in lists))
    data: list[Json] = []
    if with_json:
        whole, hub = overview(session, state, "status-json", _as_json), found.hub
        listed = [one.shown | {"on_hub": hub and one.id not in hub.unpushed} for one in whole.rows]
        of_claims = {"outcome_sets": _shown(whole.sets), "findings": _shown(whole.findings)}
        data = [
            structs.replace(rows.status_json(found), rows=listed, **of_claims),
            NotCertifiedJson(_shown(whole.unclaimed), _shown(whole.unsigned)),
        ]
    return status.reply_with(session, found, [], tables, data)


def _shown(every: list[Listed]) -> list[Any]:
    return [one.shown for one in every]


def _as_text(one: Listable) -> tuple[Any, ...]:
    match one:
        case RowStatus():
            return rows.printed(one)
        case SetStatus():
            return claims.printed_set(one)
        case FindingStatus():
            return claims.printed_finding(one)
        case Waiting():
            return waiting.printed(one)
    return status.printed_unclaimed(one)


def _as_json(one: Listable) -> Any:
    made: Json
    match one:
        case RowStatus():
            made = rows.row_json(one)
        case SetStatus():
            made = claims.set_json(one)
        case FindingStatus():
            made = claims.finding_json(one)
        case Waiting():
            made = waiting.waiting_json(one)
        case _:
            made = UnclaimedJson.of(one, one.record)
    return msgspec.to_builtins(made, enc_hook=str)
