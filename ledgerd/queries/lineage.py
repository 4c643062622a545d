"""Which subjects' outputs are which others' inputs. A link carries bytes, never a certification."""

from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.queries import claims, lookup
from ledgerd.queries.claims import RowStatus, SetStatus, rows_of
from ledgerd.records.model import Claim, Input, Run
from ledgerd.rules.standing import Standing, as_judged
from ledgerd.rules.state import Dossier, State
from ledgerd.runner.trace_source import needed_files
from ledgerd.system import files


class LineageStep(Struct, frozen=True):
    """A subject, with its claims."""

    dossier: Dossier
    rows: list[RowStatus]
    sets: list[SetStatus]
    wanted: Collection[str] = ()
    """The IDs of the records that it is shown for. They choose among the rows of two toolchains."""

    @property
    def claim(self) -> RowStatus | SetStatus | None:
        """The one that says most today."""
        every: list[RowStatus | SetStatus] = [*self.rows, *self.sets]
        live = [one for one in every if one.standing is not Standing.WITHDRAWN]
        holding = [one for one in live if one.standing.holds]
        meant = (one for one in holding if any(k in (one.id, *one.member_of) for k in self.wanted))
        return next(meant, next(iter(holding or live[::-1]), None))

    @property
    def id(self) -> str:
        return self.claim.id if self.claim else self.dossier.subject

    @property
    def record(self) -> Claim | Run:
        return self.claim.record if self.claim else self.dossier.first_run

    def vouches_for(self, run: str) -> bool:
        """Return whether this run agrees with one of the step's certified rows."""
        return any(row.standing.holds and run in row.member_of for row in self.rows)


class Link(NamedTuple):
    source: str
    target: str
    """Both are subjects."""
    output: str
    input: str
    sha256: str
    run: str


class LineageGraph:
    """The links among some subjects: each input that has the bytes of another one's output."""

    def __init__(self, dossiers: list[Dossier]) -> None:
        made: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
        for dossier in dossiers:
            for key, run in dossier.runs.items():
                for name, out in run.outputs.items():
                    # Empty files are all alike, and a signal is a value that was never a file.
                    if out.size and out.type in ("file", "folder", "files"):
                        made[out.raw].setdefault((dossier.subject, name), key)
        self.dossiers = dossiers
        self.into: dict[str, list[Link]] = defaultdict(list)
        self.out_of: dict[str, list[Link]] = defaultdict(list)
        for dossier in dossiers:
            for item in dossier.first_run.definition.inputs:
                for (source, output), key in made[item.sha256].items():
                    if source != dossier.subject:
                        link = Link(source, dossier.subject, output, item.name, item.sha256, key)
                        self.into[link.target].append(link)
                        self.out_of[link.source].append(link)

    def neighbours(self, subject: str, upstream: bool) -> list[str]:
        """Return the subjects that made this one's inputs, or else those that took its outputs."""
        if upstream:
            return [link.source for link in self.into[subject]]
        return [link.target for link in self.out_of[subject]]

    def steps_around(self, start: str, asked: str) -> dict[str, LineageStep]:
        """Return the subject `start`, of the record `asked`, and all up or downstream of it."""
        reached = self._reach(start, upstream=True) | self._reach(start, upstream=False)

        def wanted(subject: str) -> list[str]:
            taken = [link.run for link in self.out_of[subject] if link.target in reached]
            return [asked] if subject == start else taken

        around = (one for one in self.dossiers if one.subject in reached)
        return {one.subject: _step(one, wanted(one.subject)) for one in around}

    def _reach(self, start: str, upstream: bool) -> set[str]:
        reached, waiting = {start}, [start]
        while waiting:
            new = set(self.neighbours(waiting.pop(), upstream)) - reached
            reached |= new
            waiting += new
        return reached


def graph_of(state: State) -> LineageGraph:
    """Return the graph of the whole ledger, with its subjects oldest first."""
    return LineageGraph(sorted(state.dossiers(), key=lambda one: one.first_run.at))


def _step(dossier: Dossier, wanted: Collection[str] = ()) -> LineageStep:
    return LineageStep(dossier, rows_of(dossier), claims.sets_of(dossier), wanted)


class Doubt(NamedTuple):
    """A step that rests on revoked keys."""

    step: LineageStep
    keys: list[str]


