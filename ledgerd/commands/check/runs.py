"""Does it repeat? Needs no ledger, and certifies nothing."""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from ledgerd.actions import advice, new_ledger, rejudge, typed
from ledgerd.actions.runs import Recording
from ledgerd.actions.session import Session
from ledgerd.actions.tracing import bars_controls
from ledgerd.base.errors import Refusal, Rule
from ledgerd.explain.groups import Group, credit, stirred_in
from ledgerd.host import home, stamps
from ledgerd.ledger import LocalLedger
from ledgerd.project.procedure import Procedure
from ledgerd.queries import claims, contrast
from ledgerd.queries.contrast import explain, mask_hints
from ledgerd.records import ids
from ledgerd.repo.uncommitted import dissenting_runs
from ledgerd.rules.dissent import Objections
from ledgerd.rules.rows import check_substance
from ledgerd.runner import RunProgress
from ledgerd.runner.execute import RunResult, Series, execute, series
from ledgerd.runner.inputs import is_private
from ledgerd.runner.launch import InputChanged
from ledgerd.runner.plan import TRACED, Plan
from ledgerd.runner.vary import Asked
from ledgerd.store.kept import Kept
from ledgerd.system import disk, files

if TYPE_CHECKING:
    from ledgerd.runner.vary.bench import Bench, Varied


_MOST_RESTARTS = 5
_NOTHING = Asked()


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

    @property
    def fails(self) -> bool:
        """No run got as far as outputs, so nothing was compared."""
        return self.runs[0].run.end == "failed"

    @property
    def not_compared(self) -> dict[str, bool]:
        """Each other file that a run wrote, and whether the runs differ in it."""
        every = [result.others for result in self.runs if result.run.outcome]
        names = sorted({name for others in every for name in others})
        return {name: len({others.get(name) for others in every}) > 1 for name in names}


def check(
    session: Session,
    procedure: Procedure,
    params: list[str],
    number: int,
    gap: float,
    asked: Asked = _NOTHING,
) -> Checked:
    procedure = procedure.with_judging(notes_written=True)
    if not procedure.origin.is_typed:
        return _check(session, procedure, params, number, gap, asked)
    procedure = typed.without_unusable(procedure, session.progress.note)
    for _ in range(_MOST_RESTARTS):
        try:
            return _check(session, procedure, params, number, gap, asked)
        except InputChanged as changed:
            # As a log that another program is writing does. One that was named must be still.
            is_named = any(Path(spec.path) == Path(changed.name) for spec in procedure.inputs)
            if (
                is_named
                or changed.name in procedure.origin.left_out
                or procedure.workdir == "in-place"
            ):
                raise
            session.progress.note(
                f"{changed.name!r} is changing, so the runs start again without it"
            )
            procedure = procedure.with_origin(left_out=procedure.origin.left_out | {changed.name})
            own = _written_in_the_project(session, procedure, changed.name)
            procedure = procedure.with_origin(
                writes_elsewhere=procedure.origin.writes_elsewhere | own
            )
    return _check(session, procedure, params, number, gap, asked)


def _written_in_the_project(session: Session, procedure: Procedure, changing: str) -> set[str]:
    """What the command itself writes there, by one traced run. With no trace, it is to blame."""
    from ledgerd.system.tracing.events import Kind

    seen = None
    with (
        suppress(InputChanged),
        session.plan(procedure, []) as plan,
        disk.scratch_folder() as folder,
    ):
        traced = structs.replace(plan, variant=TRACED)
        seen = execute(traced, "check", Kept(folder / "kept"), None, RunProgress()).seen
    if seen is None:
        return {str(procedure.root / changing)}
    paths = (*seen[Kind.WRITE], *seen[Kind.UPDATE])
    inside = (path for path in paths if files.is_inside(path, str(procedure.root)))
    return {path for path in inside if not any(map(is_private, files.above(path)))}


def unrecorded(session: Session, procedure: Procedure, gap: float) -> Checked:
    """Two runs, which no ledger hears of."""
    return _check(session, procedure, [], 2, gap, _NOTHING, may_record=False)


