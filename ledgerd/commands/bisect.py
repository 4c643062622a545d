"""Finds the first commit that changes a result, or that stops repeating.

It keeps no state of its own. Every run is in the ledger, so asking again goes on where it stopped.

MEND_ What a procedure does at one commit, from the ledger if that knows, and else from new runs.

MEND_ The answer of `bisect`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

import click
from msgspec import Struct, structs

from ledgerd.actions import across_commits, evidence, tracing
from ledgerd.actions.certify import Certification, certify_plan
from ledgerd.actions.evidence import Request
from ledgerd.actions.rejudge import rejudge_for_plan
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, Rule
from ledgerd.base.text import clip, count, listed, short
from ledgerd.commands import compare, options
from ledgerd.explain.groups import Group
from ledgerd.formats.sets import SETS
from ledgerd.ledger import LocalLedger
from ledgerd.project import at_commit, params
from ledgerd.project.ancestry import Span
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import SourceCommit, SourceRepo
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.contrast import explain, recompute
from ledgerd.records.model import Run
from ledgerd.render import differences, rows, runs
from ledgerd.render.lines import Line, green, red, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.rules import findings, standing
from ledgerd.rules.dissent import Objections, counted_runs
from ledgerd.rules.state import Dossier
from ledgerd.runner import readiness
from ledgerd.runner.execute import DEFAULT_GAP, Unjudged
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import NotKept


class Trial(Struct):
    commit: SourceCommit
    state: Literal["repeats", "noisy", "unusable"]
    cause: str = ""
    run: Run | None = None
    """One that gave its commonest outcome."""
    processes: int = 0
    groups: list[Group] = []
    """Where its own runs differ."""
    certification: Certification | None = None

    @property
    def row(self) -> RowStatus | None:
        return self.certification.row if self.certification else None

    @property
    def new_runs(self) -> int:
        done = self.certification
        return len(done.new_runs) + len(done.traces) if done else 0


def try_commit(
    session: Session,
    commit: SourceCommit,
    request: Request,
    judges: Sequence[Procedure],
) -> Trial:
    """It is judged under the masks of the `judges`, so that its digests can be compared."""
    name, *words = request.words
    with session.at(commit) as there:
        try:
            procedure = _under_masks(there.procedure(name), judges).read_with(SETS[-1])
            with across_commits.planned(there, procedure, words, request) as plan:
                return _try(there, commit, plan, request)
        except Unjudged:
            raise
        except Problem as error:
            return Trial(commit, "unusable", str(error))


def _under_masks(procedure: Procedure, judges: Sequence[Procedure]) -> Procedure:
    masks = {key: mask for one in judges for key, mask in one.judging.masks.items()}
    reasons = procedure.judging.reasons | {
        k: v for one in judges for k, v in one.judging.reasons.items() if k in masks
    }
    reasons = {k: v for k, v in reasons.items() if k in masks or k not in procedure.judging.masks}
    decode = {key: how for one in judges for key, how in one.judging.decode.items()}
    return procedure.with_judging(masks=masks, reasons=reasons, decode=decode)


def _try(session: Session, commit: SourceCommit, plan: Plan, request: Request) -> Trial:
    rejudge_for_plan(session, plan)
    dossier = session.writer.dossier(plan.subject_id)
    if known := _trouble(session, commit, plan, dossier):
        return known
    target = request.number or dossier.state.policy.min_processes
    if not evidence.missing(dossier, plan, request, target, session.writer.name):
        traced = [key for key, run in dossier.runs.items() if run.trace and run.outcome]
        is_enough = tracing.fitting_traces(dossier, plan, traced) or not plan.procedure.reaches_root
        request = structs.replace(request, no_run=bool(is_enough))
    done = certify_plan(session, plan, request)
    if done.was_stopped:
        raise KeyboardInterrupt
    dossier = session.writer.dossier(plan.subject_id)
    agreeing = evidence.commonest(dossier, plan)
    processes = standing.strength(dossier, agreeing)[0]
    # A row may wait for another signer, and its runs still tell.
    is_waiting = (
        done.refusal and done.refusal.rule is Rule.PROCESSES and processes >= max(target, 2)
    )
    if done.row or is_waiting:
        found = Trial(commit, "repeats", "", dossier.runs[agreeing[0]], processes)
    else:
        last = [result.run.cause for result in (*done.traces, *done.new_runs)][-1:]
        cause = done.refusal.message if done.refusal else f"its run is void: {last[0]}"
        found = _trouble(session, commit, plan, dossier) or Trial(commit, "unusable", cause)
    return structs.replace(found, certification=done)


def _trouble(
    ledger: LocalLedger, commit: SourceCommit, plan: Plan, dossier: Dossier
) -> Trial | None:
    """More runs could not undo either."""
    agreeing, counted = evidence.commonest(dossier, plan), counted_runs(dossier)
    if not agreeing:
        failed = [run for run in counted.values() if run.end == "failed"]
        if failed and any(run.outcome for run in dossier.runs.values()):
            return Trial(commit, "noisy", f"it fails at times: {failed[0].cause}")
        return Trial(commit, "unusable", f"it fails: {failed[0].cause}") if failed else None
    first = dossier.runs[agreeing[0]]
    said = Objections(dossier, plan.masks_id, [first.outcome or ""])
    if not said.dissent:
        return None
    groups = explain(first, said.differing, plan.mask_set, ledger.kept, dossier)
    return Trial(commit, "noisy", said.described(1, said.dissent[:1]), first, groups=groups)


Verdict = Literal["same", "differs", "noisy", "skipped"]
Ending = Literal["found", "same", "ambiguous", "noisy", "unusable"]


class Bisection(Struct):
    ending: Ending
    last: Trial
    """The commit that was found, or the one that the search could not get past."""
    before: Trial | None = None
    candidates: list[str] = []
    groups: list[Group] = []
    finding: str | None = None
    tried: dict[str, tuple[Verdict, Trial]] = {}


def bisect(session: Session, request: Request, good: str, bad: str, repeats: bool) -> Bisection:
    repository = at_commit.repository_of(session.paths.config)
    ends = [repository.commit(name) for name in (good, bad)]
    if (base := _fork_point(repository, *ends)) != ends[0].id or base == ends[1].id:
        cure = "swap them" if base == ends[1].id else f"they part after {(base or 'nothing')[:12]}"
        cause = f"{good} must be an ancestor of {bad}"
        raise Problem(f"{cause}: {'they are one commit' if ends[0].id == ends[1].id else cure}")
    session.require_newest_format()
    session.writer.require_role("certify")
    judges = []
    for commit in ends:
        with session.at(commit) as there:
            judges.append(there.procedure(request.words[0]))
            given = there.pipeline.own(judges[-1], params.parse(request.words[1:]))
    params.bind(judges[-1], given)  # A slip in the words is no commit's fault.
    search = _Search(session, repository, request, judges, repeats)
    done = search.between(*map(search.trial, ends))
    if done.ending in ("found", "ambiguous"):
        _explain(session, done, repeats)
    return structs.replace(done, tried=search.tried)


def _fork_point(repository: SourceRepo, a: SourceCommit, b: SourceCommit) -> str | None:
    return repository.ask("merge-base", a.id, b.id)


class _Search(Struct):
    session: Session
    repository: SourceRepo
    request: Request
    judges: list[Procedure]
    repeats: bool
    tried: dict[str, tuple[Verdict, Trial]] = {}

    def trial(self, commit: SourceCommit) -> Trial:
        if commit.id in self.tried:
            return self.tried[commit.id][1]
        with self.session.progress.working(f"trying {commit} {commit.title}"):
            return try_commit(self.session, commit, self.request, self.judges)

    def between(self, good: Trial, bad: Trial) -> Bisection:
        if self._judge(good, good) != "same":
            return Bisection("unusable", good)
        if (verdict := self._judge(good, bad)) == "skipped":
            return Bisection("unusable", bad)
        if verdict == "same":
            return Bisection("same", bad, good)
        span, skipped, before = (
            Span(self.repository, good.commit.id, bad.commit.id),
            set[str](),
            good,
        )
        while oid := span.middle(skipped):
            trial = self.trial(SourceCommit(self.repository, oid))
            verdict = self._judge(good, trial, len(span.suspects))
            # Noise hides a change. It bounds the search only until a change has been seen.
            if verdict == "differs" or (verdict == "noisy" and bad.state == "noisy"):
                span.blame((bad := trial).commit.id)
            elif verdict == "same":
                span.clear((before := trial).commit.id)
            else:
                skipped.add(oid)
        if bad.state == "noisy" and not self.repeats:
            return Bisection("noisy", bad, before, span.suspects)
        if len(span.suspects) > 1:
            return Bisection("ambiguous", bad, before, span.suspects)
        parents = span.parents[bad.commit.id]
        before = next((self.tried[oid][1] for oid in parents if self._is_same(oid)), before)
        outside = [oid for oid in parents if oid not in span.parents and oid != good.commit.id]
        return self._in_branch(before, outside) or Bisection("found", bad, before, span.suspects)

    def _is_same(self, oid: str) -> bool:
        return oid in self.tried and self.tried[oid][0] == "same"

    def _in_branch(self, before: Trial, merged: list[str]) -> Bisection | None:
        """A branch that began before the good commit is held against its own beginning."""
        for tip in (SourceCommit(self.repository, oid) for oid in merged):
            if (base := _fork_point(self.repository, before.commit, tip)) not in (None, tip.id):
                start = self.trial(SourceCommit(self.repository, base or ""))
                if (inner := self.between(start, self.trial(tip))).ending in ("found", "ambiguous"):
                    return inner
        return None

    def _judge(self, good: Trial, trial: Trial, left: int = 0) -> Verdict:
        verdict: Verdict = "skipped" if trial.state == "unusable" else "noisy"
        if trial.state == "repeats":
            verdict = "same" if self.repeats else _held_against(good, trial, self.session)
        words = {
            "same": "repeats" if self.repeats or trial is good else "the same result",
            "differs": "another result",
            "noisy": "does not repeat",
            "skipped": f"skipped: {clip(trial.cause, 200)}",
        }
        if trial.commit.id not in self.tried:
            cost = count(trial.new_runs, "new run")
            cost += f"; {left} commits, about {count((left - 1).bit_length(), 'step')}" * bool(left)
            said = f"{trial.commit} {trial.commit.title}: {words[verdict]} ({cost})"
            self.session.progress.step(said)
        self.tried[trial.commit.id] = verdict, trial
        return verdict


def _held_against(good: Trial, trial: Trial, ledger: LocalLedger) -> Verdict:
    assert good.run and trial.run
    shared, differing = findings.contrast(good.run, trial.run)
    if not findings.judges_alike(good.run.mask_set, trial.run.mask_set):
        trial.cause = "its `decode` command is another, so its digests cannot be compared"
    elif not shared:
        trial.cause = "it has no output with the same name. Use one definition, with --config"
    elif not (differing and good.run.mask_set.tolerances):
        return "differs" if differing else "same"
    else:
        return _within_tolerance(good.run, trial, ledger)
    return "skipped"


def _within_tolerance(good: Run, trial: Trial, ledger: LocalLedger) -> Verdict:
    """Each commit has a reference of its own, so its runs are held against the good one's."""
    assert trial.run
    mask_set, said = structs.replace(good.mask_set, against={}), set()
    for run in trial.row.evidence if trial.row else [trial.run]:
        try:
            outputs = recompute(run, run.outputs, mask_set, ledger.kept).outputs
        except NotKept:
            trial.cause = "its bytes, or those of the good commit's reference, are not kept here"
            return "skipped"
        said.add(
            not outputs or bool(findings.contrast(good, structs.replace(run, outputs=outputs))[1])
        )
    if len(said) > 1:
        trial.cause = "only some of its runs are within tolerance of the good commit"
        return "skipped"
    return "differs" if said.pop() else "same"


