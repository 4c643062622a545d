"""Control first, then the effect. No finding is made unless both sides repeat.

MEND_ The answer of `compare`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, TypeVar

import click
from msgspec import Struct, structs

from ledgerd.actions import across_commits
from ledgerd.actions.certify import Certification, certify_plan
from ledgerd.actions.evidence import Request
from ledgerd.actions.rejudge import rejudge_against
from ledgerd.actions.session import Session
from ledgerd.actions.typed import adjusted
from ledgerd.base.errors import Problem, Refusal, Rule, did_you_mean
from ledgerd.base.text import clip, listed, short
from ledgerd.commands import options
from ledgerd.commands.certify import certification_warnings
from ledgerd.explain.groups import Group
from ledgerd.formats.sets import SETS
from ledgerd.host import stamps
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.project.procedure import Procedure
from ledgerd.queries import changes, claims, kept_bytes
from ledgerd.queries.claims import FindingStatus, RowStatus
from ledgerd.queries.contrast import explain
from ledgerd.queries.view import Delivery, delivery
from ledgerd.records.ids import bounded
from ledgerd.records.messages import Why, one_line, why_ended
from ledgerd.records.model import EXIT_OUTPUT, MAX_LEAVES, Cited, Finding, Leaves, Rejudgement, Run
from ledgerd.render import claim_tables, differences, hub, paste, rows, runs
from ledgerd.render.lines import Line, Styled, green, red, warning_lines
from ledgerd.render.markdown import with_summary
from ledgerd.render.result import Json, RefusalJson, Reply, reply_of
from ledgerd.render.runs import RunInfo, claim_of
from ledgerd.repo.writer import Batch
from ledgerd.rules import findings
from ledgerd.rules.rows import EmptyOutputs
from ledgerd.runner import run_record
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.runner.plan import Plan

T = TypeVar("T")

_FROM_BASE = "@base:"


class Question(Struct, frozen=True):
    base: str
    other: str | None
    words: Sequence[str]
    changes: Sequence[str]
    number: int | None
    gap: float
    reuse: bool
    facts: Sequence[str]
    masks: Sequence[str]
    patterns: Sequence[tuple[str, str]]
    unordered: Sequence[str]
    base_rev: str | None = None
    rtol: float = 0
    atol: float = 0


class Comparison(Struct):
    base: Certification
    compared: list[str]
    only: tuple[list[str], list[str]]
    """The outputs that just the baseline has, and just the other side."""
    other: Certification | None = None
    finding: FindingStatus | None = None
    is_new: bool = False
    delivery: Delivery | None = None
    groups: list[Group] = []
    refusal: Refusal | None = None
    """Of the finding itself."""

    @property
    def is_unchanged(self) -> bool:
        """Whether both commits have one subject, which leaves nothing to record."""
        return self.other is self.base

    @property
    def verdict(self) -> Literal["effect", "no-effect", "unreadable"]:
        if self.is_unchanged:
            return "no-effect"
        return self.finding.record.verdict if self.finding else "unreadable"


def compare(session: Session, question: Question) -> Comparison:
    """`session` has the changed side, and the baseline too unless that is of another commit."""
    with session.at(question.base_rev) as earlier:
        return _compare(earlier, session, question)


def _compare(earlier: Session, session: Session, question: Question) -> Comparison:
    first, second = _procedures(earlier, session, question)
    ours, theirs = (_outputs(side) for side in (first, second))
    if not (shared := [name for name in ours if name in theirs]):
        raise Problem(
            f"{first.name} has the outputs {listed(ours)}, and {second.name} has {listed(theirs)}. "
            "Only outputs with the same name are compared."
        )
    for name in first.outputs.keys() & second.outputs.keys():
        if bool(first.outputs[name].pattern) != bool(second.outputs[name].pattern):
            raise Problem(f"output {name!r} is a signal on one side only. Give one another name.")
    only = [n for n in ours if n not in theirs], [n for n in theirs if n not in ours]
    typed = params.parse(question.words)
    taken = earlier.pipeline.takes(first, typed), session.pipeline.takes(second, typed)
    before, after = _words(question, *taken)
    session.writer.require_role("certify")
    with ExitStack() as stack:

        def planned(own: Session, procedure: Procedure, words: list[str]) -> Plan:
            if not question.base_rev:
                return stack.enter_context(own.plan(procedure, words))
            request = Request((), question.number, gap=question.gap)
            return stack.enter_context(across_commits.planned(own, procedure, words, request))

        plan, changed = planned(earlier, first, before), None
        uses_base = any(word.partition("=")[2].startswith(_FROM_BASE) for word in after)
        if not (uses_base or question.base_rev):
            # Before anything runs, so that a slip costs no baseline.
            _require_a_change(plan, changed := planned(session, second, after))
            run_record.gather_facts(changed, _facts_for(question, second))
        base = certify_plan(earlier, plan, _request(question, plan, before))
        done = Comparison(base, shared, only)
        if not (row := done.base.row):
            return done
        if changed is None:
            after = [word.replace(f"={_FROM_BASE}", f"=@{row.id}:", 1) for word in after]
            changed = planned(session, second, after)
            if question.base_rev and changed.subject_id == plan.subject_id:
                return structs.replace(done, other=base)
            _require_a_change(plan, changed)
        done.other = certify_plan(session, changed, _request(question, changed, after))
    if done.other.row:
        conclude(session, done, row, done.other.row)
    return done


def _procedures(earlier: Session, session: Session, question: Question) -> list[Procedure]:
    """Both under the same masks, or their digests would say nothing of each other."""
    a = earlier.procedure(question.base).read_with(SETS[-1])
    b = session.procedure(question.other or question.base).read_with(SETS[-1])
    if not findings.judges_alike(a.judging.mask_set, b.judging.mask_set):
        whose = "both commits" if a.name == b.name else f"{a.name} and of {b.name}"
        session.progress.note(f"both sides are judged under the masks of {whose}")
        masks, decode = (
            _merged(a.judging.masks, b.judging.masks, "mask"),
            _merged(a.judging.decode, b.judging.decode, "output"),
        )
        commands = _merged(a.judging.commands, b.judging.commands, "output")
        reasons = {key: (b.judging.reasons | a.judging.reasons)[key] for key in masks}
        merged = {"masks": masks, "decode": decode, "commands": commands}
        a, b = (p.with_judging(**merged, reasons=reasons | p.judging.reasons) for p in (a, b))
    typed = (question.masks, question.patterns, question.unordered)
    return [adjusted(side, *typed, None, question.rtol, question.atol) for side in (a, b)]


def _merged(a: Mapping[str, T], b: Mapping[str, T], noun: str) -> dict[str, T]:
    for key in sorted(a.keys() & b.keys()):
        if a[key] != b[key]:
            raise Problem(f"the two procedures treat {noun} {key!r} differently. Make them agree.")
    return {**a, **b}


def _outputs(procedure: Procedure) -> list[str]:
    return [*procedure.outputs, *([EXIT_OUTPUT] if procedure.exit == "any" else [])]


def _words(question: Question, *used: set[str]) -> tuple[list[str], list[str]]:
    """Each side takes the parameters that it has. `--set` is for the changed side alone."""
    given, changes = params.parse(question.words), params.parse(question.changes)
    for name in given.keys() - used[0] - used[1]:
        hint = did_you_mean(name, used[0] | used[1], "parameters")
        raise Problem(f"neither side has a parameter {name!r}; {hint}")
    before = {name: values for name, values in given.items() if name in used[0]}
    after = {name: values for name, values in given.items() if name in used[1]} | changes
    return params.as_words(before), params.as_words(after)


def _require_a_change(plan: Plan, changed: Plan) -> None:
    if plan.subject_id == changed.subject_id:
        raise Problem(
            "both sides have the same command, parameters and inputs, so there is nothing to "
            "compare. Name another procedure, or change a parameter with --set NAME=VALUE."
        )


def _facts_for(question: Question, procedure: Procedure) -> list[str]:
    return [fact for fact in question.facts if fact.partition("=")[0] not in procedure.facts]


def _request(question: Question, plan: Plan, words: list[str]) -> Request:
    words, stated = [plan.procedure.name, *words], _facts_for(question, plan.procedure)
    # Fresh runs by default: what a procedure does not declare may have changed since its row.
    return Request(words, question.number, again=not question.reuse, gap=question.gap, facts=stated)


def conclude(ledger: LocalLedger, done: Comparison, base: RowStatus, other: RowStatus) -> None:
    assert done.other
    first, second = _specimen(done.base, base), _specimen(done.other, other)
    cited: dict[str, Rejudgement] = {}
    if base.record.mask_set.tolerances:
        first = base.evidence[0]
        try:
            cited = _against_the_reference(ledger, base, other)
        except Refusal as refusal:
            done.refusal = refusal
            return
    shared, differing = findings.contrast(first, next(iter(cited.values()), second))
    if differing:
        done.groups = explain(first, [second], base.record.mask_set, ledger.kept)
    is_private = any(
        kept_bytes.private_in(row.dossier, ledger.kept).digests for row in (base, other)
    )
    record = Finding(
        **stamps.heading(ledger.writer.name, base.record.procedure, base.record.subject),
        rejudgements=[*cited],
        verdict="effect" if differing else "no-effect",
        base=base.id,
        other=Cited(subject=other.record.subject, row=other.id),
        other_procedure=other.record.procedure,
        compared=shared,
        differing=differing,
        leaves=[_leaves(group, is_private) for group in done.groups[:MAX_LEAVES]],
    )

    def offer(batch: Batch) -> tuple[str, bool]:
        old = findings.recorded_finding(batch.state.dossier(record.subject), base.id, other.id)
        return old or batch.add_record(record), old is None

    try:
        key, done.is_new = ledger.writer.append(offer)
    except Refusal as refusal:
        done.refusal = refusal
    else:
        done.delivery = delivery(ledger) if done.is_new else None
        done.finding = claims.finding_status(ledger.writer.dossier(record.subject), key)


def _against_the_reference(
    ledger: LocalLedger, base: RowStatus, other: RowStatus
) -> dict[str, Rejudgement]:
    """The other row's evidence, in its order. Raises Refusal if that gives no one answer."""
    if base.record.masks == other.record.masks:
        return {}
    left = rejudge_against(ledger, other.record, base.record).left
    dossier = ledger.writer.dossier(other.record.subject)
    usable = (
        pair
        for pair in dossier.rejudgements.items()
        if not dossier.state.policy.revoked(pair[1].signer)
    )
    of_run = {one.run: (key, one) for key, one in usable if one.masks == base.record.masks}
    for run in other.record.evidence:
        if cause := of_run[run][1].cause if run in of_run else left.get(run, "it was not rejudged"):
            message = f"run {short(run)} cannot be held against the baseline's reference: {cause}"
            raise Refusal(Rule.EVIDENCE, message, "mend that, and compare again", [run])
    cited = dict(of_run[run] for run in other.record.evidence)
    if len({bool(findings.contrast(base.evidence[0], one)[1]) for one in cited.values()}) > 1:
        message = "some runs of the changed side are within tolerance of the baseline, and some not"
        raise Refusal(
            Rule.EVIDENCE,
            message,
            "the effect is no larger than the noise: make it larger, or the noise smaller",
        )
    return cited


