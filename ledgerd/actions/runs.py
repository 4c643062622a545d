"""The one way to make runs, traced or not, here or through Slurm, and to record each."""

import os
import shlex
from collections.abc import Sequence
from functools import partial

from msgspec import Struct, structs

from ledgerd.actions import slurm
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import listed, short
from ledgerd.host.state_files import running_daemon
from ledgerd.ledger import LocalLedger
from ledgerd.queries import twins
from ledgerd.queries.claims import claims_on
from ledgerd.queries.instruments import is_date_check
from ledgerd.queries.planner import with_history
from ledgerd.queries.reliance import ProcedureCall
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Claim, Rejudgement, Run
from ledgerd.repo import storage
from ledgerd.rules.state import Dossier
from ledgerd.runner import environment, run_record
from ledgerd.runner.execute import RunResult, execute, series
from ledgerd.runner.plan import TRACED, Plan
from ledgerd.runner.run_record import why_unjudged
from ledgerd.store.kept import Kept


class Request(Struct, frozen=True):
    """Which runs a command asks for, and how they are to be made."""

    words: Sequence[str] = ()
    """The procedure's name and its K=V words, as they were typed."""
    number: int | None = None
    again: bool = False
    no_run: bool = False
    gap: float = 0
    facts: Sequence[str] = ()
    sbatch: Sequence[str] | None = None
    """The options for sbatch, if the runs are to go through Slurm."""
    trace: bool = False
    job: str | None = None
    """The nonce of the daemon's job, which its controls carry."""
    apart: Kept | None = None
    """If given, the runs are not recorded, and their bytes go here."""

    def call(self, ledger: LocalLedger, plan: Plan | None = None) -> ProcedureCall:
        """Return the same request as a command line, for the user to paste."""
        options = [f"--fact={fact}" for fact in self.facts]
        if self.trace:
            options.append("--trace")
        if self.sbatch is not None:
            options.append(f"--sbatch={shlex.join(self.sbatch)}" if self.sbatch else "--slurm")
        folder = plan and plan.procedure.origin.commit_folder
        rev = str(folder.commit) if folder else None
        return ProcedureCall(ledger.paths, self.words, rev, options)


class NewRuns(Struct, frozen=True):
    plan: Plan
    """With the reference that these runs gave its tolerance, if it lacked one."""
    runs: list[RunResult] = []

    @property
    def controls(self) -> list[RunResult]:
        return [one for one in self.runs if not (one.run.trace or is_date_check(one.run))]

    @property
    def traces(self) -> list[RunResult]:
        return [one for one in self.runs if one.run.trace]

    @property
    def runs_by_id(self) -> dict[str, Run]:
        return {one.id: one.run for one in self.runs}

    @property
    def void(self) -> RunResult | None:
        """The run that leaves them all without a verdict, if one does."""
        barring = [one for one in self.traces if _bars_controls(self.plan, one.run)]
        last = [one for one in self.controls[-1:] if one.run.end == "void"]
        return next(iter(barring + last), None)

    @property
    def is_going(self) -> bool:
        """Whether every control is complete, and no run was stopped."""
        return all(one.run.outcome for one in self.controls) and not self.was_stopped

    @property
    def shown(self) -> list[RunResult]:
        """The controls, or the traced run that barred them."""
        return self.controls or ([self.void] if self.void else [])

    @property
    def was_stopped(self) -> bool:
        return any(one.stopped for one in self.runs)


def make_runs(
    ledger: LocalLedger, plan: Plan, request: Request, number: int, first_ended: str | None = None
) -> NewRuns:
    """Make up to `number` controls, stopping at the first that is not complete.

    A traced run comes first if one is asked for, or if the plan is of another commit: only a trace
    shows that it is not running the checkout's files. `first_ended` is when an earlier run of the
    same claim did.

    Raises Problem if a run cannot be set up or committed, and Unjudged if one cannot be judged.
    """
    made = NewRuns(plan)
    if number and (request.trace or plan.procedure.origin.commit_folder):
        made = with_trace(ledger, made, request)
    if made.void or not number:
        return made
    return seconded(ledger, with_controls(ledger, made, request, number, first_ended), request)