def _explain(ledger: LocalLedger, done: Bisection, repeats: bool) -> None:
    before, last = done.before, done.last
    if repeats or not (before and before.run and last.run):
        done.groups = last.groups
    elif before.row and last.row and before.certification and done.ending == "found":
        both = compare.Comparison(before.certification, [], ([], []), last.certification)
        compare.conclude(ledger, both, before.row, last.row)
        done.groups, done.finding = both.groups, both.finding.id if both.finding else None
    else:
        done.groups = explain(before.run, [last.run], before.run.mask_set, ledger.kept)


_CODES = {"found": 0, "same": 1}


class TriedJson(Json):
    commit: str
    verdict: str
    cause: str | None
    subject: str | None
    row: str | None
    new_runs: int


class BisectJson(Json):
    commit: str | None
    title: str | None
    before: str | None
    candidates: list[str]
    groups: list[differences.GroupInfo]
    skipped: list[str]
    tried: list[TriedJson]
    finding: str | None


def bisection_reply(done: Bisection, repeats: bool, again: Callable[..., str]) -> Reply:
    tried = [_tried_json(*pair) for pair in done.tried.values()]
    found = done.last.commit if done.ending == "found" else None
    passed_over = ("skipped",) if repeats or done.ending == "noisy" else ("skipped", "noisy")
    data = BisectJson(
        commit=found.id if found else None,
        title=found.title if found else None,
        before=done.before.commit.id if done.before else None,
        candidates=done.candidates,
        groups=differences.group_infos(done.groups or done.last.groups),
        skipped=[one.commit for one in tried if one.verdict in passed_over],
        tried=tried,
        finding=done.finding,
    )
    lines = [*_verdict_lines(done, repeats, again), _cost(data)]
    lines += differences.group_lines(done.groups or done.last.groups, is_noise=not done.last.row)
    return reply_of(_CODES.get(done.ending, 2), data, lines)