def _specimen(side: Certification, row: RowStatus) -> Run:
    """A new run if there is one, since its bytes are surely here."""
    return side.new_runs[0].run if side.new_runs else row.evidence[0]


def _leaves(group: Group, is_private: bool) -> Leaves:
    if is_private:  # Its path and values would be signed.
        return Leaves(output="***", path="", count=group.count, before="***", after="***")
    before, after = (text and one_line(text, 200) for text in group.example.shown())
    output, path = bounded(group.output, 200), bounded(group.path, 400)
    return Leaves(output=output, path=path, count=group.count, before=before, after=after)


_NOISE = {
    "baseline": "every comparison against this baseline measures that noise "
    "as well as its own change",
    "changed side": "a difference from the baseline may be that noise, and not the change",
}


class SideJson(Json):
    procedure: str
    route: str
    subject: str
    row: str | None
    processes: int
    runs: list[RunInfo]


class CompareJson(Json):
    verdict: str
    exact: bool
    finding: str | None
    message: str
    expected: str | None
    base: SideJson
    other: SideJson | None
    changed: list[str]
    compared: list[str]
    only_base: list[str]
    only_other: list[str]
    first: str | None
    groups: list[differences.GroupInfo]
    refusal: RefusalJson | None
    warnings: list[str]


def comparison_reply(done: Comparison, expect: str | None) -> Reply:
    last, finding = done.other or done.base, done.finding
    sides = [side for side in (done.base, done.other) if side]
    warnings = list(dict.fromkeys(w for s in sides if s.row for w in certification_warnings(s)))
    warnings += _unseen(done)
    is_read = done.verdict != "unreadable"
    otherwise = _unchanged_lines if done.is_unchanged else _unreadable_lines
    lines = list(_finding_lines(done, finding) if finding else otherwise(done))
    data = CompareJson.of(
        done,
        finding=finding and finding.id,
        message=lines[0].text if isinstance(lines[0], Styled) else "",
        expected=expect,
        exact=not done.base.plan.mask_set.tolerances,
        base=_side_json(done.base),
        other=done.other and _side_json(done.other),
        changed=claim_tables.finding_info(finding).changed if finding else [],
        only_base=done.only[0],
        only_other=done.only[1],
        first=finding and claim_tables.first_to_part(finding),
        groups=differences.group_infos(done.groups if finding else last.groups),
        refusal=done.refusal or last.refusal,
        warnings=warnings,
    )
    lines += warning_lines(warnings)
    is_unexpected = bool(is_read and expect and expect != done.verdict)
    if is_unexpected:
        lines.append(red(f"expected {expect}, and the verdict is {done.verdict}"))
    lines += hub.sync_next(done.delivery, "runs of other hosts may still refuse it")
    return reply_of(int(is_unexpected) if is_read else 2, data, lines)