def with_trace(ledger: LocalLedger, made: NewRuns, request: Request) -> NewRuns:
    """Return the runs with one more, which is traced."""
    _note_variables(ledger, made)
    plan = structs.replace(made.plan, variant=TRACED)
    new = make_series(ledger, plan, structs.replace(request, gap=0), 1)
    # Apart from the ledger, a trace is held against the controls' reference afterwards.
    plan = made.plan if request.apart else made.plan.after(one.run for one in new)
    return NewRuns(plan, [*made.runs, *new])


def with_controls(
    ledger: LocalLedger,
    made: NewRuns,
    request: Request,
    number: int,
    first_ended: str | None = None,
    spare: int = 0,
) -> NewRuns:
    """Return the runs with up to `number` more controls, and `spare` more if the gap has room."""
    _note_variables(ledger, made)
    plan = structs.replace(
        made.plan, earlier=[*made.plan.earlier, *(one.run for one in made.traces)]
    )
    new = make_series(ledger, plan, request, number, first_ended, spare)
    return NewRuns(made.plan.after(one.run for one in new), [*made.runs, *new])


def seconded(ledger: LocalLedger, made: NewRuns, request: Request) -> NewRuns:
    """Make one more control if a new run alone differs under its toolchain.

    Until a second shows whether it repeats there, that run leaves a claim unresolved.
    """
    if request.apart or made.void or made.was_stopped or made.plan.variant:
        return made
    new, subject = made.runs_by_id, made.plan.subject_id
    claims = ledger.committed_state().dossier(subject).live_claims.values()
    if all(run.outcome in claim.cited for claim in claims for run in new.values()):
        return made
    dossier = ledger.state().dossier(subject)
    live = (one for one in claims_on(dossier) if one.id in dossier.live_claims)
    doubted = next((one for one in live if new.keys() & {*one.alone}), None)
    if not doubted:
        return made
    differs = f"under this new toolchain it differs from {short(doubted.id)}"
    ledger.progress.note(f"{differs}, so one more run shows whether it repeats")
    ended = made.runs[-1].run.ended
    return with_controls(ledger, made, structs.replace(request, job=None), 1, ended)


def make_series(
    ledger: LocalLedger,
    plan: Plan,
    request: Request,
    number: int,
    first_ended: str | None = None,
    spare: int = 0,
) -> list[RunResult]:
    """Make runs of exactly this plan: here, through Slurm, or apart from the ledger."""
    progress, gap = ledger.progress, request.gap
    if request.apart:
        make = partial(execute, signer="check", kept=request.apart, spool=None, progress=progress)
        return series(plan, number, make, progress, gap=gap, first_ended=first_ended)
    if request.sbatch is None:
        return _record_here(ledger, plan, request, number, first_ended, spare)
    ledger.writer.require_role("run")
    require_recordable(ledger, plan)
    first: list[RunResult] = []
    if plan.mask_set.lacks_reference and number > 1:  # The others are held against it.
        first = make_series(ledger, plan, structs.replace(request, gap=0), 1)
        plan = plan.after(one.run for one in first)
        if plan.mask_set.lacks_reference:
            return first
        number, first_ended = number - 1, first_ended or first[0].run.ended
    array = slurm.JobArray(request.words, request.sbatch, number, gap, first_ended)
    return first + slurm.submit_runs(ledger, plan, array)


def _record_here(
    ledger: LocalLedger,
    plan: Plan,
    request: Request,
    number: int,
    first_ended: str | None,
    spare: int,
) -> list[RunResult]:
    recorder, home, progress = Recorder(ledger), ledger.home, ledger.progress
    require_recordable(ledger, plan)
    plan = with_history(ledger, plan)

    def make(plan: Plan) -> RunResult:
        result = execute(plan, recorder.signer, ledger.kept, home.spool, progress, job=request.job)
        recorder.deliver(result)
        return result

    results = series(
        plan, number, make, progress, gap=request.gap, first_ended=first_ended, spare=spare
    )
    # In a job, other nodes may be reading the packs that this would remove.
    is_free = not (environment.slurm_job() or any(result.stopped for result in results))
    if is_free and storage.seems_untidy(home.path) and not running_daemon(home):
        storage.repack(home.path, progress)
    return results


