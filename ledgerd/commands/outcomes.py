"""`outcomes`: records that a subject has a small set of outcomes."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct, field, structs

from ledgerd.actions.evidence import make_missing, today_of
from ledgerd.actions.offer import cite, claim_fields, nothing_to_cite, reworded
from ledgerd.actions.rejudge import rejudge_for_plan
from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.commands.certify import request_of, run_options
from ledgerd.commands.set_aside import require_reason
from ledgerd.explain.groups import Group
from ledgerd.explain.relabel import relabel
from ledgerd.host import state_files
from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import pin_for, set_status, sets_of
from ledgerd.queries.contrast import explain, grouped, readable
from ledgerd.queries.planner import for_a_claim
from ledgerd.queries.reliance import ProcedureCall, against_dissent, doubts, not_fresh, require
from ledgerd.queries.today import Today
from ledgerd.queries.view import delivery, writers_view
from ledgerd.records.ids import bounded
from ledgerd.records.model import MAX_MEMBERS, OutcomeSet, SetMember
from ledgerd.render.claim_tables import CountInfo, members_seen, one_state, set_remarks
from ledgerd.render.differences import MOST_SHOWN, GroupInfo, group_infos, group_lines
from ledgerd.render.hub import sync_next
from ledgerd.render.lines import Grid, Line, Styled, indented, red
from ledgerd.render.result import RefusalInfo, Result, refusal_info, refusal_lines
from ledgerd.render.runs import NO_VERDICT, RunInfo, claim_of, run_info, run_infos, trouble_lines
from ledgerd.repo.writer import Batch
from ledgerd.rules import rows, standing
from ledgerd.rules.dissent import Objections
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier
from ledgerd.runner.facts import Facts, gather_facts
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import NotKept

DEFAULT_RUNS = 10
# Of the IDs in one relabelling. A record must stay small, and `diff --relabel` shows them all.
_MOST_NAMES = 50


class OutcomesResult(Result, kw_only=True):
    id: str | None = None
    standing: Standing | None = None
    new_set: bool = False
    members: Sequence[CountInfo] = ()
    instrumented: Sequence[RunInfo] = ()
    one_state: bool | None = None
    relabellings: dict[str, dict[str, str]] = field(default_factory=dict)
    refusal: RefusalInfo | None = None
    subject: str
    runs: list[RunInfo]
    groups: Sequence[GroupInfo] = ()


class _Members(Struct, frozen=True):
    """The outcomes that a subject's runs gave, and how they differ."""

    every: list[SetMember]
    groups: list[Group]
    one_state: bool | None = None
    relabellings: dict[str, dict[str, str]] = {}


@options.procedure_arguments
@run_options(f"Processes wanted, in all. Default: {DEFAULT_RUNS}.")
@options.value("--why", "The cause of the split, if you know it.")
def command(why: str | None, **given: Any) -> Result:
    """Record that a procedure has a few outcomes, each of which repeats.

    The set is signed, and never certified. Exits 1 if none can be recorded.

    Example: ledgerd outcomes fleets -n 20 --why "heap order"
    """
    planner, request = options.planner(), request_of(**given)
    ledger = planner.ledger
    if why is not None:
        require_reason(why)
    with planner.plan_named(request.words) as plan:
        if plan.mask_set.tolerances:
            cause = "outcomes are counted exactly, and a tolerance has only one reference"
            raise plan.procedure.problem("masks", f"{cause}. Take it out, or use `certify`")
        plan = for_a_claim(plan, ledger.writer.state(), OutcomeSet)
        facts = gather_facts(plan, list(request.facts))
        request = structs.replace(request, number=request.number or DEFAULT_RUNS)
        made = make_missing(today_of(ledger, plan), request, request.number or 0, is_for_a_set=True)
    lines = list(trouble_lines(plan, made.shown))
    result = OutcomesResult(subject=plan.subject_id, runs=run_infos(made.runs))
    if made.void:
        return structs.replace(result, code=2, lines=[*lines, NO_VERDICT])
    rejudge_for_plan(ledger, plan)
    dossier = ledger.writer.dossier(plan.subject_id)
    require(not_fresh(dossier, plan.procedure.trusts, request.call(ledger, plan)))
    members = _members(Today(ledger, plan, dossier))
    try:
        key, is_new = ledger.writer.append(partial(_offer, ledger, plan, members, facts, why=why))
    except Refusal as error:
        advice = _advice(request.call(ledger, plan), plan, dossier, members.every, error)
        counts = {one.outcome: one.processes for one in members.every}
        lines += [red(refusal_lines(error)[0]), *_member_lines(counts, members, [])]
        lines.append(f"next: {advice}")
        result = structs.replace(result, code=1, refusal=refusal_info(reworded(error, advice)))
    else:
        ran = bool(made.controls)
        state_files.remember_invocation(ledger.home, key, plan.procedure, request.words, ran)
        found = set_status(ledger.writer.dossier(plan.subject_id), key)
        counts, word = found.counts, "recorded" if is_new else "already recorded"
        heading = f"not certified: {claim_of(found.record)}: {members_seen(found)}"
        lines.append(Styled(heading, "cyan"))
        lines.append(f"  {word} as set {short(key)} ({count(len(made.runs), 'new run')})")
        lines += _member_lines(counts, members, set_remarks(found))
        if is_new:
            lines += sync_next(delivery(ledger), "runs of other hosts may still refuse it")
        result = structs.replace(result, id=key, standing=found.standing, new_set=is_new)
    probed = ((key, run) for key, run in dossier.runs.items() if run.instrument)
    return structs.replace(
        result,
        lines=lines,
        members=[CountInfo(*pair) for pair in counts.items()],
        instrumented=[run_info(key, run) for key, run in probed if run.end != "void"],
        one_state=members.one_state,
        relabellings=members.relabellings,
        groups=group_infos(members.groups),
    )


