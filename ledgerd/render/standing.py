"""How some claims stand, as `status` and `show` both say it."""

from collections.abc import Iterator

from msgspec import structs

from ledgerd.base.text import count, listed, short
from ledgerd.ledger import LocalLedger
from ledgerd.queries.status import Status
from ledgerd.render import claim_tables, hub
from ledgerd.render.hub import HubInfo
from ledgerd.render.lines import Line, yellow
from ledgerd.render.result import Json
from ledgerd.render.rows import RowInfo, row_infos


class ListedRowJson(RowInfo):
    on_hub: bool | None


class StatusJson(Json):
    rows: list[ListedRowJson]
    outcome_sets: list[claim_tables.SetInfo]
    findings: list[claim_tables.FindingInfo]
    spooled: int
    parked: list[str]
    hub: HubInfo | None


def status_json(status: Status) -> StatusJson:
    backlog, rows = status.hub, row_infos(status.rows)
    return StatusJson.of(
        status,
        rows=[
            ListedRowJson(
                **structs.asdict(r), on_hub=r.id not in backlog.unpushed if backlog else None
            )
            for r in rows
        ],
        outcome_sets=[*map(claim_tables.set_info, status.sets)],
        findings=[*map(claim_tables.finding_info, status.findings)],
        hub=backlog and hub.hub_info(backlog),
    )


def waiting_lines(ledger: LocalLedger, status: Status) -> Iterator[Line]:
    """What this host knows and others may not, and the reverse."""
    for row in status.rows:
        if status.hub and row.id in status.hub.unpushed:
            yield f"{short(row.id)}: not on the hub yet, where other hosts' runs may refuse it"
    yield from hub.backlog_lines(ledger, status.hub)
    if status.spooled:
        waiting, flush = count(status.spooled, "run"), ledger.command("flush")
        yield yellow(f"{waiting} in the spool, not yet counted: `{flush}` commits it")
    if status.parked:
        yield yellow(f"parked, each with its reason in a .why file: {listed(status.parked, 3)}")
