"""Rows, as text and as JSON: how one stands, what ran for it, and how much it shows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, structs

from ledgerd.base.text import count, listed, short
from ledgerd.queries import claims, instruments
from ledgerd.queries.claims import RowStatus, SetStatus, instrumented, revoked_keys
from ledgerd.queries.instruments import Reading
from ledgerd.queries.lineage import revoked_upstream
from ledgerd.records.model import Revision, Trace
from ledgerd.render import masks, runs, toolchain
from ledgerd.render.lines import Grid, Line, Styled, green, indented
from ledgerd.render.runs import claim_of
from ledgerd.rules import requirements
from ledgerd.rules.dissent import Verdict
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier, State

_COLOURS = {"certified": "green", "recorded": "cyan", "contested": "red", "withdrawn": "white"}
READINGS = {
    Reading.UNREADABLE: "unreadable: its controls have not been shown to agree",
    Reading.AGREES: "it agrees with its controls, and is counted apart from them",
    Reading.NOT_NEUTRAL: "it differs from its controls: the instrument is not neutral here",
    Reading.DISSENTS: "it differs from its controls, and must agree, so it is dissent",
}


class InstrumentInfo(Struct):
    name: str
    must_agree: bool
    neutral: bool
    agreeing: list[str]
    differing: list[str]


class StrengthInfo(Struct):
    processes: int
    misses_even_split: int | float
    rules_out: float | None


class ClaimInfo(Struct):
    """What a row and an outcome set have in common."""

    id: str
    procedure: str
    params: dict[str, str | list[str]]
    route: str
    standing: Standing
    subject: str
    masks: str
    dissent: list[str]
    unjudged: list[str]
    alone: list[str]
    """The runs that differ under a toolchain in which no other run was made."""
    elsewhere: list[toolchain.ElsewhereInfo]
    toolchain: dict[str, str]
    trusts: dict[str, str]
    instruments: list[InstrumentInfo]
    facts: dict[str, str | dict[str, str]]


class RowInfo(ClaimInfo):
    """A claim that runs agree, and how it stands today."""

    processes: int
    later_processes: int
    instrumented: int
    outcome: str
    mask_list: list[masks.MaskInfo]
    warnings: list[str]
    evidence: list[str]
    set_aside: list[str]
    executables: int
    strength: StrengthInfo
    varied: list[str]
    sensitive_to: list[str]
    not_varied: list[str]
    pinned_to: str | None
    source: Revision | None
    trace: runs.TraceInfo | None
    untraced: str | None
    require: list[str]
    sandbox: bool
    exact: bool
    """Whether the products of its evidence are the same bytes."""
    tolerance: masks.ToleranceInfo | None
    decoders: int | None


def claim_info(status: RowStatus | SetStatus) -> ClaimInfo:
    record, said = status.record, instruments.verdicts_here(status)
    return ClaimInfo(
        id=status.id,
        procedure=record.procedure,
        params=record.definition.params,
        route=record.route,
        standing=status.standing,
        subject=record.subject,
        masks=record.masks,
        dissent=status.dissent,
        unjudged=status.unjudged,
        alone=status.alone,
        elsewhere=toolchain.elsewhere_infos(status),
        toolchain=toolchain.of_claim(status),
        trusts=record.trusts,
        instruments=[
            InstrumentInfo(used.name, used.must_agree, not differing, agreeing, differing)
            for used, agreeing, differing in instruments.tallies(status.dossier, said)
        ],
        facts=record.facts,
    )


def row_info(status: RowStatus) -> RowInfo:
    row, tried = (
        status.record,
        instruments.variation(status.dossier, instruments.verdicts_here(status)),
    )
    return RowInfo(
        **structs.asdict(claim_info(status)),
        processes=row.processes,
        later_processes=status.later_processes,
        instrumented=instrumented(status),
        outcome=row.outcome,
        mask_list=masks.accounts(row, masks.decoded_runs(status)),
        warnings=warnings(status),
        evidence=row.evidence,
        set_aside=set_aside_runs(status),
        executables=status.executables,
        strength=strength_info(status.agreeing_processes),
        varied=tried.varied,
        sensitive_to=tried.sensitive_to,
        not_varied=tried.not_varied,
        pinned_to=row.definition.pinned_to,
        source=next(iter(sources_of(status)), None),
        trace=row_trace_info(status),
        untraced=None if _agreeing_trace(status) else row.untraced,
        require=list(row.require),
        sandbox=row.definition.sandbox,
        exact=is_exact(status),
        tolerance=masks.tolerance_info(status),
        decoders=masks.decoder_set(row),
    )


def row_infos(every: Iterable[RowStatus]) -> list[RowInfo]:
    return [row_info(status) for status in every]


def is_exact(status: RowStatus | SetStatus) -> bool:
    """Return whether the runs that it cites for each outcome made the same products."""
    runs, mask_set = status.dossier.runs, status.record.mask_set
    cited = status.record.cited.values()
    return all(requirements.is_exact([runs[key] for key in keys], mask_set) for keys in cited)


def set_aside_runs(status: RowStatus) -> list[str]:
    return [key for key in status.dossier.runs if key in status.dossier.aside]


class ClaimLine(NamedTuple):
    """A line of a table of claims, and what is said of it below the table."""

    id: str
    standing: str
    cells: list[str]
    remarks: Sequence[str] = ()


def coloured(standing: str, text: str | None = None) -> Styled:
    """Return a standing, or the text, in the colour of that standing."""
    return Styled(text or str(standing), _COLOURS.get(standing, "yellow"))


def claim_table(header: list[str], every: Sequence[ClaimLine]) -> list[Line]:
    """Return a table with its remarks, or nothing if it would be empty."""
    grid = Grid([[short(one.id), coloured(one.standing), *one.cells] for one in every], header)
    said = (f"{short(one.id)}: {remark}" for one in every for remark in one.remarks)
    return [grid, *said] if every else []


def table_lines(every: list[RowStatus]) -> list[Line]:
    return table_of([row_line(status) for status in every])


def table_of(every: Sequence[ClaimLine]) -> list[Line]:
    header = ["row", "standing", "procedure", "route", "processes", "masks", "outcome"]
    return claim_table([*header, "source", "trace"], every)


def row_line(status: RowStatus) -> ClaimLine:
    row, masked = status.record, str(len(status.record.mask_set.masks))
    cells = [runs.call_of(row), row.route, processes_of(status), masked, short(row.outcome)]
    cells += [source_cell(status), trace_cell(status)]
    return ClaimLine(status.id, status.standing, cells, list(remarks(status)))


def processes_of(status: RowStatus) -> str:
    """Return '2', or '2 + 3' once later runs have agreed."""
    text = str(status.record.processes)
    if status.later_processes:
        text += f" + {status.later_processes}"
    hooked = instrumented(status)
    return f"{text} + {hooked} instrumented" if hooked else text


def withdrawal_of(dossier: Dossier, key: str) -> str | None:
    """Return who withdrew a record and why, or None if nobody did."""
    withdrawal = dossier.withdrawals.get(dossier.withdrawn.get(key, ""))
    return f"withdrawn by {withdrawal.signer}: {withdrawal.why}" if withdrawal else None


def remarks(status: RowStatus, warn: bool = True) -> Iterator[str]:
    """Yield whatever a reader must know before relying on the row."""
    dossier, row = status.dossier, status.record
    withdrawal = withdrawal_of(dossier, status.id)
    if withdrawal:
        yield withdrawal
        return
    yield from toolchain.dissent_remarks(status)
    if status.against:
        yield status.described(3)
    yield from revoked_dissent(status)
    yield from toolchain_remarks(status)
    yield from masks.tolerance_remarks(status)
    revoked = listed(revoked_keys(status))
    if status.standing is Standing.UNSUPPORTED:
        fault = status.pin_fault or "runs that it cites were set aside"
        yield f"it rests on the revoked key of {revoked}" if revoked else fault
    else:
        if revoked:
            yield f"the key of {revoked} is revoked, so what it signed here no longer counts"
        natural = row.definition.pinned_to
        if natural:
            cited = row.pin.reproduced_by if row.pin else None
            who = f"row {short(cited.row)}" if cited else "it"
            yield f"measured under a pin; {who} reproduces the natural run {short(natural)}"
    yield from _instrument_remarks(dossier, instruments.verdicts_here(status))
    for run in set_aside_runs(status):
        key = dossier.aside[run]
        aside = dossier.set_asides[key]
        yield f"run {short(run)} is set aside by {aside.signer} ({short(key)}): {aside.why}"
    if any("strays" in run.conditions for run in status.evidence):
        yield "its runs left processes behind: their work may be unfinished"
    trace = _agreeing_trace(status)
    if trace and trace.gaps:
        yield f"the trace is not complete: {listed(trace.gaps, 3)}"
    for name, source in list(trace.compiled.items())[:3] if trace else ():
        said = f"it loaded {name}, which is compiled from the project, and is in no commit"
        yield f"{said}. It is OLDER than {source}: build it again" if source else said
    if warn:
        yield from (f"warning: {text}" for text in warnings(status))


def upstream_notes(state: State) -> dict[str, list[str]]:
    """Return, by subject, a note of each input that descends from a revoked key's work."""
    return {
        subject: [
            f"its input {name} descends from {claim_of(step.record)} ({short(step.id)}), "
            f"which rests on the revoked key of {listed(keys)}"
            for name, (step, keys) in doubts.items()
        ]
        for subject, doubts in revoked_upstream(state).items()
    }


