"""Finds the first commit that changes a result, or that stops repeating.

It keeps no state of its own. Every run is in the ledger, so asking again goes on where it stopped.
"""

from typing import Literal

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, count
from ledgerd.explain.groups import Group
from ledgerd.project import at_commit, params
from ledgerd.project.ancestry import Span
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import SourceCommit, SourceRepo
from ledgerd.records.model import Run
from ledgerd.rules import findings
from ledgerd.store.kept import NotKept
from ledgerd.workflows.explain import explain
from ledgerd.workflows.rejudge import recompute
from ledgerd.workflows.running import compare
from ledgerd.workflows.running.commit_trial import Trial, try_commit
from ledgerd.workflows.running.evidence import Request
from ledgerd.workflows.session import Session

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
    repository = at_commit.repository_of(session.config)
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


def _held_against(good: Trial, trial: Trial, session: Session) -> Verdict:
    assert good.run and trial.run
    shared, differing = findings.contrast(good.run, trial.run)
    if not findings.judges_alike(good.run.mask_set, trial.run.mask_set):
        trial.cause = "its `decode` command is another, so its digests cannot be compared"
    elif not shared:
        trial.cause = "it has no output with the same name. Use one definition, with --config"
    elif not (differing and good.run.mask_set.tolerances):
        return "differs" if differing else "same"
    else:
        return _within_tolerance(good.run, trial, session)
    return "skipped"


def _within_tolerance(good: Run, trial: Trial, session: Session) -> Verdict:
    """Each commit has a reference of its own, so its runs are held against the good one's."""
    assert trial.run
    mask_set, said = structs.replace(good.mask_set, against={}), set()
    for run in trial.row.evidence if trial.row else [trial.run]:
        try:
            outputs = recompute(run, run.outputs, mask_set, session.kept).outputs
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


def _explain(session: Session, done: Bisection, repeats: bool) -> None:
    before, last = done.before, done.last
    if repeats or not (before and before.run and last.run):
        done.groups = last.groups
    elif before.row and last.row and before.certification and done.ending == "found":
        both = compare.Comparison(before.certification, [], ([], []), last.certification)
        compare.conclude(session, both, before.row, last.row)
        done.groups, done.finding = both.groups, both.finding.id if both.finding else None
    else:
        done.groups = explain(before.run, [last.run], before.run.mask_set, session.kept)
