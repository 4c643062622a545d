"""May this result be relied on? Every command that says yes or no to that asks `answer`.

It is yes only if a row is certified and meets today's policy, its outcome was not seen to follow
the clock, the host or the user, its traced runs were fresh, it fits the asker's files and
toolchain, and nothing pending could overturn it.
"""

import os
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Reason, ReasonKind, Refusal, Rule
from ledgerd.base.text import count, listed, short
from ledgerd.formats.sets import SETS
from ledgerd.ledger import Paths
from ledgerd.project import params
from ledgerd.queries import instruments, overlooked, twins
from ledgerd.queries.changes import between
from ledgerd.queries.claims import RowStatus, rows_of, unmeetable, waiting_of
from ledgerd.queries.subjects import objections
from ledgerd.queries.today import Staleness, Today
from ledgerd.queries.view import View
from ledgerd.records import ids
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import ABSENT, MaskSet, Row, Run, as_list, subjects_of
from ledgerd.rules import dissent, standing
from ledgerd.rules.dissent import Objections, Verdict
from ledgerd.rules.rows import check_substance
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier
from ledgerd.rules.toolchains import conflicts
from ledgerd.runner import freshness
from ledgerd.runner.captures import Capture

_NEVER_STEADY = ("clock", "hostname", "user")
"""The factors that nobody who repeats a run can hold still."""

_OF_THE_SOURCE = (Why.SHADOWED, Why.UNLISTED)

_CURES = {
    Verdict.DIFFERS: "cure the difference at its source, or mask it if it is not state "
    "(an admin can excuse a run with a known fault: `{set_aside}`)",
    Verdict.FAILED: "mend what failed; if that leaves the subject as it is, `{set_aside}`",
    Verdict.UNJUDGED: "run `{rejudge}` where the outputs are kept, or else `{set_aside}`",
}
KIND_OF_STANDING = {
    Standing.CONTESTED: ReasonKind.DISSENT,
    Standing.UNRESOLVED: ReasonKind.UNJUDGED,
    Standing.UNSUPPORTED: ReasonKind.UNSUPPORTED,
    Standing.WITHDRAWN: ReasonKind.WITHDRAWN,
}
_RULE_OF_KIND = {
    ReasonKind.DISSENT: Rule.DISSENT,
    ReasonKind.UNJUDGED: Rule.DISSENT,
    ReasonKind.ELSEWHERE: Rule.DISSENT,
    ReasonKind.SENSITIVE: Rule.DISSENT,
    ReasonKind.POLICY: Rule.REQUIRED,
}
_UNSURE = (
    ReasonKind.SPOOL,
    ReasonKind.CAPTURE,
    ReasonKind.HUB,
    ReasonKind.NOT_FRESH,
    ReasonKind.UNKNOWN,
)


def code_of(reasons: Sequence[Reason]) -> int:
    """Return 0 for no reasons, 2 if they only leave it open, and otherwise 1."""
    if not reasons:
        return 0
    return 2 if all(one.kind in _UNSURE for one in reasons) else 1


class Unreliable(Refusal):
    """There is a row, or could be one, and the answer is still no."""

    def __init__(self, why_not: Sequence[Reason], runs: Sequence[str] = ()) -> None:
        first, self.why_not = why_not[0], list(why_not)
        rule = _RULE_OF_KIND.get(first.kind, Rule.EVIDENCE)
        super().__init__(rule, first.message, first.next, runs)


class Unsure(Problem):
    """Something leaves the answer open."""

    def __init__(self, why_not: Sequence[Reason]) -> None:
        super().__init__(f"{why_not[0].message}. Next: {why_not[0].next}")
        self.why_not = list(why_not)


def require(why_not: Sequence[Reason], runs: Sequence[str] = ()) -> None:
    """Raise Unreliable, with these runs at fault, or Unsure, unless there is no reason."""
    if why_not:
        raise Unsure(why_not) if code_of(why_not) == 2 else Unreliable(why_not, runs)


def held_up(earlier: Sequence[Reason], message: str, step: str) -> Reason:
    """Return the reason of a step that needs another, which has the reasons `earlier`.

    If those only leave it open, so does this.
    """
    if code_of(earlier) == 2:
        return Reason(earlier[0].kind, message, earlier[0].next)
    return Reason(ReasonKind.UPSTREAM, message, step)


