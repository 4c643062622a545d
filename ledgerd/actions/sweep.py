"""Certifies many steps, upstream first. One that is certified already makes no run."""

from collections.abc import Callable, Sequence
from functools import partial
from graphlib import TopologicalSorter
from typing import Generic, TypeVar

from msgspec import Struct, structs

from ledgerd.actions.certify import Certification, certify_plan
from ledgerd.actions.evidence import Request
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.base.text import short
from ledgerd.project import params
from ledgerd.project.pipeline import Step
from ledgerd.project.procedure import Procedure
from ledgerd.queries import status, steps, upstream
from ledgerd.queries.steps import Selection, StepStatus
from ledgerd.runner import RunProgress
from ledgerd.system.cores import Forks

T = TypeVar("T")


class Sweep(Struct, Generic[T]):
    session: Session
    selection: Selection
    request: Request
    describe: Callable[[Certification], T]
    """Called where the step ran, so what it gives must be plain data."""
    done: dict[Step, tuple[StepStatus, T | None]] = {}

    def carry_out(self, jobs: int = 1) -> list[tuple[StepStatus, T | None]]:
        session, every = self.session, self.selection.steps
        session.writer.require_role("certify")
        needs = {step: [*session.pipeline.needs(step).values()] for step in every}
        (order := TopologicalSorter(needs)).prepare()
        ready: list[Step] = []
        place = {step: -number for number, step in enumerate(every)}
        with Forks[tuple[StepStatus, T | None]]() as forks:
            while order.is_active():
                ready = sorted([*ready, *order.get_ready()], key=place.__getitem__)
                if not ready or len(forks) == jobs:
                    result = forks.next_result()
                elif unmet := self._unmet(needs[step := ready.pop()]):
                    result = steps.waiting(session, step, unmet), None
                elif jobs == 1:
                    result = self._certify(session, step)
                else:
                    forks.start(partial(self._certify_apart, step))
                    continue
                self._tell(result)
                order.done(result[0].step)
        return [self.done[step] for step in every]

    def _unmet(self, needed: list[Step]) -> Step | None:
        for step in needed:
            if not (self.done[step][0].certified and steps.look(self.session, step).certified):
                return step
        return None

    def _tell(self, result: tuple[StepStatus, T | None]) -> None:
        self.done[(one := result[0]).step] = result
        if one.new_runs or not one.certified:
            said = f"certified, row {short(one.row or '')}" if one.certified else "not certified"
            count = f"[{len(self.done)}/{len(self.selection.steps)}]"
            self.session.progress.step(f"{count} {one.step}: {said}")

    def _certify_apart(self, step: Step) -> tuple[StepStatus, T | None]:
        """Lines from several jobs would be mixed up, so a job says nothing."""
        own = Session(self.session.paths, RunProgress(), self.session.export)
        own.certified.update(self.session.certified)
        return self._certify(own, step)

    def _certify(self, session: Session, step: Step) -> tuple[StepStatus, T | None]:
        procedure = self.selection.procedure(session, step)
        request = structs.replace(self.request, words=step.line)
        try:
            try:
                with session.plan(procedure, list(step.words)) as plan:
                    found = status.of_plan(session, plan, session.state(), is_brief=True)
                    before = steps.summary(session, step, found)
                    done = certify_plan(session, plan, request)
            except upstream.NotReady as error:
                if not error.lacks_bytes:
                    raise
                if (known := steps.look(session, step)).certified and not request.again:
                    return known, None
                if request.no_run:
                    raise
                _make_bytes(session, error.step, request)
                return self._certify(session, step)
        except Problem as error:
            if any(result.stopped for result in getattr(error, "results", ())):
                raise KeyboardInterrupt from error
            return structs.replace(steps.blank(session, step), code=2, cause=str(error)), None
        if done.was_stopped:
            raise KeyboardInterrupt
        return _after(before, done), self.describe(done)


def _after(before: StepStatus, done: Certification) -> StepStatus:
    cause = done.refusal.message if done.refusal else None if done.row else "a run is void"
    return structs.replace(
        before,
        code=0 if done.row else 1 if done.refusal else 2,
        row=done.row.id if done.row else before.row,
        stale=done.stale,
        cause=cause,
        new_runs=len(done.new_runs),
    )


def _make_bytes(session: Session, step: Step, request: Request) -> None:
    """One more run of a step that was certified on another host."""
    if step in session.remade:
        raise Problem(f"{step} ran here, and its outputs could not be kept")
    session.remade.add(step)
    session.progress.note(f"the outputs of {step} are not on this host, so it is run once more")
    once = Request(step.line, 1, again=True, gap=0, sbatch=request.sbatch)
    only = Selection([step], {}, {})
    result, _ = Sweep(session, only, once, lambda _: None)._certify(session, step)
    session.certified.pop(step, None)
    if not result.certified:
        raise Problem(f"{step} is not certified once it has run here: {result.cause}")


def certify_upstream(
    session: Session, procedure: Procedure, words: Sequence[str], request: Request
) -> None:
    """Raises Problem unless all that it needs is certified afterwards, with its bytes here."""
    needed = session.pipeline.upstream(procedure, params.parse(words))
    if not needed:
        return
    selection = Selection(session.pipeline.ordered(needed.values()), {}, {})
    plain = Request((), request.number, gap=request.gap)
    for one, _ in Sweep(session, selection, plain, lambda _: None).carry_out():
        if not one.certified:
            raise Problem(f"it needs {one.step}, which is not certified: {one.cause}")
    while True:
        try:
            with session.plan(procedure, list(words)):
                return
        except upstream.NotReady as error:
            if not error.lacks_bytes:
                raise
            _make_bytes(session, error.step, plain)
