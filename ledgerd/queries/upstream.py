"""`@PROCEDURE:OUTPUT`: an output of that procedure's certified row for today's inputs."""

import shlex
from collections.abc import Callable
from pathlib import Path

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.project.pipeline import Step
from ledgerd.queries import kept_bytes, kept_outputs, status
from ledgerd.queries.claims import RowStatus
from ledgerd.records.model import Input, Run
from ledgerd.rules.dissent import is_trusted
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import State
from ledgerd.runner.inputs import Fetched


class NotReady(Problem):
    """A step upstream is not certified, or its output is not on this host."""

    def __init__(self, step: Step, cause: str, lacks_bytes: bool = False) -> None:
        super().__init__(cause)
        self.step, self.lacks_bytes = step, lacks_bytes


def status_of(session: Session, step: Step, state: State | None = None) -> status.Status:
    """Raises NotReady. A yes is remembered, since every step downstream asks again."""
    if not (found := session.certified.get(step)):
        procedure = session.pipeline.load(step.name)
        with session.plan(procedure, list(step.words), will_run=False) as plan:
            found = status.of_plan(session, plan, state or session.state(), is_brief=True)
        if not found.code:
            session.certified[step] = found
    return found


def require_certified(session: Session, wanted: Step, needed: list[Step]) -> None:
    for step in session.pipeline.ordered(needed, session.certified):
        try:
            is_certified = not status_of(session, step).code
        except NotReady:
            raise
        except Problem as error:
            raise Problem(f"{wanted.name} needs an output of {step.name}: {error}") from error
        if not is_certified:
            cause = f"{wanted.name} needs an output of {shlex.join(step.line)}"
            cure = f"`{session.command('certify', '--all', *wanted.line)}` certifies both"
            raise NotReady(step, f"{cause}, which is not certified for today's inputs. {cure}.")


def fetch(
    session: Session, step: Step, reference: str, folder: Callable[[], Path], will_run: bool
) -> Fetched:
    found, name, kept = session.certified[step], reference.partition(":")[2], session.kept
    row = next(row for row in found.rows if row.standing is Standing.CERTIFIED)
    runs = vouched_runs(row)
    # Under masks, runs that agree have other bytes, and only some may be on this host.
    firsts = {run.outputs[name].raw: key for key, run in reversed(runs.items())}
    some = (key for key in runs if key in firsts.values() and kept.has(runs[key].outputs[name].raw))
    key = next(iter(runs)) if len(firsts) == 1 else next(some, next(iter(runs)))
    output, origin, plan = runs[key].outputs[name], f"@{key}:{name}", found.plan
    fetched = Fetched(
        Path(kept_outputs.name_of(output)),
        origin,
        is_clean=lambda: bool(plan and plan.revision and plan.revision.clean),
        secrets=kept_bytes.variables_in(runs[key], name),
    )
    is_tree = output.type in ("folder", "files")
    item = Input(name="", type="folder" if is_tree else "file", sha256=output.raw, size=output.size)
    if not (will_run or is_tree) and output.has_bytes:
        return fetched._replace(promised=item)
    try:
        return fetched._replace(
            path=kept_outputs.copy_of(kept, key, runs[key], reference, folder())
        )
    except kept_outputs.NotHere:
        if not will_run:
            return fetched._replace(promised=item)
        if name in session.pipeline.load(step.name).not_kept:
            cure = f"Take `keep = false` off that output of {step.name}, and run it once more"
            raise Problem(f"{reference}: its bytes are not kept. {cure}.") from None
        cure = f"`{session.command('run', *step.line)}` makes them"
        raise NotReady(
            step, f"{reference}: its bytes are not on this host. {cure}.", True
        ) from None


def vouched_runs(row: RowStatus) -> dict[str, Run]:
    """The controls that agree with a row, its evidence first."""
    dossier = row.dossier
    keys = (key for key in (*row.record.evidence, *row.member_of) if is_trusted(dossier, key))
    return {key: run for key in keys if not (run := dossier.runs[key]).instrument}
