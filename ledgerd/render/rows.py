"""Rows and their standing."""

from collections.abc import Iterable, Iterator, Sequence

from ledgerd.base.text import listed, short
from ledgerd.queries.claims import RowStatus, revoked_keys
from ledgerd.render import claim_tables, masks, names, provenance, strength
from ledgerd.render.lines import Line
from ledgerd.render.runs import SourceJson, TraceJson
from ledgerd.rules.standing import Standing


class RowJson(claim_tables.ClaimJson):
    processes: int
    later_processes: int
    instrumented: int
    outcome: str
    mask_list: list[masks.MaskJson]
    warnings: list[str]
    evidence: list[str]
    set_aside: list[str]
    executables: int
    strength: strength.StrengthJson
    varied: list[str]
    sensitive_to: list[str]
    not_varied: list[str]
    pinned_to: str | None
    source: SourceJson | None
    trace: TraceJson | None
    require: list[str]
    sandbox: bool
    exact: bool
    tolerance: masks.ToleranceJson | None
    decoders: int | None


def row_json(status: RowStatus) -> RowJson:
    row = status.record
    return RowJson.of(
        row,
        status,
        row.definition,
        strength.variation(status.dossier, status.verdicts),
        mask_list=masks.accounts(row, status.evidence),
        warnings=warnings(status),
        exact=not row.mask_set.tolerances,
        tolerance=masks.tolerance_json(status),
        decoders=masks.decoder_set(row),
        source=next(iter(provenance.sources_of(status)), None),
        trace=provenance.row_trace_json(status),
        set_aside=set_aside_runs(status),
        strength=strength.strength_json(status.agreeing_processes),
        instruments=strength.tallies_json(status.dossier, status.verdicts),
    )


def rows_json(rows: Iterable[RowStatus]) -> list[RowJson]:
    return [*map(row_json, rows)]


def set_aside_runs(status: RowStatus) -> list[str]:
    return [key for key in status.dossier.runs if key in status.dossier.aside]


def processes_of(status: RowStatus) -> str:
    """'2', or '2 + 3' once later runs have agreed."""
    later, traced = status.later_processes, status.instrumented
    text = str(status.record.processes) + (f" + {later}" if later else "")
    return text + (f" + {traced} instrumented" if traced else "")


def printed(status: RowStatus) -> claim_tables.Printed:
    row, masked = status.record, str(len(status.record.mask_set.masks))
    cells = [names.call_of(row), row.route, processes_of(status), masked, short(row.outcome)]
    cells += [provenance.source_cell(status), provenance.trace_cell(status)]
    return claim_tables.Printed(status.id, status.standing, cells, [*remarks(status)])


def table_lines(rows: list[RowStatus]) -> list[Line]:
    return table_of([*map(printed, rows)])


def table_of(every: Sequence[claim_tables.Printed]) -> list[Line]:
    header = ["row", "standing", "procedure", "route", "processes", "masks", "outcome"]
    return claim_tables.table([*header, "source", "trace"], every)


def remarks(status: RowStatus, warn: bool = True) -> Iterator[str]:
    """Whatever a reader must know before relying on the row."""
    dossier = status.dossier
    if withdrawal := dossier.withdrawals.get(dossier.withdrawn.get(status.id, "")):
        yield f"withdrawn by {withdrawal.signer}: {withdrawal.why}"
        return
    if status.against:
        yield status.described(3)
    yield from masks.remarks(status)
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
    yield from strength.remarks(dossier, status.verdicts)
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
