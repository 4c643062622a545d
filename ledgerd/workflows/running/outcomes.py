"""Records that a subject has a small set of outcomes."""

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import count, short
from ledgerd.explain.groups import Group
from ledgerd.explain.relabel import relabel
from ledgerd.host import state_files
from ledgerd.queries import claims, pinning
from ledgerd.records.ids import bounded
from ledgerd.records.model import MAX_MEMBERS, OutcomeSet, Run, SetMember
from ledgerd.repo.writer import Batch
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections
from ledgerd.rules.state import Dossier
from ledgerd.runner import run_record
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import NotKept
from ledgerd.workflows import advice, judging, rejudge
from ledgerd.workflows.admin import corrections
from ledgerd.workflows.backlog import Delivery, delivery
from ledgerd.workflows.explain import explain, grouped, readable
from ledgerd.workflows.running import evidence
from ledgerd.workflows.running.tracing import void_at_commit
from ledgerd.workflows.session import Session

DEFAULT_RUNS = 10

# Of the IDs in one relabelling. A record must stay small, and `diff --relabel` shows them all.
_MOST_NAMES = 50


class Outcomes(Struct):
    plan: Plan
    new_runs: list[RunResult]
    members: list[SetMember] = []
    instrumented: dict[str, Run] = {}
    recorded: claims.SetStatus | None = None
    is_new: bool = False
    delivery: Delivery | None = None
    refusal: Refusal | None = None
    groups: list[Group] = []
    one_state: bool | None = None
    relabellings: dict[str, dict[str, str]] = {}


def outcomes(session: Session, request: evidence.Request, why: str | None) -> Outcomes:
    name, *params = request.words
    if why is not None:
        corrections.require_reason(why)
    target = request.number or DEFAULT_RUNS
    with session.plan(session.procedure(name), params) as plan:
        if plan.mask_set.tolerances:
            cause = "outcomes are counted exactly, and a tolerance has only one reference"
            raise plan.procedure.problem("masks", f"{cause}. Take it out, or use `certify`")
        plan = judging.for_a_claim(plan, session.writer.state(), OutcomeSet)
        facts = run_record.gather_facts(plan, list(request.facts))
        if not request.no_run and (void := void_at_commit(session, plan)):
            return Outcomes(plan, [void])
        done = Outcomes(plan, evidence.make_missing(session, plan, request, target))
    if done.new_runs and done.new_runs[-1].run.end == "void":
        return done
    rejudge.rejudge_for_plan(session, plan)
    _survey(session, done, session.writer.dossier(plan.subject_id))
    try:
        key, done.is_new = session.writer.append(lambda b: _offer(session, b, done, facts, why))
    except Refusal as refusal:
        done.refusal = refusal
        refusal.advice = _advice(session, done, request, refusal)
    else:
        done.delivery = delivery(session) if done.is_new else None
        state_files.remember_invocation(
            session.home, key, plan.procedure, request.words, bool(done.new_runs)
        )
        done.recorded = claims.set_status(session.writer.dossier(plan.subject_id), key)
    return done


def _members(dossier: Dossier, plan: Plan) -> list[SetMember]:
    groups = evidence.by_outcome(dossier, plan)
    among = min(len(groups), MAX_MEMBERS)
    cited = {outcome: evidence.cite(dossier, keys, among) for outcome, keys in groups.items()}
    return [
        SetMember(outcome=outcome, processes=standing.strength(dossier, keys)[0], evidence=keys)
        for outcome, keys in cited.items()
    ]


def _survey(session: Session, done: Outcomes, dossier: Dossier) -> None:
    plan, kept = done.plan, session.kept
    done.members = _members(dossier, plan)
    done.instrumented = {k: r for k, r in dossier.runs.items() if r.instrument and r.end != "void"}
    if len(done.members) < 2:
        return
    first, *others = (dossier.runs[member.evidence[0]] for member in done.members)
    done.groups = explain(first, others, plan.mask_set, kept, dossier)
    if not plan.procedure.relabel.ids or len(done.members) > MAX_MEMBERS:
        return
    try:
        for other in others:
            sides = (readable(run, plan.mask_set, dossier) for run in (first, other))
            found = relabel(plan.mask_set, kept.fetch, *plan.procedure.relabel, *sides)
            if found.names is None:
                done.one_state, done.relabellings = False, {}
                done.groups = grouped(found.walker.found) or done.groups
                return
            pairs = list(found.names.items())[:_MOST_NAMES]
            names = {bounded(a, 80): bounded(b, 80) for a, b in pairs}
            done.relabellings[other.outcome or ""] = names
        done.one_state = True
    except (NotKept, Problem) as error:
        cause = "some bytes are not kept here" if isinstance(error, NotKept) else error
        session.progress.note(f"cannot tell whether the members are one state: {cause}")
        done.relabellings = {}


def _offer(
    session: Session, batch: Batch, done: Outcomes, facts: run_record.Facts, why: str | None
) -> tuple[str, bool]:
    plan = done.plan
    evidence.require_all_counted(session, plan)
    dossier = batch.state.dossier(plan.subject_id)
    if existing := standing.holder(dossier, OutcomeSet, plan.procedure.route, plan.masks_id):
        return existing, False
    if not (members := done.members):
        raise evidence.nothing_to_cite(dossier, plan)
    if not 2 <= len(members) <= MAX_MEMBERS:
        total = count(sum(member.processes for member in members), "process")
        gave = f"{total} gave {count(len(members), 'outcome')}"
        raise Refusal(Rule.FORMAT, f"{gave}, and a set has 2 to {MAX_MEMBERS}", "")
    cited = [run for member in members for run in member.evidence]
    record = OutcomeSet(
        **evidence.claim_fields(dossier, plan, cited, session.writer.name, facts),
        members=members,
        pin=pinning.pin_for(dossier, plan.subject, None),
        why=why,
        one_state=done.one_state,
        relabellings=done.relabellings,
    )
    record = structs.replace(record, set_aside=standing.Assessment(dossier, "", record).excused)
    return batch.add_record(record), True


def _advice(session: Session, done: Outcomes, request: evidence.Request, refusal: Refusal) -> str:
    total = sum(member.processes for member in done.members)
    more = request.command(session, "outcomes", "-n", str(max(2 * total, DEFAULT_RUNS)))
    dossier = session.writer.dossier(done.plan.subject_id)
    if refusal.rule in (Rule.DISSENT, Rule.EVIDENCE) and refusal.runs:
        first = done.members[0].outcome if done.members else ""
        said = Objections(dossier, done.plan.masks_id, [first])
        return advice.against_dissent(session, request.words, said, refusal.runs)
    if refusal.rule not in (Rule.FORMAT, Rule.PROCESSES):
        return refusal.advice
    if len(done.members) == 1 and total > 1:
        certify = request.command(session, "certify")
        return f"so far it repeats: run `{certify}`, or look harder with `{more}`"
    if len(done.members) > max(2, total * 2 // 3):
        varied = session.command("check", *request.words, "--vary")
        return f"most runs differ, so this may be noise: mask it, or find its cause with `{varied}`"
    rare = f"outcome {short(done.members[-1].outcome)} must repeat too: " if done.members else ""
    return f"{rare}make more runs with `{more}`"