def revoked_upstream(state: State) -> dict[str, dict[str, Doubt]]:
    """Return, for each subject, the inputs that descend from a step with a revoked key."""
    if not any(map(state.policy.revoked, state.policy.signers)):
        return {}
    graph = graph_of(state)
    steps = (_step(one) for one in graph.dossiers if graph.out_of[one.subject])
    doubts = (Doubt(step, _revoked(step)) for step in steps)
    waiting = deque((doubt.step.dossier.subject, doubt) for doubt in doubts if doubt.keys)
    seen = {subject for subject, _ in waiting}
    found: dict[str, dict[str, Doubt]] = defaultdict(dict)
    while waiting:
        subject, doubt = waiting.popleft()
        for link in graph.out_of[subject]:
            found[link.target].setdefault(link.input, doubt)
            if link.target not in seen:
                seen.add(link.target)
                waiting.append((link.target, doubt))
    return dict(found)


def _revoked(step: LineageStep) -> list[str]:
    claim = step.claim
    if claim:
        return [] if claim.standing.holds else claims.revoked_keys(claim)
    signers = sorted({run.signer for run in step.dossier.runs.values()})
    return signers if all(map(step.dossier.state.policy.revoked, signers)) else []


class Ancestor(NamedTuple):
    """A run that led to a row. A bundle's writer and its reader must find the same ones."""

    id: str
    run: Run
    row: RowStatus | None
    """The one that says most of it."""
    made: dict[str, tuple[str, str]]
    """For each input that an earlier one made: that one's subject, and its output."""


def ancestors(rows: Sequence[RowStatus]) -> list[Ancestor]:
    """Return the rows' own runs, each after those that led to it, and none twice."""
    graph, found = graph_of(rows[0].dossier.state), dict[str, Ancestor]()
    for one in (one for row in rows for one in _ancestors(row, graph)):
        found.setdefault(one.row.id if one.row else one.id, one)
    return [*found.values()]


def _ancestors(row: RowStatus, graph: LineageGraph) -> list[Ancestor]:
    state = row.dossier.state
    every = [Ancestor(row.record.evidence[0], row.evidence[0], row, {})]
    seen = {row.record.subject}
    for one in every:
        for item in one.run.definition.inputs:
            found = _maker(state, one.run, item, graph.into[one.run.subject])
            if found:
                maker, output = found
                one.made[item.name] = maker.run.subject, output
                if maker.run.subject not in seen:
                    seen.add(maker.run.subject)
                    every.append(maker)
    by_subject = {one.run.subject: one for one in sorted(every[1:], key=lambda one: one.run.at)}
    needs = {key: by_subject.keys() & dict(one.made.values()) for key, one in by_subject.items()}
    with suppress(CycleError):  # Steps can undo each other. Time then gives the order.
        by_subject = {key: by_subject[key] for key in TopologicalSorter(needs).static_order()}
    return [*by_subject.values(), every[0]]


def _maker(state: State, run: Run, item: Input, links: list[Link]) -> tuple[Ancestor, str] | None:
    """Return the run that the input names, or else the first certified one to make its bytes."""
    origin = run.sources.get(item.name, "")
    if origin.startswith("@"):
        text, _, output = origin[1:].partition(":")
        with suppress(Problem):  # This ledger may not have that run.
            key, named, _ = lookup.named_run(state, text)
            if output in named.outputs and named.subject != run.subject:
                return _with_row(state, key, named), output
    for link in (link for link in links if link.input == item.name):
        found = _with_row(state, link.run, state.dossier(link.source).runs[link.run])
        # Bytes that were made later are not where this run got them.
        if found.row and found.row.standing.holds and found.run.at < run.at:
            return found, link.output
    return None


def _with_row(state: State, key: str, run: Run) -> Ancestor:
    rows = [row for row in rows_of(state.dossier(run.subject)) if key in row.member_of]
    row = max(rows, key=lambda one: one.standing.holds, default=None)
    if row and run.instrument:
        key = row.record.evidence[0]
    if row:
        run = as_judged(row.dossier, key, row.record.masks)
    return Ancestor(key, run, row, {})


def files_at_root(step: Ancestor) -> dict[str, str]:
    """Return the hashes of the project's files that the step needs and that are no inputs."""
    agreeing = (step.row.dossier.runs[key] for key in step.row.member_of) if step.row else ()
    traced = [needed_files(run.trace) for run in agreeing if run.trace][-1:]
    commands = step.run.mask_set.commands.values()
    # A program on PATH is the host's.
    programs = {name for command in commands for name in command.run[:1] if "/" not in name}
    found: dict[str, str] = {}
    for digests in (*traced, *(command.files for command in commands)):
        for name, digest in digests.items():
            if name not in programs:
                with suppress(files.BadFile):
                    found[files.inside(name.replace("{root}", "."))] = digest
    return found
