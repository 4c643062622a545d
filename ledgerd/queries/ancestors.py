"""The runs that led to a row, upstream first. A bundle's writer and its reader both ask here."""

from collections import defaultdict
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.queries import lineage, lookup
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.records.model import Input, Run
from ledgerd.rules.state import State
from ledgerd.system import files


class Ancestor(NamedTuple):
    id: str
    run: Run
    row: RowStatus | None
    """The one that says most of it."""
    made: dict[str, tuple[str, str]]
    """For each input that an earlier one made: that one's subject, and its output."""


def ancestors(row: RowStatus) -> list[Ancestor]:
    """The row's own run is the last."""
    state = row.dossier.state
    feeding = defaultdict(list)
    for link in lineage.links(sorted(state.dossiers(), key=lambda one: one.first_run.at)):
        feeding[link.target, link.input].append(link)
    every = [Ancestor(row.record.evidence[0], row.evidence[0], row, {})]
    seen = {row.record.subject}
    for one in every:
        for item in one.run.definition.inputs:
            maker = _maker(state, one.run, item, feeding[one.run.subject, item.name])
            if maker:
                one.made[item.name] = maker[0].run.subject, maker[1]
                every += [] if maker[0].run.subject in seen else [maker[0]]
                seen.add(maker[0].run.subject)
    by_subject = {one.run.subject: one for one in sorted(every[1:], key=lambda one: one.run.at)}
    needs = {key: by_subject.keys() & dict(one.made.values()) for key, one in by_subject.items()}
    with suppress(CycleError):  # Steps can undo each other. Time then gives the order.
        by_subject = {key: by_subject[key] for key in TopologicalSorter(needs).static_order()}
    return [*by_subject.values(), every[0]]


def _maker(
    state: State, run: Run, item: Input, links: list[lineage.Link]
) -> tuple[Ancestor, str] | None:
    """The run that it names, or else the first that made those bytes under a certified row."""
    if (origin := run.sources.get(item.name, "")).startswith("@"):
        text, _, output = origin[1:].partition(":")
        with suppress(Problem):
            key, named, _ = lookup.named_run(state, text)
            if output in named.outputs and named.subject != run.subject:
                return _with_row(state, key, named), output
    for link in links:
        found = _with_row(state, link.run, state.dossier(link.source).runs[link.run])
        # Bytes that were made later are not where this run got them.
        if found.row and found.row.standing.holds and found.run.at < run.at:
            return found, link.output
    return None


def _with_row(state: State, key: str, run: Run) -> Ancestor:
    rows = [row for row in rows_of(state.dossier(run.subject)) if key in row.member_of]
    row = max(rows, key=lambda one: one.standing.holds, default=None)
    if row and run.instrument:
        key, run = row.record.evidence[0], row.evidence[0]
    return Ancestor(key, run, row, {})


def files_at_root(step: Ancestor) -> dict[str, str]:
    """The project's files that it needs and that are no inputs, where a record has their hashes."""
    agreeing = (step.row.dossier.runs[key] for key in step.row.member_of) if step.row else ()
    traced = [run.trace.source_files for run in agreeing if run.trace][-1:]
    pinned = [command.files for command in step.run.mask_set.commands.values()]
    found: dict[str, str] = {}
    for name, digest in (pair for each in (*traced, *pinned) for pair in each.items()):
        # A program on PATH is the host's.
        is_program = "/" not in name and any(
            c.run[:1] == [name] for c in step.run.mask_set.commands.values()
        )
        with suppress(files.BadFile):
            found |= {} if is_program else {files.inside(name.replace("{root}", ".")): digest}
    return found
