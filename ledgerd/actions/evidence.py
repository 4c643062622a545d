"""The runs behind a row or an outcome set: making those that are missing, and citing them."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from ledgerd.actions.runs import Recording
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import short
from ledgerd.host import stamps
from ledgerd.ledger import LocalLedger
from ledgerd.queries.view import backlog
from ledgerd.repo.uncommitted import uncommitted
from ledgerd.rules import rows, standing
from ledgerd.rules.dissent import Objections, counted_runs
from ledgerd.rules.state import Dossier
from ledgerd.runner import run_record
from ledgerd.runner.captures import open_captures
from ledgerd.runner.execute import DEFAULT_GAP, RunResult
from ledgerd.runner.plan import Plan

# Keeps a record within its limit. Agreeing runs beyond it count as later ones.
_MOST_CITED = 1000


class Request(Struct, frozen=True):
    words: Sequence[str]
    """The procedure's name and its K=V words, as they were typed."""
    number: int | None = None
    again: bool = False
    no_run: bool = False
    gap: float = DEFAULT_GAP
    facts: Sequence[str] = ()
    sbatch: Sequence[str] | None = None
    """The options for sbatch, if the runs are to go through Slurm."""
    trace: bool = False

    def command(self, ledger: LocalLedger, name: str, *options: str) -> str:
        """The same request again, for the user to paste."""
        more = [f"--fact={fact}" for fact in self.facts]
        more += ["--trace"] * self.trace
        if self.sbatch is not None:
            more.append(f"--sbatch={shlex.join(self.sbatch)}" if self.sbatch else "--slurm")
        return ledger.command(name, *self.words, *more, *options)


def make_missing(session: Session, plan: Plan, request: Request, target: int) -> list[RunResult]:
    run_record.keep_inputs(plan, session.kept)
    writer = session.writer
    writer.flush()
    writer.who.require_enrolled()
    dossier = writer.dossier(plan.subject_id)
    if not (number := missing(dossier, plan, request, target, writer.name)):
        return []
    earlier = _supporters(dossier, plan)
    after = dossier.runs[earlier[0]].ended if earlier else None
    return make(session, plan, request, number, request.gap, after)


def make(
    session: Session,
    plan: Plan,
    request: Request,
    number: int,
    gap: float = 0,
    after: str | None = None,
) -> list[RunResult]:
    """Here, or through Slurm. `after` is when an earlier run ended."""
    if request.sbatch is None:
        return Recording(session).runs(plan, number, gap, after)
    from ledgerd.actions import slurm

    first: list[RunResult] = []
    if plan.mask_set.lacks_reference and number > 1:  # The others are held against it.
        first = make(session, plan, request, 1)
        if plan.mask_set.lacks_reference:
            return first
        number, after = number - 1, after or first[0].run.ended
    made = slurm.runs(session, plan, request.words, number, request.sbatch, gap, after)
    for result in made:
        plan.take_reference(result.run)
    return first + made


def _supporters(dossier: Dossier, plan: Plan) -> list[str]:
    able = standing.supporters(dossier, plan.procedure.route, plan.masks_id)
    if plan.mask_set.tolerances:
        able.sort(key=lambda key: not rows.is_reference(dossier, key))
    return [key for key in able if rows.can_be_cited(dossier, key)]


def unmet_requirement(
    dossier: Dossier, plan: Plan, request: Request, target: int
) -> Refusal | None:
    """One that no run made now could meet."""
    required = dossier.state.policy.require
    if "sandboxed" in required and not plan.subject.sandbox:
        return Refusal(Rule.REQUIRED, *rows.NOT_SANDBOXED)
    if "exact" in required and plan.mask_set.tolerances:
        return Refusal(Rule.REQUIRED, *rows.NOT_EXACT)
    if "committed" not in required:
        return None
    is_short = request.again or standing.strength(dossier, _supporters(dossier, plan))[0] < target
    if is_short and not ((source := plan.revision) and source.clean):
        cause = "differs from its commit" if source else "is not in a Git checkout"
        message = f"the policy requires clean source, and {plan.procedure.name} {cause}"
        advice = (
            "commit ledgerd.toml and the inputs, or have Git ignore those that are data. If "
            "`git status` shows nothing, look for a sparse checkout, a missing submodule, an LFS "
            "pointer or converted line ends, or certify it with --rev HEAD"
        )
        return Refusal(Rule.REQUIRED, message, advice)
    return None