def _side_json(side: Certification) -> SideJson:
    procedure, subject = side.plan.procedure, side.plan.subject_id
    row, made = side.row.id if side.row else None, runs.run_infos(side.new_runs)
    return SideJson(procedure.name, procedure.route, subject, row, side.processes, made)


def _with_value(done: Comparison, name: str) -> str:
    assert done.base.row
    out = done.base.row.evidence[0].outputs[name]
    value = "absent" if out.type == "absent" else clip(out.value, 40)
    return f"{name} ({value})" if value else name


def _unseen(done: Comparison) -> Iterator[str]:
    sides = [side.row.evidence[0].outputs for side in (done.base, done.other) if side and side.row]
    for name in done.compared if done.finding else ():
        if all(outputs[name].type == "absent" for outputs in sides):
            yield f"{name} is absent on both sides, so it measured nothing: is its pattern right?"


def _finding_lines(done: Comparison, finding: FindingStatus) -> Iterator[Line]:
    (base, other), first = finding.rows, claim_tables.first_to_part(finding)
    if not first:
        same = listed([_with_value(done, name) for name in done.compared])
        how = " within tolerance" * bool(base.mask_set.tolerances)
        yield green(f"no-effect: both sides repeat, and agree{how} in {same}")
    elif base.route != other.route:
        parting = f"{base.route} and {other.route} first part at {first}"
        yield green(f"effect: {parting}; each repeats, and both rows stand")
    else:
        yield green(f"effect: {differences.brief(done.groups, base.definition.outputs) or first}")
    sides = (done.base, done.other)
    statuses = [side.row for side in sides if side and side.row]
    for word, side, status in zip(("baseline", "changed "), sides, statuses, strict=True):
        counted = f"{rows.processes_of(status)} processes"
        at = (
            f"  at {export.commit}"
            if side and (export := side.plan.procedure.origin.commit_folder)
            else ""
        )
        yield f"  {word}  row {short(status.id)}  {claim_of(status.record)}  {counted}{at}"
        yield from (f"    {remark}" for remark in rows.remarks(status, warn=False))
    yield from (f"  {text}" for text in changes.described(base.definition, other.definition)[:8])
    for which, names in zip(("baseline", "changed side"), done.only, strict=True):
        if names:
            yield f"  not compared, since only the {which} has it: {listed(names)}"
    weakest = min(statuses, key=lambda status: status.agreeing_processes)
    yield f"  on each side, {rows.strength_of(weakest)}"
    yield f"  finding {short(finding.id)}" + ("" if done.is_new else ", which was already recorded")
    yield from differences.group_lines(done.groups, is_noise=False)