def revoked_dissent(status: RowStatus | SetStatus) -> Iterator[str]:
    runs, policy = status.dossier.runs, status.dossier.state.policy
    signers = sorted({runs[key].signer for key in status.against})
    if revoked := [*filter(policy.revoked, signers)]:
        yield f"the key of {listed(revoked)} is revoked, and its dissent counts until set aside"


def toolchain_remarks(status: RowStatus | SetStatus) -> Iterator[str]:
    """Yield what happened under other toolchains, and what the claim takes on trust."""
    yield from toolchain.alone_remarks(status)
    yield from toolchain.elsewhere_lines(status)
    yield from toolchain.agreeing_remarks(status)
    yield from (f"trusts {what}: {why}" for what, why in status.record.trusts.items())


def _instrument_remarks(dossier: Dossier, said: Mapping[str, Verdict]) -> Iterator[str]:
    if not instruments.controls_agree(dossier, said):
        return
    tried = instruments.variation(dossier, said)
    if tried.sensitive_to:
        yield f"its outcome changes with {', '.join(tried.sensitive_to)}"
    if tried.unexplained:
        stray = listed([short(key) for key in tried.unexplained], 3)
        yield f"warning: under --vary, run {stray} differed, and no factor explains that"
    for used, agreeing, differing in instruments.tallies(dossier, said):
        if differing and not used.name.startswith(("vary:", "pin:")):
            keys = listed([short(key) for key in differing], 3)
            if not dossier.runs[differing[0]].trace:
                yield f"instrument {used.name} is not neutral here: run {keys}"
            elif not agreeing:
                verb = "is not" if len(differing) > 1 else "may not be"
                yield f"the tracer {verb} neutral here: run {keys}"


