"""What `add` says: the row, or the reason and the cure."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, field, structs, to_builtins

from ledgerd.actions.attempt import Attempted, Certified, Refused, Void
from ledgerd.actions.learn import Learnt
from ledgerd.base.errors import ReasonKind, Rule
from ledgerd.base.text import listed, short
from ledgerd.commands.certify import Certification
from ledgerd.commands.certify import result_of as certify_result
from ledgerd.explain.causes import Cause
from ledgerd.explain.groups import Group
from ledgerd.learning.comparison import OwnResult
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.queries.contrast import explain
from ledgerd.queries.instruments import is_date_check
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Run
from ledgerd.render.differences import GroupInfo, cause_text, cure_lines, example, for_reading
from ledgerd.render.lines import Line, red, yellow
from ledgerd.render.result import INLINE, Result
from ledgerd.render.rows import RowInfo
from ledgerd.render.runs import RunInfo, run_infos, stderr_lines, trouble_lines
from ledgerd.runner import freshness
from ledgerd.runner.freshness import WHY
from ledgerd.store.kept import Kept
from ledgerd.system import CAN_TRACE

_MOST_GROUPS, _MOST_STDERR = 3, 4
_NEW_RUNS = re.compile(r" \(\d+ new runs?\)")


class Adding(Struct):
    name: str
    file: Path
    paths: Paths
    new_ledger: Path | None = None
    job: int | None = None
    """The daemon's, which repeats the run later."""

    def again(self, *options: str) -> str:
        return f"`{self.paths.command('add', self.name, '--update', *options)}`"


class Added(Result, kw_only=True):
    """The result of `add`. It is true if there is a row, and the user's files are that row's."""

    name: str
    file: Path
    procedure: dict[str, Any] | None = None
    """None if the command failed, so that nothing was written."""
    new_ledger: Path | None = None
    own_result: OwnResult | None = None
    """Whether the files in the checkout are the row's. None if there is no row."""
    last: Certification | None = field(name=INLINE, default=None)
    runs: Sequence[RunInfo]

    @property
    def row(self) -> RowInfo | None:
        return self.last.row if self.last is not None else None

    @property
    def refused_by(self) -> str | None:
        return self.last.refused_by if self.last is not None else None

    @property
    def groups(self) -> Sequence[GroupInfo]:
        return self.last.groups if self.last is not None else ()

    def _keys(self) -> dict[str, Any]:
        return {"row": None, "why_not": []} | super()._keys() | {"runs": to_builtins(self.runs)}


def result_of(adding: Adding, learnt: Learnt, done: Attempted | None, ledger: LocalLedger) -> Added:
    """Return the result, with what `certify` made of the runs if it came to that."""
    last = certify_result(done) if done else None
    code, lines = (
        (last.code, list(last.lines)) if last is not None else _uncertified(adding, learnt)
    )
    own_result = None
    if isinstance(done, Certified) and learnt.found:
        own_result, names = learnt.found.own_result()
        # That counts only the runs that `certify` itself had to make.
        lines = [_NEW_RUNS.sub("", one) if isinstance(one, str) else one for one in lines]
        lines += _own_lines(adding, done, own_result, names)
        code = int(own_result == "differs")
    elif isinstance(done, Refused) and any(is_date_check(one.run) for one in done.made.runs):
        lines = list(_date_lines(adding, done)) or lines
    elif isinstance(done, Refused) and done.refusal.rule in (Rule.DISSENT, Rule.EVIDENCE):
        lines = list(_dissent_lines(adding, learnt, done)) or lines
    elif isinstance(done, Void):
        lines += _also_differs(learnt, done, ledger.kept)
    return Added(
        code=code,
        lines=lines,
        name=adding.name,
        file=adding.file,
        procedure=learnt.keys,
        new_ledger=adding.new_ledger,
        own_result=own_result,
        last=last,
        runs=run_infos([*learnt.runs, *(done.made.runs if done else ())]),
    )


def _complete_runs(learnt: Learnt, done: Void) -> list[Run]:
    return [one.run for one in (*learnt.runs, *done.made.runs) if one.run.outcome]


def advised_if_not_fresh(adding: Adding, learnt: Learnt, done: Void) -> Void:
    """Return it with cures that go through `add`, if its runs were not fresh."""
    runs = _complete_runs(learnt, done)
    lapses = freshness.of_runs(runs, learnt.plan.procedure.trusts)
    options = [word for one in lapses for key in one.keys for word in ("--trust", f"{key}={WHY}")]
    why_not = [
        one._replace(accept=f"to accept it: {adding.again(*options)}").reason for one in lapses
    ]
    return structs.replace(done, why_not=why_not or done.why_not)


def _also_differs(learnt: Learnt, done: Void, kept: Kept) -> Iterator[Line]:
    """Yield where the runs differ, so that both faults can be cured at once."""
    runs = _complete_runs(learnt, done)
    others = [run for run in runs if (run.subject, run.masks) == (runs[-1].subject, runs[-1].masks)]
    others = [run for run in others if run.outcome != runs[-1].outcome]
    groups = explain(runs[-1], others, learnt.plan.mask_set, kept) if others else []
    if groups:
        yield red("and its runs differ")
        yield from _group_lines(groups)
        yield from _cures(groups)


def _shown(groups: Sequence[Group]) -> list[Group]:
    """Return the most telling. A path, or a file that only one run wrote, is often no fault."""

    def is_minor(one: Group) -> bool:
        is_skipped = one.example.form == "whole" and not (one.example.a and one.example.b)
        return one.cause is Cause.FOLDER or one.follows or is_skipped

    return sorted((first for first, *_ in for_reading(groups)), key=is_minor)[:_MOST_GROUPS]


