"""What has changed: between two subjects, since the last row, and on this host since a trace."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import excerpts, listed, short
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.queries import lookup
from ledgerd.records.ids import MAX_VALUE, bounded, is_digest
from ledgerd.records.model import MODES, Input, Row, Run, Subject
from ledgerd.repo.hub import Hub
from ledgerd.rules.state import Dossier, State
from ledgerd.runner import environment, trace_listing
from ledgerd.runner.plan import Plan
from ledgerd.runner.run_record import hash_program, tools_of
from ledgerd.runner.trace_listing import GONE, Stale, changed_source_files, changes_since
from ledgerd.store.kept import NotKept


class Change(NamedTuple):
    """One way in which two subjects differ. A value is None on the side that has not got it."""

    kind: Literal["parameter", "input", "env", "version", "package", "key"]
    name: str
    was: str | None
    now: str | None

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
    if isinstance(value, list | dict):
        return " ".join(value)
    return None if value is None else str(value)


def described(old: Subject, new: Subject) -> list[str]:
    """Return all that two different subjects differ in, a line for each."""
    return [*map(str, between(old, new))] or ["the order of the inputs"]


def case_of(run: Run) -> str:
    """Return what stays the same for a run while the program and its fixed inputs change."""
    return _case(run.definition, run.sources)


def _case(subject: Subject, sources: Mapping[str, str]) -> str:
    # Another procedure's output is the same case, whichever run made it.
    files = {k: text.partition(":")[2] if text[:1] == "@" else text for k, text in sources.items()}
    return repr([sorted(subject.params.items()), sorted(files.items())])


def last_row_of_case(state: State, plan: Plan) -> tuple[str, Row] | None:
    """Return the procedure's newest live row for the same case as the plan, but another subject."""
    case = _case(plan.subject, plan.origins)
    for key, row in lookup.recent_rows(state, plan.procedure.name):
        if row.subject != plan.subject_id and row.definition.params == plan.subject.params:
            dossier = state.dossier(row.subject)
            first = dossier.get(Run, row.evidence[0])
            if first and key in dossier.live_rows and case_of(first) == case:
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


class Staleness(NamedTuple):
    """What has changed on this host since a subject ran here. That is never a standing."""

    changed: Sequence[Stale] = ()
    doubt: str | None = None
    """Why that is not known."""


def own_traces(ledger: LocalLedger, dossier: Dossier) -> dict[str, Run]:
    """Return this host's traced runs that count and whose listings it has, oldest first."""
    made = _made_here(ledger, dossier).items()
    return {key: run for key, run in made if ledger.home.kept.has(_listing_of(run))}


def _listing_of(run: Run) -> str:
    return (run.trace and run.trace.listing) or ""


def _made_here(ledger: LocalLedger, dossier: Dossier) -> dict[str, Run]:
    """Return this host's traced runs that count, whether or not it still has their listings."""
    counted = ((key, run) for key, run in dossier.runs.items() if key not in dossier.aside)
    traced = {key: run for key, run in counted if _listing_of(run) and run.end != "void"}
    name = None
    with suppress(Problem):  # A clone has no signer of its own.
        name = ledger.home.host().name if traced else None

    def is_ours(run: Run) -> bool:
        if run.signer == name:
            return True
        # With a hub, another signer on this machine may have a copy of the ledger of their own.
        is_this_copy = ledger.home.kept.has(_listing_of(run)) or not Hub(ledger.git).url
        return run.conditions.get("host") == os.uname().nodename and is_this_copy

    return {key: run for key, run in traced.items() if is_ours(run)}


def staleness_of(
    ledger: LocalLedger, plan: Plan, dossier: Dossier, agreeing: Collection[str]
) -> Staleness:
    """Return what has changed since the `agreeing` runs: their tools, and all that a trace saw."""
    procedure, kept = plan.procedure, ledger.home.kept
    runs = (dossier.runs[key] for key in agreeing)
    tools = changed_tools(plan, runs, partial(hash_on_this_host, plan))
    traces = _made_here(ledger, dossier)
    own = [run for key, run in traces.items() if key in agreeing] or list(traces.values())
    if not own:
        return Staleness(tools)
    # One that was made of another commit must not speak for this one.
    fitting = [r for r in own if r.trace and not changed_source_files(r.trace, procedure)]
    try:
        whole = trace_listing.parse_listing(kept.fetch(_listing_of((fitting or own)[-1])).read())
    except (NotKept, OSError):
        lost = f"the list of what its trace read is not in {kept.shared or kept.own}"
        return Staleness(doubt=f"{lost}, so nothing shows that those files are as they were")
    places = trace_listing.Places(procedure.root, procedure.origin.commit_folder)
    path = environment.for_run(procedure, plan.values, procedure.root)["PATH"]
    return Staleness([*tools, *changes_since(whole, places, path)])


def fitting_traces(dossier: Dossier, plan: Plan, among: Iterable[str]) -> list[str]:
    """Return the traced runs that saw the project's undeclared files as they are for this plan."""
    traced = ((key, dossier.runs[key].trace) for key in among if key not in dossier.aside)
    whole = ((key, trace) for key, trace in traced if trace and trace.has_every_source_file)
    return [key for key, trace in whole if not changed_source_files(trace, plan.procedure)]


def stale_text(found: Sequence[Stale]) -> str:
    return listed([f"{one.name} {one.was} \u2192 {one.now}" for one in found])


def stale_advice(found: Sequence[Stale], again: str) -> str:
    """Return what to do about a stale trace. `again` is the command that would make a new one."""
    packages = [one.name for one in found if one.name.startswith("python:")]
    how = f"packages = {json.dumps(packages[:5])}" if packages else "in inputs or versions"
    return (
        f"declare what changed ({how}), which starts a new subject, or run `{again}`, which tests "
        "the row against it"
    )
