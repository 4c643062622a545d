"""Runs a procedure under a moved clock, if a product holds today's date.

Two runs on one day agree about the date, and no run on the next day would.
"""

import time
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from ledgerd.actions.runs import Recorder, Request
from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.formats.parts import Member
from ledgerd.host import stamps
from ledgerd.queries.instruments import DATE_CHECK, is_date_check
from ledgerd.queries.planner import with_history
from ledgerd.queries.today import Today
from ledgerd.records import codec
from ledgerd.records.model import Instrument, Run
from ledgerd.runner import RunProgress
from ledgerd.runner.execute import RunResult, execute
from ledgerd.runner.plan import Plan, Variant
from ledgerd.store.kept import Kept
from ledgerd.system import CAN_TRACE, NO_TRACER, disk

CURE = "keep the date out of it. Many tools take theirs from SOURCE_DATE_EPOCH, if that is set"


def run_if_dated(today: Today, request: Request) -> RunResult | None:
    """Make and record that run, before the first row of a learnt procedure.

    Raise Problem if the clock cannot be moved, since the date may then be all that agrees.
    """
    ledger, plan, dossier = today.ledger, today.plan, today.dossier
    is_learnt = plan.procedure.checkout or plan.procedure.compares_all
    is_settled = dossier.live_rows or any(map(is_date_check, dossier.runs.values()))
    controls = [dossier.runs[key] for key in today.commonest[1] if not dossier.runs[key].instrument]
    if not (is_learnt and controls) or is_settled or today.objections.dissent:
        return None
    from ledgerd.learning import products  # It imports the decoders.

    control = controls[0]
    dated = products.dated(control, ledger.kept, plan.procedure.project)
    if not dated:
        return None
    names = listed([one.path for one in dated.values()], 3)
    if request.no_run or request.sbatch is not None:
        cure = "Run `certify` once on a host that can run it, without --no-run and --slurm"
        raise Problem(f"{names} holds the date, so it needs a run under a moved clock. {cure}.")
    recorder, plan = Recorder(ledger), with_history(ledger, plan)
    result, is_steady = on_another_day(
        plan, control, dated, recorder.signer, ledger.kept, ledger.progress
    )
    if is_steady and result.run.outcome != control.outcome:
        return None  # Only a log has changed, as when make warns of the clock.
    ledger.home.spool.put(codec.dump(result.run), is_run=True)
    result.spooled = True
    recorder.deliver(result)
    ledger.progress.recorded(result.id, result.run)
    return result


def on_another_day(
    plan: Plan,
    control: Run,
    dated: Mapping[str, Member],
    signer: str,
    kept: Kept,
    progress: RunProgress,
) -> tuple[RunResult, bool]:
    """Return a run under a moved clock, and whether the `dated` products stay as they were."""
    from ledgerd.learning import products

    names = listed([one.path for one in dated.values()], 3)
    progress.note(f"{names} holds today's date, so it is run under a moved clock")
    with disk.scratch_folder() as folder, progress.working("running it on another day"):
        moved = structs.replace(plan, variant=_moved(plan, control, folder))
        result = execute(moved, signer, kept, None, progress)
    if result.stopped:
        raise KeyboardInterrupt
    if not result.run.outcome:
        cause = f"under a moved clock the run is {result.run.end}: {result.run.cause}"
        raise Problem(f"{names} holds today's date, and {cause}. Next, {CURE}.")
    then = products.products_of(result.run, kept, control.mask_set)
    return result, all(products.is_alike(one, then.get(name)) for name, one in dated.items())


def _moved(plan: Plan, control: Run, folder: Path) -> Variant:
    if not CAN_TRACE:
        cause = f"a product holds today's date, and {NO_TRACER} to move the clock"
        raise Problem(f"{cause}. Next, {CURE}.")
    from ledgerd.runner.vary.bench import NotTested, Setting  # These import the tracer.
    from ledgerd.runner.vary.factors import TRIALS

    folder.chmod(0o711)  # A program that root runs may drop to another user.
    seconds = stamps.seconds_between(control.at, control.ended or control.at)
    try:
        trial = TRIALS["clock"](Setting(plan, folder, seconds, int(time.time()), ["clock"]))
    except NotTested as error:
        raise Problem(
            f"a product holds today's date, and the clock cannot be moved: {error}"
        ) from error
    instrument = Instrument(name=DATE_CHECK, varies="clock")
    # Each read of the clock stops the program, and Go's compiler then takes 20 times as long.
    return structs.replace(trial.variants[0], instrument=instrument, timeout=60 + 40 * seconds)