def _unchanged_lines(done: Comparison) -> Iterator[Line]:
    row = done.base.row
    assert row
    yield green(
        "no-effect: it repeats, and nothing that it declares or was seen to read has changed"
    )
    yield f"  row {short(row.id)}  {claim_of(row.record)}  {rows.processes_of(row)} processes"
    yield "  Both sides are one subject, so there is no finding to record."


def _unreadable_lines(done: Comparison) -> Iterator[Line]:
    side, which = (done.other, "changed side") if done.other else (done.base, "baseline")
    refusal = done.refusal or side.refusal
    if refusal and refusal.rule is Rule.DISSENT and side.groups:
        values = differences.brief(side.groups, side.plan.outputs, in_order=True)
        said = f"runs of the {which} disagree ({values}), so {_NOISE[which]}"
    elif refusal:
        said = refusal.message if done.refusal else f"the {which} has no row: {refusal.message}"
    else:
        said = f"a run of the {which} is void"
    yield red(f"unreadable: {said}")
    yield "No finding is recorded." + ("" if done.other else " The changed side was not run.")
    yield from runs.trouble_lines(side.plan, side.new_runs)
    yield from differences.group_lines(side.groups)
    # A mask on what is being measured would only turn the noise into a false "no-effect".
    if not side.is_pin_unproven:
        noise = [group for group in side.groups if not group.cause.may_be_state]
        yield from paste.paste_lines(noise, side.plan.procedure, side.plan.outputs)
    if side.groups and all(group.output in done.only[bool(done.other)] for group in side.groups):
        yield "That output is not compared, but a row covers them all: mask it, or leave it out."
    yield from _hints(side)
    if refusal:
        yield f"next: {refusal.advice}"


