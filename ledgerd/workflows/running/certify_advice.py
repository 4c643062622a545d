"""Why `certify` was refused, and what to do next."""

from typing import NamedTuple

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import count, listed, short
from ledgerd.explain.groups import Group
from ledgerd.queries import pinning, traces
from ledgerd.queries.splits import Split, splits
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections, Verdict
from ledgerd.rules.state import Dossier
from ledgerd.runner.plan import Plan
from ledgerd.workflows import advice
from ledgerd.workflows.explain import explain
from ledgerd.workflows.running import evidence
from ledgerd.workflows.running.evidence import Request
from ledgerd.workflows.session import Session


class Explained(NamedTuple):
    processes: int
    """Those that agree."""
    groups: list[Group]
    splits: list[Split]
    is_pin_unproven: bool = False


def explain_refusal(
    session: Session, plan: Plan, request: Request, target: int, refusal: Refusal
) -> Explained:
    """Puts the commands to paste into the refusal, and returns where the runs differ."""
    dossier = session.writer.dossier(plan.subject_id)
    agreeing, least = evidence.commonest(dossier, plan), dossier.state.policy.min_processes
    processes = standing.strength(dossier, agreeing)[0]
    options = ["-n", str(target)] if target > least else []
    again = f"`{request.command(session, 'certify', *options)}`"
    if refusal.rule is Rule.REQUIRED:
        if last := traces.newest(dossier, ()):
            refusal.message += f": {traces.shortfall(dossier, last)}"
            refusal.advice = (
                f"see `{session.command('show', short(last))}`, mend that, and run {again}"
            )
    elif refusal.rule is Rule.MASKS:
        refusal.advice += f", then run {again}"
    elif refusal.rule is Rule.PROCESSES and processes < max(target, least):
        refusal.advice = f"make the missing runs: {again}"
        if plan.procedure.steps:
            begin = session.command("begin", *request.words, "--watch", "DIR", "--process", "NAME")
            refusal.advice = f"capture each missing run from `{begin}`, then run {again}"
            if attested := sum(run.grade == "attested" for run in dossier.runs.values()):
                refusal.message += f"; {count(attested, 'attested run')} cannot count"
    elif refusal.rule is Rule.PROCESSES and not plan.procedure.steps:
        there = f"sync, run `ledgerd cosign {short(agreeing[0])}` and sync again"
        refusal.advice = f"sync; then, on another signer's host, {there}"
    elif refusal.rule is Rule.EVIDENCE and agreeing:  # Sound runs are refused only for their pin.
        if natural := pinning.natural_run(dossier.state, plan.subject):
            groups = explain(natural, [dossier.runs[agreeing[0]]], plan.mask_set, session.kept)
            return Explained(processes, groups, [], is_pin_unproven=True)
    elif refusal.rule in (Rule.DISSENT, Rule.EVIDENCE):
        return Explained(processes, *_dissent(session, plan, request, dossier, refusal, again))
    return Explained(processes, [], [])


def _dissent(
    session: Session, plan: Plan, request: Request, dossier: Dossier, refusal: Refusal, again: str
) -> tuple[list[Group], list[Split]]:
    agreeing = evidence.commonest(dossier, plan)
    outcome = dossier.runs[agreeing[0]].outcome or "" if agreeing else ""
    said = Objections(dossier, plan.masks_id, [outcome])
    steps = advice.against_dissent(session, request.words, said, refusal.runs)
    refusal.advice = f"{steps}; then run {again}"
    if not agreeing:
        return [], []
    differing = [key for key in refusal.runs if said.verdicts[key] is Verdict.DIFFERS]
    first, *others = (dossier.runs[key] for key in (agreeing[0], *differing))
    groups = explain(first, others, plan.mask_set, session.kept, dossier)
    if where := list(dict.fromkeys(found.path or found.output for found in groups)):
        refusal.message += f"; they differ at {listed(where, 3)}"
    if differing and plan.procedure.relabel.ids:
        ask = session.command("diff", short(agreeing[0]), short(differing[0]), "--relabel")
        record = request.command(session, "outcomes")
        refusal.advice = f"`{ask}` says whether only IDs differ; {refusal.advice}. "
        refusal.advice += f"`{record}` records a small set of outcomes"
    return groups, splits(dossier, plan.masks_id, outcome)
