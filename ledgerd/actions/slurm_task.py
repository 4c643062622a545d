"""One task of an array: one run, left in the spool. It needs no key and writes no commit."""

import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Refusal
from ledgerd.host import stamps, state_files
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.queries.claims import STAGGER
from ledgerd.queries.planner import Planner, with_history
from ledgerd.records.model import MaskSet, Stretch
from ledgerd.runner.execute import RunResult, execute
from ledgerd.runner.plan import TRACED
from ledgerd.system import disk, files


class TaskOrder(Struct, kw_only=True):
    ledger: str
    invocation: state_files.Invocation
    signer: str
    nonce: str
    subject: str
    masks: str
    modes: dict[str, bool]
    tasks: int
    gap: float
    first_ended: str | None = None
    is_traced: bool = False
    stretch: Stretch | None = None
    mask_set: MaskSet
    """For the decoder set and the reference that the submitter found."""
    rev: str | None = None
    """Each node exports this commit for itself."""
    named_config: str | None = None
    scratch: str | None = None
    """Set where the run's path must be the submitter's."""


class TaskReport(Struct, kw_only=True):
    """What the submitter's terminal would have been told of the run."""

    id: str
    ended: str | None = None
    stderr_tail: bytes = b""
    stderr_size: int = 0
    failing_line: str = ""
    also_wrote: list[str] = []


REPORTED = ("stderr_tail", "stderr_size", "failing_line", "also_wrote")
"""The fields that a report carries from the task's result to the submitter's."""


def reports_in(folder: Path) -> list[TaskReport]:
    paths = (path for path in disk.listing(folder) if path.suffix == ".told")
    return list(filter(None, (state_files.load(path, TaskReport) for path in paths)))


def carry_out(folder: Path) -> RunResult:
    """Make the run that the folder's order asks for. Raise Problem if it is not the same here."""
    order = state_files.load(folder / "order.json", TaskOrder)
    if order is None:
        raise Problem(f"this node cannot see {folder}: the ledger must be in a shared folder")
    called = order.invocation
    config = order.named_config if order.rev else called.config
    ledger = LocalLedger(Paths(Path(order.ledger), Path(config) if config else None))
    os.chdir(called.cwd)
    state_files.require_passed(called.passed)
    # A site may export nothing, or give each job its own TMPDIR, which suits a fresh folder.
    os.environ.update({k: v for k, v in (called.env or {}).items() if k != "TMPDIR"})
    if order.scratch:
        os.environ["LEDGERD_SCRATCH"] = order.scratch
    if called.umask is not None:
        os.umask(called.umask)
    name, *params = called.words
    with ExitStack() as stack:
        planner = stack.enter_context(Planner(ledger).at(order.rev))
        procedure = planner.project.procedure(name).held_to(order.mask_set)
        plan = stack.enter_context(planner.plan(procedure, params, asks_ledger=False))
        if plan.subject_id != order.subject:
            plan = plan.with_modes()
        submitted = order.subject, order.masks, order.modes
        if (plan.subject_id, plan.masks_id, plan.modes) != submitted:
            cause = "the inputs, versions or ledgerd.toml are not those that were submitted"
            raise Problem(f"{cause}: they changed since, or differ on this node")
        variant = TRACED if order.is_traced else None
        plan = with_history(ledger, structs.replace(plan, variant=variant, stretch=order.stretch))
        if _arrive(folder) == order.tasks:
            _let_clocks_move_on(folder, order)
        spool = ledger.home.spool
        result = execute(plan, order.signer, ledger.kept, spool, ledger.progress, job=order.nonce)
    extras = {name: getattr(result, name) for name in REPORTED}
    told = TaskReport(id=result.id, ended=result.run.ended, **extras)
    state_files.save(folder / f"{result.id}.told", told)
    return result


def _arrive(folder: Path) -> int:
    """Return how many tasks have started, with this one. mkdir is atomic on NFS too."""
    for place in count(1):
        with suppress(FileExistsError):
            (folder / f"{place}.started").mkdir()
            return place
    raise AssertionError


def _let_clocks_move_on(folder: Path, order: TaskOrder) -> None:
    """Wait for the gap between runs, but do not keep a node idle through a long run."""
    deadline = time.monotonic() + max(STAGGER, order.gap) + 1
    while order.gap and (order.tasks > 1 or order.first_ended) and time.monotonic() < deadline:
        ends = [order.first_ended, *(told.ended for told in reports_in(folder))]
        if any(end and stamps.seconds_between(end, stamps.now()) > order.gap for end in ends):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    files.ensure_utf8()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        print(carry_out(Path(sys.argv[1])).run.summary)
    except (Problem, Refusal, OSError) as error:
        sys.exit(f"ledgerd: {error}")
    except KeyboardInterrupt:
        sys.exit("ledgerd: stopped before its run started")
