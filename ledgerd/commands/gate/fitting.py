"""Which subjects are a commit's: those that differ from it only in what no commit can hold.

MEND_ Whether one step has a row that stands for a commit.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.errors import Refusal
from ledgerd.base.text import count, listed, short
from ledgerd.project import params
from ledgerd.project.at_commit import Committed
from ledgerd.project.commit_files import TOP
from ledgerd.project.pipeline import Given
from ledgerd.project.procedure import Procedure
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.records import ids
from ledgerd.records.ids import bounded
from ledgerd.records.model import (
    MODES,
    Input,
    MaskSet,
    Rejudgement,
    Row,
    Run,
    Subject,
    Trace,
    as_list,
)
from ledgerd.repo.index import subject_shares
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections, counted_runs, is_trusted
from ledgerd.rules.rows import check_substance
from ledgerd.rules.state import Dossier, State
from ledgerd.runner import inputs
from ledgerd.runner.inputs import Promised, Source
from ledgerd.runner.plan import Plan, outline
from ledgerd.runner.run_record import tools_of
from ledgerd.system import cores, files

Made = Callable[[str, Input, Run], bool]
"""Whether a run's input is what '@NAME:OUTPUT' stands for at this commit."""

_UNKNOWN = Input(name="", type="file", sha256="", size=0)


class _Resolver(inputs.Resolver):
    """What the commit has not got is left open, for a record to fill."""

    def of_glob(self, pattern: str, skip: files.Skip) -> Source:
        if files.expand(self.procedure.root, pattern, True, skip, self._on):
            return super().of_glob(pattern, skip)
        return Promised(structs.replace(_UNKNOWN, name=pattern))

    def of_path(self, path: Path, name: str, skip: files.Skip) -> Source:
        if self._has(path):
            return super().of_path(path, name, skip)
        return Promised(structs.replace(_UNKNOWN, name=name))

    def of_argument(self, path: Path, text: str, stem: str) -> Source:
        if self._has(path):
            return super().of_argument(path, text, stem)
        return Promised(structs.replace(_UNKNOWN, name=stem))

    def _has(self, path: Path) -> bool:
        return path.is_relative_to(TOP) and bool(self._on.mode(path))


class Expected:
    """What a commit says of one step's subject."""

    def __init__(self, at: Committed, procedure: Procedure, given: Given, made: Made) -> None:
        self.at, self._given, self._made = at, given, made
        self.plan = _outline(at, procedure, given)
        self.inputs = {item.name: item for item in self.plan.subject.inputs}
        commands = (c if isinstance(c, str) else " ".join(c) for c in procedure.versions)
        self._asked = {*map(bounded, commands)}, set(procedure.packages)
        self._is_as_at = cache(self._is_as_at_commit)

    @property
    def absent(self) -> list[str]:
        """The inputs that are neither in the commit nor another step's outputs."""
        return [n for n, item in self.inputs.items() if not (item.sha256 or self._reference(n))]

    def fits(self, run: Run) -> bool:
        """By what this run says of its subject and of its source."""
        theirs, ours = run.definition, self.plan.subject
        is_like = outline_id(theirs) == outline_id(ours) and len(theirs.inputs) == len(ours.inputs)
        if not is_like or ({*theirs.versions} - {MODES}, {*theirs.packages}) != self._asked:
            return False
        if not self.plan.has_modes_of(run):
            return False
        names = {a.name: b.name for a, b in zip(theirs.inputs, ours.inputs, strict=True)}
        renamed = {
            key: names.get(value, value)
            if isinstance(value, str)
            else [names.get(v, v) for v in value]
            for key, value in theirs.params.items()
        }
        if (renamed, names.get(theirs.stdin, "")) != (ours.params, ours.stdin):
            return False
        pairs = sorted(
            zip(ours.inputs, theirs.inputs, strict=True), key=lambda p: p[0].type != "file"
        )
        return all(self._fits_input(wanted, item, run) for wanted, item in pairs)

    def has_masks(self, mask_set: MaskSet) -> bool:
        """A decoder that is not in the commit must be a program of the host's."""
        commands = {
            name: structs.replace(
                one, files={w: h for w, h in one.files.items() if _is_ours(w, one.run)}
            )
            for name, one in mask_set.commands.items()
        }
        return self.plan.declares(structs.replace(mask_set, commands=commands))

    def _reference(self, name: str) -> str | None:
        return text if (text := self.plan.origins.get(name, "")).startswith("@") else None

    def _fits_input(self, wanted: Input, item: Input, run: Run) -> bool:
        if wanted == item:
            return True
        # The ending of a file parameter's name is its file's, which is not here.
        is_open_param = not wanted.sha256 and wanted.name in self.plan.origins
        if wanted.name != (item.name.partition(".")[0] if is_open_param else item.name):
            return False
        if reference := self._reference(wanted.name):
            return self._made(reference, item, run)
        if not (source := run.source):
            return False
        if not wanted.sha256:
            return bounded(item.name, 200) in source.ignored
        # A folder that has ignored files too: its hash says nothing, and its source's commit does.
        is_mixed = item.type == wanted.type != "file" and source.ignored and source.clean
        return bool(is_mixed and self._is_as_at(source.commit or "", source.folder, wanted))

    def _is_as_at_commit(self, oid: str, folder: str, wanted: Input) -> bool:
        repository, file = self.at.commit.repository, self.at.file
        changed = repository.ask("diff-tree", "-r", "--name-only", "-z", oid, self.at.commit.id)
        if changed is None or folder != os.path.dirname(file):
            return False
        names = (os.path.relpath(p, folder or ".") for p in changed.split("\0")[:-1] if p != file)
        source = next(one for one in self.plan.sources if bounded(one.name) == wanted.name)
        if any(name in source.found for name in names):
            return False
        then = Committed(repository.commit(oid), file)
        return wanted in _outline(then, self.plan.procedure, self._given).subject.inputs


