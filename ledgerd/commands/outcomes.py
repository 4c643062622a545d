"""Records that a subject has a small set of outcomes.

MEND_ The answer of `outcomes`.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, structs

from ledgerd.actions import advice, corrections, evidence, rejudge
from ledgerd.actions.session import Session
from ledgerd.actions.tracing import void_at_commit
from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import count, short
from ledgerd.commands import options, run_options
from ledgerd.explain.groups import Group
from ledgerd.explain.relabel import relabel
from ledgerd.host import state_files
from ledgerd.ledger import LocalLedger
from ledgerd.queries import claims, judging
from ledgerd.queries.contrast import explain, grouped, readable
from ledgerd.queries.view import Delivery, delivery
from ledgerd.records.ids import bounded
from ledgerd.records.model import MAX_MEMBERS, OutcomeSet, Run, SetMember
from ledgerd.render import claim_tables, differences, hub, runs
from ledgerd.render.lines import Grid, Line, Styled, indented, red
from ledgerd.render.result import Json, RefusalJson, Reply, refusal_lines, reply_of
from ledgerd.render.runs import RunInfo
from ledgerd.repo.writer import Batch
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections
from ledgerd.rules.state import Dossier
from ledgerd.runner import run_record
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import NotKept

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


def _survey(ledger: LocalLedger, done: Outcomes, dossier: Dossier) -> None:
    plan, kept = done.plan, ledger.kept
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
            found = relabel(plan.mask_set, kept.fetch, plan.procedure.relabel, *sides)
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
        ledger.progress.note(f"cannot tell whether the members are one state: {cause}")
        done.relabellings = {}


def _offer(
    ledger: LocalLedger, batch: Batch, done: Outcomes, facts: run_record.Facts, why: str | None
) -> tuple[str, bool]:
    plan = done.plan
    evidence.require_all_counted(ledger, plan)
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
        **evidence.claim_fields(dossier, plan, cited, ledger.writer.name, facts),
        members=members,
        pin=claims.pin_for(dossier, plan.subject, None),
        why=why,
        one_state=done.one_state,
        relabellings=done.relabellings,
    )
    record = structs.replace(record, set_aside=standing.Assessment(dossier, "", record).excused)
    return batch.add_record(record), True


def _advice(
    ledger: LocalLedger, done: Outcomes, request: evidence.Request, refusal: Refusal
) -> str:
    total = sum(member.processes for member in done.members)
    more = request.command(ledger, "outcomes", "-n", str(max(2 * total, DEFAULT_RUNS)))
    dossier = ledger.writer.dossier(done.plan.subject_id)
    if refusal.rule in (Rule.DISSENT, Rule.EVIDENCE) and refusal.runs:
        first = done.members[0].outcome if done.members else ""
        said = Objections(dossier, done.plan.masks_id, [first])
        return advice.against_dissent(ledger, request.words, said, refusal.runs)
    if refusal.rule not in (Rule.FORMAT, Rule.PROCESSES):
        return refusal.advice
    if len(done.members) == 1 and total > 1:
        certify = request.command(ledger, "certify")
        return f"so far it repeats: run `{certify}`, or look harder with `{more}`"
    if len(done.members) > max(2, total * 2 // 3):
        varied = ledger.command("check", *request.words, "--vary")
        return f"most runs differ, so this may be noise: mask it, or find its cause with `{varied}`"
    rare = f"outcome {short(done.members[-1].outcome)} must repeat too: " if done.members else ""
    return f"{rare}make more runs with `{more}`"


class OutcomesJson(Json):
    id: str | None
    standing: str | None
    new_set: bool
    members: list[claim_tables.CountInfo]
    instrumented: list[RunInfo]
    one_state: bool | None
    relabellings: dict[str, dict[str, str]]
    refusal: RefusalJson | None
    subject: str
    runs: list[RunInfo]
    groups: list[differences.GroupInfo]


def outcomes_reply(done: Outcomes) -> Reply:
    found = done.recorded
    counts = found.counts if found else {m.outcome: m.processes for m in done.members}
    data = OutcomesJson.of(
        done,
        id=found and found.id,
        standing=found and found.standing,
        new_set=done.is_new,
        members=[claim_tables.CountInfo(*pair) for pair in counts.items()],
        instrumented=[runs.run_info(*pair) for pair in done.instrumented.items()],
        subject=done.plan.subject_id,
        runs=runs.run_infos(done.new_runs),
        groups=differences.group_infos(done.groups),
    )
    next_step = hub.sync_next(done.delivery, "runs of other hosts may still refuse it")
    code = 0 if found else 1 if done.refusal else 2
    return reply_of(code, data, [*_lines(done, counts), *next_step])


def _lines(done: Outcomes, counts: dict[str, int]) -> Iterator[Line]:
    yield from runs.trouble_lines(done.plan, done.new_runs)
    if found := done.recorded:
        yield Styled(
            f"not certified: {runs.claim_of(found.record)}: {claim_tables.members_seen(found)}",
            "cyan",
        )
        word = "recorded" if done.is_new else "already recorded"
        yield f"  {word} as set {short(found.id)} ({count(len(done.new_runs), 'new run')})"
    elif done.refusal:
        yield red(refusal_lines(done.refusal)[0])
    else:
        yield runs.NO_VERDICT
        return
    if table := [[short(key), count(number, "process")] for key, number in counts.items()]:
        yield Grid(table[: differences.MOST_SHOWN], indent=2)
    remarks = list(claim_tables.set_remarks(found)) if found else []
    remarks += claim_tables.one_state(done.one_state, done.relabellings)
    yield from indented(dict.fromkeys(remarks))
    yield from differences.group_lines([] if done.one_state else done.groups)
    if done.refusal:
        yield f"next: {done.refusal.advice}"


@options.procedure_arguments
@run_options.declare(f"Processes wanted, in all. Default: {DEFAULT_RUNS}.")
@options.value("--why", "The cause of the split, if you know it.")
def command(why: str | None, **given: Any) -> Reply:
    """Record that a procedure has a few outcomes, each of which repeats.

    The set is signed, and never certified. Exits 1 if none can be recorded.

    Example: ledgerd outcomes fleets -n 20 --why "heap order"
    """
    session = options.session()
    return outcomes_reply(outcomes(session, run_options.request(**given), why))
