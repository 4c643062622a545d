"""`reproduce`: runs a row's command on this host, or all the steps of a bundle."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from msgspec import Struct, field, structs

from ledgerd.actions.replay import Consent, Replay, carry_out, prepared
from ledgerd.base.errors import Problem
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.commands.reproduce.bundle import Bundle, unpack
from ledgerd.ledger import LocalLedger
from ledgerd.queries import lookup
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.queries.subjects import Split, splits
from ledgerd.queries.view import delivery
from ledgerd.records import sshsig
from ledgerd.records.model import Input, Row
from ledgerd.render.differences import GroupInfo, group_infos, group_lines, split_lines
from ledgerd.render.hub import sync_next
from ledgerd.render.installing import lacking_lines
from ledgerd.render.lines import Line, emit, green, red, warning_lines, yellow
from ledgerd.render.replay import command_of, not_run_lines, nothing_run, preview_lines
from ledgerd.render.result import INLINE, Result, exit_code
from ledgerd.render.rows import RowInfo, row_infos, table_lines
from ledgerd.render.runs import NO_VERDICT, RunInfo, claim_of, run_infos, trouble_lines
from ledgerd.render.toolchain import contrast_lines
from ledgerd.system import disk


class ReplayInfo(Struct, kw_only=True):
    agrees: bool | None
    subject: str
    command: str
    warnings: list[str]
    missing: list[Input]
    inputs: dict[str, Path]
    runs: list[RunInfo]
    rows: list[RowInfo]
    groups: list[GroupInfo]
    splits: list[Split]


class ReproduceResult(Result):
    replay: ReplayInfo = field(name=INLINE)


class BundleResult(ReproduceResult):
    row: str
    claimed: list[str]
    lacking: list[str]
    root: str
    tip: str
    commits: int
    steps: list[ReplayInfo]


@options.id_argument("ROW")
@options.flag("--yes -y", "Run it without asking.")
@options.search_option
@options.number(1, "How many runs.", 1)
@options.value("--timeout SECONDS", "Give up after this long.", click.IntRange(1))
@options.flag("--anyway", "Run it although this host lacks a file or a variable.")
@options.value("--root COMMIT", "For a bundle: the first commit that its ledger must have.")
def command(
    identifier: str, yes: bool, anyway: bool, number: int, root: str | None, **given: Any
) -> Result:
    """Run a row's procedure here, to add to its count or contest it.

    The command comes from the ledger, so it is shown first, and runs only if you agree. Inputs are
    found by their hashes. A run's ID works too. So does a bundle's file, which needs no ledger
    and no key: it is verified, its lineage is run, and nothing is recorded.

    Example: ledgerd reproduce 3f9a1c --search ~/saves
    """
    ledger, consent = options.ledger(), Consent(yes, anyway)
    if lookup.looks_like_id(identifier):
        if root:
            raise click.UsageError("--root goes with a bundle.")
        return _reproduce_row(ledger, identifier, consent, number, **given)
    if not Path(identifier).is_file():
        raise Problem(f"{identifier!r} is not an ID of 4 or more hex digits, nor a bundle's file")
    with disk.scratch_folder() as folder:
        folder.chmod(0o711)
        bundle = unpack(ledger.progress, Path(identifier), folder, root, **given)
        emit(_bundle_preview(bundle), err=True)
        if consent.allows(ledger.progress, bundle.missing, bundle.obstacles):
            bundle.carry_out(ledger, number)
        return _bundle_result(bundle)


def _reproduce_row(
    ledger: LocalLedger, text: str, consent: Consent, number: int, **search: Any
) -> ReproduceResult:
    try:
        key, first, named = lookup.named_run(ledger.state(), text)
    except lookup.UnknownId as error:
        raise Problem(f"{error}. If it is new, run `{ledger.command('sync')}`") from error
    if first.end != "complete" or (first.instrument and not first.trace):
        raise Problem(f"run {key} is not a complete control, so there is nothing to reproduce")
    before = (row for row in rows_of(ledger.state().dossier(first.subject)) if row.record == named)
    fallen = [f"the row is {row.standing} already" for row in before if not row.standing.holds]
    with prepared(ledger, first, **search) as replay:
        replay = replay.with_remarks(fallen)
        emit(preview_lines(replay), err=True)
        if not consent.allows(ledger.progress, replay.rebuilt.missing, replay.obstacles):
            return ReproduceResult(_info(replay, [], []), code=2, lines=list(not_run_lines(replay)))
        replay = carry_out(ledger, replay, number)
    dossier, is_row = ledger.writer.dossier(first.subject), isinstance(named, Row)
    rows = [row for row in rows_of(dossier) if not is_row or row.record == named]
    outcome, last = first.outcome or "", replay.runs[-1]
    found = splits(dossier, replay.plan.masks_id, outcome)
    verdict = {
        True: green(f"reproduced: outcome {short(outcome)}"),
        False: red(f"not reproduced: the record has outcome {short(outcome)}"),
        None: NO_VERDICT,
    }[replay.agrees]
    lines = [
        *_contrast(replay),
        *trouble_lines(replay.plan, replay.runs),
        verdict,
        *split_lines(found),
    ]
    lines += [*group_lines(replay.groups), *table_lines(rows)]
    if last.run.end == "failed" and not any(last.id in row.elsewhere for row in rows):
        excuse = ledger.command("set-aside", short(last.id), "--why", "the cause")
        lines.append(f"If the fault is this host's, `{excuse}` excuses the run.")
    lines += sync_next(delivery(ledger), "other hosts do not count it")
    is_in_doubt = is_row and any(row.in_doubt for row in rows)
    code = exit_code(False if replay.agrees and is_in_doubt else replay.agrees)
    return ReproduceResult(_info(replay, rows, found), code=code, lines=lines)


def _contrast(replay: Replay) -> list[Line]:
    made = (one.run for one in replay.runs if one.run.end != "void")
    return contrast_lines(
        replay.recorded, [r for r in made if r.outcome != replay.recorded.outcome]
    )


def _info(replay: Replay, rows: list[RowStatus], found: list[Split]) -> ReplayInfo:
    return ReplayInfo(
        agrees=replay.agrees,
        subject=replay.plan.subject_id,
        command=command_of(replay.plan, replay.plan.procedure.run),
        warnings=replay.warnings,
        missing=replay.rebuilt.missing,
        inputs=replay.rebuilt.found_at,
        runs=run_infos(replay.runs),
        rows=row_infos(rows),
        groups=group_infos(replay.groups),
        splits=found,
    )


def _bundle_preview(bundle: Bundle) -> Iterator[Line]:
    state = bundle.rows[0].dossier.state
    yield green(f"verified: every rule holds in {count(len(bundle.line), 'commit')}")
    for row in bundle.rows:
        yield f"  row    {short(row.id)}  {claim_of(row.record)}, certified"
    yield f"  root   {bundle.line[0]}"
    yield f"  tip    {state.commit}"
    signed = (one for row in bundle.rows for one in (row.record, *row.evidence))
    for name in dict.fromkeys(one.signer for one in signed):
        yield f"  signer {name}  {sshsig.fingerprint(state.policy.signers[name].key)}"
    yield "Anyone can make a valid ledger, so get its root from its owner by another channel."
    yield from warning_lines(bundle.not_run)
    for number, (_, replay) in enumerate(bundle.steps, 1):
        yield from ("", f"Step {number} of {len(bundle.steps)}")
        yield from preview_lines(replay, is_recorded=False)


def _bundle_result(bundle: Bundle) -> BundleResult:
    steps = [_info(replay, [step.row] if step.row else [], []) for step, replay in bundle.steps]
    # The run stops at the first step that does not agree, so that one speaks for all.
    agrees = next((step.agrees for step in steps if not step.agrees), True)
    whole = structs.replace(
        next((step for step in steps if step.agrees is False), steps[-1]),
        agrees=agrees,
        missing=bundle.missing,
        runs=[run for step in steps for run in step.runs],
        warnings=[*bundle.not_run, *(text for step in steps for text in step.warnings)],
    )
    rows, line = [row.id for row in bundle.rows], bundle.line
    code, lines = exit_code(agrees), list(_bundle_lines(bundle, agrees))
    return BundleResult(
        whole,
        rows[0],
        rows,
        [*bundle.lacking],
        line[0],
        line[-1],
        len(line),
        steps,
        code=code,
        lines=lines,
    )


def _bundle_lines(bundle: Bundle, agrees: bool | None) -> Iterator[Line]:
    for step, replay in bundle.steps:
        if replay.runs:
            yield from _contrast(replay)
            yield from trouble_lines(replay.plan, replay.runs)
            verdict = {True: "agrees", False: "differs", None: "is void"}[replay.agrees]
            yield f"{claim_of(step.run)}: {verdict}"
            yield from group_lines(replay.groups)
            yield from warning_lines([] if replay.agrees else replay.warnings)
    one, *others = bundle.rows
    rows = count(len(bundle.rows), "row") if others else f"row {short(one.id)}"
    if bundle.lacking and not agrees:
        yield yellow("its runs used what this host has not got:")
        yield from lacking_lines([*bundle.lacking], bundle.software)
    if agrees:
        yield green(
            f"reproduced: {rows}, in {count(len(bundle.steps), 'step')}. Nothing was recorded."
        )
    elif agrees is False:
        yield red(f"not reproduced: {rows}. Nothing was recorded.")
    elif bundle.missing:
        yield yellow(f"the bundle has not got {count(len(bundle.missing), 'input')}")
        yield from (f"  {i.name}  {count(i.size, 'byte')}  {i.sha256}" for i in bundle.missing)
        yield "next: get them from its sender, and say where they are with --search PATH"
    else:
        yield NO_VERDICT if bundle.has_run else nothing_run(bundle.obstacles)
