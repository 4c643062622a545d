"""`certify`, step by step: plan, make the missing runs, rejudge, offer the rules a row, explain.

It decides nothing itself. Whether there is a row is the answer of `rules.admission.admit`.

MEND_ Why `certify` was refused, and what to do next.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from ledgerd.actions import advice, evidence
from ledgerd.actions.evidence import Request
from ledgerd.actions.rejudge import Rejudged, rejudge_for_plan
from ledgerd.actions.session import Session
from ledgerd.actions.tracing import Tracing
from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import count, listed, short
from ledgerd.explain.groups import Group
from ledgerd.host import state_files
from ledgerd.ledger import LocalLedger
from ledgerd.queries import claims, history, judging, kin
from ledgerd.queries.claims import RowStatus, row_status
from ledgerd.queries.contrast import explain, mask_hints
from ledgerd.queries.subjects import Split, splits
from ledgerd.queries.view import Delivery, backlog, delivery
from ledgerd.records.model import Row
from ledgerd.repo.writer import Batch
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections, Verdict
from ledgerd.rules.state import Dossier
from ledgerd.runner import run_record
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Plan
from ledgerd.runner.run_record import Facts
from ledgerd.runner.trace_listing import Stale


class Explained(NamedTuple):
    processes: int
    """Those that agree."""
    groups: list[Group]
    splits: list[Split]
    is_pin_unproven: bool = False


def explain_refusal(
    ledger: LocalLedger, plan: Plan, request: Request, target: int, refusal: Refusal
) -> Explained:
    """Puts the commands to paste into the refusal, and returns where the runs differ."""
    dossier = ledger.writer.dossier(plan.subject_id)
    agreeing, least = evidence.commonest(dossier, plan), dossier.state.policy.min_processes
    processes = standing.strength(dossier, agreeing)[0]
    options = ["-n", str(target)] if target > least else []
    again = f"`{request.command(ledger, 'certify', *options)}`"
    if refusal.rule is Rule.REQUIRED:
        if last := claims.newest_trace(dossier, ()):
            refusal.message += f": {claims.trace_shortfall(dossier, last)}"
            refusal.advice = (
                f"see `{ledger.command('show', short(last))}`, mend that, and run {again}"
            )
    elif refusal.rule is Rule.MASKS:
        refusal.advice += f", then run {again}"
    elif refusal.rule is Rule.PROCESSES and processes < max(target, least):
        refusal.advice = f"make the missing runs: {again}"
        if plan.procedure.steps:
            begin = ledger.command("begin", *request.words, "--watch", "DIR", "--process", "NAME")
            refusal.advice = f"capture each missing run from `{begin}`, then run {again}"
            if attested := sum(run.grade == "attested" for run in dossier.runs.values()):
                refusal.message += f"; {count(attested, 'attested run')} cannot count"
    elif refusal.rule is Rule.PROCESSES and not plan.procedure.steps:
        there = f"sync, run `ledgerd cosign {short(agreeing[0])}` and sync again"
        refusal.advice = f"sync; then, on another signer's host, {there}"
    elif refusal.rule is Rule.EVIDENCE and agreeing:  # Sound runs are refused only for their pin.
        if natural := claims.natural_run(dossier.state, plan.subject):
            groups = explain(natural, [dossier.runs[agreeing[0]]], plan.mask_set, ledger.kept)
            return Explained(processes, groups, [], is_pin_unproven=True)
    elif refusal.rule in (Rule.DISSENT, Rule.EVIDENCE):
        return Explained(processes, *_dissent(ledger, plan, request, dossier, refusal, again))
    return Explained(processes, [], [])


def _dissent(
    ledger: LocalLedger,
    plan: Plan,
    request: Request,
    dossier: Dossier,
    refusal: Refusal,
    again: str,
) -> tuple[list[Group], list[Split]]:
    agreeing = evidence.commonest(dossier, plan)
    outcome = dossier.runs[agreeing[0]].outcome or "" if agreeing else ""
    said = Objections(dossier, plan.masks_id, [outcome])
    steps = advice.against_dissent(ledger, request.words, said, refusal.runs)
    refusal.advice = f"{steps}; then run {again}"
    if not agreeing:
        return [], []
    differing = [key for key in refusal.runs if said.verdicts[key] is Verdict.DIFFERS]
    first, *others = (dossier.runs[key] for key in (agreeing[0], *differing))
    groups = explain(first, others, plan.mask_set, ledger.kept, dossier)
    if where := list(dict.fromkeys(found.path or found.output for found in groups)):
        refusal.message += f"; they differ at {listed(where, 3)}"
    if differing and plan.procedure.relabel.ids:
        ask = ledger.command("diff", short(agreeing[0]), short(differing[0]), "--relabel")
        record = request.command(ledger, "outcomes")
        refusal.advice = f"`{ask}` says whether only IDs differ; {refusal.advice}. "
        refusal.advice += f"`{record}` records a small set of outcomes"
    return groups, splits(dossier, plan.masks_id, outcome)


class Certification(Struct):
    plan: Plan
    new_runs: list[RunResult]
    parked: list[Path] = []
    rejudged: Rejudged = field(default_factory=Rejudged)
    row: RowStatus | None = None
    is_new: bool = False
    processes: int = 0
    refusal: Refusal | None = None
    groups: list[Group] = []
    hints: dict[str, str] = {}
    splits: list[Split] = []
    is_pin_unproven: bool = False
    on_hub: bool | None = None
    delivery: Delivery | None = None
    traces: list[RunResult] = []
    stale: list[Stale] = []
    unrepeated_kin: list[str] = []
    differs_from: history.Change | None = None

    @property
    def was_stopped(self) -> bool:
        return any(result.stopped for result in (*self.traces, *self.new_runs))


def certify(session: Session, request: evidence.Request) -> Certification:
    """Hashes the named procedure's inputs, and certifies it. Raises Problem if it cannot tell."""
    name, *params = request.words
    with session.plan(session.procedure(name), params) as plan:
        return certify_plan(session, plan, request)