def _check(
    session: Session,
    procedure: Procedure,
    params: list[str],
    number: int,
    gap: float,
    asked: Asked,
    may_record: bool = True,
) -> Checked:
    # No ledgerd.toml can say "all that it wrote", so such a subject could never be run again.
    can_record = may_record and not (procedure.origin.is_typed or procedure.compares_written)
    recorded = can_record and home.search(session.paths.ledger) is not None
    with (
        session.plan(procedure, params) as plan,
        disk.scratch_folder() as folder,
    ):
        kept = session.kept if recorded else Kept(folder / "kept")
        progress = session.progress
        if not recorded:
            plan.reference.clear()

        def apart(plan: Plan, number: int, gap: float) -> list[RunResult]:
            make = partial(execute, signer="check", kept=kept, spool=None, progress=progress)
            return series(plan, number, make, progress, gap=gap)

        make_runs: Series = Recording(session).runs if recorded else apart
        traced = None
        if procedure.trace or procedure.origin.commit_folder:
            (traced,) = make_runs(structs.replace(plan, variant=TRACED), 1, 0)
            if bars_controls(plan, traced.run):
                return Checked(plan, [traced], recorded, traced=traced)
        done = Checked(plan, make_runs(plan, number, gap), recorded, traced=traced)
        if traced and traced.run.outcome and plan.mask_set.reference:
            again = contrast.recompute(traced.run, traced.run.outputs, plan.mask_set, kept)
            done.traced_outcome = ids.outcome_id(again.outputs)
        _judge(session, done, kept, params)
        if recorded and (fault := claims.pin_fault(session.writer.state(), done.runs[0].run)):
            progress.note(f"what it measures is unreadable: {fault}")
        if asked.factors and done.repeats is not None and done.runs[0].run.outcome:
            os.chmod(folder, 0o711)  # A program that root runs may drop to another user.
            _provoke(
                done, kept, asked, _bench(done, asked, folder, make_runs, apart, progress, gap)
            )
            if done.varied and done.varied.controls:
                done.runs += [more for more in done.varied.controls if more.run.end != "void"]
                _judge(session, done, kept, params)
            credit(done.groups, done.effects, done.varied.cured_by if done.varied else [])
            if recorded:
                rejudge.rejudge_for_plan(session, plan)
        return done


def _judge(ledger: LocalLedger, done: Checked, kept: Kept, params: list[str]) -> None:
    if not done.recorded:
        _conclude(done, kept, new_ledger.first_thresholds()["max_masked_percent"])
        return
    _conclude(done, kept, ledger.writer.state().policy.max_masked_percent)
    if done.repeats:
        _ask_the_ledger(ledger, done, [done.plan.procedure.name, *params])


def _bench(
    done: Checked,
    asked: Asked,
    folder: Path,
    make: Series,
    apart: Series,
    progress: RunProgress,
    gap: float,
) -> "Bench":
    from ledgerd.runner.vary.bench import Bench, Setting, Varied

    first = done.runs[0].run
    seconds = stamps.seconds_between(first.at, first.ended or first.at)
    setting = Setting(done.plan, folder, seconds, int(time.time()), asked.factors)
    return Bench(setting, make, apart, progress, gap, Varied())


def _provoke(done: Checked, kept: Kept, asked: Asked, bench: "Bench") -> None:
    from ledgerd.runner.vary.search import search

    likely = [factor for found in done.groups for factor in found.likely_factors]
    controls = [result.run for result in done.runs]
    done.varied = search(bench, asked, controls, bool(done.repeats), likely)
    for factor, (steady, other) in done.varied.sensitive.items():
        done.effects[factor] = explain(steady, [other], done.plan.mask_set, kept)
    for factor in stirred_in(done.effects):
        del done.effects[factor], done.varied.sensitive[factor]
        done.varied.sites.pop(factor, None)
        done.varied.not_located.pop(factor, None)
        done.varied.not_tested[factor] = (
            "it changes only what entropy does, as if a part of the seed"
        )


def _ask_the_ledger(ledger: LocalLedger, done: Checked, words: list[str]) -> None:
    """A pair that agrees today is only lucky if the ledger knows of a run that did not."""
    plan, first, home = done.plan, done.runs[0].run, ledger.home
    rejudge.rejudge_for_plan(ledger, plan)
    dossier = ledger.writer.dossier(plan.subject_id)
    said = Objections(dossier, plan.masks_id, [first.outcome or ""])
    if said.against:
        done.repeats = False if said.dissent else None
        message = f"these runs agree, but recorded {said.described(5, said.against)}"
        steps = advice.against_dissent(ledger, words, said, said.against)
        done.refusal = Refusal(Rule.DISSENT, message, steps, said.against)
        done.groups = explain(first, said.differing, plan.mask_set, home.kept, dossier)
        return
    for _, run in dissenting_runs(home.spool, dossier, first):
        message = f"these runs agree, but one in the spool may not ({run.summary})"
        flush = f"`{ledger.command('flush')}` says why it waits"
        done.repeats, done.refusal = None, Refusal(Rule.DISSENT, message, flush)


def _conclude(done: Checked, kept: Kept, max_masked: int) -> None:
    first, *others = runs = [result.run for result in done.runs]
    done.hints = mask_hints(runs, kept)
    if runs[-1].end != "complete":
        done.repeats = None if runs[-1].end == "void" else False
        return
    if differing := [run for run in others if run.outcome != first.outcome]:
        done.repeats = False
        done.groups = explain(first, differing, done.plan.mask_set, kept)
        return
    try:
        for run in runs:
            check_substance(run.outputs, max_masked, "the command")
    except Refusal as refusal:
        done.refusal = refusal
    else:
        done.repeats = True
