"""Runs a recorded procedure again, on this host, once its owner has seen what that means."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.actions import recorded_inputs
from ledgerd.actions.rejudge import rejudge_for_rows
from ledgerd.actions.runs import Recording
from ledgerd.actions.session import Session
from ledgerd.actions.tracing import void_at_commit
from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.explain.groups import Group
from ledgerd.queries import lookup, subjects
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.queries.contrast import explain
from ledgerd.queries.lookup import UnknownId
from ledgerd.queries.subjects import Split
from ledgerd.records.model import Row
from ledgerd.runner import readiness, recorded
from ledgerd.runner.execute import RunResult


class Reproduction(Struct):
    named: lookup.NamedRun
    rebuilt: recorded.Rebuilt
    differences: list[tuple[bool, str]]
    whence: dict[str, str]
    runs: list[RunResult] = []
    rows: list[RowStatus] = []
    groups: list[Group] = []
    splits: list[Split] = []

    @property
    def obstacles(self) -> list[str]:
        return [text for is_grave, text in self.differences if is_grave]

    @property
    def agrees(self) -> bool | None:
        said = {result.run.outcome for result in self.runs if result.run.end != "void"}
        return said == {self.named.run.outcome} if said else None


@contextmanager
def prepared(
    session: Session, text: str, places: Sequence[Path], timeout: float | None
) -> Iterator[Reproduction]:
    """Finds the inputs, and runs nothing."""
    try:
        named = lookup.named_run(session.state(), text)
    except UnknownId as error:
        raise Problem(f"{error}. If it is new, run `{session.command('sync')}`") from error
    if named.run.end != "complete" or named.run.instrument:
        raise Problem(f"run {named.id} is not a complete control, so there is nothing to reproduce")
    with recorded_inputs.located(session, named.run, places, timeout) as inputs:
        rebuilt = structs.replace(inputs.rebuilt, plan=session.for_this_ledger(inputs.rebuilt.plan))
        found = list(readiness.differences(rebuilt.plan, named.run))
        found += undeclared_changes(inputs.changed)
        if isinstance(named.record, Row):
            rows = rows_of(session.state().dossier(named.record.subject))
            standing = next(row.standing for row in rows if row.record == named.record)
            if not standing.holds:
                found.append((False, f"the row is {standing} already"))
        yield Reproduction(named, rebuilt, found, inputs.whence)


def undeclared_changes(changed: list[str]) -> list[tuple[bool, str]]:
    said = f"it read {listed(changed, 3)}, undeclared, and not as it is here"
    return [(True, said)] if changed else []


def carry_out(session: Session, done: Reproduction, number: int) -> None:
    plan, kept = done.rebuilt.plan, session.kept
    assert not done.rebuilt.missing, "the subject would name inputs that the run never got"
    readiness.require_programs(plan)
    readiness.require_same_versions(plan)
    void = void_at_commit(session, plan)
    done.runs = [void] if void else Recording(session).runs(plan, number)
    session.writer.flush()
    rejudge_for_rows(session, plan.subject_id, {result.id: result.run for result in done.runs})
    dossier = session.writer.dossier(plan.subject_id)
    every = rows_of(dossier)
    is_row = isinstance(done.named.record, Row)
    done.rows = [row for row in every if not is_row or row.record == done.named.record]
    first = done.named.run
    if differing := [r.run for r in done.runs if r.run.outcome not in (None, first.outcome)]:
        done.groups = explain(first, differing, plan.mask_set, kept, dossier)
    done.splits = subjects.splits(dossier, plan.masks_id, first.outcome or "")
