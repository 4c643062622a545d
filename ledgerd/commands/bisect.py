"""`bisect`: finds the first commit that changes a result, or that stops repeating.

It keeps no state of its own. Every run is in the ledger, so asking again goes on where it stopped.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import click
from msgspec import Struct, structs

from ledgerd.actions.attempt import Attempted, Certified, Refused
from ledgerd.actions.certify import certify_plan
from ledgerd.actions.evidence import today_of
from ledgerd.actions.finding import conclude
from ledgerd.actions.rejudge import rejudge_for_plan
from ledgerd.actions.runs import Request
from ledgerd.actions.sweep import across_commits
from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import clip, count, listed, short
from ledgerd.commands import options
from ledgerd.explain.groups import Group
from ledgerd.formats.sets import SETS
from ledgerd.ledger import LocalLedger
from ledgerd.project import params, project
from ledgerd.project.ancestry import Span
from ledgerd.project.procedure import Judging, Procedure
from ledgerd.project.source_repo import SourceCommit, SourceRepo
from ledgerd.queries.changes import between
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.contrast import explain, hold_against
from ledgerd.queries.planner import Planner
from ledgerd.queries.today import Today
from ledgerd.records.model import Run
from ledgerd.render.differences import GroupInfo, group_infos, group_lines
from ledgerd.render.lines import Line, green, red, yellow
from ledgerd.render.result import Result
from ledgerd.render.rows import strength_of
from ledgerd.render.runs import trouble_lines
from ledgerd.rules import findings, standing
from ledgerd.rules.dissent import counted_runs
from ledgerd.runner.execute import DEFAULT_GAP, Unjudged
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import Kept

CommitVerdict = Literal["same", "differs", "noisy", "skipped"]


class TriedInfo(Struct):
    commit: str
    verdict: CommitVerdict
    cause: str | None
    subject: str | None
    row: str | None
    new_runs: int


class Bisection(Result, kw_only=True):
    """The result of `bisect`. It is true if one commit was found."""

    commit: str | None
    title: str | None
    before: str | None
    candidates: Sequence[str]
    groups: list[GroupInfo]
    skipped: list[str]
    tried: list[TriedInfo]
    finding: str | None


class _Tried(Struct, frozen=True):
    """What a procedure does at one commit."""

    commit: SourceCommit
    verdict: CommitVerdict
    cause: str = ""
    run: Run | None = None
    """One that gave its commonest outcome."""
    processes: int = 0
    """How many agree, if it repeats."""
    groups: list[Group] = []
    """Where its own runs differ."""
    attempt: Attempted | None = None

    @property
    def row(self) -> RowStatus | None:
        return self.attempt.row if isinstance(self.attempt, Certified) else None

    @property
    def info(self) -> TriedInfo:
        subject, row = self.run.subject if self.run else None, self.row.id if self.row else None
        made = self.attempt.made.runs if self.attempt else []
        return TriedInfo(self.commit.id, self.verdict, self.cause or None, subject, row, len(made))


class _End(NamedTuple):
    how: Literal["found", "same", "ambiguous", "noisy", "unusable"]
    last: _Tried
    """The commit that was found, or the one that the search could not get past."""
    before: _Tried | None = None
    candidates: Sequence[str] = ()


@click.argument("procedure", shell_complete=options.procedures)
@options.words("rest", "GOOD BAD [NAME=VALUE]...")
@options.flag("--repeats", "Find the first commit that does not repeat.")
@options.number(2, "Processes wanted at each commit. Default: the policy's, 2.")
@options.gap_option(DEFAULT_GAP)
@options.fact_option
def command(procedure: str, rest: tuple[str, ...], repeats: bool, **given: Any) -> Result:
    """Find the first commit that changes the result, or that stops repeating.

    Each commit is certified before it is compared, and your checkout is left alone. If you stop it,
    the same command goes on from there. Exits 1 if GOOD and BAD are alike.

    Example: ledgerd bisect build v1.2 HEAD
    """
    ends = [word for word in rest if "=" not in word]
    if len(ends) != 2:
        raise click.UsageError("name two commits: a good one, and a later one that is bad.")
    request = Request([procedure, *(word for word in rest if "=" in word)], **given)
    return bisect(options.planner(runs_shown=False), request, ends[0], ends[1], repeats)


def bisect(planner: Planner, request: Request, good: str, bad: str, repeats: bool) -> Bisection:
    """Search between two commits. Raise Problem unless `good` is an ancestor of `bad`."""
    ledger, repository = planner.ledger, project.repository_of(planner.project.config)
    ends = [repository.commit(name) for name in (good, bad)]
    base = repository.ask("merge-base", ends[0].id, ends[1].id)
    if base != ends[0].id or base == ends[1].id:
        cure = "swap them" if base == ends[1].id else f"they part after {(base or 'nothing')[:12]}"
        cause = f"{good} must be an ancestor of {bad}"
        raise Problem(f"{cause}: {'they are one commit' if ends[0].id == ends[1].id else cure}")
    ledger.require_newest_format()
    ledger.writer.require_role("certify")
    judges = []
    for commit in ends:
        with planner.at(commit) as there:
            judges.append(there.project.procedure(request.words[0]))
            given = there.pipeline.own(judges[-1], params.parse(request.words[1:]))
    params.bind(judges[-1], given)  # A slip in the words is no commit's fault.
    search = _Search(planner, repository, request, [one.judging for one in judges], repeats)
    end = search.between(ends[0].id, ends[1].id)
    groups, finding = (end.last.groups, None) if repeats else _explained(ledger, end)
    tried = [one.info for one in search.tried.values()]
    passed_over = ("skipped",) if repeats or end.how == "noisy" else ("skipped", "noisy")
    skipped = [one.commit for one in tried if one.verdict in passed_over]
    facts = [f"--fact={fact}" for fact in request.facts]
    find_noise = ledger.command("bisect", *request.words, good, bad, "--repeats", *facts)
    lines = list(_verdict_lines(end, repeats, find_noise))
    if finding:
        lines.append(f"  finding {short(finding)}")
    new_runs = sum(one.new_runs for one in tried)
    cost = f"  tried {count(len(tried), 'commit')}, with {count(new_runs, 'new run')}"
    lines.append(f"{cost}; skipped {listed([*map(short, skipped)])}" if skipped else cost)
    return Bisection(
        code={"found": 0, "same": 1}.get(end.how, 2),
        lines=[*lines, *group_lines(groups, is_noise=not end.last.row)],
        commit=end.last.commit.id if end.how == "found" else None,
        title=end.last.commit.title if end.how == "found" else None,
        before=end.before.commit.id if end.before else None,
        candidates=end.candidates,
        groups=group_infos(groups),
        skipped=skipped,
        tried=tried,
        finding=finding,
    )


class _Search(Struct):
    planner: Planner
    repository: SourceRepo
    request: Request
    judges: list[Judging]
    """Every commit is judged under the masks of these, so that its digests can be compared."""
    repeats: bool
    tried: dict[str, _Tried] = {}

    def between(self, start: str, stop: str) -> _End:
        """Return how the search ends between a good commit and a bad one."""
        good = self._judge(start, None)
        if good.verdict != "same":
            return _End("unusable", good)
        bad = self._judge(stop, good)
        if bad.verdict == "skipped":
            return _End("unusable", bad)
        if bad.verdict == "same":
            return _End("same", bad, good)
        span, skipped, before = Span(self.repository, start, stop), set[str](), good
        while oid := span.middle(skipped):
            middle = self._judge(oid, good, len(span.suspects))
            # Noise hides a change. It bounds the search only until a change has been seen.
            if middle.verdict == "differs" or middle.verdict == bad.verdict == "noisy":
                bad = middle
                span.blame(oid)
            elif middle.verdict == "same":
                before = middle
                span.clear(oid)
            else:
                skipped.add(oid)
        if bad.verdict == "noisy" and not self.repeats:
            return _End("noisy", bad, before, span.suspects)
        if len(span.suspects) > 1:
            return _End("ambiguous", bad, before, span.suspects)
        parents = span.parents[bad.commit.id]
        known = (self.tried[oid] for oid in parents if oid in self.tried)
        before = next((one for one in known if one.verdict == "same"), before)
        # A branch that began before the good commit is held against its own beginning.
        for tip in (oid for oid in parents if oid not in span.parents and oid != start):
            base = self.repository.ask("merge-base", before.commit.id, tip)
            inner = self.between(base, tip) if base and base != tip else None
            if inner and inner.how in ("found", "ambiguous"):
                return inner
        return _End("found", bad, before, span.suspects)

    def _judge(self, oid: str, good: _Tried | None, left: int = 0) -> _Tried:
        """Return how a commit compares with the good one, among `left` suspects, and say so."""
        one = self.tried.get(oid) or self._try_commit(SourceCommit(self.repository, oid))
        is_compared = good and not self.repeats
        if one.processes:
            one = structs.replace(one, verdict="same", cause="")
            if good and is_compared:
                one = _held_against(good, one, self.planner.ledger.kept)
        if oid not in self.tried:
            said = {
                "same": "the same result" if is_compared else "repeats",
                "differs": "another result",
                "noisy": "does not repeat",
                "skipped": f"skipped: {clip(one.cause, 200)}",
            }[one.verdict]
            cost = count(one.info.new_runs, "new run")
            if left:
                cost += f"; {left} commits, about {count((left - 1).bit_length(), 'step')}"
            self.planner.ledger.progress.step(f"{one.commit} {one.commit.title}: {said} ({cost})")
        self.tried[oid] = one
        return one

    def _try_commit(self, commit: SourceCommit) -> _Tried:
        """Return what the procedure does there, from the ledger or else from new runs."""
        (name, *words), ledger = self.request.words, self.planner.ledger
        working = ledger.progress.working(f"trying {commit} {commit.title}")
        with working, self.planner.at(commit) as there:
            try:
                procedure = _under_masks(there.project.procedure(name), self.judges)
                work = partial(_try, ledger, commit, self.request)
                return across_commits(there, procedure, words, self.request, work)
            except Unjudged:
                raise
            except Problem as error:
                return _Tried(commit, "skipped", str(error))


def _under_masks(procedure: Procedure, judges: Sequence[Judging]) -> Procedure:
    own = procedure.judging
    masks = {key: mask for one in judges for key, mask in one.masks.items()}
    reasons = {key: why for key, why in own.reasons.items() if key not in own.masks}
    reasons |= {key: why for one in judges for key, why in one.reasons.items() if key in masks}
    decode = {key: how for one in judges for key, how in one.decode.items()}
    return procedure.with_judging(masks=masks, reasons=reasons, decode=decode).read_with(SETS[-1])


def _try(ledger: LocalLedger, commit: SourceCommit, request: Request, plan: Plan) -> _Tried:
    rejudge_for_plan(ledger, plan)
    known = _trouble(today_of(ledger, plan), commit)
    if known:
        return known
    done = certify_plan(ledger, plan, request)
    if done.made.was_stopped:
        raise KeyboardInterrupt
    today = today_of(ledger, done.made.plan)
    dossier, agreeing = today.dossier, today.commonest[1]
    processes = standing.strength(dossier, agreeing)[0]
    target = request.number or dossier.state.policy.min_processes
    # A row may wait for another signer, and its runs still tell.
    is_waiting = isinstance(done, Refused) and done.refusal.rule is Rule.PROCESSES
    if isinstance(done, Certified) or (is_waiting and processes >= max(target, 2)):
        return _Tried(commit, "same", "", today.judged(agreeing[0]), processes, attempt=done)
    found = _trouble(today, commit) or _Tried(commit, "skipped", done.why_not[0].message)
    return structs.replace(found, attempt=done)


def _trouble(today: Today, commit: SourceCommit) -> _Tried | None:
    """Return how the runs of today's toolchain fail or disagree, or None if they do not."""
    dossier, said = today.dossier, today.objections
    here = [run for run in counted_runs(dossier).values() if today.is_here(run)]
    if said.member_of and said.dissent and any(run.outcome for run in here):
        first, masks = today.judged(today.commonest[1][0]), today.plan.mask_set
        groups = explain(first, said.differing, masks, today.ledger.kept, dossier)
        return _Tried(commit, "noisy", said.described(1, said.dissent[:1]), first, groups=groups)
    failed = next((run for run in here if run.end == "failed"), None)
    if failed and any(run.outcome and today.is_here(run) for run in dossier.runs.values()):
        return _Tried(commit, "noisy", f"it fails at times: {failed.cause}")
    return _Tried(commit, "skipped", f"it fails: {failed.cause}") if failed else None