class ProcedureCall(NamedTuple):
    """How a procedure is named on a command line, so that advice can be pasted."""

    paths: Paths
    words: Sequence[str]
    """Its name, and its K=V words."""
    rev: str | None = None
    options: Sequence[str] = ()
    """For the commands that make a claim."""

    def command(self, verb: str, *more: str) -> str:
        options = self.options if verb in ("certify", "outcomes") else ()
        return self.paths.command(verb, *self.words, *options, *more, rev=self.rev)


class Question(Struct, frozen=True, kw_only=True):
    """What the asker's files come to. Only this differs from one command to another."""

    dossiers: list[Dossier]
    """Every subject that they could be."""
    route: str
    has_masks: Callable[[MaskSet], bool]
    call: ProcedureCall
    no_row: Reason | None = None
    """What to say if nothing is known of them."""
    misfits: Callable[[RowStatus], Iterable[Reason]] = lambda _: ()
    """Why a row does not answer for them."""
    fits: Callable[[Run], bool] = lambda _: False
    """Whether a pending run of some other subject is theirs too."""
    trusts: Mapping[str, str] | None = None
    """Their procedure's, if they have one. What it no longer trusts, an older row may not."""

    def is_about(self, record: Row | Run) -> bool:
        return record.route == self.route and self.has_masks(record.mask_set)


class Answer(Struct, frozen=True):
    why_not: list[Reason]
    row: RowStatus | None = None
    """The one to rely on, or else the one that came nearest."""
    rows: Sequence[RowStatus] = ()
    """All that would do, unless something pending overturns them. `row` is the first."""

    @property
    def code(self) -> int:
        return code_of(self.why_not)


def answer(view: View, question: Question, only: str | None = None) -> Answer:
    """Return the row that may be relied on, or why there is none. `only` names the one to try."""
    every = [row for dossier in question.dossiers for row in rows_of(dossier)]
    asked = [row for row in every if question.is_about(row.record) and only in (None, row.id)]
    asked.sort(key=lambda row: (row.id in row.dossier.live_rows, row.record.at), reverse=True)
    for dossier in question.dossiers:
        said = objections(dossier, question.has_masks)
        if said.against:
            row = next((row for row in asked if row.dossier is dossier), None)
            return Answer([dissent_reason(said, row, question.call)], row)
    if not asked:
        lapses = [
            r for one in question.dossiers for r in not_fresh(one, question.trusts, question.call)
        ]
        return Answer(lapses or [_no_row(every, question)])
    faults = {row: _faults(view, row, question) for row in asked}
    unsure = [row for row in asked if code_of(faults[row]) != 1]
    good = [row for row in asked if not faults[row]] or unsure
    if good:
        return Answer(faults[good[0]] + _pending(view, good[0].record, question), good[0], good)
    nearest = next((row for row in asked if row.standing.holds), asked[0])
    return Answer(faults[nearest], nearest)


def of_plan(view: View, today: Today, call: ProcedureCall, offered: str | None = None) -> Answer:
    """Return the answer for the checkout's files, under this host's toolchain.

    Of a row that is being `offered`, it leaves the toolchain out: the row is true where it fits.
    """
    plan = today.plan

    def misfits(row: RowStatus) -> list[Reason]:
        stale = [] if offered else stale_reasons(today.staleness(row.member_of), call)
        agreeing = [row.dossier.runs[key] for key in row.member_of]
        new = overlooked.untracked_sources(plan, agreeing, today.ledger.home.kept)
        return untraceable(today, row, call) or new or stale

    question = Question(
        dossiers=[view.state.dossier(plan.subject_id)],
        route=plan.procedure.route,
        has_masks=lambda mask_set: ids.masks_id(mask_set) == plan.masks_id,
        call=call,
        misfits=misfits,
        trusts=plan.procedure.trusts,
    )
    return answer(view, question, offered)


def of_row(view: View, row: RowStatus, paths: Paths) -> Answer:
    """Return the answer for a row's own files."""
    record, first = row.record, row.evidence[0]
    given = {
        name: [first.sources.get(one, one) for one in as_list(value)]
        for name, value in record.definition.params.items()
    }
    commit = first.source.commit if first.source and first.source.clean else None
    words = [record.procedure, *params.as_words(given)]
    question = Question(
        dossiers=[row.dossier],
        route=record.route,
        has_masks=lambda mask_set: ids.masks_id(mask_set) == record.masks,
        call=ProcedureCall(paths, words, commit and short(commit)),
    )
    found = answer(view, question, row.id)
    successors = answer(view, question).rows if found.code == 1 else ()
    successors = [one for one in successors if one.record.outcome == record.outcome]
    if not successors:
        return found
    step = f"row {short(successors[0].id)} has taken its place, so use that one"
    return Answer([structs.replace(reason, next=step) for reason in found.why_not], row)