def _outline(at: Committed, procedure: Procedure, given: Given) -> Plan:
    def lookup(reference: str) -> inputs.Fetched:
        return inputs.Fetched(Path(), reference, _UNKNOWN)

    values = params.bind(procedure, dict(given))
    return outline(_Resolver(procedure, values, set(), lookup, at.files), [])


def _is_ours(word: str, words: list[str]) -> bool:
    return not (word.startswith("/") or (word == words[0] and "/" not in word))


def outline_id(subject: Subject) -> str:
    """The same for all subjects that differ only in files, versions and packages."""
    staged = {item.name for item in subject.inputs}
    plain = {key: v for key, v in subject.params.items() if staged.isdisjoint(as_list(v))}
    bare = structs.replace(subject, inputs=[], stdin="", versions={}, packages={}, params=plain)
    return ids.subject_id(bare)


def subjects_by_outline(state: State) -> dict[str, list[str]]:
    """All of them, under any name, since a new name must not be a way out of dissent."""

    def of_share(share: str) -> list[tuple[str, str]]:
        runs = (dossier.get(Run, dossier.ids(Run)[0]) for dossier in state.dossiers(share))
        return [(outline_id(run.definition), run.subject) for run in runs if run]

    found = defaultdict(list)
    with cores.spread(of_share, subject_shares(state)) as shares:
        for key, subject in (pair for share in shares for pair in share):
            found[key].append(subject)
    return found


DECLARE = "Name such files in `inputs`"


class Verdict(Struct):
    rows: list[RowStatus] = []
    """Those that stand for the commit, the newest last."""
    cause: str | None = None
    at_fault: str | None = None
    """A record that shows why."""
    is_near: bool = False
    """Whether `certify` would find a row, and so need --again."""


def judge(expected: Expected, dossiers: list[Dossier]) -> Verdict:
    """`dossiers` are all the subjects that fit."""
    for dossier in dossiers:
        if doubt := _dissent(expected, dossier):
            return doubt
    route = expected.plan.procedure.route
    live = [row for one in dossiers for row in rows_of(one) if row.id in one.live_rows]
    live.sort(key=lambda row: row.record.at)
    same = [r for r in live if r.record.route == route and expected.has_masks(r.record.mask_set)]
    faults = {row.id: next(_faults(expected, row), None) for row in same}
    if good := [row for row in same if not faults[row.id]]:
        return Verdict(good)
    if same:
        return Verdict([], f"row {short(same[-1].id)} {faults[same[-1].id]}", is_near=True)
    if live:
        return Verdict([], f"row {short(live[-1].id)} has other masks or another route")
    if absent := expected.absent:
        lacked = f"the commit has not got {listed(absent, 3)}"
        return Verdict(
            [], f"{lacked}, and no row for its other files says that Git ignores it", is_near=True
        )
    return Verdict([], "no row is for this commit's files and definition")