def _held_against(good: _Tried, one: _Tried, kept: Kept) -> _Tried:
    assert good.run and one.run
    if not findings.judges_alike(good.run.mask_set, one.run.mask_set):
        cause = "its `decode` command is another, so its digests cannot be compared"
        return structs.replace(one, verdict="skipped", cause=cause)
    found = hold_against(good.run, one.row.evidence if one.row else [one.run], kept)
    if found.doubt:
        cure = "" if found.agrees is None else ". Use one definition, with --config"
        return structs.replace(one, verdict="skipped", cause=found.doubt + cure)
    return structs.replace(one, verdict="same" if found.agrees else "differs")


def _explained(ledger: LocalLedger, end: _End) -> tuple[list[Group], str | None]:
    """Return how the result changed, and the finding that records it, if one can."""
    how, last, before, _ = end
    if not (how in ("found", "ambiguous") and before and before.run and last.run):
        return last.groups, None
    old, new = before.attempt, last.attempt
    if how == "found" and isinstance(old, Certified) and isinstance(new, Certified):
        with suppress(Refusal):  # The commit is found all the same.
            found = conclude(ledger, old, new)
            return found.groups, found.finding.id
    return explain(before.run, [last.run], before.run.mask_set, ledger.kept), None


def _verdict_lines(end: _End, repeats: bool, find_noise: str) -> Iterator[Line]:
    how, last, before, candidates = end
    named = f"{last.commit} {last.commit.title}"
    what = "does not repeat" if repeats else "changes the result"
    if not before:
        is_noisy = last.verdict == "noisy"
        cause = f"does not repeat ({last.cause})" if is_noisy else f"cannot be used: {last.cause}"
        yield red(f"cannot tell: {last.commit} {cause}")
        if last.attempt:
            made = last.attempt.made
            yield from trouble_lines(made.plan, made.controls or made.traces)
        yield "next: name another commit, or give a procedure that suits both with --config FILE"
    elif how == "same":
        said = "repeats" if repeats else f"gives the same result as {before.commit}"
        yield yellow(f"nothing to find: {last.commit} {said}")
        if repeats and last.row:
            yield f"  {strength_of(last.row)}; -n asks for more"
    elif how == "noisy":
        unchanged = f"no change is seen up to {before.commit}"
        yield red(f"cannot tell: {unchanged}, and {named} does not repeat")
        yield f"next: `{find_noise}` finds where that began. Cure or mask it, and ask again"
    elif how == "ambiguous":
        yield yellow(f"one of {len(candidates)} commits is the first that {what}")
        yield f"  {listed([*map(short, candidates)], 20)}"
        yield f"  all but the last, {named}, were skipped"
    else:
        yield green(f"the first commit that {what}: {named}")
        yield from _found_lines(before, last, before.row if repeats else last.row)


def _found_lines(before: _Tried, last: _Tried, weakest: RowStatus | None) -> Iterator[Line]:
    for word, one in (("before", before), ("there ", last)):
        said = f"{one.processes} processes agree" if one.processes else one.cause
        row = f"row {short(one.row.id)}  " if one.row else ""
        yield f"  {word}  {one.commit}  {row}{said}"
    if before.run and last.run:
        changes = between(before.run.definition, last.run.definition)
        yield f"  changed: {listed([*map(str, changes)])}"
    if weakest:
        yield f"  {strength_of(weakest)}; -n asks for more"
