"""The answer of `bisect`."""

from collections.abc import Callable, Iterator

from ledgerd.base.text import count, listed, short
from ledgerd.report.lines import Line, green, red, yellow
from ledgerd.report.parts import differences, instruments, runs
from ledgerd.report.reply import Json, Reply
from ledgerd.runner import readiness
from ledgerd.workflows.running.bisect import Bisection
from ledgerd.workflows.running.commit_trial import Trial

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
    groups: list[differences.GroupJson]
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
        groups=differences.groups_json(done.groups or done.last.groups),
        skipped=[one.commit for one in tried if one.verdict in passed_over],
        tried=tried,
        finding=done.finding,
    )
    lines = [*_verdict_lines(done, repeats, again), _cost(data)]
    lines += differences.group_lines(done.groups or done.last.groups, is_noise=not done.last.row)
    return Reply(_CODES.get(done.ending, 2), data, lines)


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
            yield f"  {instruments.strength_of(last.row)}; -n asks for more"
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
        yield f"  {instruments.strength_of(weakest)}; -n asks for more"
    if done.finding:
        yield f"  finding {short(done.finding)}"