def require_recordable(ledger: LocalLedger, plan: Plan) -> None:
    """Raise Problem if a run's record would sign a secret, or be too new for the ledger."""
    if not ledger.committed_state().dossier(plan.subject_id).ids(Run):
        run_record.require_no_secret_in_subject(plan)
    if plan.variant:
        run_record.require_no_secret_in_instrument(plan, plan.variant.instrument)
    ledger.require_newest_format()


class Recorder:
    """Gets spooled runs into the ledger: through the daemon if one is up, and else by itself."""

    def __init__(self, ledger: LocalLedger) -> None:
        """Raises Refusal if this host's key may not sign runs."""
        self._ledger = ledger
        self._daemon = None if ledger.paths.key else running_daemon(ledger.home)
        if self._daemon:
            self.signer = self._daemon.signer
            if self._daemon.trouble:
                ledger.progress.note(f"runs wait in the spool, because {self._daemon.trouble}")
        else:
            ledger.writer.require_role("run")
            self.signer = ledger.writer.name
            if ledger.writer.who.waits:
                ledger.progress.note(f"runs wait in the spool: {ledger.writer.who.not_enrolled}")

    def deliver(self, result: RunResult) -> None:
        """Commit a spooled run, and judge it under its claims' masks. Raises Problem if stuck."""
        ledger, run, name = self._ledger, result.run, f"run {short(result.id)}"
        if self._daemon and running_daemon(ledger.home):
            return
        try:
            ledger.writer.flush()
            if ledger.writer.who.waits or result.id in ledger.writer.renamed:
                return
            if result.id in ledger.writer.held:
                raise Problem(ledger.writer.held[result.id][1])
        except (Problem, Refusal, OSError) as error:
            raise Problem(
                f"{name} is safe in the spool, but is not in the ledger yet: {error}. "
                f"Once that is mended, `{ledger.command('flush')}` commits it."
            ) from error
        dossier = ledger.writer.dossier(run.subject)
        if not dossier.get(Run, result.id):
            raise Problem(f"{name} was parked; see why in {ledger.home.spool.parked}")
        has_other_masks = any(claim.masks != run.masks for claim in dossier.live_claims.values())
        is_held = run.definition.pinned_to and run.mask_set.tolerances
        if (has_other_masks or is_held) and not (why_unjudged(run) or result.stopped):
            from ledgerd.actions.rejudge import rejudge_for_rows  # It imports the decoders.

            rejudge_for_rows(ledger, run.subject, {result.id: run})


def flushed(ledger: LocalLedger, plan: Plan) -> Dossier:
    """Commit the spool, and return all that the ledger has of the plan's subject."""
    ledger.writer.flush()
    return ledger.writer.dossier(plan.subject_id)


def rejudge_others(ledger: LocalLedger, plan: Plan) -> dict[str, Rejudgement]:
    """Judge the subject's runs under the masks of the plan, its claims and its pin, if need be."""
    dossier = flushed(ledger, plan)
    judged: list[Run | Claim] = [*dossier.runs.values(), *dossier.live_claims.values()]
    near = twins.in_doubt(dossier, ledger.git)
    judged += [run for twin in near for run in twin.runs.values()]
    if not plan.subject.pinned_to and all(one.masks == plan.masks_id for one in judged):
        return {}
    # It imports the decoders.
    from ledgerd.actions.rejudge import rejudge_for_plan, rejudge_for_rows

    for twin in near:  # New masks may be the cure for its dissent, which counts here too.
        rejudge_for_rows(ledger, twin.subject, twin.runs, plan)
    return rejudge_for_plan(ledger, plan).made


def _bars_controls(plan: Plan, traced: Run) -> bool:
    """Return whether the traced run is void. In the checkout, the tracer need not have started."""
    is_excused = why_ended(traced) is Why.UNTRACED and not plan.procedure.origin.commit_folder
    return traced.end == "void" and not is_excused


def _note_variables(ledger: LocalLedger, made: NewRuns) -> None:
    """Say which of the caller's variables the runs lack, once, before the first."""
    if made.runs:
        return
    procedure, note = made.plan.procedure, ledger.progress.note
    unset = [name for name in procedure.pass_env if name not in os.environ]
    if unset:
        note(f"pass_env names {listed(unset)}, which is not set here")
    held = environment.withheld_variables(procedure)
    if held and not (made.plan.variant or procedure.origin.is_typed):
        note(f"the run does not get your {listed(held)}, unless env or pass_env has it")
