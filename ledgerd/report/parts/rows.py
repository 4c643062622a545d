"""Rows and their standing."""

from collections.abc import Iterable, Iterator, Sequence

from ledgerd.base.text import count, listed, short
from ledgerd.queries.claims import RowStatus, revoked_keys
from ledgerd.report.lines import Line, yellow
from ledgerd.report.parts import claims, hub, instruments, masks, names, provenance, tolerances
from ledgerd.report.parts.hub import HubJson
from ledgerd.report.parts.runs import SourceJson, TraceJson
from ledgerd.report.reply import Json
from ledgerd.rules.standing import Standing
from ledgerd.workflows.inspecting.status import Status
from ledgerd.workflows.session import Session


class RowJson(claims.ClaimJson):
    processes: int
    later_processes: int
    instrumented: int
    outcome: str
    mask_list: list[masks.MaskJson]
    warnings: list[str]
    evidence: list[str]
    set_aside: list[str]
    executables: int
    strength: instruments.StrengthJson
    varied: list[str]
    sensitive_to: list[str]
    not_varied: list[str]
    pinned_to: str | None
    source: SourceJson | None
    trace: TraceJson | None
    require: list[str]
    sandbox: bool
    exact: bool
    tolerance: tolerances.ToleranceJson | None
    decoders: int | None


class ListedRowJson(RowJson):
    on_hub: bool | None


class StatusJson(Json):
    rows: list[ListedRowJson]
    outcome_sets: list[claims.SetJson]
    findings: list[claims.FindingJson]
    spooled: int
    parked: list[str]
    hub: HubJson | None


def row_json(status: RowStatus) -> RowJson:
    row = status.record
    return RowJson.of(
        row,
        status,
        row.definition,
        instruments.variation(status.dossier, status.verdicts),
        mask_list=masks.accounts(row, status.evidence),
        warnings=warnings(status),
        exact=not row.mask_set.tolerances,
        tolerance=tolerances.tolerance_json(status),
        decoders=masks.decoder_set(row),
        source=next(iter(provenance.sources_of(status)), None),
        trace=provenance.row_trace_json(status),
        set_aside=set_aside_runs(status),
        strength=instruments.strength_json(status.agreeing_processes),
        instruments=instruments.tallies_json(status.dossier, status.verdicts),
    )


def rows_json(rows: Iterable[RowStatus]) -> list[RowJson]:
    return [*map(row_json, rows)]


def status_json(status: Status) -> StatusJson:
    backlog, rows = status.hub, rows_json(status.rows)
    return StatusJson.of(
        status,
        rows=[ListedRowJson.of(r, on_hub=backlog and r.id not in backlog.unpushed) for r in rows],
        outcome_sets=[*map(claims.set_json, status.sets)],
        findings=[*map(claims.finding_json, status.findings)],
        hub=backlog and hub.backlog_json(backlog),
    )


def set_aside_runs(status: RowStatus) -> list[str]:
    return [key for key in status.dossier.runs if key in status.dossier.aside]


def processes_of(status: RowStatus) -> str:
    """'2', or '2 + 3' once later runs have agreed."""
    later, traced = status.later_processes, status.instrumented
    text = str(status.record.processes) + (f" + {later}" if later else "")
    return text + (f" + {traced} instrumented" if traced else "")


def printed(status: RowStatus) -> claims.Printed:
    row, masked = status.record, str(len(status.record.mask_set.masks))
    cells = [names.call_of(row), row.route, processes_of(status), masked, short(row.outcome)]
    cells += [provenance.source_cell(status), provenance.trace_cell(status)]
    return claims.Printed(status.id, status.standing, cells, [*remarks(status)])


def table_lines(rows: list[RowStatus]) -> list[Line]:
    return table_of([*map(printed, rows)])


def table_of(every: Sequence[claims.Printed]) -> list[Line]:
    header = ["row", "standing", "procedure", "route", "processes", "masks", "outcome"]
    return claims.table([*header, "source", "trace"], every)


def remarks(status: RowStatus, warn: bool = True) -> Iterator[str]:
    """Whatever a reader must know before relying on the row."""
    dossier = status.dossier
    if withdrawal := dossier.withdrawals.get(dossier.withdrawn.get(status.id, "")):
        yield f"withdrawn by {withdrawal.signer}: {withdrawal.why}"
        return
    if status.against:
        yield status.described(3)
    yield from tolerances.remarks(status)
    revoked = listed(revoked_keys(status))
    if status.standing is Standing.UNSUPPORTED:
        fault = status.pin_fault or "runs that it cites were set aside"
        yield f"it rests on the revoked key of {revoked}" if revoked else fault
    elif revoked:
        yield f"the key of {revoked} is revoked, so what it signed here no longer counts"
    if status.standing is not Standing.UNSUPPORTED and (
        natural := status.record.definition.pinned_to
    ):
        cited = status.record.pin and status.record.pin.reproduced_by
        who = f"row {short(cited.row)}" if cited else "it"
        yield f"measured under a pin; {who} reproduces the natural run {short(natural)}"
    yield from instruments.remarks(dossier, status.verdicts)
    for run in set_aside_runs(status):
        aside = dossier.set_asides[key := dossier.aside[run]]
        yield f"run {short(run)} is set aside by {aside.signer} ({short(key)}): {aside.why}"
    if any("strays" in run.conditions for run in status.evidence):
        yield "its runs left processes behind: their work may be unfinished"
    if status.executables > 1:
        yield f"its evidence spans {status.executables} different executables"
    yield from (f"warning: {text}" for text in warnings(status) if warn)


def warnings(status: RowStatus) -> list[str]:
    hidden = [*masks.warnings(status.evidence), *masks.unchecked(status.record)]
    return [*hidden, *provenance.row_warnings(status)]


def waiting_lines(session: Session, status: Status) -> Iterator[Line]:
    """What this host knows and others may not, and the reverse."""
    for row in status.rows:
        if status.hub and row.id in status.hub.unpushed:
            yield f"{short(row.id)}: not on the hub yet, where other hosts' runs may refuse it"
    yield from hub.backlog_lines(session, status.hub)
    if status.spooled:
        waiting, flush = count(status.spooled, "run"), session.command("flush")
        yield yellow(f"{waiting} in the spool, not yet counted: `{flush}` commits it")
    if status.parked:
        yield yellow(f"parked, each with its reason in a .why file: {listed(status.parked, 3)}")