def warnings(status: RowStatus) -> list[str]:
    """Return the warnings of a row's masks, and then those of what ran."""
    hidden = [*masks.warnings(masks.decoded_runs(status)), *masks.unchecked(status.record)]
    return [*hidden, *provenance_warnings(status)]


def provenance_warnings(status: RowStatus) -> Iterator[str]:
    dossier, key = status.dossier, traced_run(status)
    if key:
        if dossier.runs[key].end == "void":
            yield claims.trace_shortfall(dossier, key)
        return
    source = dossier.runs[status.record.evidence[0]].source
    if source and source.ignored:
        ignored = listed(source.ignored, 3)
        yield f"Git ignores {ignored}, so its source has not got all of its inputs"


def kin_warnings(subjects: Sequence[str]) -> Iterator[str]:
    for key in map(short, subjects):
        said = f"subject {key} differs from this one only in packages, reads or sandbox"
        yield f"{said}, and did not repeat: `ledgerd show {key}`"


def yes_lines(row: RowStatus, word: str, note: str) -> list[Line]:
    """Return a yes: the row, its processes and its source, and then only what it must not hide.

    `word` is such as 'certified', and `note` such as '2 new runs', or empty. `warnings` are left
    to the caller.
    """
    record = row.record
    how = " within tolerance" if record.mask_set.tolerances else ""
    ids = f"row {short(row.id)}  outcome {short(record.outcome)}"
    processes = f"{processes_of(row)} processes" + (f" ({note})" if note else "")
    said = [f"{ids}  {processes}", *what_ran(row), *masks.summary(record)]
    first = green(f"{word}{how}: {runs.claim_of(record)}")
    return [first, *indented([*said, *remarks(row, warn=False)])]


