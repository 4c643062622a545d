"""Makes a series of runs, and gets each into the ledger as it ends."""

import time
from collections.abc import Callable

from ledgerd import stamps
from ledgerd.errors import Problem, Refusal
from ledgerd.progress import Progress
from ledgerd.records.text import short
from ledgerd.runner.execute import Result, execute
from ledgerd.runner.plan import Plan
from ledgerd.workflows.rejudge import rejudge_for_rows
from ledgerd.workflows.session import Session

DEFAULT_GAP = 2.0


def series(
    plan: Plan,
    number: int,
    make: Callable[[], Result],
    progress: Progress,
    gap: float = 0,
    first_ended: str | None = None,
) -> list[Result]:
    """Up to `number` runs, stopping at the first that is not complete.

    The last starts over `gap` seconds after the first ended, because clocks in outputs tick in
    seconds. `first_ended` is when an earlier run of the same claim did.
    """
    results: list[Result] = []
    since = None
    if first_ended:
        since = time.monotonic() - max(0, stamps.seconds_between(first_ended, stamps.now()))
    for index in range(1, number + 1):
        if index == number and since and (wait := since + gap - time.monotonic()) > 0:
            with progress.working(f"waiting {wait:.1f} s, so that clocks in the outputs move on"):
                time.sleep(wait + 0.01)
        with progress.working(f"{plan.procedure.name}: run {index} of {number}"):
            results.append(result := make())
        progress.recorded(result.id if result.spooled else None, result.run)
        since = since or time.monotonic()
        if result.run.end != "complete":
            break
        if result.stopped:
            raise KeyboardInterrupt
    return results


def record_runs(
    session: Session, plan: Plan, number: int, gap: float = 0, first_ended: str | None = None
) -> list[Result]:
    writer, home = session.writer, session.home
    writer.require_role("run")

    def make() -> Result:
        result = execute(plan, writer.name, home.kept, home.spool, session.progress)
        try:
            writer.flush()
            if held := writer.held.get(result.id):
                raise Problem(held[1])
        except (Problem, Refusal, OSError) as error:
            raise Problem(
                f"run {short(result.id)} is safe in the spool, but is not in the ledger yet: "
                f"{error}. Once that is mended, `{session.command('flush')}` commits it."
            ) from error
        if not writer.state().dossier(plan.subject_id).get(type(result.run), result.id):
            raise Problem(f"run {short(result.id)} was parked; see why in {home.spool.parked}")
        rejudge_for_rows(session, plan.subject_id, {result.id: result.run})
        return result

    return series(plan, number, make, session.progress, gap, first_ended)
