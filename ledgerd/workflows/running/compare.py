"""Control first, then the effect. No finding is made unless both sides repeat."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Literal, TypeVar

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Refusal, Rule, did_you_mean
from ledgerd.base.text import listed, short
from ledgerd.explain.groups import Group
from ledgerd.formats.sets import SETS
from ledgerd.host import stamps
from ledgerd.project import params
from ledgerd.project.procedure import Procedure
from ledgerd.queries import claims
from ledgerd.queries.claims import FindingStatus, RowStatus
from ledgerd.records.ids import bounded
from ledgerd.records.messages import one_line
from ledgerd.records.model import EXIT_OUTPUT, MAX_LEAVES, Cited, Finding, Leaves, Rejudgement, Run
from ledgerd.repo.writer import Batch
from ledgerd.rules import findings
from ledgerd.runner import run_record
from ledgerd.runner.plan import Plan
from ledgerd.workflows import private_bytes
from ledgerd.workflows.backlog import Delivery, delivery
from ledgerd.workflows.explain import explain
from ledgerd.workflows.rejudge import rejudge_against
from ledgerd.workflows.running import across_commits
from ledgerd.workflows.running.certify import Certification, certify_plan
from ledgerd.workflows.running.evidence import Request
from ledgerd.workflows.running.typed import adjusted
from ledgerd.workflows.session import Session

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


def conclude(session: Session, done: Comparison, base: RowStatus, other: RowStatus) -> None:
    assert done.other
    first, second = _specimen(done.base, base), _specimen(done.other, other)
    cited: dict[str, Rejudgement] = {}
    if base.record.mask_set.tolerances:
        first = base.evidence[0]
        try:
            cited = _against_the_reference(session, base, other)
        except Refusal as refusal:
            done.refusal = refusal
            return
    shared, differing = findings.contrast(first, next(iter(cited.values()), second))
    if differing:
        done.groups = explain(first, [second], base.record.mask_set, session.kept)
    is_private = any(private_bytes.of(row.dossier, session.kept).digests for row in (base, other))
    record = Finding(
        **stamps.heading(session.writer.name, base.record.procedure, base.record.subject),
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
        key, done.is_new = session.writer.append(offer)
    except Refusal as refusal:
        done.refusal = refusal
    else:
        done.delivery = delivery(session) if done.is_new else None
        done.finding = claims.finding_status(session.writer.dossier(record.subject), key)


def _against_the_reference(
    session: Session, base: RowStatus, other: RowStatus
) -> dict[str, Rejudgement]:
    """The other row's evidence, in its order. Raises Refusal if that gives no one answer."""
    if base.record.masks == other.record.masks:
        return {}
    left = rejudge_against(session, other.record, base.record).left
    dossier = session.writer.dossier(other.record.subject)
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
