"""Which subjects' outputs are which others' inputs. A link carries bytes, never a certification."""

from collections import defaultdict, deque
from typing import NamedTuple

from msgspec import Struct

from ledgerd.queries import claims, lookup
from ledgerd.queries.claims import FindingStatus, RowStatus, SetStatus, rows_of
from ledgerd.records.model import Run
from ledgerd.rules.dissent import Verdict
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier, State


class Step(Struct, frozen=True):
    dossier: Dossier
    rows: list[RowStatus]
    sets: list[SetStatus]

    @property
    def first(self) -> Run:
        return self.dossier.first_run

    @property
    def claim(self) -> RowStatus | SetStatus | None:
        """The one that says most today."""
        every: list[RowStatus | SetStatus] = [*self.rows, *self.sets]
        live = [one for one in every if one.standing is not Standing.WITHDRAWN]
        holding = [one for one in live if one.standing.holds]
        return next(iter(holding or live[::-1]), None)

    @property
    def id(self) -> str:
        return self.claim.id if self.claim else self.dossier.subject


class Link(NamedTuple):
    source: str
    target: str
    """Both are subjects."""
    output: str
    input: str
    sha256: str
    run: str


class Lineage(Struct, frozen=True):
    start: str
    steps: dict[str, Step]
    links: list[Link]
    findings: list[FindingStatus]

    def is_certified(self, link: Link) -> bool:
        """Whether the bytes are those of a run that a certified row vouches for."""
        rows = (row for row in self.steps[link.source].rows if row.standing is Standing.CERTIFIED)
        return any(row.verdicts.get(link.run) is Verdict.AGREES for row in rows)


def lineage(state: State, text: str) -> Lineage:
    start = lookup.subject(state, text) or lookup.find(state, text)[1].subject
    dossiers = sorted(state.dossiers(), key=lambda d: d.first_run.at)
    every = links(dossiers)
    reached = _reach(start, every, 0) | _reach(start, every, 1)
    shown = (dossier for dossier in dossiers if dossier.subject in reached)
    steps = {d.subject: Step(d, rows_of(d), claims.sets_of(d)) for d in shown}
    inside = [link for link in every if link.source in reached and link.target in reached]
    return Lineage(start, steps, inside, claims.findings_about(state, reached))


def links(dossiers: list[Dossier]) -> list[Link]:
    made: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
    for dossier in dossiers:
        for key, run in dossier.runs.items():
            for name, out in run.outputs.items():
                # Empty files are all alike, and a signal is a value that was never a file.
                if out.size and out.type in ("file", "folder", "files"):
                    made[out.raw].setdefault((dossier.subject, name), key)
    return [
        Link(source, dossier.subject, output, item.name, item.sha256, run)
        for dossier in dossiers
        for item in dossier.first_run.definition.inputs
        for (source, output), run in made.get(item.sha256, {}).items()
        if source != dossier.subject
    ]


class Doubt(NamedTuple):
    """A step that rests on revoked keys."""

    step: Step
    keys: list[str]


def revoked_upstream(state: State) -> dict[str, dict[str, Doubt]]:
    """For each subject, the inputs that come from such a step, directly or through others."""
    if not any(map(state.policy.revoked, state.policy.signers)):
        return {}
    dossiers = sorted(state.dossiers(), key=lambda d: d.first_run.at)
    onward = defaultdict(list)
    for link in links(dossiers):
        onward[link.source].append(link)
    steps = (Step(d, rows_of(d), claims.sets_of(d)) for d in dossiers if d.subject in onward)
    waiting = deque((s.dossier.subject, Doubt(s, keys)) for s in steps if (keys := _revoked(s)))
    seen = {subject for subject, _ in waiting}
    found: dict[str, dict[str, Doubt]] = defaultdict(dict)
    while waiting:
        subject, doubt = waiting.popleft()
        for link in onward[subject]:
            found[link.target].setdefault(link.input, doubt)
            if link.target not in seen:
                seen.add(link.target)
                waiting.append((link.target, doubt))
    return dict(found)


def _revoked(step: Step) -> list[str]:
    if claim := step.claim:
        return [] if claim.standing.holds else claims.revoked_keys(claim)
    signers = sorted({run.signer for run in step.dossier.runs.values()})
    return signers if all(map(step.dossier.state.policy.revoked, signers)) else []


def _reach(start: str, every: list[Link], side: int) -> set[str]:
    """Downstream from side 0, and upstream from side 1."""
    onward = defaultdict(list)
    for link in every:
        ends = (link.source, link.target)
        onward[ends[side]].append(ends[1 - side])
    reached, waiting = {start}, [start]
    while waiting:
        new = set(onward[waiting.pop()]) - reached
        reached |= new
        waiting += new
    return reached
