"""`run`: records runs, and says what they do to the claims on their subject."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import structs

from ledgerd.actions.runs import Request, make_runs
from ledgerd.base.errors import Problem
from ledgerd.base.text import short
from ledgerd.commands import options
from ledgerd.host.state_files import running_daemon
from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import RowStatus, doubted_by, pin_fault, set_status
from ledgerd.queries.instruments import Reading, reading
from ledgerd.queries.planner import Planner
from ledgerd.queries.view import delivery
from ledgerd.records import ids
from ledgerd.records.model import OutcomeSet, Row
from ledgerd.render.claim_tables import set_table
from ledgerd.render.hub import sync_next
from ledgerd.render.lines import Line, red, warning_lines, yellow
from ledgerd.render.masks import undecoded
from ledgerd.render.result import ErrorInfo, Result
from ledgerd.render.rows import READINGS, table_lines
from ledgerd.render.runs import RunInfo, run_infos, trouble_lines
from ledgerd.rules.dissent import Objections, Verdict, can_dissent
from ledgerd.rules.state import Dossier
from ledgerd.runner.execute import RunResult, Unjudged
from ledgerd.runner.run_record import why_unjudged
from ledgerd.store.kept import Kept, NotKept


class NewRunInfo(RunInfo):
    reading: Reading | None = None


class RecordedResult(Result, kw_only=True):
    """True if every run completed, and none dissents."""

    runs: tuple[NewRunInfo, ...]
    contests: list[str]
    warnings: list[str]
    error: ErrorInfo | None

    def _keys(self) -> dict[str, Any]:
        # As with every command, the key is there only if something went wrong.
        return {key: value for key, value in super()._keys().items() if key != "error" or value}


@options.procedure_arguments
@options.number(1, "How many runs.", 1)
@options.instrument_option
@options.rev_option
def command(procedure: str, params: tuple[str, ...], number: int, instrument: str | None) -> Result:
    """Run a procedure, and record each run as a signed commit.

    Exits 1 if a run fails, which ends the series, or dissents from a row.

    Example: ledgerd run one-turn save=t20.sav.xz -n 3
    """
    return record(options.planner(), [procedure, *params], number, instrument)


def record(
    planner: Planner, words: Sequence[str], number: int, instrument: str | None
) -> RecordedResult:
    """Make and record up to `number` runs. Raise Problem if one cannot be set up or committed."""
    procedure = planner.project.procedure(words[0])
    with planner.plan(procedure, words[1:], instrument=instrument) as plan:
        try:
            made = make_runs(planner.ledger, plan, Request(words), number).shown
        except Unjudged as error:
            made = error.results
    return result_of(planner.ledger, made, trouble_lines(plan, made))


def result_of(ledger: LocalLedger, made: list[RunResult], before: Iterable[Line]) -> RecordedResult:
    """Return what new runs mean, whether or not a daemon has committed them yet."""
    last = made[-1].run
    contested, unjudged = _effect(ledger, made)
    doubted: list[RowStatus] = []
    lines = list(before)
    if contested or unjudged:
        doubted, sets = doubted_by(ledger.state().dossier(last.subject), [one.id for one in made])
        lines += set_table(sets)
    if not ledger.paths.key and running_daemon(ledger.home):
        lines.append("the daemon commits it")
    else:
        lines += sync_next(delivery(ledger), "other hosts do not count it")
    warnings = list(undecoded([one.run for one in made]))
    lines += warning_lines(warnings)
    infos = [NewRunInfo(**structs.asdict(info)) for info in run_infos(made)]
    if last.instrument or last.definition.pinned_to:
        dossier = ledger.state().dossier(last.subject)
        for one, info in zip(made, infos, strict=True):
            info.reading, text = _reading(dossier, one)
            if info.reading:
                lines.append(yellow(f"{short(one.id)}: {text}"))
    lines += table_lines(doubted)
    for key in map(short, contested):
        lines.append(red(f"it dissents from {key}: `{ledger.command('show', key)}` says how"))
    for key in map(short, unjudged):
        lines.append(yellow(f"cannot tell whether it agrees with {key}, whose masks differ"))
    error = ErrorInfo(str(Unjudged(made))) if why_unjudged(last) else None
    if error:
        lines.append(yellow(error.message))
    is_open = error or unjudged or last.end == "void"
    return RecordedResult(
        code=1 if contested or last.end == "failed" else 2 if is_open else 0,
        lines=lines,
        runs=tuple(infos),
        contests=contested,
        warnings=warnings,
        error=error,
    )


def _effect(ledger: LocalLedger, made: list[RunResult]) -> tuple[list[str], list[str]]:
    """Return the claims that the runs dissent from, and those that they cannot be held against."""
    dossier = ledger.committed_state().dossier(made[0].run.subject)
    counted = [one for one in made if can_dissent(one.run)]
    contested, unjudged = list[str](), list[str]()
    for key, claim in dossier.live_claims.items():
        said = {_agrees(dossier, claim, one, ledger.kept) for one in counted}
        if said <= {True} or (isinstance(claim, OutcomeSet) and set_status(dossier, key).successor):
            continue
        (contested if False in said else unjudged).append(key)
    return contested, unjudged


def _agrees(dossier: Dossier, claim: Row | OutcomeSet, new: RunResult, kept: Kept) -> bool | None:
    run = new.run
    if run.end == "failed" or run.masks == claim.masks:
        return run.outcome in claim.cited
    recorded = Objections(dossier, claim.masks, claim.cited).verdicts.get(new.id, Verdict.UNJUDGED)
    if recorded is not Verdict.UNJUDGED:
        return recorded is Verdict.AGREES
    from ledgerd.queries.contrast import readable, recompute  # It imports the decoders.

    try:  # A daemon will sign this rejudgement later.
        judged = recompute(run, readable(run, claim.mask_set, dossier), claim.mask_set, kept)
    except (NotKept, Problem, OSError, MemoryError):
        return None
    return not judged.cause and ids.outcome_id(judged.outputs) in claim.cited


def _reading(dossier: Dossier, new: RunResult) -> tuple[Reading | None, str]:
    """Return what a run under an instrument or a pin may be taken to show, and that in words."""
    if new.run.end == "void":
        return None, ""
    fault = pin_fault(dossier.state, new.run)
    if fault:
        return Reading.UNREADABLE, f"unreadable: {fault}"
    if not new.run.instrument:
        return None, ""
    said = (reading(dossier, new.id) if new.id in dossier.runs else None) or Reading.UNREADABLE
    return said, READINGS[said]
