"""Certifies many steps, upstream first. One that is certified already makes no run."""

from collections.abc import Callable, Sequence
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import Struct, structs

from ledgerd.actions.attempt import Attempted, Certified
from ledgerd.actions.certify import certify_plan
from ledgerd.actions.runs import Request, flushed
from ledgerd.base.errors import Problem
from ledgerd.base.text import listed, short
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.project.pipeline import Step
from ledgerd.project.procedure import InputSpec, Procedure
from ledgerd.queries import steps
from ledgerd.queries.planner import NotReady, Planner
from ledgerd.queries.steps import Selection, StepInfo
from ledgerd.queries.view import View, current_view
from ledgerd.rules.state import Dossier
from ledgerd.runner import trace_source
from ledgerd.runner.execute import Unjudged
from ledgerd.runner.inputs import is_private
from ledgerd.runner.plan import Plan
from ledgerd.system import CAN_FORK, NAME, files
from ledgerd.system.cores import Forks

T = TypeVar("T")


class Swept(NamedTuple):
    step: Step
    info: StepInfo
    remarks: Sequence[str] = ()


class Sweep(Struct):
    planner: Planner
    selection: Selection
    request: Request
    describe: Callable[[Attempted], list[str]] = lambda _: []
    """Gives a step's remarks. It is called where the step ran, which may be a fork."""
    _done: dict[Step, Swept] = {}
    _remade: set[Step] = set()
    """The steps that were run once more, for their bytes."""

    def carry_out(self, jobs: int = 1) -> list[Swept]:
        """Certify each step, `jobs` at a time, and return how each stands, in their order."""
        planner, every = self.planner, self.selection.steps
        planner.ledger.writer.require_role("certify")
        if jobs > 1 and not CAN_FORK:
            cure = "Leave it out, or use `ledgerd submit` and `ledgerd daemon --jobs N`"
            raise Problem(f"-j needs fork, which {NAME} has not got. {cure}.")
        needs = {step: [*planner.pipeline.needs(step).values()] for step in every}
        order = TopologicalSorter(needs)
        order.prepare()
        ready: list[Step] = []
        place = {step: -number for number, step in enumerate(every)}
        with Forks[Swept]() as forks:
            while order.is_active():
                ready = sorted([*ready, *order.get_ready()], key=place.__getitem__)
                if ready and len(forks) < jobs:
                    step = ready.pop()
                    done = self._held_up(step, needs[step])
                    if not done and jobs > 1:
                        forks.start(partial(self._certify_apart, step))
                        continue
                    done = done or self._certify(step)
                else:
                    done = forks.next_result()
                self._tell(done)
                order.done(done.step)
        return [self._done[step] for step in every]

    def _held_up(self, step: Step, needs: list[Step]) -> Swept | None:
        """Return the step as waiting, if one that it needs may not be relied on."""
        for needed in needs:
            why_not = self._done[needed].info.why_not
            if not (why_not or needed in self.planner.reliable):
                why_not = self._look(needed).why_not
            if why_not:
                return Swept(step, steps.waiting(self.planner, step, needed, why_not))
        return None

    def _look(self, step: Step) -> StepInfo:
        return steps.look(self.planner, step, current_view(self.planner.ledger))

    def _tell(self, done: Swept) -> None:
        self._done[done.step], info = done, done.info
        if info.new_runs or not info.certified:
            said = f"certified, row {short(info.row or '')}" if info.certified else "not certified"
            place = f"[{len(self._done)}/{len(self.selection.steps)}]"
            self.planner.ledger.progress.step(f"{place} {done.step}: {said}")

    def _certify_apart(self, step: Step) -> Swept:
        """Certify a step in silence, since lines from several jobs would be mixed up."""
        quiet = Planner(LocalLedger(self.planner.ledger.paths), self.planner.project)
        quiet.reliable.update(self.planner.reliable)
        return structs.replace(self, planner=quiet)._certify(step)

    def _certify(self, step: Step) -> Swept:
        try:
            return self._certify_with_bytes(step)
        except Problem as error:
            if isinstance(error, Unjudged) and any(result.stopped for result in error.results):
                raise KeyboardInterrupt from error
            return Swept(step, steps.troubled(self.planner, step, error))

    def _certify_with_bytes(self, step: Step) -> Swept:
        planner, request = self.planner, structs.replace(self.request, words=step.line)
        declared = planner.pipeline.load(step.name)
        procedure = structs.replace(declared, each={**declared.each, **self.selection.each})
        try:
            with planner.plan(procedure, step.words) as plan:
                state = planner.ledger.state()
                assessed = planner.assess_plan(plan, step.line, View(state, git=planner.ledger.git))
                before = steps.step_info(planner, step, assessed, state)
                done = certify_plan(planner.ledger, plan, request)
        except NotReady as error:
            if not error.lacks_bytes:
                raise
            before = self._look(step)
            if before.certified and not request.again:
                return Swept(step, before)
            if request.no_run:
                raise
            self._make_bytes(error.step)
            return self._certify(step)
        if done.made.was_stopped:
            raise KeyboardInterrupt
        row = done.row.id if isinstance(done, Certified) else before.row
        after = structs.replace(before, row=row, stale=done.stale, new_runs=len(done.made.runs))
        return Swept(step, after.answered(done.why_not), self.describe(done))

    def _make_bytes(self, step: Step) -> None:
        """Make one more run of a step that was certified on another host."""
        if step in self._remade:
            raise Problem(f"{step} ran here, and its outputs could not be kept")
        self._remade.add(step)
        note = f"the outputs of {step} are not on this host, so it is run once more"
        self.planner.ledger.progress.note(note)
        once = Request(step.line, 1, again=True, sbatch=self.request.sbatch)
        info = structs.replace(self, selection=Selection([step]), request=once)._certify(step).info
        self.planner.reliable.pop(step, None)
        if not info.certified:
            raise Problem(f"{step} is not certified once it has run here: {info.cause}")

    def prepare(self, procedure: Procedure, words: Sequence[str]) -> None:
        """Certify all that is upstream of a procedure, with its bytes here, or raise Problem."""
        for step, info, _ in self.carry_out():
            if not info.certified:
                raise Problem(f"it needs {step}, which is not certified: {info.cause}")
        while True:
            try:
                with self.planner.plan(procedure, words):
                    return
            except NotReady as error:
                if not error.lacks_bytes:
                    raise
                self._make_bytes(error.step)


