"""Makes the runs that are missing, then offers the rules a row."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from ledgerd import stamps
from ledgerd.capture.state import open_captures
from ledgerd.daemon import invocations
from ledgerd.errors import Problem, Refusal, Rule
from ledgerd.outputs.diff.groups import Group
from ledgerd.records import codec, messages
from ledgerd.records.model import Row
from ledgerd.records.text import count, listed, short
from ledgerd.repo.batch import Batch
from ledgerd.rules import standing
from ledgerd.rules.rows import describe_dissent
from ledgerd.rules.standing import Verdict
from ledgerd.rules.state import Dossier
from ledgerd.runner import facts as row_facts
from ledgerd.runner import harvest
from ledgerd.runner.execute import Result
from ledgerd.runner.plan import Plan
from ledgerd.workflows import advice
from ledgerd.workflows.backlog import backlog
from ledgerd.workflows.explain import explain, mask_hints
from ledgerd.workflows.rejudge import Rejudged, rejudge_for_plan
from ledgerd.workflows.runs import DEFAULT_GAP, Recording
from ledgerd.workflows.session import Session
from ledgerd.workflows.splits import Split, splits
from ledgerd.workflows.status import RowStatus, row_status

# Keeps a row within a record's limit. Agreeing runs beyond it count as later ones.
_MOST_EVIDENCE = 1000


@dataclass(frozen=True)
class Request:
    words: Sequence[str]
    """The procedure's name and its K=V words, as they were typed."""
    number: int | None = None
    again: bool = False
    no_run: bool = False
    gap: float = DEFAULT_GAP
    facts: Sequence[str] = ()
    sbatch: Sequence[str] | None = None
    """The options for sbatch, if the runs are to go through Slurm."""


@dataclass
class Certification:
    plan: Plan
    new_runs: list[Result]
    parked: list[Path] = field(default_factory=list)
    rejudged: Rejudged = field(default_factory=Rejudged)
    row: RowStatus | None = None
    is_new: bool = False
    processes: int = 0
    refusal: Refusal | None = None
    groups: list[Group] = field(default_factory=list)
    hints: dict[str, str] = field(default_factory=dict)
    splits: list[Split] = field(default_factory=list)
    on_hub: bool | None = None


def certify(session: Session, request: Request) -> Certification:
    name, *params = request.words
    with session.plan(session.procedure(name), params) as plan:
        facts = row_facts.gather(plan, list(request.facts))
        harvest.keep_inputs(plan, session.home.kept)
        writer = session.writer
        writer.flush()
        writer.who.require_enrolled()
        dossier = writer.state().dossier(plan.subject_id)
        target = request.number or dossier.state.policy.min_processes
        earlier = _supporters(dossier, plan)
        first_ended = dossier.runs[earlier[0]].ended if earlier else None
        missing = _missing(dossier, earlier, request, target, writer.name)
        runs = []
        if missing and not plan.procedure.steps:
            runs = make_runs(session, plan, request, missing, first_ended)
    done = Certification(plan, runs)
    if runs and runs[-1].run.end == "void":
        return done
    done.rejudged = rejudge_for_plan(session, plan)
    done.hints = mask_hints((result.run for result in runs), session.home.kept)
    done.parked = session.home.spool.parked_runs()
    try:
        row, done.is_new = writer.append(lambda batch: _offer(session, batch, plan, target, facts))
    except Refusal as refusal:
        refusal.commit = None  # It was never written, so there is nothing to look at.
        done.refusal = refusal
        _explain(session, done, request, target)
        return done
    done.row = row_status(writer.state().dossier(plan.subject_id), row)
    done.processes = done.row.row.processes
    hub = backlog(session, done.row.dossier.state)
    done.on_hub = row not in hub.unpushed if hub else None
    invocations.remember(session.home, row, plan.procedure, request.words, bool(runs))
    if not done.is_new and facts != done.row.row.facts:
        session.progress.note("the row keeps the facts that it has; withdraw it to record others")
    return done


def make_runs(
    session: Session, plan: Plan, request: Request, number: int, first_ended: str | None
) -> list[Result]:
    if request.sbatch is None:
        return Recording(session).runs(plan, number, request.gap, first_ended)
    from ledgerd.slurm import array

    return array.runs(
        session, plan, request.words, number, request.sbatch, request.gap, first_ended
    )


def _supporters(dossier: Dossier, plan: Plan) -> list[str]:
    return standing.supporters(dossier, plan.procedure.route, plan.masks_id)


def _missing(dossier: Dossier, have: list[str], request: Request, target: int, signer: str) -> int:
    if request.no_run or request.again:
        return 0 if request.no_run else target
    processes, signers = standing.strength(dossier, have)
    is_wanted = signers < dossier.state.policy.min_signers
    return max(
        target - processes, int(is_wanted and all(dossier.runs[k].signer != signer for k in have))
    )


def _agreeing(dossier: Dossier, plan: Plan) -> list[str]:
    """The runs with the commonest outcome. The others are dissent, which the rules will find."""
    runs = {key: dossier.runs[key].outcome for key in _supporters(dossier, plan)}
    commonest = [outcome for outcome, _ in Counter(runs.values()).most_common(1)]
    return [key for key, outcome in runs.items() if outcome in commonest]


