"""What has changed: between two subjects, since the last row, and in a procedure's tools."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import excerpts, listed, short
from ledgerd.project import params
from ledgerd.project.config import FILE_NAME
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries import lookup
from ledgerd.records.ids import MAX_VALUE, bounded, is_digest, sha256
from ledgerd.records.model import CHECKOUT, MODES, GitState, Input, Row, Run, Subject
from ledgerd.rules.state import State
from ledgerd.runner import environment
from ledgerd.runner.checkout import is_excepted, name_from
from ledgerd.runner.plan import Plan
from ledgerd.runner.run_record import hash_program, tools_of
from ledgerd.runner.trace_listing import GONE, Stale

_DEEPEST_CASE = 20


class Change(NamedTuple):
    """One way in which two subjects differ. A value is None on the side that has not got it."""

    kind: Literal["parameter", "input", "env", "version", "package", "key"]
    name: str
    was: str | None
    now: str | None
    files: Sequence[str] = ()
    """Those that differ in a checkout, if that is known."""

    @property
    def label(self) -> str:
        if self.kind == "version":
            return self.name if self.name == MODES else f"`{self.name}`"
        if (self.kind, self.name) == ("key", "run"):
            return "command"
        return self.name if self.kind in ("parameter", "key") else f"{self.kind} {self.name}"

    @property
    def key(self) -> str:
        """Its name in the JSON's `changed`."""
        if self.kind == "version":
            return "modes" if self.name == MODES else "versions"
        return "env" if self.kind == "env" else self.name

    def __str__(self) -> str:
        if self.files:
            return f"{self.label}: {listed([*self.files], 4)}"
        if self.was == self.now:  # The short forms do not show it.
            return self.label
        was, now = ("(none)" if text is None else text for text in (self.was, self.now))
        return f"{self.label}: {text_change(was, now)}"


def text_change(was: str, now: str) -> str:
    """Return 'torch==2.13 → torch==2.14', for each line that is not in both."""
    if is_digest(was) or is_digest(now):
        return f"another text, of which only a hash is recorded past {MAX_VALUE} characters"
    old, new = was.splitlines(), now.splitlines()
    both = set(old) & set(new)
    gone, come = ([line for line in side if line not in both] for side in (old, new))
    pairs = zip_longest(gone, come, fillvalue="(nothing)") if gone or come else [(was, now)]
    return listed([" → ".join(excerpts(a, b, 80)) for a, b in pairs], 4)


def between(old: Subject, new: Subject) -> list[Change]:
    """Return each parameter, input, variable, version, package and key that differs."""
    before, after = _settings(old), _settings(new)
    return [
        Change(*key, _text(before.get(key)), _text(after.get(key)))
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def since(state: State, row: Row, plan: Plan) -> list[Change]:
    """Return what differs between a row's subject and a plan's, with the files of a checkout."""
    found = between(row.definition, plan.subject)
    return [
        one._replace(files=_tracked_files(state, row, plan)) if one.name == CHECKOUT else one
        for one in found
    ]


def _tracked_files(state: State, row: Row, plan: Plan) -> list[str]:
    runs, export = state.dossier(row.subject).runs.values(), plan.procedure.origin.commit_folder
    commits = (run.source.commit for run in runs if run.source and run.source.clean)
    commit, repo = next(commits, None), SourceRepo.checkout_at(plan.procedure.project)
    if not (commit and repo and plan.checkout):
        return []
    paths = repo.changed_since(commit, export.commit.id if export else None)
    names = (name_from(plan.subject.checkout, path) for path in paths)
    return [name for name in names if not is_excepted(name, [FILE_NAME, *plan.subject.excepted])]


def _settings(subject: Subject) -> dict[tuple[Any, str], object]:
    """Return each part of a subject, by its kind and name."""
    keys = structs.asdict(subject)
    parts = {
        "parameter": keys.pop("params"),
        "input": {item.name: item for item in keys.pop("inputs")},
        "env": keys.pop("env"),
        "version": keys.pop("versions"),
        "package": keys.pop("packages"),
        "key": {name: value for name, value in keys.items() if value or name == "exit"},
    }
    return {(kind, name): value for kind in parts for name, value in parts[kind].items()}


def _text(value: object) -> str | None:
    if isinstance(value, Input):
        return short(value.sha256)
    if isinstance(value, GitState):
        return f"{short(value.commit)} {value.describe}".strip()
    if isinstance(value, list | dict):
        return " ".join(value)
    return None if value is None else str(value)


def described(old: Subject, new: Subject) -> list[str]:
    """Return all that two different subjects differ in, a line for each."""
    return [*map(str, between(old, new))] or ["the order of the inputs"]


class Cases:
    """Tells what stays the same for a run while the program and its fixed inputs change.

    Another run's output stands for that run's own case. So each seed of a pipeline's later step is
    a case, and so is each turn of a chain.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._of_output = cache(self._case_of_output)

    def of(self, subject: Subject, sources: Mapping[str, str], depth: int = 0) -> str:
        files = {
            name: self._of_output(text, depth) if text[:1] == "@" else text
            for name, text in sources.items()
        }
        return sha256(ascii([sorted(subject.params.items()), sorted(files.items())]).encode())

    def _case_of_output(self, reference: str, depth: int) -> str:
        key, _, output = reference[1:].partition(":")
        with suppress(Problem):
            if depth < _DEEPEST_CASE:
                run = lookup.named_run(self._state, key).run
                return f"{run.procedure}:{output} {self.of(run.definition, run.sources, depth + 1)}"
        return reference  # It is then like no other, so no change is claimed.


def last_row_of_case(state: State, plan: Plan) -> tuple[str, Row] | None:
    """Return the procedure's newest live row for the same case as the plan, but another subject."""
    case_of = Cases(state).of
    case = case_of(plan.subject, plan.origins)
    for key, row in lookup.recent_rows(state, plan.procedure.name):
        if row.subject != plan.subject_id and row.definition.params == plan.subject.params:
            dossier = state.dossier(row.subject)
            first = dossier.get(Run, row.evidence[0]) if key in dossier.live_rows else None
            if first and case_of(row.definition, first.sources) == case:
                return key, row
    return None


def changed_tools(
    plan: Plan, runs: Iterable[Run], hash_now: Callable[[str], str | None]
) -> list[Stale]:
    """Return the plan's tools that are not the build that any of these runs had.

    `hash_now` takes a tool's name. It returns "" for one that is gone, or None if it cannot tell.
    """
    noted, found = [tools_of(run) for run in runs], []
    for tool in plan.procedure.tools:
        known = [one[bounded(tool, 200)] for one in noted if one.get(bounded(tool, 200))]
        now = hash_now(params.fill(tool, plan.values)) if known else None
        if now is not None and now not in known:
            found.append(Stale(tool, short(known[-1]), short(now) or GONE))
    return found


def hash_on_this_host(plan: Plan, tool: str) -> str:
    """Return the hash of the program that a run of the plan would find, or "" if there is none."""
    root = plan.procedure.root
    return hash_program(tool, root, environment.for_run(plan.procedure, plan.values, root))