def dissent_reason(said: Objections, row: RowStatus | None, call: ProcedureCall) -> Reason:
    """Return the reason that these objections give, against the row if there is one."""
    if said.dissent:
        kind, what = ReasonKind.DISSENT, "it has dissent"
    elif said.unjudged:
        kind, what = ReasonKind.UNJUDGED, "not all of its runs are judged"
    else:
        kind, what = ReasonKind.ELSEWHERE, "one run under another toolchain leaves it open"
    show = call.paths.command("show", short(said.against[0]))
    steps = f"`{show}` says why; {against_dissent(call, said, said.against)}"
    if row and row.standing.in_doubt:
        what = f"row {short(row.id)} is {row.standing}"
    else:  # New masks may be the cure already, and only this judges the runs under them.
        steps += f"; then run `{call.command('certify')}`"
    return Reason(kind, f"{what}: {said.described(2)}", steps)


def against_dissent(call: ProcedureCall, said: Objections, keys: Sequence[str]) -> str:
    """Return what to do about the runs with these IDs, which do not agree."""
    blind = blind_runs(said)
    if blind:
        set_aside = call.paths.command(
            "set-aside", *map(short, blind), "--why", "an older toolchain"
        )
        cause = f"run {short(blind[0])} does not note what has changed in the toolchain"
        return f"{cause}. If it was made before that change, an admin can say so: `{set_aside}`"
    steps = []
    for verdict, cure in _CURES.items():
        runs = [short(k) for k in keys if said.verdicts[k] is verdict and k not in said.alone]
        if runs:
            set_aside = call.paths.command("set-aside", *runs, "--why", "the cause")
            steps.append(cure.format(set_aside=set_aside, rejudge=call.command("rejudge")))
    for key in [key for key in keys if key in said.alone][:1]:
        again = call.command("run")
        if said.dossier.runs[key].definition.steps:
            again = f"{call.command('begin')} --watch DIR --process NAME"
        set_aside = call.paths.command("set-aside", short(key), "--why", "the cause")
        where = f"{said.dossier.runs[key].signer}'s host, under that run's toolchain"
        steps.append(f"run `{again}` on {where}; if that is gone, `{set_aside}`")
    return "; ".join(steps)


def blind_runs(said: Objections) -> list[str]:
    """Return the runs that lack the names which would excuse all dissent, and any left alone."""
    dossier = said.dossier
    counted = [key for key in said.verdicts if key not in dossier.aside]
    sides = [
        {frozenset(said.toolchain_of(key).items()) for key in keys}
        for keys in (said.member_of, (*said.dissent, *said.elsewhere, *said.alone))
    ]
    names = {name for a in sides[0] for b in sides[1] for name in conflicts(dict(a), dict(b))}
    blind = [key for key in counted if names and names.isdisjoint(said.toolchain_of(key))]
    if not (blind and said.dissent):
        return []
    rest = said.without(blind)
    return [] if rest.dissent else blind + rest.alone


def _no_row(others: list[RowStatus], question: Question) -> Reason:
    certify = f"`{question.call.command('certify')}`"
    for one in (one for dossier in question.dossiers for one in waiting_of(dossier)):
        if one.needs and question.is_about(one.record):
            message = f"its runs agree, and wait for {count(one.needs, 'more signer')}"
            return Reason(ReasonKind.NO_ROW, message, _cosign(question.call, one.id))
    live = [row for row in others if row.id in row.dossier.live_rows]
    if live:
        message = f"row {short(live[-1].id)} has other masks or another route"
        masks = live[-1].record.mask_set
        newest = structs.replace(masks, decoders=SETS[-1].versions)
        if (
            masks.decoders
            and live[-1].record.route == question.route
            and question.has_masks(newest)
        ):
            message = f"row {short(live[-1].id)} rests on a decoder that has since been mended"
        return Reason(ReasonKind.NO_ROW, message, certify)
    return question.no_row or Reason(ReasonKind.NO_ROW, "it has no row", certify)


