"""`run`: records runs, and says what they do to the claims on their subject."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from ledgerd.actions.runs import Request, make_runs
from ledgerd.base.errors import Problem
from ledgerd.base.text import short
from ledgerd.commands import options
from ledgerd.host.state_files import running_daemon
from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import (
    RowStatus,
    SetStatus,
    claims_on,
    doubted_by,
    pin_fault,
)
from ledgerd.queries.instruments import Reading, reading
from ledgerd.queries.planner import Planner
from ledgerd.queries.view import delivery
from ledgerd.records import ids
from ledgerd.records.model import OutcomeSet, Row, Run
from ledgerd.render import toolchain
from ledgerd.render.claim_tables import set_table
from ledgerd.render.hub import sync_next
from ledgerd.render.lines import Line, red, warning_lines, yellow
from ledgerd.render.masks import undecoded
from ledgerd.render.result import ErrorInfo, Result
from ledgerd.render.rows import READINGS, table_lines
from ledgerd.render.runs import RunInfo, run_infos, trouble_lines
from ledgerd.rules.dissent import Objections, Verdict, can_dissent
from ledgerd.rules.standing import Assessment
from ledgerd.rules.state import Dossier
from ledgerd.runner.execute import RunResult, Unjudged
from ledgerd.runner.plan import HERE
from ledgerd.runner.run_record import why_unjudged
from ledgerd.store.kept import Kept, NotKept


class NewRunInfo(RunInfo):
    reading: Reading | None = None


class RecordedResult(Result, kw_only=True):
    """True if every run completed, and none dissents."""

    runs: tuple[NewRunInfo, ...]
    contests: list[str]
    elsewhere: list[str]
    """The claims from which its runs differ under another toolchain, which is no dissent."""
    warnings: list[str]
    error: ErrorInfo | None

    def _keys(self) -> dict[str, Any]:
        # As with every command, the key is there only if something went wrong.
        return {key: value for key, value in super()._keys().items() if key != "error" or value}


@options.procedure_arguments
@options.number(1, "How many runs.", 1)
@options.instrument_option
@options.flag("--here", "Run it in your own folder, with your home and variables, as `add` does.")
@options.rev_option
def command(
    procedure: str, params: tuple[str, ...], number: int, instrument: str | None, here: bool
) -> Result:
    """Run a procedure, and record each run as a signed commit.

    Exits 1 if a run fails, which ends the series, or dissents from a row.

    Example: ledgerd run one-turn save=t20.sav.xz -n 3
    """
    return record(options.planner(), [procedure, *params], number, instrument, here)


def record(
    planner: Planner, words: Sequence[str], number: int, instrument: str | None, here: bool = False
) -> RecordedResult:
    """Make and record up to `number` runs. Raise Problem if one cannot be set up or committed."""
    procedure = planner.project.procedure(words[0])
    if here and (instrument or number > 1):
        raise Problem("--here makes one run, under no instrument.")
    with planner.plan(procedure, words[1:], instrument=instrument) as plan:
        if here:
            from ledgerd.actions.own_run import run_here  # It imports the decoders.

            return result_of(planner.ledger, [run_here(planner.ledger, plan)], ())
        try:
            made = make_runs(planner.ledger, plan, Request(words), number).shown
        except Unjudged as error:
            made = error.results
    return result_of(planner.ledger, made, trouble_lines(plan, made))


def result_of(ledger: LocalLedger, made: list[RunResult], before: Iterable[Line]) -> RecordedResult:
    """Return what new runs mean, whether or not a daemon has committed them yet."""
    last = made[-1].run
    contested, unjudged, elsewhere, first = _effect(ledger, made)
    doubted: list[RowStatus] = []
    lines = [*first, *before]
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
    if (
        last.instrument and last.instrument.name != HERE.instrument.name
    ) or last.definition.pinned_to:
        dossier = ledger.state().dossier(last.subject)
        for one, info in zip(made, infos, strict=True):
            info.reading, text = _reading(dossier, one)
            if info.reading:
                lines.append(yellow(f"{short(one.id)}: {text}"))
    lines += table_lines(doubted)
    for key in map(short, contested):
        lines.append(red(f"it dissents from {key}: `{ledger.command('show', key)}` says how"))
    for key in map(short, unjudged):
        lines.append(
            yellow(f"cannot tell if it agrees with {key}: `{ledger.command('show', key)}` says why")
        )
    for key in map(short, elsewhere):
        lines.append(yellow(f"it repeats here, so it differs elsewhere from {key}"))
    error = ErrorInfo(str(Unjudged(made))) if why_unjudged(last) else None
    if error:
        lines.append(yellow(error.message))
    is_open = error or unjudged or last.end == "void"
    return RecordedResult(
        code=1 if contested or last.end == "failed" else 2 if is_open else 0,
        lines=lines,
        runs=tuple(infos),
        contests=contested,
        elsewhere=elsewhere,
        warnings=warnings,
        error=error,
    )


class _Effect(NamedTuple):
    """The claims that new runs dissent from, leave open, and differ elsewhere from."""

    contested: list[str]
    unjudged: list[str]
    elsewhere: list[str]
    lines: list[Line]
    """How their toolchains differ from those claims'."""


def _effect(ledger: LocalLedger, made: list[RunResult]) -> _Effect:
    dossier = ledger.committed_state().dossier(made[0].run.subject)
    counted, found = [one for one in made if can_dissent(one.run)], _Effect([], [], [], [])
    for status in claims_on(dossier):
        is_replaced = isinstance(status, SetStatus) and status.successor
        if status.id not in dossier.live_claims or is_replaced:
            continue
        said = {one.id: _agrees(dossier, status.record, one, ledger.kept) for one in counted}
        differing = [one for one in counted if said[one.id] is False]
        if differing:
            base = toolchain.nearest(status, differing[0].run)
            found.lines.extend(toolchain.contrast_lines(base, (one.run for one in differing)))
            _by_toolchain(ledger, status, differing, found).append(status.id)
        elif None in said.values():
            found.unjudged.append(status.id)
        elif any(_shows_up(status, one.run) for one in counted):
            found.contested.append(status.id)
    return found._replace(lines=list(dict.fromkeys(found.lines)))


def _by_toolchain(
    ledger: LocalLedger, status: RowStatus | SetStatus, differing: list[RunResult], found: _Effect
) -> list[str]:
    """Return the list in `found` for a claim from which these runs differ."""
    if not all(toolchain.changes(toolchain.nearest(status, one.run), one.run) for one in differing):
        return found.contested
    new, dossier = {one.id for one in differing}, ledger.state().dossier(status.dossier.subject)
    now = Assessment(dossier, status.id, status.record)
    if new & {*now.dissent}:
        return found.contested
    return found.elsewhere if new <= {*now.elsewhere} else found.unjudged


def _shows_up(status: RowStatus | SetStatus, run: Run) -> bool:
    """Return whether a run that agrees has the toolchain of some that only differed elsewhere."""
    runs = status.dossier.runs
    cited = runs[status.record.evidence[0]]
    others = (runs[key] for key in (*status.elsewhere, *status.alone, *status.dissent))
    return any(toolchain.changes(cited, one) and not toolchain.changes(run, one) for one in others)


def _agrees(dossier: Dossier, claim: Row | OutcomeSet, new: RunResult, kept: Kept) -> bool | None:
    run = new.run
    if run.end == "failed" or run.masks == claim.masks:
        return run.outcome in claim.cited
    recorded = Objections(dossier, claim.masks, claim.cited, claim).verdicts.get(
        new.id, Verdict.UNJUDGED
    )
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
