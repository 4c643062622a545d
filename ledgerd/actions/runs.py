"""The one way to make runs: a traced one if that is due, then the controls, each recorded."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from msgspec import Struct, structs

from ledgerd.actions import slurm
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import short
from ledgerd.host.state_files import running_daemon
from ledgerd.ledger import LocalLedger
from ledgerd.queries.changes import Staleness, fitting_traces, own_traces, staleness_of
from ledgerd.queries.claims import citable_runs, newest_trace
from ledgerd.queries.reliance import ProcedureCall, Unsure, stale_reasons
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Claim, Rejudgement, Run
from ledgerd.repo import storage
from ledgerd.rules import rows, standing
from ledgerd.rules.dissent import Objections
from ledgerd.rules.state import Dossier, State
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
    controls: list[RunResult] = []
    traces: list[RunResult] = []

    @property
    def void(self) -> RunResult | None:
        """The run that leaves them all without a verdict, if one does."""
        barring = [one for one in self.traces if _bars_controls(self.plan, one.run)]
        last = [one for one in self.controls[-1:] if one.run.end == "void"]
        return next(iter(barring + last), None)

    @property
    def shown(self) -> list[RunResult]:
        """The controls, or the traced run that barred them."""
        return self.controls or ([self.void] if self.void else [])

    @property
    def was_stopped(self) -> bool:
        return any(one.stopped for one in (*self.traces, *self.controls))


def make_runs(
    ledger: LocalLedger,
    plan: Plan,
    request: Request,
    number: int,
    *,
    first_ended: str | None = None,
    for_row: Staleness | None = None,
) -> NewRuns:
    """Make up to `number` controls, stopping at the first that is not complete.

    A traced run comes first if one is asked for, or if the plan is of another commit: only a trace
    shows that it is not running the checkout's files. Runs that are `for_row`, which is what
    `staleness_before_runs` returned, follow the procedure's and the policy's rules for traces.
    `first_ended` is when an earlier run of the same claim did.

    Raises Problem if a run cannot be set up or committed, and Unjudged if one cannot be judged.
    """
    if for_row:
        is_due = _is_trace_due(ledger, plan, request, number, for_row)
    else:
        is_due = bool(number and (request.trace or plan.procedure.origin.commit_folder))
    made = NewRuns(plan, [], _traced_run(ledger, plan, request) if is_due else [])
    if made.void:
        return made
    controls = make_series(ledger, plan, request, number, first_ended) if number else []
    made = NewRuns(plan.after(one.run for one in controls), controls, made.traces)
    if for_row and not request.no_run and all(one.run.outcome for one in controls):
        return _settled(ledger, made, request)
    return made


def make_series(
    ledger: LocalLedger, plan: Plan, request: Request, number: int, first_ended: str | None = None
) -> list[RunResult]:
    """Make runs of exactly this plan: here, through Slurm, or apart from the ledger."""
    progress, gap = ledger.progress, request.gap
    if request.apart:
        make = partial(execute, signer="check", kept=request.apart, spool=None, progress=progress)
        return series(plan, number, make, progress, gap=gap)
    if request.sbatch is None:
        return _record_here(ledger, plan, request, number, first_ended)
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
    ledger: LocalLedger, plan: Plan, request: Request, number: int, first_ended: str | None
) -> list[RunResult]:
    recorder, home, progress = Recorder(ledger), ledger.home, ledger.progress
    require_recordable(ledger, plan)

    def make(plan: Plan) -> RunResult:
        result = execute(plan, recorder.signer, ledger.kept, home.spool, progress, job=request.job)
        recorder.deliver(result)
        return result

    results = series(plan, number, make, progress, gap=request.gap, first_ended=first_ended)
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


def make_missing(
    ledger: LocalLedger, plan: Plan, request: Request, target: int, for_row: Staleness | None = None
) -> NewRuns:
    """Make the runs that a claim still lacks, for `target` processes in all."""
    run_record.keep_inputs(plan, ledger.kept)
    dossier = flushed(ledger, plan)
    ledger.writer.who.require_enrolled()
    number = missing(dossier, plan, request, target, ledger.writer.name)
    earlier = citable_runs(dossier, plan.procedure.route, plan.masks_id)
    ended = dossier.runs[earlier[0]].ended if earlier else None
    return make_runs(ledger, plan, request, number, first_ended=ended, for_row=for_row)


def missing(dossier: Dossier, plan: Plan, request: Request, target: int, signer: str) -> int:
    """Return how many controls are still to be made."""
    if request.no_run or plan.procedure.steps:
        return 0
    if request.again:
        return target
    have = citable_runs(dossier, plan.procedure.route, plan.masks_id)
    processes, signers = standing.strength(dossier, have)
    is_wanted = signers < dossier.state.policy.min_signers
    must_sign = is_wanted and all(dossier.runs[key].signer != signer for key in have)
    return max(target - processes, int(must_sign))


def flushed(ledger: LocalLedger, plan: Plan) -> Dossier:
    """Commit the spool, and return all that the ledger has of the plan's subject."""
    ledger.writer.flush()
    return ledger.writer.dossier(plan.subject_id)