def _dissent(expected: Expected, dossier: Dossier) -> Verdict | None:
    """Under the commit's masks if anything was judged under them, since masks are a fair cure."""
    counted = counted_runs(dossier)
    judged: list[Row | Run | Rejudgement] = [run for run in counted.values() if run.outcome]
    judged += [one for one in dossier.rejudgements.values() if one.outcome and one.run in counted]
    claims: list[Row | Run | Rejudgement] = [
        row for row in dossier.live_rows.values() if expected.has_masks(row.mask_set)
    ]
    ours = claims or [one for one in judged if expected.has_masks(one.mask_set)] or judged[-1:]
    said = Objections(dossier, *((ours[0].masks, [ours[0].outcome or ""]) if ours else ("", [""])))
    if not said.against:
        return None
    whose = "its row is contested" if claims and said.dissent else "it has dissent"
    return Verdict([], f"{whose}: {said.described(2)}", said.against[0])


def _faults(expected: Expected, row: RowStatus) -> Iterator[str]:
    dossier = row.dossier
    if not row.standing.holds:
        yield f"is {row.standing}"
    yield from _short_of_policy(row)
    agreeing = [dossier.runs[key] for key in row.member_of if is_trusted(dossier, key)]
    if not (runs := [run for run in agreeing if expected.fits(run)]):
        yield "has no run whose source was like this commit"
    tools = {t: params.fill(t, expected.plan.values) for t in expected.plan.procedure.tools}
    hashes = expected.at.hashes([name for name in tools.values() if "/" in name])
    for tool, name in tools.items():
        known = {tools_of(run).get(bounded(tool, 200)) for run in runs} - {None}
        if known and hashes.get(name, next(iter(known))) not in known:
            yield f"ran another {name} than the commit has"
    if traced := [run.trace for run in agreeing if run.trace]:
        if all(causes := [_trace_fault(expected, trace) for trace in traced]):
            yield causes[-1]
    elif named := _undeclared_at_root(expected):
        yield f"is not traced, and its command names {listed(named, 3)}. {DECLARE}"


def _short_of_policy(row: RowStatus) -> Iterator[str]:
    dossier, record = row.dossier, row.record
    policy = dossier.state.policy
    if lacking := [name for name in policy.require if name not in record.require]:
        yield f"was made before the policy required {listed([*lacking])}"
    able = standing.supporters(dossier, record.route, record.masks)
    processes, signers = standing.strength(dossier, (key for key in able if key in row.member_of))
    if processes < policy.min_processes or signers < policy.min_signers:
        has = f"{count(processes, 'process')} and {count(signers, 'signer')}"
        yield f"has {has}, and today's policy needs {policy.min_processes} and {policy.min_signers}"
    try:
        for run in row.evidence:
            check_substance(run.outputs, policy.max_masked_percent, "its runs")
    except Refusal as refusal:
        yield f"is short of today's policy: {refusal.message}"


def _trace_fault(expected: Expected, trace: Trace) -> str:
    at, seen = expected.at, trace.source_files
    if not trace.has_every_source_file:
        return f"read too many undeclared files of the source to check. {DECLARE}"
    now = at.hashes(list(seen))
    if other := [name for name, digest in seen.items() if now.get(name) != digest]:
        how = "has with other bytes" if other[0] in now else "has not got"
        return f"read {listed(other, 3)}, undeclared, which the commit {how}"
    # A trace has the file that a link led to, and the commit's link may lead to another.
    inputs = (one.sha256 for source in expected.plan.sources for one in source.members.values())
    known = {*seen.values(), *inputs}
    for name, digest in at.hashes(_undeclared_at_root(expected)).items():
        if digest not in known and at.files.is_through_link(at.path(name)):
            return f"did not read the file that the link {name} leads to in the commit. {DECLARE}"
    return ""


def _undeclared_at_root(expected: Expected) -> list[str]:
    """The commit's files and folders that the command names, and that are not inputs."""
    plan, at = expected.plan, expected.at
    declared = {".", *(name for source in plan.sources for name in source.found)}
    named = (n for n in params.paths_at_root(plan.procedure, plan.values) if n not in declared)
    return [n for n in named if at.path(n).is_relative_to(TOP) and at.files.mode(at.path(n))]


def taken_as_recorded(expected: Expected, row: RowStatus) -> list[str]:
    subject = row.record.definition
    runs = (run for run in row.dossier.runs.values() if run.source and expected.fits(run))
    ignored = next((run.source.ignored for run in runs if run.source), [])
    versions = [f"what `{name}` prints" for name in subject.versions if name != MODES]
    return [*ignored, *versions, *(" ".join(pair) for pair in subject.packages.items())]