def certify_plan(session: Session, plan: Plan, request: evidence.Request) -> Certification:
    """The result has a row or a refusal, or neither if a run was void."""
    # 1. Whatever can be refused without a run is looked at first.
    facts, writer = run_record.gather_facts(plan, list(request.facts)), session.writer
    target = request.number or writer.state().policy.min_processes
    plan = judging.for_a_claim(plan, writer.state(), Row)
    done, tracing = Certification(plan, []), Tracing(session, plan, request)
    done.stale, done.traces = tracing.stale(), tracing.made
    unmet = evidence.unmet_requirement(writer.dossier(plan.subject_id), plan, request, target)
    done.refusal = unmet or tracing.refusal(done.stale)
    if done.refusal:
        return done

    # 2. Each run is spooled and committed as it ends, whatever it gives. A traced one comes first.
    writer.flush()
    due = evidence.missing(writer.dossier(plan.subject_id), plan, request, target, writer.name)
    tracing.first(done.stale, due)
    if tracing.is_void:
        return done
    runs = done.new_runs = evidence.make_missing(session, plan, request, target)
    if not runs or runs[-1].run.end == "complete":
        if plan.mask_set.tolerances and tracing.made:  # The trace came before the reference.
            rejudge_for_plan(session, plan)
        runs += tracing.settle()
    if tracing.is_void or (runs and runs[-1].run.end == "void"):
        return done

    # 3. Runs made under other masks count too, so they are judged under today's.
    done.rejudged = rejudge_for_plan(session, plan)
    done.hints = mask_hints((result.run for result in runs), session.kept)
    done.parked = session.home.spool.parked_runs()

    # 4. Under the ledger's lock, the rules admit the row or refuse it.
    try:
        row, done.is_new = writer.append(partial(_offer, tracing, target, facts))
    except Refusal as refusal:
        done.refusal = refusal
        explained = explain_refusal(session, plan, request, target, refusal)
        done.processes, done.groups, done.splits, done.is_pin_unproven = explained
        return done

    # 5. The answer is read back from the ledger.
    done.row = row_status(writer.dossier(plan.subject_id), row)
    done.processes = done.row.record.processes
    done.stale = tracing.stale() if runs or tracing.made else done.stale
    done.unrepeated_kin = kin.unrepeated(done.row.dossier.state, done.row.record)
    done.differs_from = history.change_since_last(done.row) if done.is_new else None
    if hub := backlog(session, done.row.dossier.state):
        done.on_hub = row not in hub.unpushed
        done.delivery = None if done.on_hub else delivery(session)
    state_files.remember_invocation(session.home, row, plan.procedure, request.words, bool(runs))
    if not done.is_new and facts != done.row.record.facts:
        session.progress.note("the row keeps the facts that it has; withdraw it to record others")
    return done


def _offer(tracing: Tracing, goal: int, facts: Facts, batch: Batch) -> tuple[str, bool]:
    """The row's ID, and whether it is new."""
    session, plan = tracing.session, tracing.plan
    evidence.require_all_counted(session, plan)
    dossier = batch.state.dossier(plan.subject_id)
    if not (agreeing := evidence.commonest(dossier, plan)):
        raise evidence.nothing_to_cite(dossier, plan)
    key = standing.holder(dossier, Row, plan.procedure.route, plan.masks_id)
    is_new = key is None
    if key is None:
        cited, first = evidence.cite(dossier, agreeing), dossier.runs[agreeing[0]]
        row = Row(
            **evidence.claim_fields(dossier, plan, cited, session.writer.name, facts),
            outcome=first.outcome or "",
            processes=standing.strength(dossier, cited)[0],
            evidence=cited,
            set_aside=Objections(dossier, plan.masks_id, [first.outcome or ""]).excused,
            pin=claims.pin_for(dossier, plan.subject, agreeing[0]),
            require=dossier.state.policy.require,
            trace=tracing.citable(dossier),
        )
        key = batch.add_record(row)
    if (processes := standing.strength(dossier, agreeing)[0]) < goal:
        message = f"the evidence comes from {count(processes, 'process')}, and {goal} are wanted"
        raise Refusal(Rule.PROCESSES, message, "", agreeing)
    return key, is_new