def _cosign(call: ProcedureCall, run: str) -> str:
    cosign = call.paths.command("cosign", short(run))
    return f"`{cosign}`, on another signer's host, between two syncs"


def _faults(view: View, row: RowStatus, question: Question) -> list[Reason]:
    """Return what is wrong with a row whose subject as a whole has no dissent."""
    call = question.call
    if row.standing.holds:
        lapses = not_fresh(row.dossier, question.trusts, call)
        lapses = lapses or not_fresh(row.dossier, row.record.trusts, call, question.trusts)
        own = [*_shortfalls(row, call), *_sensitivity(row, call), *question.misfits(row), *lapses]
        return [
            *own,
            *(_twin_reason(said, row, call) for said in twins.dissenting(row, view.git)[:1]),
        ]
    step = f"`{call.command('certify')}` makes another"
    return [Reason(KIND_OF_STANDING[row.standing], f"row {short(row.id)} is {row.standing}", step)]


def _twin_reason(said: Objections, row: RowStatus, call: ProcedureCall) -> Reason:
    changed = between(said.dossier.first_run.definition, row.record.definition)
    message = (
        f"subject {short(said.dossier.subject)} has dissent: {said.described(2)}. It differs from "
        f"this one only in files that no trace touched ({listed([c.label for c in changed], 3)})"
    )
    show = call.paths.command("show", short(said.dissent[0]))
    step = f"`{show}` says why; {against_dissent(call, said, said.dissent)}"
    return Reason(ReasonKind.DISSENT, message, f"{step}; then run `{call.command('certify')}`")


def _shortfalls(row: RowStatus, call: ProcedureCall) -> Iterator[Reason]:
    """Yield each way in which a row falls short of today's policy. Its standing shows none."""
    dossier, record, certify = row.dossier, row.record, f"`{call.command('certify')}`"
    policy, name = dossier.state.policy, f"row {short(row.id)}"
    lacking: list[str] = [*standing.unmet_requirements(dossier, record)]
    if lacking:
        barred = unmeetable(policy, record.definition, record.mask_set, row.evidence)
        step = _after_an_edit(barred.advice, call) if barred else certify
        message = f"{name} was made before the policy required {listed(lacking)}"
        yield Reason(ReasonKind.POLICY, message, step)
    able = standing.supporters(dossier, record.route, record.masks)
    processes, signers = standing.strength(
        dossier, (key for key in able if key in row.member_of), masks=record.masks
    )
    if processes < policy.min_processes or signers < policy.min_signers:
        has = f"{count(processes, 'process')} and {count(signers, 'signer')}"
        needs = f"today's policy needs {policy.min_processes} and {policy.min_signers}"
        step = _cosign(call, record.evidence[0]) if signers < policy.min_signers else certify
        yield Reason(ReasonKind.POLICY, f"{name} has {has}, and {needs}", step)
    try:
        for run in row.evidence:
            check_substance(run.outputs, policy.max_masked_percent, "its runs")
    except Refusal as refusal:
        message = f"{name} is short of today's policy: {refusal.message}"
        yield Reason(ReasonKind.POLICY, message, _after_an_edit(refusal.advice, call))


def _after_an_edit(edit: str, call: ProcedureCall) -> str:
    """Return a `certify` of the checkout to follow the edit, since no commit has that yet."""
    return f"`{call._replace(rev=None).command('certify')}`, once you {edit}"


def _sensitivity(row: RowStatus, call: ProcedureCall) -> Iterator[Reason]:
    sensitive = instruments.variation(row.dossier, instruments.verdicts_here(row)).sensitive_to
    factors = [factor for factor in sensitive if factor in _NEVER_STEADY]
    if factors:
        locate = call.command("check", "--locate", *(f"--factor={name}" for name in factors))
        message = f"recorded runs show that its outcome changes with {listed(factors)}"
        certify = _after_an_edit("cure it or mask it", call)
        step = f"`{locate}` says where it reads that. Then {certify}"
        yield Reason(ReasonKind.SENSITIVE, message, step)


