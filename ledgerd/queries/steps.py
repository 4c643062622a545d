"""`--all` and sweeps: which steps are meant, and how each stands."""

from collections.abc import Sequence

from msgspec import Struct, structs

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import listed, short
from ledgerd.project import params
from ledgerd.project.pipeline import Given, Step
from ledgerd.project.procedure import Procedure, Value
from ledgerd.queries import upstream
from ledgerd.queries.changes import stale_text
from ledgerd.queries.status import Status
from ledgerd.rules.state import State
from ledgerd.runner.trace_listing import Stale


class Selection(Struct, frozen=True):
    steps: list[Step]
    """Upstream first."""
    each: Given
    skipped: dict[str, list[str]]
    """The procedures that were left out, and their parameters that have no value."""

    def procedure(self, session: Session, step: Step) -> Procedure:
        declared = session.pipeline.load(step.name)
        return structs.replace(declared, each={**declared.each, **self.each})


class StepStatus(Struct):
    step: Step
    params: dict[str, Value]
    code: int = 1
    row: str | None = None
    subject: str | None = None
    changed: list[str] = []
    stale: list[Stale] = []
    cause: str | None = None
    """Why it is not certified."""
    new_runs: int = 0

    @property
    def certified(self) -> bool:
        return self.code == 0


def select(session: Session, words: Sequence[str], each: Given, every: bool) -> Selection | None:
    """None if the words name just one subject. With `every`, they may name several procedures."""
    names = [word for word in words if "=" not in word] if every else list(words[:1])
    given = params.parse([word for word in words if "=" in word] if every else words[1:])
    for name in sorted(given.keys() & each.keys()):
        raise Problem(f"{name} is given both one value and --each. Keep one of the two.")
    pipeline, steps, skipped, taken = session.pipeline, [], {}, set[str]()
    for name in names or session.procedure_names():
        procedure = pipeline.load(name)
        own = pipeline.takes(procedure, {**given, **each}) if given or each else set()
        taken |= own
        step = Step.of(name, {k: v for k, v in given.items() if k in own or not every})
        cases = pipeline.cases(step, each)
        if not (every or each or cases != [step]):
            return None
        if not names and (lacking := pipeline.lacking(cases[0])):
            skipped[name] = lacking
        else:
            steps += cases
    for name in sorted({*given, *each} - taken):
        hint = did_you_mean(name, taken, "parameters")
        raise Problem(f"no procedure here has a parameter {name!r}; {hint}")
    if not steps:
        needs = listed([f"{name} needs {listed(lacking)}" for name, lacking in skipped.items()])
        raise Problem(f"no procedure has values for its parameters: {needs or 'there are none'}")
    return Selection(pipeline.ordered(steps), each, skipped)


def blank(session: Session, step: Step) -> StepStatus:
    procedure = session.pipeline.load(step.name)
    used = params.names_in(procedure)
    values: dict[str, Value] = {k: v for k, v in procedure.params.items() if k in used}
    return StepStatus(step, values | {k: v[0] if len(v) == 1 else v for k, v in step.given.items()})


def look(session: Session, step: Step, state: State | None = None) -> StepStatus:
    try:
        return summary(session, step, upstream.status_of(session, step, state))
    except upstream.NotReady as error:
        return waiting(session, step, error.step)
    except Problem as error:
        return structs.replace(blank(session, step), code=2, cause=str(error))


def waiting(session: Session, step: Step, needed: Step) -> StepStatus:
    return structs.replace(
        blank(session, step), changed=[needed.name], cause=f"it waits for {needed}"
    )


def summary(session: Session, step: Step, found: Status) -> StepStatus:
    assert found.plan
    done = blank(session, step)
    done.code, done.subject, done.stale = found.code, found.plan.subject_id, found.stale
    live = [row for row in found.rows if row.id in row.dossier.live_rows]
    row = next((one for one in live if one.standing.holds), live[-1] if live else None)
    done.row = row.id if row else None
    # Another value of a parameter is another case, and no change.
    is_same = found.earlier and found.earlier[1].definition.params == found.plan.subject.params
    changes = found.changes if is_same else []
    done.changed = list(dict(changes))
    if found.code == 2:
        done.cause = found.open_question
    elif row and not row.standing.holds:
        done.cause = f"row {short(row.id)} is {row.standing}"
    elif row:
        done.cause = None if found.ok else f"it is stale: {stale_text(found.stale)}"
    elif found.unclaimed:
        done.cause = found.unclaimed[0].standing.replace("-", " ")
    elif changes:
        done.cause = f"changed: {listed([text for _, text in changes], 3)}"
    else:
        done.cause = "its masks or route changed" if found.other_rows else "it has no row"
    return done