def what_ran(status: RowStatus) -> Iterator[str]:
    """Yield a line on the row's source, and one more if it has no trace."""
    sources = [runs.source_text(source) for source in sources_of(status)]
    yield f"source: {listed(sources, 3) or 'no Git commit'}"
    if not _agreeing_trace(status):
        yield f"not traced: {untraced_text(status)}"


def untraced_text(status: RowStatus) -> str:
    return status.record.untraced or "it is tied only to the files that are declared"


def sources_of(status: RowStatus) -> list[Revision]:
    """Return the sources of the row's evidence, and of later runs that count with it."""
    agreeing = (status.dossier.runs[key] for key in status.member_of)
    later = (run for run in agreeing if run.trace or not run.instrument)
    return claims.sources_of_runs([*status.evidence, *later])


def source_cell(status: RowStatus) -> str:
    sources = sources_of(status)
    if not sources:
        return "-"
    return (sources[0].commit or "none")[:8] + ("" if sources[0].clean else "-dirty")


def traced_run(status: RowStatus) -> str | None:
    return claims.newest_trace(status.dossier, status.member_of)


def row_trace_info(status: RowStatus) -> runs.TraceInfo | None:
    key = traced_run(status)
    return runs.trace_info(key, status.dossier.runs[key]) if key else None


def trace_cell(status: RowStatus) -> str:
    key = traced_run(status)
    if key and key in status.member_of:
        return runs.trace_word(status.dossier.runs[key])
    return "not traced"


def _agreeing_trace(status: RowStatus) -> Trace | None:
    key = traced_run(status)
    return status.dossier.runs[key].trace if key and key in status.member_of else None


def strength_info(processes: int) -> StrengthInfo:
    missed = round(min(1, instruments.missed(0.5, processes)), 9)
    return StrengthInfo(processes, missed, instruments.ruled_out(processes))


def strength_of(status: RowStatus) -> str:
    """Return what the row's count of agreeing runs rules out."""
    processes = status.agreeing_processes
    agreeing = f"{count(processes, 'agreeing run')}, if independent,"
    share = instruments.ruled_out(processes)
    if share:
        text = f"{agreeing} rule out a divergence of {share * 100:g}% or more, with 95% confidence"
    elif processes < 2:
        text = "too few of its runs still count to rule anything out"
    else:
        chance = "half the time" if processes == 2 else f"1 time in {2 ** (processes - 1)}"
        text = f"{agreeing} miss an even split {chance}"
    if status.excused:
        text += f", but that leaves out {count(len(status.excused), 'run')} set aside as dissent"
    return text