def by_outcome(dossier: Dossier, plan: Plan) -> dict[str, list[str]]:
    """Return the runs that could be cited, the commonest outcome first. Ties go to the earliest."""
    found = defaultdict(list)
    for key in citable_runs(dossier, plan.procedure.route, plan.masks_id):
        found[dossier.runs[key].outcome or ""].append(key)
    if plan.mask_set.tolerances:  # The reference's outcome is first, however rare.
        return dict(found)
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))


def commonest(dossier: Dossier, plan: Plan) -> tuple[str, list[str]]:
    """Return the outcome that a row would have, or "", and the runs that it could cite."""
    return next(iter(by_outcome(dossier, plan).items()), ("", []))


def against_commonest(dossier: Dossier, plan: Plan) -> Objections:
    """Return what each run says of the outcome that a row would have."""
    return Objections(dossier, plan.masks_id, list(by_outcome(dossier, plan))[:1])


def rejudge_others(ledger: LocalLedger, plan: Plan) -> dict[str, Rejudgement]:
    """Judge the subject's runs under the masks of the plan, its claims and its pin, if need be."""
    dossier = flushed(ledger, plan)
    judged: list[Run | Claim] = [*dossier.runs.values(), *dossier.live_claims.values()]
    if not plan.subject.pinned_to and all(one.masks == plan.masks_id for one in judged):
        return {}
    from ledgerd.actions.rejudge import rejudge_for_plan  # It imports the decoders.

    return rejudge_for_plan(ledger, plan).made


def staleness_before_runs(ledger: LocalLedger, plan: Plan, request: Request) -> Staleness:
    """Return what has changed since the subject was traced here.

    Raises Unsure if that is not known, unless it can be traced anew with no row at stake.
    """
    dossier = flushed(ledger, plan)
    found = staleness_of(ledger, plan, dossier, against_commonest(dossier, plan).member_of)
    may_renew = request.again or plan.procedure.origin.commit_folder or not dossier.live_rows
    if found.doubt and (request.no_run or not may_renew):
        raise Unsure(stale_reasons(plan, request.call(ledger, plan), found))
    return found


def citable_trace(dossier: Dossier, plan: Plan) -> str | None:
    """Return the newest traced run that agrees, and is complete if any is."""
    agreeing = rows.agreeing_traces(dossier, plan.masks_id, commonest(dossier, plan)[0])
    whole = [key for key in agreeing if rows.has_complete_trace(dossier.runs[key])]
    is_required = "traced" in dossier.state.policy.require
    return next(reversed(whole if whole or is_required else agreeing), None)


def _wants_trace(state: State, plan: Plan, request: Request) -> bool:
    procedure = plan.procedure
    is_required = "traced" in state.policy.require and not procedure.steps
    return bool(
        request.trace or procedure.is_traced or procedure.origin.commit_folder or is_required
    )


def _is_trace_due(
    ledger: LocalLedger, plan: Plan, request: Request, controls: int, staleness: Staleness
) -> bool:
    """Return whether a row wants a trace, and this host has no current one."""
    dossier = flushed(ledger, plan)
    own = own_traces(ledger, dossier)
    if not request.no_run and (staleness.doubt or (own and staleness.changed and request.again)):
        return True
    if not _wants_trace(dossier.state, plan, request):
        return False
    is_short = "traced" in dossier.state.policy.require and not citable_trace(dossier, plan)
    if plan.procedure.origin.commit_folder:
        agreeing = against_commonest(dossier, plan).member_of
        is_new = controls or not fitting_traces(dossier, plan, agreeing)
    else:
        is_new = request.again or not own
    if (is_new or is_short or staleness.changed) and not request.no_run:
        return True
    newest = newest_trace(dossier, own)
    if newest and why_ended(dossier.runs[newest]) is Why.SHADOWED:
        cause = f"its controls may not have run the subject: {dossier.runs[newest].cause}"
        raise Problem(f"{cause}. Cure that, and certify it without --no-run.")
    return False


def _traced_run(ledger: LocalLedger, plan: Plan, request: Request) -> list[RunResult]:
    alone = structs.replace(request, gap=0, job=None)
    return make_series(ledger, structs.replace(plan, variant=TRACED), alone, 1)


def _bars_controls(plan: Plan, traced: Run) -> bool:
    """Return whether the traced run is void. In the checkout, the tracer need not have started."""
    is_excused = why_ended(traced) is Why.UNTRACED and not plan.procedure.origin.commit_folder
    return traced.end == "void" and not is_excused


def _settled(ledger: LocalLedger, made: NewRuns, request: Request) -> NewRuns:
    """If one trace differs from controls that agree, make one more control and one more trace."""
    plan = made.plan
    if not _wants_trace(ledger.writer.state(), plan, request):
        return made
    if plan.mask_set.tolerances and made.traces:  # The trace came before the reference.
        rejudge_others(ledger, plan)
    dossier = flushed(ledger, plan)
    said = against_commonest(dossier, plan)
    is_open = said.member_of and not (said.against or said.tracer_is_neutral)
    if not is_open or len(own_traces(ledger, dossier)) != 1:
        return made
    ledger.progress.note("the traced run differs, so it and a control are made again")
    controls = make_series(ledger, plan, structs.replace(request, gap=0, job=None), 1)
    traces = _traced_run(ledger, plan, request) if all(one.run.outcome for one in controls) else []
    return NewRuns(plan, made.controls + controls, made.traces + traces)