def _tried_json(verdict: str, one: Trial) -> TriedJson:
    subject, row = one.run.subject if one.run else None, one.row.id if one.row else None
    return TriedJson(one.commit.id, verdict, one.cause or None, subject, row, one.new_runs)


def _cost(data: BisectJson) -> str:
    made = count(sum(one.new_runs for one in data.tried), "new run")
    skipped = f"; skipped {listed([*map(short, data.skipped)])}" if data.skipped else ""
    return f"  tried {count(len(data.tried), 'commit')}, with {made}{skipped}"


def _verdict_lines(done: Bisection, repeats: bool, again: Callable[..., str]) -> Iterator[Line]:
    last, before = done.last, done.before
    named, what = f"{last.commit} {last.commit.title}", "changes the result"
    what = "does not repeat" if repeats else what
    if not before:
        is_noisy = last.state == "noisy"
        cause = f"does not repeat ({last.cause})" if is_noisy else f"cannot be used: {last.cause}"
        yield red(f"cannot tell: {last.commit} {cause}")
        if made := last.certification:
            yield from runs.trouble_lines(made.plan, made.new_runs or made.traces)
        yield "next: name another commit, or give a procedure that suits both with --config FILE"
    elif done.ending == "same":
        said = "repeats" if repeats else f"gives the same result as {before.commit}"
        yield yellow(f"nothing to find: {last.commit} {said}")
        if repeats and last.row:
            yield f"  {rows.strength_of(last.row)}; -n asks for more"
    elif done.ending == "noisy":
        yield red(
            f"cannot tell: no change is seen up to {before.commit}, and {named} does not repeat"
        )
        yield f"next: `{again('--repeats')}` finds where that began. Cure or mask it, and ask again"
    elif done.ending == "ambiguous":
        yield yellow(f"one of {len(done.candidates)} commits is the first that {what}")
        yield f"  {listed([*map(short, done.candidates)], 20)}"
        yield f"  all but the last, {named}, were skipped"
    else:
        yield green(f"the first commit that {what}: {named}")
        yield from _found_lines(done, repeats)