def stale_reasons(staleness: Staleness, call: ProcedureCall) -> list[Reason]:
    """Return why a row does not answer for this host as it is today."""
    again = call.command("certify", "--again")
    if staleness.doubt:
        step = f"bring that folder back, or run `{again}`, which traces it anew"
        return [Reason(ReasonKind.UNKNOWN, staleness.doubt, step)]
    if not staleness.changed:
        return []
    certify = call.command("certify")
    if staleness.failure:
        message = f"the row stands, but it fails here ({staleness.failure}), with {staleness}"
        step = f"put those back as they were, or mend what failed, and run `{certify}`"
        return [Reason(ReasonKind.STALE, message, step)]
    step = f"`{certify}` shows whether the result has changed"
    if staleness.is_risky:
        declare = "put what changed in `inputs`, which starts a new subject"
        step = f"{declare}, or run `{again}`, which tests the row against it"
    return [Reason(ReasonKind.STALE, f"it is stale, since it ran: {staleness}", step)]


def untraceable(today: Today, said: Objections, call: ProcedureCall) -> list[Reason]:
    """Return why the controls may not have run the user's own command, as a trace has shown."""
    dossier = today.dossier
    runs = ((key, run) for key, run in dossier.runs.items() if key not in dossier.aside)
    traced = [key for key, run in runs if run.trace and today.is_here(run)]
    is_borne_out = standing.has_control(dossier, said.member_of) and today.traces(said.member_of)
    if not (traced and today.plan.procedure.is_traced) or is_borne_out:
        return []
    key, certify = traced[-1], call.command("certify")
    run, show = dossier.runs[key], call.paths.command("show", short(key))
    if why_ended(run) in _OF_THE_SOURCE:
        step = f"`{show}` has the cure. Then run `{certify}`"
        return [Reason(ReasonKind.UNKNOWN, f"its traced run is void: {run.cause}", step)]
    if run.end == "void" or not (run.trace and run.trace.given):
        return []
    message = f"traced run {short(key)} had all the files that Git tracks, and ends otherwise "
    message += "than the runs that had only the inputs"
    paths = run.trace.source_paths.items()
    seen = sorted(
        {os.path.dirname(name) if state == ABSENT else name for name, state in paths} - {""}
    )
    among = f" (among {listed(seen)})" if seen else ""
    step = f"put what it lists or looks for{among} in `inputs`, and run `{certify}`. "
    step += "If the command cannot work under a tracer, add `trace = false`"
    return [Reason(ReasonKind.UNTRACED, message, step)]


def not_fresh(
    dossier: Dossier,
    trusts: Mapping[str, str] | None,
    call: ProcedureCall,
    declared: Mapping[str, str] | None = None,
) -> list[Reason]:
    """Return how a subject's runs were not fresh. A new row would trust `declared`."""
    if trusts is None:
        return []
    # A run that was cut short had no chance to clean up. What it left is noticed if it is read.
    counted = (
        (k, run) for k, run in dossier.runs.items() if run.outcome and k not in dossier.aside
    )
    runs = {key: run for key, run in counted if freshness.of_run(run, trusts)}
    lapses = freshness.of_runs([*runs.values()], trusts)
    if declared is not None:
        step = f"`{call.command('certify')}` makes a row with the procedure's `trusts`"
        return [structs.replace(one.reason, next=step) for one in lapses]
    set_aside = call.paths.command("set-aside", *map(short, runs), "--why", "the cause")
    also = f" (if that changes neither the subject nor `trusts`, also run `{set_aside}`)"
    return [one._replace(advice=one.advice + also).reason for one in lapses]


def _pending(view: View, row: Row, question: Question) -> list[Reason]:
    # A pinned row also rests on the subjects of its natural run and of its control.
    subjects = subjects_of(row) | {dossier.subject for dossier in question.dossiers}
    runs = (one.item for one in view.pending if isinstance(one.item, Run))
    subjects.update(run.subject for run in runs if question.fits(run))
    return doubts(view, subjects, row.masks, row.cited)


def doubts(
    view: View, subjects: Container[str], masks: str, outcomes: Collection[str | None]
) -> list[Reason]:
    """Return a reason for each place where something could still contradict these outcomes."""
    found: dict[ReasonKind, Reason] = {}
    for reason, subject, item in view.pending:
        if subject and subject not in subjects:
            continue
        if isinstance(item, Capture):
            is_harmless = not item.has_outputs()
        else:
            is_harmless = isinstance(item, Run) and dissent.agrees(
                view.state.dossier(item.subject), item, masks, outcomes
            )
        if not is_harmless:
            found.setdefault(reason.kind, reason)
    return list(found.values())
