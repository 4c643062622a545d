"""`--all` and sweeps: which steps are meant, and how each stands."""

from collections.abc import Sequence

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Reason, ReasonKind, did_you_mean
from ledgerd.base.text import listed
from ledgerd.project import params
from ledgerd.project.pipeline import Given, Step
from ledgerd.project.procedure import Value
from ledgerd.queries.changes import last_row_of_case, since
from ledgerd.queries.planner import Assessed, NotReady, Planner
from ledgerd.queries.reliance import Unsure, held_up
from ledgerd.queries.view import View
from ledgerd.rules.state import State
from ledgerd.runner.trace_listing import Stale


class Selection(Struct, frozen=True):
    steps: list[Step]
    """Upstream first."""
    each: Given = {}
    skipped: dict[str, list[str]] = {}
    """The procedures that were left out, and their parameters that have no value."""


class StepInfo(Struct, frozen=True, kw_only=True):
    """How one case of one procedure stands."""

    name: str
    params: dict[str, Value]
    certified: bool = False
    row: str | None = None
    subject: str | None = None
    changed: Sequence[str] = ()
    stale: Sequence[Stale] = ()
    cause: str | None = None
    """Why it is not certified, in a few words."""
    new_runs: int = 0
    why_not: Sequence[Reason] = ()

    def answered(self, why_not: Sequence[Reason]) -> "StepInfo":
        cause = why_not[0].message if why_not else None
        return structs.replace(self, certified=not why_not, cause=cause, why_not=why_not)


def select(planner: Planner, words: Sequence[str], each: Given, every: bool) -> Selection | None:
    """Return the steps that the words name, or None if that is just one subject.

    With `every`, they may name several procedures, or none for all. Raises Problem for a bad word.
    """
    names = [word for word in words if "=" not in word] if every else list(words[:1])
    given = params.parse([word for word in words if "=" in word] if every else words[1:])
    twice = given.keys() & each.keys()
    if twice:
        raise Problem(f"{min(twice)} is given both one value and --each. Keep one of the two.")
    pipeline, steps, skipped, taken = planner.pipeline, [], {}, set[str]()
    for name in names or planner.project.names():
        procedure = pipeline.load(name)
        own = pipeline.takes(procedure, {**given, **each}) if given or each else set()
        taken |= own
        step = Step.of(name, {k: v for k, v in given.items() if k in own or not every})
        cases = pipeline.cases(step, each)
        if not (every or each or cases != [step]):
            return None
        lacking = [] if names else pipeline.lacking(cases[0])
        if lacking:
            skipped[name] = lacking
        else:
            steps += cases
    unknown = {*given, *each} - taken
    if unknown:
        hint = did_you_mean(min(unknown), taken, "parameters")
        raise Problem(f"no procedure here has a parameter {min(unknown)!r}; {hint}")
    if not steps:
        needs = listed([f"{name} needs {listed(lacking)}" for name, lacking in skipped.items()])
        raise Problem(f"no procedure has values for its parameters: {needs or 'there are none'}")
    return Selection(pipeline.ordered(steps), each, skipped)


def look(planner: Planner, step: Step, view: View) -> StepInfo:
    """Return how a step stands for today's inputs. It raises no Problem."""
    try:
        return step_info(planner, step, planner.assess(step, view), view.state)
    except NotReady as error:
        return waiting(planner, step, error.step, error.why_not)
    except Problem as error:
        return troubled(planner, step, error)


def step_info(planner: Planner, step: Step, assessed: Assessed, state: State) -> StepInfo:
    """Return a planned step, with what has changed since its last row if it has none today."""
    plan, answer, staleness = assessed
    last = None if state.dossier(plan.subject_id).rows else last_row_of_case(state, plan)
    changes = since(state, last[1], plan) if last else []
    info = structs.replace(
        _info(planner, step, answer.why_not),
        row=answer.row and answer.row.id,
        subject=plan.subject_id,
        changed=list(dict.fromkeys(change.key for change in changes)),
        stale=staleness.changed,
    )
    if changes and any(reason.kind is ReasonKind.NO_ROW for reason in answer.why_not):
        return structs.replace(info, cause=f"changed: {listed([*map(str, changes)], 3)}")
    return info


def waiting(planner: Planner, step: Step, needed: Step, why_not: Sequence[Reason]) -> StepInfo:
    """Return a step that cannot be planned while another has these reasons against it."""
    both = planner.call(["--all", *step.line]).command("certify")
    reason = held_up(why_not, f"it waits for {needed}", f"`{both}`")
    return structs.replace(_info(planner, step, [reason]), changed=[needed.name])


def troubled(planner: Planner, step: Step, error: Problem) -> StepInfo:
    """Return a step of which nothing can be told."""
    if isinstance(error, Unsure):
        return _info(planner, step, error.why_not)
    again = f"`{planner.call(step.line).command('certify')}`, once that is mended"
    return _info(planner, step, [Reason(ReasonKind.UNKNOWN, str(error), again)])


def _info(planner: Planner, step: Step, why_not: Sequence[Reason]) -> StepInfo:
    procedure = planner.pipeline.load(step.name)
    used = params.names_in(procedure)
    values: dict[str, Value] = {k: v for k, v in procedure.params.items() if k in used}
    values |= {k: v[0] if len(v) == 1 else v for k, v in step.given.items()}
    return StepInfo(name=step.name, params=values).answered(why_not)