def across_commits(
    planner: Planner,
    procedure: Procedure,
    words: Sequence[str],
    request: Request,
    work: Callable[[Plan], T],
) -> T:
    """Return what `work` gives for a plan whose subject tells two commits apart.

    All upstream of it is certified first. An old commit's definition cannot be mended, so a tracked
    file that a trace shows it to read is made an input, and `work` is called again.
    """
    needed = planner.pipeline.upstream(procedure, params.parse(words))
    if needed:
        selection = Selection(planner.pipeline.ordered(needed.values()))
        plain = Request((), request.number, gap=request.gap)
        Sweep(planner, selection, plain).prepare(procedure, words)
    while True:
        with planner.plan(procedure, words) as plan:
            names = _undeclared(flushed(planner.ledger, plan), plan)
            if not names:
                done = work(plan)
                names = _undeclared(flushed(planner.ledger, plan), plan)
                if not names:
                    return done
        note = f"it reads {listed(names, 3)}, undeclared; that is now an input"
        planner.ledger.progress.note(note)
        procedure = _declaring(procedure, names)


def _undeclared(dossier: Dossier, plan: Plan) -> list[str]:
    """Return the files that a trace read beyond the inputs, and that the subject must hold."""
    runs = [run for key, run in dossier.runs.items() if key not in dossier.aside]
    traces = [run.trace for run in runs if run.trace and run.end != "void"]
    if any(not trace_source.changes_since(plan, trace) for trace in traces):
        return []
    root = plan.procedure.root
    changed = trace_source.changed_files(root, traces[-1]) if traces else []
    unlisted = {name for run in runs if run.trace for name in run.trace.unlisted}
    here = (
        name for name in sorted(unlisted) if not name.startswith("../") and _is_there(root, name)
    )
    return changed or [name for name in here if InputSpec(name) not in plan.procedure.inputs]


def _is_there(root: Path, name: str) -> bool:
    return (root / name).exists() or bool(files.expand(root, name, True, is_private))


def _declaring(procedure: Procedure, names: list[str]) -> Procedure:
    for name in names:
        is_there = not name.startswith("../") and _is_there(procedure.root, name)
        if not is_there or InputSpec(name) in procedure.inputs:
            raise Problem(
                f"it reads {name}, which is not an input, and has changed or gone. Put it in the "
                'subject, as versions = ["sha256sum FILE"] does, and name that file with --config.'
            )
    return structs.replace(procedure, inputs=[*procedure.inputs, *map(InputSpec, names)])