def _offer(
    session: Session, batch: Batch, plan: Plan, target: int, facts: row_facts.Facts
) -> tuple[str, bool]:
    for key, (subject, reason) in session.writer.held.items():
        if subject in (None, plan.subject_id):
            raise Problem(f"run {short(key)} may dissent, and cannot leave the spool: {reason}")
    for capture in open_captures(session.home.path):
        if capture.setup.subject == plan.subject_id and capture.has_outputs():
            end = session.command("end", capture.id[:8])
            raise Problem(f"an open capture has outputs that may dissent. Record it with `{end}`.")
    dossier = batch.state.dossier(plan.subject_id)
    if not (agreeing := _agreeing(dossier, plan)):
        raise _nothing_to_cite(dossier, plan)
    existing = standing.certified_row(dossier, plan.procedure.route, plan.masks_id)
    row = existing or batch.add(
        codec.dump(_row(dossier, plan, agreeing, session.writer.name, facts))
    )
    if (processes := standing.strength(dossier, agreeing)[0]) < target:
        message = f"the evidence comes from {count(processes, 'process')}, and -n asks for {target}"
        raise Refusal(Rule.PROCESSES, message, "", agreeing)
    return row, existing is None


def _row(
    dossier: Dossier, plan: Plan, agreeing: list[str], signer: str, facts: row_facts.Facts
) -> Row:
    runs, policy = dossier.runs, dossier.state.policy
    one_each = {runs[key].signer: key for key in reversed(agreeing)}
    evidence = list(dict.fromkeys([*agreeing[:_MOST_EVIDENCE], *one_each.values()]))
    names = [runs[key].procedure for key in evidence]
    row = Row(
        **stamps.heading(
            signer,
            plan.procedure.name if plan.procedure.name in names else names[0],
            plan.subject_id,
        ),
        masks=plan.masks_id,
        mask_set=plan.mask_set,
        reasons=plan.procedure.reasons,
        route=plan.procedure.route,
        outcome=runs[evidence[0]].outcome or "",
        processes=standing.strength(dossier, evidence)[0],
        evidence=evidence,
        min_processes=policy.min_processes,
        min_signers=policy.min_signers,
        definition=plan.subject,
        facts=facts,
        fact_sources=plan.procedure.facts,
    )
    excused = standing.assess(dossier, "", row).excused
    return messages.summarised(structs.replace(row, set_aside=excused))


def _failed(dossier: Dossier) -> list[str]:
    return [
        key
        for key, run in dossier.runs.items()
        if run.end == "failed" and standing.can_dissent(run) and key not in dossier.aside
    ]


def _nothing_to_cite(dossier: Dossier, plan: Plan) -> Refusal:
    if failed := _failed(dossier):
        each = listed([describe_dissent(dossier, key, Verdict.FAILED, "") for key in failed], 5)
        return Refusal(Rule.EVIDENCE, f"there is no complete run to cite: {each}", "", failed)
    route = plan.procedure.route
    message = f"0 processes have run this subject via {route!r} under today's masks"
    return Refusal(Rule.PROCESSES, message, "")


def _explain(session: Session, done: Certification, request: Request, target: int) -> None:
    plan, refusal = done.plan, done.refusal
    assert refusal is not None
    dossier = session.writer.state().dossier(plan.subject_id)
    agreeing, least = _agreeing(dossier, plan), dossier.state.policy.min_processes
    done.processes = standing.strength(dossier, agreeing)[0]
    options = [f"--fact={fact}" for fact in request.facts]
    if request.sbatch is not None:
        options.append(f"--sbatch={shlex.join(request.sbatch)}" if request.sbatch else "--slurm")
    options += ["-n", str(target)] if target > least else []
    again = f"`{session.command('certify', *request.words, *options)}`"
    if refusal.rule is Rule.MASKS:
        refusal.advice += f", then run {again}"
    elif refusal.rule is Rule.PROCESSES and done.processes < max(target, least):
        refusal.advice = f"make the missing runs: {again}"
        if plan.procedure.steps:
            begin = session.command("begin", *request.words, "--watch", "DIR", "--process", "NAME")
            refusal.advice = f"capture each missing run from `{begin}`, then run {again}"
            if attested := sum(run.grade == "attested" for run in dossier.runs.values()):
                refusal.message += f"; {count(attested, 'attested run')} cannot count"
    elif refusal.rule is Rule.PROCESSES and not plan.procedure.steps:
        refusal.advice = (
            f"sync; on another signer's host, sync, run `ledgerd reproduce {short(agreeing[0])}` "
            f"and sync again; then sync here and run {again}"
        )
    elif refusal.rule in (Rule.DISSENT, Rule.EVIDENCE):
        first = dossier.runs[agreeing[0]] if agreeing else None
        said = standing.verdicts(dossier, plan.masks_id, (first and first.outcome) or "")
        against = {key: said[key] for key in refusal.runs}
        differing = [dossier.runs[key] for key in against if said[key] is Verdict.DIFFERS]
        if first:
            done.splits = splits(dossier, plan.masks_id, first.outcome or "")
            done.groups = explain(first, differing, plan.mask_set, session.home.kept, dossier)
        if where := list(dict.fromkeys(found.path or found.output for found in done.groups)):
            refusal.message += f"; they differ at {listed(where, 3)}"
        steps = advice.against_dissent(session, request.words, against)
        refusal.advice = f"{steps}; then run {again}"
        if first and differing and plan.procedure.relabel.ids:
            other = next(key for key in against if said[key] is Verdict.DIFFERS)
            ask = session.command("diff", short(agreeing[0]), short(other), "--relabel")
            refusal.advice = f"`{ask}` says whether only IDs differ; {refusal.advice}"
