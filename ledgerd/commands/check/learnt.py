"""What `check -- COMMAND` learns from its first runs, as `add` does."""

import os

from msgspec import structs

from ledgerd.actions import held_runs, moved_clock
from ledgerd.actions.runs import NewRuns, Request, with_controls, with_trace
from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import listed
from ledgerd.learning import noise, products
from ledgerd.ledger import LocalLedger
from ledgerd.project import config_masks, trusts
from ledgerd.project.procedure import ConfigTable, InputSpec, Procedure
from ledgerd.project.source_repo import SourceRepo
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Run
from ledgerd.runner.checkout import name_from
from ledgerd.runner.collector import OUTSIDE
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import Kept
from ledgerd.system import files
from ledgerd.system.files import is_inside
from ledgerd.system.tracing.events import Kind


class WantsHistory(Exception):
    """The first run looked for a repository. This procedure has one."""

    def __init__(self, procedure: Procedure) -> None:
        self.procedure = procedure


def make_runs(ledger: LocalLedger, plan: Plan, request: Request) -> tuple[NewRuns, list[RunResult]]:
    """Return the runs, of which the first is traced if it can be, and those that are compared."""
    made, number = with_trace(ledger, NewRuns(plan), request), request.number or 2
    first = made.runs[0]
    if first.stopped:
        raise KeyboardInterrupt
    if why_ended(first.run) is Why.UNTRACED:
        made = with_controls(ledger, NewRuns(plan), request, number)
        return made, made.runs
    _require_no_history(plan.procedure, first)
    if first.run.outcome:
        made = with_controls(ledger, made, request, number - 1, first.run.ended)
    return made, made.runs


def _require_no_history(procedure: Procedure, first: RunResult) -> None:
    seen, repo = first.seen, SourceRepo.checkout_at(procedure.root)
    is_whole = InputSpec(".") in procedure.inputs and not procedure.origin.commit_folder
    if not (seen and is_whole and repo and repo.head and f"{first.folder}/.git" in seen[Kind.MISS]):
        return
    if first.run.end == "failed" or "git" in map(os.path.basename, seen[Kind.PROGRAM]):
        folder = files.relative(procedure.root, repo.work_tree)
        names = (name_from(folder, path).rstrip("/") for path in repo.untracked())
        new = [InputSpec(name) for name in names if not name.startswith("../")]
        usable = [one for one in new if one.path not in procedure.origin.left_out]
        inputs = [*usable, *(one for one in procedure.inputs if one.path != ".")]
        raise WantsHistory(structs.replace(procedure, checkout=True, git=True, inputs=inputs))


def with_masks(plan: Plan, runs: list[RunResult], kept: Kept, is_varied: bool) -> Plan:
    """Return the plan with masks for the noise in these runs' logs, and judge them under it.

    If the conditions are to be varied, a clock in what it prints is what is being looked for.
    """
    judging, every = plan.procedure.judging, [one.run for one in runs]
    is_split = all(run.outcome for run in every) and len({run.outcome for run in every}) > 1
    if not is_split or plan.mask_set.tolerances:
        return plan
    found = noise.masks_for(every, kept)
    found = {k: v for k, v in found.items() if not (is_varied and k.startswith("stdout:"))}
    table = ConfigTable(found, "the command line")
    masks, reasons = config_masks.read_masks(table, plan.outputs, judging.decoder_set)
    changed = {"masks": masks | judging.masks, "reasons": reasons | judging.reasons}
    plan = structs.replace(plan, procedure=plan.procedure.with_judging(**changed))
    for one in runs:
        one.run = held_runs.under_masks(one.run, plan, kept)
    return plan


def changes_with_the_date(ledger: LocalLedger, plan: Plan, run: Run, kept: Kept) -> Refusal | None:
    """Return a refusal if a product holds today's date, and a moved clock changes it."""
    dated = products.dated(run, kept, plan.procedure.project)
    if not dated:
        return None
    moved, is_steady = moved_clock.on_another_day(plan, run, dated, "check", kept, ledger.progress)
    if is_steady or moved.run.outcome == run.outcome:
        return None
    names = listed([one.path for one in dated.values()], 3)
    return Refusal(
        Rule.DISSENT, f"{names} holds the date, so it would differ tomorrow", moved_clock.CURE
    )


def less_what_is_compared(plan: Plan, traced: RunResult, kept: Kept) -> Run:
    """Return a traced run whose trace lacks the files elsewhere that are among its outputs."""
    run, root = traced.run, plan.procedure.root
    paths = [
        name.removeprefix(OUTSIDE)
        for name in products.files_of(run, kept)
        if name.startswith(OUTSIDE)
    ]
    if not (paths and run.trace):
        return run

    def others(names: list[str]) -> list[str]:
        return [n for n in names if not any(is_inside(p, trusts.on_disk(n, root)) for p in paths)]

    trace = structs.replace(run.trace, left=others(run.trace.left), reused=others(run.trace.reused))
    return structs.replace(run, trace=trace)
