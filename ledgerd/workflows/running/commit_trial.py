"""What a procedure does at one commit, from the ledger if that knows, and else from new runs."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Rule
from ledgerd.explain.groups import Group
from ledgerd.formats.sets import SETS
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import SourceCommit
from ledgerd.queries.claims import RowStatus
from ledgerd.records.model import Run
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections, counted_runs
from ledgerd.rules.state import Dossier
from ledgerd.runner.execute import Unjudged
from ledgerd.runner.plan import Plan
from ledgerd.workflows.explain import explain
from ledgerd.workflows.rejudge import rejudge_for_plan
from ledgerd.workflows.running import across_commits, evidence, tracing
from ledgerd.workflows.running.certify import Certification, certify_plan
from ledgerd.workflows.running.evidence import Request
from ledgerd.workflows.session import Session


class Trial(Struct):
    commit: SourceCommit
    state: Literal["repeats", "noisy", "unusable"]
    cause: str = ""
    run: Run | None = None
    """One that gave its commonest outcome."""
    processes: int = 0
    groups: list[Group] = []
    """Where its own runs differ."""
    certification: Certification | None = None

    @property
    def row(self) -> RowStatus | None:
        return self.certification.row if self.certification else None

    @property
    def new_runs(self) -> int:
        done = self.certification
        return len(done.new_runs) + len(done.traces) if done else 0


def try_commit(
    session: Session,
    commit: SourceCommit,
    request: Request,
    judges: Sequence[Procedure],
) -> Trial:
    """It is judged under the masks of the `judges`, so that its digests can be compared."""
    name, *words = request.words
    with session.at(commit) as there:
        try:
            procedure = _under_masks(there.procedure(name), judges).read_with(SETS[-1])
            with across_commits.planned(there, procedure, words, request) as plan:
                return _try(there, commit, plan, request)
        except Unjudged:
            raise
        except Problem as error:
            return Trial(commit, "unusable", str(error))


def _under_masks(procedure: Procedure, judges: Sequence[Procedure]) -> Procedure:
    masks = {key: mask for one in judges for key, mask in one.judging.masks.items()}
    reasons = procedure.judging.reasons | {
        k: v for one in judges for k, v in one.judging.reasons.items() if k in masks
    }
    reasons = {k: v for k, v in reasons.items() if k in masks or k not in procedure.judging.masks}
    decode = {key: how for one in judges for key, how in one.judging.decode.items()}
    return procedure.with_judging(masks=masks, reasons=reasons, decode=decode)


def _try(session: Session, commit: SourceCommit, plan: Plan, request: Request) -> Trial:
    rejudge_for_plan(session, plan)
    dossier = session.writer.dossier(plan.subject_id)
    if known := _trouble(session, commit, plan, dossier):
        return known
    target = request.number or dossier.state.policy.min_processes
    if not evidence.missing(dossier, plan, request, target, session.writer.name):
        traced = [key for key, run in dossier.runs.items() if run.trace and run.outcome]
        is_enough = tracing.fitting_traces(dossier, plan, traced) or not plan.procedure.reaches_root
        request = structs.replace(request, no_run=bool(is_enough))
    done = certify_plan(session, plan, request)
    if done.was_stopped:
        raise KeyboardInterrupt
    dossier = session.writer.dossier(plan.subject_id)
    agreeing = evidence.commonest(dossier, plan)
    processes = standing.strength(dossier, agreeing)[0]
    # A row may wait for another signer, and its runs still tell.
    is_waiting = (
        done.refusal and done.refusal.rule is Rule.PROCESSES and processes >= max(target, 2)
    )
    if done.row or is_waiting:
        found = Trial(commit, "repeats", "", dossier.runs[agreeing[0]], processes)
    else:
        last = [result.run.cause for result in (*done.traces, *done.new_runs)][-1:]
        cause = done.refusal.message if done.refusal else f"its run is void: {last[0]}"
        found = _trouble(session, commit, plan, dossier) or Trial(commit, "unusable", cause)
    return structs.replace(found, certification=done)


def _trouble(session: Session, commit: SourceCommit, plan: Plan, dossier: Dossier) -> Trial | None:
    """More runs could not undo either."""
    agreeing, counted = evidence.commonest(dossier, plan), counted_runs(dossier)
    if not agreeing:
        failed = [run for run in counted.values() if run.end == "failed"]
        if failed and any(run.outcome for run in dossier.runs.values()):
            return Trial(commit, "noisy", f"it fails at times: {failed[0].cause}")
        return Trial(commit, "unusable", f"it fails: {failed[0].cause}") if failed else None
    first = dossier.runs[agreeing[0]]
    said = Objections(dossier, plan.masks_id, [first.outcome or ""])
    if not said.dissent:
        return None
    groups = explain(first, said.differing, plan.mask_set, session.kept, dossier)
    return Trial(commit, "noisy", said.described(1, said.dissent[:1]), first, groups=groups)
