"""`reproduce`: runs a row's command on this host, or all the steps of a bundle."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from msgspec import Struct, field, structs

from ledgerd.actions.replay import Consent, Replayed, carry_out, prepared
from ledgerd.base.errors import Problem
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.commands.reproduce.bundle import Bundle, unpacked
from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.queries.lookup import looks_like_id
from ledgerd.queries.subjects import Split, splits
from ledgerd.queries.view import delivery
from ledgerd.records import sshsig
from ledgerd.records.model import Input, Row
from ledgerd.render.differences import GroupInfo, group_infos, group_lines, split_lines
from ledgerd.render.hub import sync_next
from ledgerd.render.lines import Line, emit, green, red, warning_lines, yellow
from ledgerd.render.replay import command_of, not_run_lines, nothing_run, preview_lines
from ledgerd.render.result import INLINE, Result, exit_code
from ledgerd.render.rows import RowInfo, row_infos, table_lines
from ledgerd.render.runs import NO_VERDICT, RunInfo, claim_of, run_infos, trouble_lines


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
    if looks_like_id(identifier):
        if root:
            raise click.UsageError("--root goes with a bundle.")
        with prepared(ledger, identifier, **given) as replay:
            emit(preview_lines(replay), err=True)
            is_allowed = consent.allows(ledger.progress, replay.rebuilt.missing, replay.obstacles)
            return _of_row(
                ledger, carry_out(ledger, replay, number) if is_allowed else Replayed(replay)
            )
    if not Path(identifier).is_file():
        raise Problem(f"{identifier!r} is not an ID of 4 or more hex digits, nor a bundle's file")
    with unpacked(ledger.progress, Path(identifier), root=root, **given) as bundle:
        emit(_bundle_preview(bundle), err=True)
        if consent.allows(ledger.progress, bundle.missing, bundle.obstacles):
            bundle.carry_out(ledger, number)
        return _of_bundle(bundle)


def _info(done: Replayed, rows: list[RowStatus], found: list[Split]) -> ReplayInfo:
    plan, rebuilt = done.replay.plan, done.replay.rebuilt
    return ReplayInfo(
        agrees=done.agrees,
        subject=plan.subject_id,
        command=command_of(plan, plan.procedure.run),
        warnings=done.replay.warnings,
        missing=rebuilt.missing,
        inputs=rebuilt.found_at,
        runs=run_infos(done.runs),
        rows=row_infos(rows),
        groups=group_infos(done.groups),
        splits=found,
    )


def _of_row(ledger: LocalLedger, done: Replayed) -> ReproduceResult:
    if not done.runs:
        return ReproduceResult(_info(done, [], []), code=2, lines=list(not_run_lines(done.replay)))
    plan, (_, first, record), last = done.replay.plan, done.replay.named, done.runs[-1]
    dossier, is_row = ledger.writer.dossier(plan.subject_id), isinstance(record, Row)
    rows = [row for row in rows_of(dossier) if not is_row or row.record == record]
    found, outcome = splits(dossier, plan.masks_id, first.outcome or ""), short(first.outcome or "")
    verdicts = {
        True: green(f"reproduced: outcome {outcome}"),
        False: red(f"not reproduced: the record has outcome {outcome}"),
        None: NO_VERDICT,
    }
    lines = [*trouble_lines(plan, done.runs), verdicts[done.agrees], *split_lines(found)]
    lines += [*group_lines(done.groups), *table_lines(rows)]
    if last.run.end == "failed":
        excuse = ledger.command("set-aside", short(last.id), "--why", "the cause")
        lines.append(f"If the fault is this host's, `{excuse}` excuses the run.")
    lines += sync_next(delivery(ledger), "other hosts do not count it")
    is_in_doubt = is_row and any(row.in_doubt for row in rows)
    code = exit_code(done.agrees and not is_in_doubt)
    return ReproduceResult(_info(done, rows, found), code=code, lines=lines)


def _bundle_preview(bundle: Bundle) -> Iterator[Line]:
    row, state = bundle.row, bundle.row.dossier.state
    yield green(f"verified: every rule holds in {count(len(bundle.line), 'commit')}")
    yield f"  row    {short(row.id)}  {claim_of(row.record)}, certified"
    yield f"  root   {bundle.line[0]}"
    yield f"  tip    {state.commit}"
    for name in dict.fromkeys([row.record.signer, *(run.signer for run in row.evidence)]):
        yield f"  signer {name}  {sshsig.fingerprint(state.policy.signers[name].key)}"
    yield "Anyone can make a valid ledger, so get its root from its owner by another channel."
    yield from warning_lines(bundle.not_run)
    for number, (_, done) in enumerate(bundle.steps, 1):
        yield from ("", f"Step {number} of {len(bundle.steps)}")
        yield from preview_lines(done.replay, is_recorded=False)


def _of_bundle(bundle: Bundle) -> BundleResult:
    steps = [_info(done, [step.row] if step.row else [], []) for step, done in bundle.steps]
    said = [step.agrees for step in steps]
    agrees = False if False in said else None if None in said else True
    whole = structs.replace(
        next((step for step in steps if step.agrees is False), steps[-1]),
        agrees=agrees,
        missing=bundle.missing,
        runs=[run for step in steps for run in step.runs],
        warnings=[*bundle.not_run, *(text for step in steps for text in step.warnings)],
    )
    ends, lines = (bundle.line[0], bundle.line[-1]), list(_bundle_lines(bundle, agrees))
    return BundleResult(
        whole, bundle.row.id, *ends, len(bundle.line), steps, code=exit_code(agrees), lines=lines
    )


def _bundle_lines(bundle: Bundle, agrees: bool | None) -> Iterator[Line]:
    for step, done in (pair for pair in bundle.steps if pair[1].runs):
        yield from trouble_lines(done.replay.plan, done.runs)
        verdict = {True: "agrees", False: "differs", None: "is void"}[done.agrees]
        yield f"{claim_of(step.run)}: {verdict}"
        yield from group_lines(done.groups)
        yield from warning_lines([] if done.agrees else done.replay.warnings)
    row = f"row {short(bundle.row.id)}"
    if agrees:
        yield green(
            f"reproduced: {row}, in {count(len(bundle.steps), 'step')}. Nothing was recorded."
        )
    elif agrees is False:
        yield red(f"not reproduced: {row}. Nothing was recorded.")
    elif bundle.missing:
        yield yellow(f"the bundle has not got {count(len(bundle.missing), 'input')}")
        yield from (f"  {i.name}  {count(i.size, 'byte')}  {i.sha256}" for i in bundle.missing)
        yield "next: get them from its sender, and say where they are with --search PATH"
    elif bundle.has_run:
        yield NO_VERDICT
    else:
        yield nothing_run(bool(bundle.obstacles))