def _found_lines(done: Bisection, repeats: bool) -> Iterator[Line]:
    before = done.before
    assert before
    for word, trial in (("before", before), ("there ", done.last)):
        said = f"{trial.processes} processes agree" if trial.state == "repeats" else trial.cause
        row = f"row {short(trial.row.id)}  " if trial.row else ""
        yield f"  {word}  {trial.commit}  {row}{said}"
    if before.run and (run := done.last.run):
        changes = readiness.subject_changes(before.run.definition, run.definition)
        yield f"  changed: {listed([text for _, text in changes])}"
    if weakest := before.row if repeats else done.last.row:
        yield f"  {rows.strength_of(weakest)}; -n asks for more"
    if done.finding:
        yield f"  finding {short(done.finding)}"


@click.argument("procedure", shell_complete=options.procedures)
@options.words("rest", "GOOD BAD [NAME=VALUE]...")
@options.flag("--repeats", "Find the first commit that does not repeat.")
@options.number(2, "Processes wanted at each commit. Default: the policy's, 2.")
@options.gap_option(DEFAULT_GAP)
@options.fact_option
def command(
    procedure: str,
    rest: tuple[str, ...],
    repeats: bool,
    number: int | None,
    gap: float,
    facts: tuple[str, ...],
) -> Reply:
    """Find the first commit that changes the result, or that stops repeating.

    Each commit is certified before it is compared, and your checkout is left alone. If you stop it,
    the same command goes on from there. Exits 1 if GOOD and BAD are alike.

    Example: ledgerd bisect build v1.2 HEAD
    """
    words = [procedure, *(word for word in rest if "=" in word)]
    if len(ends := [word for word in rest if "=" not in word]) != 2:
        raise click.UsageError("name two commits: a good one, and a later one that is bad.")
    session, request = (
        options.session(runs_shown=False),
        Request(words, number, gap=gap, facts=facts),
    )
    done = bisect(session, request, ends[0], ends[1], repeats)
    return bisection_reply(done, repeats, partial(request.command, session, "bisect", *ends))