def missing(dossier: Dossier, plan: Plan, request: Request, target: int, signer: str) -> int:
    """How many controls are still to be made."""
    if request.no_run or plan.procedure.steps:
        return 0
    if request.again:
        return target
    have = _supporters(dossier, plan)
    processes, signers = standing.strength(dossier, have)
    is_wanted = signers < dossier.state.policy.min_signers
    must_sign = is_wanted and all(dossier.runs[key].signer != signer for key in have)
    return max(target - processes, int(must_sign))


def by_outcome(dossier: Dossier, plan: Plan) -> dict[str, list[str]]:
    """The runs that could be cited. The commonest outcome is first, and ties go to the earliest."""
    found = defaultdict(list)
    for key in _supporters(dossier, plan):
        found[dossier.runs[key].outcome or ""].append(key)
    if plan.mask_set.tolerances:  # The reference's outcome is first, however rare.
        return dict(found)
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))


def commonest(dossier: Dossier, plan: Plan) -> list[str]:
    """The runs with the commonest outcome. The others are dissent, which the rules will find."""
    return next(iter(by_outcome(dossier, plan).values()), [])


def cite(dossier: Dossier, agreeing: list[str], among: int = 1) -> list[str]:
    one_each = {dossier.runs[key].signer: key for key in reversed(agreeing)}
    return list(dict.fromkeys([*agreeing[: _MOST_CITED // among], *one_each.values()]))


def claim_fields(
    dossier: Dossier, plan: Plan, cited: list[str], signer: str, facts: run_record.Facts
) -> dict[str, Any]:
    """What a row and an outcome set have in common."""
    names, policy = [dossier.runs[key].procedure for key in cited], dossier.state.policy
    name = plan.procedure.name if plan.procedure.name in names else names[0]
    return {
        **stamps.heading(signer, name, plan.subject_id),
        "masks": plan.masks_id,
        "mask_set": plan.mask_set,
        "reasons": plan.procedure.judging.reasons,
        "route": plan.procedure.route,
        "min_processes": policy.min_processes,
        "min_signers": policy.min_signers,
        "definition": plan.subject,
        "facts": facts,
        "fact_sources": plan.procedure.facts,
    }


def require_all_counted(ledger: LocalLedger, plan: Plan) -> None:
    for key, (subject, reason) in ledger.writer.held.items():
        if subject in (None, plan.subject_id):
            raise Problem(f"run {short(key)} may dissent, and cannot leave the spool: {reason}")
    spool, state = ledger.home.spool, ledger.writer.state()
    if (hub := backlog(ledger, state)) and hub.is_behind:
        sync = ledger.command("sync")
        raise Problem(f"records that were fetched are not counted yet, and may dissent: `{sync}`")
    for one in uncommitted(spool, state):
        if one.could_overturn([plan.subject_id]) and one.path.parent != spool.ready:
            raise Problem(
                f"a record that is not in force may overturn this ({one.record.summary}). "
                f"`{ledger.command('status')}` says why it waits; to give it up, delete {one.path}"
            )
    for capture in open_captures(ledger.home.path):
        if capture.setup.subject == plan.subject_id and capture.has_outputs():
            end = ledger.command("end", capture.id[:8])
            raise Problem(f"an open capture has outputs that may dissent. Record it with `{end}`.")


def nothing_to_cite(dossier: Dossier, plan: Plan) -> Refusal:
    if failed := [key for key, run in counted_runs(dossier).items() if run.end == "failed"]:
        # A traced one would dissent as soon as another agrees, so it is set aside with them.
        traced = (k for k, run in dossier.runs.items() if run.trace and run.end == "failed")
        failed += [key for key in traced if key not in dossier.aside]
        each = Objections(dossier, "", [""]).described(5, failed)
        return Refusal(Rule.EVIDENCE, f"there is no complete run to cite: {each}", "", failed)
    route = plan.procedure.route
    message = f"0 processes have run this subject via {route!r} under today's masks"
    return Refusal(Rule.PROCESSES, message, "")