def _members(today: Today) -> _Members:
    ledger, plan, dossier = today.ledger, today.plan, today.dossier
    runs, kept, every = today.borne_out, ledger.kept, []
    able = standing.supporters(dossier, plan.procedure.route, plan.masks_id, OutcomeSet)
    for outcome, keys in runs.items():
        probed = (k for k in able if k not in keys and today.judged(k).outcome == outcome)
        cited = cite(dossier, [*keys, *probed], min(len(runs), MAX_MEMBERS))
        processes = standing.strength(dossier, cited, OutcomeSet)[0]
        every.append(SetMember(outcome=outcome, processes=processes, evidence=cited))
    if len(every) < 2:
        return _Members(every, [])
    first, *others = (today.judged(member.evidence[0]) for member in every)
    groups, relabellings = explain(first, others, plan.mask_set, kept, dossier), {}
    if not plan.procedure.relabel.ids or len(every) > MAX_MEMBERS:
        return _Members(every, groups)
    for other in others:
        sides = (readable(run, plan.mask_set, dossier) for run in (first, other))
        try:
            found = relabel(plan.mask_set, kept.fetch, plan.procedure.relabel, *sides)
        except (NotKept, Problem) as error:
            cause = "some bytes are not kept here" if isinstance(error, NotKept) else error
            ledger.progress.note(f"cannot tell whether the members are one state: {cause}")
            return _Members(every, groups)
        if found.names is None:
            return _Members(every, grouped(found.walker.found) or groups, one_state=False)
        pairs = list(found.names.items())[:_MOST_NAMES]
        relabellings[other.outcome or ""] = {bounded(a, 80): bounded(b, 80) for a, b in pairs}
    return _Members(every, groups, True, relabellings)


def _offer(
    ledger: LocalLedger, plan: Plan, found: _Members, facts: Facts, batch: Batch, *, why: str | None
) -> tuple[str, bool]:
    """Return the set's ID, and whether it is new. Raise Refusal if there can be none."""
    require(doubts(writers_view(ledger, batch.state), [plan.subject_id], plan.masks_id, ()))
    dossier, every = batch.state.dossier(plan.subject_id), found.every
    wanted = plan.procedure.route, plan.masks_id, plan.procedure.trusts.keys()
    for one in sets_of(dossier):
        is_same = (one.record.route, one.record.masks, one.record.trusts.keys()) == wanted
        if is_same and one.standing.holds and all(m.outcome in one.counts for m in every):
            return one.id, False
    if not every:
        raise nothing_to_cite(dossier, plan)
    if not 2 <= len(every) <= MAX_MEMBERS:
        total = count(sum(member.processes for member in every), "process")
        gave = f"{total} gave {count(len(every), 'outcome')}"
        raise Refusal(Rule.FORMAT, f"{gave}, and a set has 2 to {MAX_MEMBERS}", "")
    cited = [run for member in every for run in member.evidence]
    record = OutcomeSet(
        **claim_fields(dossier, plan, cited, ledger.writer.name, facts),
        members=every,
        pin=pin_for(dossier, plan.subject, None),
        why=why,
        one_state=found.one_state,
        relabellings=found.relabellings,
    )
    record = structs.replace(record, **rows.derived_fields(dossier, plan.masks_id, record.cited))
    return batch.add_record(record), True


def _advice(
    call: ProcedureCall, plan: Plan, dossier: Dossier, members: list[SetMember], refusal: Refusal
) -> str:
    total = sum(member.processes for member in members)
    more = call.command("outcomes", "-n", str(max(2 * total, DEFAULT_RUNS)))
    if refusal.rule in (Rule.DISSENT, Rule.EVIDENCE) and refusal.runs:
        said = Objections(dossier, plan.masks_id, [members[0].outcome if members else ""])
        return against_dissent(call, said, refusal.runs)
    if refusal.rule not in (Rule.FORMAT, Rule.PROCESSES):
        return refusal.advice
    if len(members) == 1 and total > 1:
        return f"so far it repeats: run `{call.command('certify')}`, or look harder with `{more}`"
    if len(members) > max(2, total * 2 // 3):
        varied = call.command("check", "--vary")
        return f"most runs differ, so this may be noise: mask it, or find its cause with `{varied}`"
    rare = f"outcome {short(members[-1].outcome)} must repeat too: " if members else ""
    return f"{rare}make more runs with `{more}`"


def _member_lines(
    counts: dict[str, int], members: _Members, remarks: Iterable[str]
) -> Iterator[Line]:
    table = [[short(key), count(number, "process")] for key, number in counts.items()]
    if table:
        yield Grid(table[:MOST_SHOWN], indent=2)
    remarks = [*remarks, *one_state(members.one_state, members.relabellings)]
    yield from indented(dict.fromkeys(remarks))
    yield from group_lines([] if members.one_state else members.groups)
