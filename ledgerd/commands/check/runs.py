"""Makes the runs of a check, and says whether they agree. It certifies nothing."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from ledgerd.actions import new_ledger, typed
from ledgerd.actions.rejudge import rejudge_for_plan
from ledgerd.actions.runs import NewRuns, Request, make_runs, make_series, with_trace
from ledgerd.base.errors import Refusal, Rule
from ledgerd.commands.check import learnt
from ledgerd.explain import tools
from ledgerd.explain.groups import Group, credit, moved_with_the_heap, name_tools, stirred_in
from ledgerd.host import leftovers, stamps
from ledgerd.ledger import LocalLedger
from ledgerd.project.procedure import Procedure
from ledgerd.queries.claims import pin_fault
from ledgerd.queries.contrast import explain, mask_hints, recompute
from ledgerd.queries.planner import Planner
from ledgerd.queries.reliance import ProcedureCall, against_dissent, doubts
from ledgerd.queries.view import current_view
from ledgerd.records import ids
from ledgerd.rules.dissent import Objections
from ledgerd.rules.rows import check_substance
from ledgerd.runner import RunProgress, freshness
from ledgerd.runner.execute import RunResult, execute
from ledgerd.runner.freshness import Lapse
from ledgerd.runner.inputs import is_private
from ledgerd.runner.plan import TRACED, Plan
from ledgerd.runner.staging import InputChanged
from ledgerd.runner.vary import Asked
from ledgerd.store.kept import Kept
from ledgerd.system import CAN_TRACE, disk, files
from ledgerd.system.tracing.events import Kind

if TYPE_CHECKING:
    from ledgerd.runner.vary.bench import Varied


Again = Callable[..., str]
"""From more options, to the command line that was typed with those added."""

_MOST_RESTARTS = 5


class Checked(Struct):
    plan: Plan
    runs: list[RunResult]
    recorded: bool
    repeats: bool | None = None
    """None when the runs say nothing either way."""
    groups: list[Group] = []
    hints: dict[str, str] = {}
    refusal: Refusal | None = None
    """Why runs that agreed do not make a yes."""
    varied: "Varied | None" = None
    effects: dict[str, list[Group]] = {}
    """What each factor changed."""
    traced: RunResult | None = None
    traced_outcome: str | None = None
    """Against the reference, which the traced run came before."""
    lapses: list[Lapse] = []

    @property
    def fails(self) -> bool:
        """No run got as far as outputs, so nothing was compared."""
        return self.runs[0].run.end == "failed"

    @property
    def not_compared(self) -> dict[str, bool]:
        """Each other file that a run wrote, and whether the runs differ in it."""
        every = [one.others for one in self.runs if one.run.outcome and not one.run.trace]
        names = sorted({name for others in every for name in others})
        return {name: len({others.get(name) for others in every}) > 1 for name in names}


def check(planner: Planner, procedure: Procedure, request: Request, asked: Asked) -> Checked:
    """Make `request.number` runs, and vary what is `asked`. Raise Problem for a bad input.

    Those of a declared procedure are recorded, if there is a ledger.
    """
    procedure, note = procedure.with_judging(notes_written=True), planner.ledger.progress.note
    if not procedure.origin.is_typed:
        # No ledgerd.toml can say "all that it wrote", so such a subject could never be run again.
        recorded = not procedure.compares_written and planner.ledger.exists()
        return check_once(planner, procedure, request, asked, recorded)
    procedure = typed.without_unusable(procedure, note)
    procedure = procedure.with_judging(keeps_own_paths=bool(asked.factors))
    for _ in range(_MOST_RESTARTS):
        try:
            return check_once(planner, procedure, request, asked)
        except learnt.WantsHistory as wanted:
            note("it looks for a repository, so the runs start again with one")
            procedure = wanted.procedure
        except InputChanged as changed:
            # As a log that another program is writing does. One that was named must be still.
            name, origin = changed.name, procedure.origin
            is_named = any(Path(spec.path) == Path(name) for spec in procedure.inputs)
            if is_named or name in origin.left_out or procedure.workdir == "in-place":
                raise
            note(f"{name!r} is changing, so the runs start again without it")
            procedure = procedure.with_origin(left_out=origin.left_out | {name})
            own = _written_in_the_project(planner, procedure, name)
            procedure = procedure.with_origin(writes_elsewhere=origin.writes_elsewhere | own)
    return check_once(planner, procedure, request, asked)


def _written_in_the_project(planner: Planner, procedure: Procedure, changing: str) -> set[str]:
    """Return what the command itself writes there, by one traced run. With none, it is to blame."""
    seen = None
    with suppress(InputChanged), planner.plan(procedure, []) as plan, disk.scratch_folder() as top:
        traced = structs.replace(plan, variant=TRACED)
        if CAN_TRACE:
            seen = execute(traced, "check", Kept(top / "kept"), None, RunProgress()).seen
    if seen is None:
        return {str(procedure.root / changing)}
    paths = (*seen[Kind.WRITE], *seen[Kind.UPDATE])
    inside = (path for path in paths if files.is_inside(path, str(procedure.root)))
    return {path for path in inside if not any(map(is_private, files.above(path)))}


def check_once(
    planner: Planner, procedure: Procedure, request: Request, asked: Asked, recorded: bool = False
) -> Checked:
    """Do as `check` does, but raise InputChanged where that would start again."""
    ledger = planner.ledger
    with planner.plan(procedure, request.words[1:]) as plan, disk.scratch_folder() as folder:
        kept = ledger.kept if recorded else Kept(folder / "kept")
        request = structs.replace(request, apart=None if recorded else kept)
        plan = plan if recorded else structs.replace(plan, reference={})
        is_learnt = procedure.origin.is_typed and procedure.compares_all
        is_plain = not (asked.factors or request.trace or plan.mask_set.tolerances)
        if procedure.borrows_everything and is_plain and not procedure.origin.commit_folder:
            made, compared = learnt.make_runs(ledger, plan, request)
        else:
            made = make_runs(ledger, plan, request, request.number or 2)
            compared = made.shown
        _note_what_was_left(made)
        if not made.void and freshness.needs_second_trace(one.run for one in made.traces):
            made = with_trace(ledger, made, request)
            _note_what_was_left(made)
        plan, traced = made.plan, next(iter(made.traces), None)
        plan = learnt.with_masks(plan, compared, kept, bool(asked.factors)) if is_learnt else plan
        done = Checked(plan, compared, recorded, traced=traced)
        traces = [learnt.less_what_is_compared(plan, one, kept) for one in made.traces]
        done.lapses = freshness.of_runs(traces, procedure.trusts)
        if not made.controls and not done.fails:
            return done
        if traced and traced.run.outcome and plan.mask_set.decodes:
            again = recompute(traced.run, traced.run.outputs, plan.mask_set, kept)
            done.traced_outcome = ids.outcome_id(again.outputs)
        _judge(ledger, done, kept, request)
        if is_learnt and done.repeats and not asked.factors:
            done.refusal = learnt.changes_with_the_date(ledger, plan, done.runs[-1].run, kept)
            done.repeats = not done.refusal
        fault = pin_fault(ledger.writer.state(), done.runs[0].run) if recorded else None
        if fault:
            ledger.progress.note(f"what it measures is unreadable: {fault}")
        if asked.factors and done.repeats is not None and done.runs[0].run.outcome:
            os.chmod(folder, 0o711)  # A program that root runs may drop to another user.
            found = _vary(ledger, done, request, asked, folder)
            if found.controls:
                done.runs += [more for more in found.controls if more.run.end != "void"]
                _judge(ledger, done, kept, request)
            credit(done.groups, done.effects, found.cured_by)
            if recorded:
                rejudge_for_plan(ledger, plan)
        return done


def _note_what_was_left(made: NewRuns) -> None:
    """Have this host remember what runs left that no ledger has, so that later runs know."""
    traces = (one.run.trace for one in made.traces if not one.spooled)
    left = (name for trace in traces if trace for name in trace.left)
    leftovers.remember(made.plan.procedure.project, left)


def _judge(ledger: LocalLedger, done: Checked, kept: Kept, request: Request) -> None:
    first, *others = runs = [result.run for result in done.runs]
    done.hints = mask_hints(runs, kept)
    if runs[-1].end != "complete":
        done.repeats = None if runs[-1].end == "void" else False
        return
    differing = [run for run in others if run.outcome != first.outcome]
    if differing:
        done.repeats, done.groups = False, explain(first, differing, done.plan.mask_set, kept)
        name_tools(done.groups, tools.ran_in([*runs, done.traced.run if done.traced else None]))
        return
    most = new_ledger.first_thresholds()["max_masked_percent"]
    if done.recorded:
        most = ledger.writer.state().policy.max_masked_percent
    try:
        for run in runs:
            check_substance(run.outputs, most, "the command")
    except Refusal as refusal:
        done.refusal = refusal
        return
    done.repeats = True
    if done.recorded:
        _ask_the_ledger(ledger, done, request.call(ledger, done.plan))
    if done.repeats and done.lapses:
        done.repeats = None


def _ask_the_ledger(ledger: LocalLedger, done: Checked, call: ProcedureCall) -> None:
    """Take the yes back if a recorded or pending run may differ: these were then only lucky."""
    plan, first = done.plan, done.runs[0].run
    rejudge_for_plan(ledger, plan)
    view = current_view(ledger, ledger.writer.state())
    dossier = view.state.dossier(plan.subject_id)
    said = Objections(dossier, plan.masks_id, [first.outcome or ""])
    pending = doubts(view, [plan.subject_id], plan.masks_id, [first.outcome])
    counted = [run for key, run in dossier.runs.items() if key not in dossier.aside]
    done.lapses = freshness.of_runs(counted, plan.procedure.trusts)
    if said.against:
        message = f"these runs agree, but recorded {said.described(5, said.against)}"
        steps = against_dissent(call, said, said.against)
        done.repeats = False if said.dissent else None
        done.refusal = Refusal(Rule.DISSENT, message, steps, said.against)
        done.groups = explain(first, said.differing, plan.mask_set, ledger.home.kept, dossier)
    elif pending:
        message = f"these runs agree, but {pending[0].message}"
        done.repeats, done.refusal = None, Refusal(Rule.DISSENT, message, pending[0].next)


def _vary(
    ledger: LocalLedger, done: Checked, request: Request, asked: Asked, folder: Path
) -> "Varied":
    """Search for the factors that matter, and note what each changes."""
    from ledgerd.runner.vary.bench import Bench, Setting, Varied  # It imports the tracer.
    from ledgerd.runner.vary.search import search

    def make(apart: Kept | None, plan: Plan, number: int, gap: float) -> list[RunResult]:
        return make_series(ledger, plan, Request(gap=gap, apart=apart), number)

    first, kept = done.runs[0].run, request.apart or ledger.kept
    seconds = stamps.seconds_between(first.at, first.ended or first.at)
    setting = Setting(done.plan, folder, seconds, int(time.time()), asked.factors)
    makers = partial(make, request.apart), partial(make, kept)
    bench = Bench(setting, *makers, ledger.progress, request.gap, Varied())
    likely = [factor for group in done.groups for factor in group.likely_factors]
    controls = [one.run for one in done.runs]
    found = done.varied = search(bench, asked, controls, bool(done.repeats), likely)
    for factor, (steady, other) in found.sensitive.items():
        done.effects[factor] = explain(steady, [other], done.plan.mask_set, kept)
    for groups in (done.groups, *done.effects.values()) if found.ran else ():
        name_tools(groups, tools.plain_names(found.ran))
    follows = dict.fromkeys(moved_with_the_heap(done.effects), "it may only move the heap's blocks")
    for factor in stirred_in(done.effects):
        how = "through the run's own TMPDIR" if factor == "folder" else "as if a part of the seed"
        follows[factor] = f"it changes only what entropy does, {how}"
    for factor, why in follows.items():
        del done.effects[factor], found.sensitive[factor]
        found.sites.pop(factor, None)
        found.not_located.pop(factor, None)
        found.not_tested[factor] = why
    return found