def _hints(side: Certification) -> Iterator[Line]:
    why = why_ended(side.new_runs[-1].run) if side.new_runs else None
    if why in (Why.EXIT, Why.KILLED) or isinstance(side.refusal, EmptyOutputs):
        yield 'If how it ends is the measurement, give both sides exit = "any".'
    elif why is Why.OUTPUT:
        yield "If its absence is the measurement, give that output optional = true."


_VERDICT = click.Choice(["effect", "no-effect"])


@click.argument("base", shell_complete=options.procedures)
@options.words("rest", "[OTHER] [NAME=VALUE]...", options.procedures)
@options.repeated("--set NAME=VALUE", "A parameter for the changed side alone.", to="changes")
@options.value("--expect", "Exit 1 if the verdict is the other one.", _VERDICT)
@options.number(2, "Runs of each side. Default: 2.")
@options.flag("--reuse", "Count recorded runs, and make only those missing.")
@options.mask_options
@options.gap_option(DEFAULT_GAP)
@options.fact_option
@options.value("--base-rev REV", "Take the baseline from this commit.")
@options.rev_option
@options.summary_option
def command(
    base: str, rest: tuple[str, ...], expect: str | None, summary: Path | None, **given: Any
) -> Reply:
    """Run the baseline twice, then the changed side, and record whether they differ.

    Exits 2, and records no finding, if either side does not repeat. For the changed side,
    NAME=@base:OUTPUT is an output of the baseline. With --base-rev, the changed side is the
    checkout, or --rev.

    Example: ledgerd compare boot --set memcpy=zero --expect effect
    """
    other = rest[0] if rest and "=" not in rest[0] else None
    if not (other or given["changes"] or given["base_rev"]):
        how = "name a second procedure, or change a parameter with --set"
        raise click.UsageError(f"{how}, or name an earlier commit with --base-rev.")
    # The verdict is the first line, so the runs are listed apart.
    session = options.session(runs_to_stderr=True)
    done = compare(session, Question(base, other, rest[bool(other) :], **given))
    return with_summary(comparison_reply(done, expect), summary, f"ledgerd compare {base}")