def _group_lines(groups: Sequence[Group]) -> Iterator[Line]:
    for group in _shown(groups):
        is_placed = group.example.pointer != group.path and group.example.form == "changed"
        place = "" if is_placed else f"{group.path}: "
        yield f"  {group.output}{place}{example(group)}: {cause_text(group)}"


def _cures(groups: Sequence[Group]) -> list[str]:
    return [f"  {text}" for text in cure_lines(_shown(groups))[:2]]


def _uncertified(adding: Adding, learnt: Learnt) -> tuple[int, list[Line]]:
    if learnt.failure:
        return 1, [red(f"the command failed ({learnt.failure}), so nothing was written")]
    last, certify = learnt.runs[-1], adding.paths.command("certify", adding.name)
    if len(learnt.runs) == 1:
        later = (
            f"the daemon repeats it, as job {adding.job}"
            if adding.job
            else f"next: `{certify}` repeats it"
        )
        return 2, [yellow("not repeated: its one run is recorded, and there is no row yet"), later]
    lines = list(trouble_lines(learnt.plan, [last]))
    if why_ended(last.run) is Why.GUARDED and learnt.absolute:
        lines = [_absolute_line(adding, learnt)]
    return 2, [yellow(f"cannot tell: in a clean copy, {last.run.cause}"), *lines]


def _absolute_line(adding: Adding, learnt: Learnt) -> str:
    cause = f"{listed(learnt.absolute, 3)} names your checkout by its absolute path"
    return f"next: {cause}. Make that relative, and run {adding.again()}"


def _own_lines(
    adding: Adding, done: Certified, result: OwnResult, names: list[str]
) -> Iterator[Line]:
    output = next(iter(done.row.evidence[0].outputs))
    get = f"`{adding.paths.command('get', f'{short(done.row.id)}:{output}', '-o', 'PATH')}`"
    if result == "folder":
        said = f"your own {listed(names, 1)} holds its folder's path, so it is not the row's bytes"
        yield yellow(f"  {said}: {get} has those")
    elif result == "differs":
        yield red(f"but your own {listed(names, 3)} is NOT what the row's runs make")
        yield f"next: delete it and run the command again, or take the row's: {get}"


def _date_lines(adding: Adding, done: Refused) -> Iterator[Line]:
    if done.why_not[0].kind is ReasonKind.SENSITIVE:
        locate = adding.paths.command("check", adding.name, "--locate", "--factor=clock")
        again = f"`SOURCE_DATE_EPOCH=$(git log -1 --format=%ct) {adding.again()[1:]}"
        yield red("no row: a product holds today's date, so it would differ tomorrow")
        yield f"next: delete that product, and run {again}"
        yield f"  Many tools take their date from that. If not, `{locate}` shows the clock's reader"


def _dissent_lines(adding: Adding, learnt: Learnt, done: Refused) -> Iterator[Line]:
    """Yield in a few lines why these runs give no row. Yield none if earlier runs are why."""
    every = [*learnt.runs, *done.made.runs]
    failed = next((one for one in every if one.run.end == "failed"), None)
    if failed:
        yield red(
            f"no row: it works in your folder, and fails in a clean copy ({failed.run.cause})"
        )
        yield from list(stderr_lines(failed.stderr_tail, failed.stderr_size))[1:][-_MOST_STDERR:]
        yield from _own_causes(adding, learnt)
        return
    ours = {one.id for one in every}
    if not (done.groups and ours.issuperset(done.refusal.runs)):
        return
    # Clean runs may agree by luck in a clock, or in the times of files that were just copied.
    is_own = learnt.suspects or (learnt.is_only_own and not _cures(done.groups))
    yield red(
        "no row: your own run differs from the clean ones"
        if is_own
        else "no row: it does not repeat"
    )
    yield from _group_lines(done.groups)
    unlike = {one.run.outcome: short(one.id) for one in every if one.run.outcome}
    yield f"  `{adding.paths.command('diff', *list(unlike.values())[:2])}` shows all that differs"
    if is_own:
        yield from _own_causes(adding, learnt)
        return
    yield from _cures(done.groups)
    check, locate = (adding.paths.command(one, adding.name) for one in ("suggest-masks", "check"))
    yield f"next: cure that, and run {adding.again()}, with `-- COMMAND` if that has changed"
    if any(one.is_metric for one in done.groups):
        yield f"  `{locate} --locate` looks for the cause, such as a generator with no seed"
        return
    yield f"  If it is only noise, `{check}` drafts masks, and --output PATH compares less"


def _own_causes(adding: Adding, learnt: Learnt) -> Iterator[Line]:
    """Yield what the user's run had and a clean one had not, and how to give or remove that."""
    own, given = learnt.runs[0], learnt.plan.input_files
    if learnt.suspects:
        yield f"  with all your variables it does as yours did: {listed(learnt.suspects, 12)}"
        yield f"next: {adding.again('--env', 'NAME')} declares the one that matters"
        return
    if learnt.absolute:
        yield _absolute_line(adding, learnt)
        return
    stale = learnt.found.leaned_on if learnt.found else []
    read = [n for n in (learnt.found.only_it_read if learnt.found else []) if n not in given]
    if read:
        yield f"  only your own run {'read' if CAN_TRACE else 'could read'} {listed(read, 5)}"
    aside = adding.paths.command("set-aside", short(own.id), "--why", "it built on old files")
    if stale:
        yield f"next: delete what is left of earlier runs, run `{aside}`, and {adding.again()}"
    elif read:
        inputs = [word for name in read[:3] for word in ("--input", name)]
        yield f"next: {adding.again(*inputs)} gives a clean run what it lacks"
    else:
        again = f"{adding.again()} with --input PATH or --env NAME"
        yield f"next: if a file or a variable of yours explains it, run {again}"
