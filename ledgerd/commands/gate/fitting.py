"""Which subjects are a commit's, and whether a row answers for that commit's files."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from pathlib import Path

from msgspec import structs

from ledgerd.base.errors import Reason, ReasonKind
from ledgerd.base.text import listed, short
from ledgerd.project import params
from ledgerd.project.commit_files import TOP
from ledgerd.project.pipeline import Given
from ledgerd.project.procedure import Procedure
from ledgerd.project.project import Committed
from ledgerd.queries.changes import changed_tools
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.reliance import ProcedureCall, Question
from ledgerd.records import ids
from ledgerd.records.ids import bounded
from ledgerd.records.model import CHECKOUT, MODES, GitState, Input, MaskSet, Run, Subject, as_list
from ledgerd.repo.index import subject_shares
from ledgerd.rules.dissent import is_trusted
from ledgerd.rules.requirements import has_complete_trace
from ledgerd.rules.state import Dossier, State
from ledgerd.runner import compiled, inputs, trace_source
from ledgerd.runner.inputs import Promised, Source
from ledgerd.runner.plan import Plan, outline
from ledgerd.runner.trace_source.tree import CommitTree
from ledgerd.system import cores, files

Made = Callable[[str, Input, Run], bool]
"""Whether a run's input is what '@NAME:OUTPUT' stands for at this commit."""

_UNKNOWN = Input(name="", type="file", sha256="", size=0)
_NOT_NESTED = "was traced with no repository above its project, and the commit has one"


class _Resolver(inputs.Resolver):
    """What the commit has not got is left open, for a record to fill."""

    def of_glob(self, pattern: str, skip: files.Skip) -> Source:
        if files.expand(self.procedure.root, pattern, True, skip, self.on):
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
        return path.is_relative_to(TOP) and bool(self.on.mode(path))


class Expected:
    """What a commit says of one step's subject."""

    def __init__(
        self, at: Committed, procedure: Procedure, given: Given, made: Made, new_tag: str = ""
    ) -> None:
        """`new_tag` is being pushed, so Git cannot yet describe the commit by it."""
        self.at, self._given, self._made, self._new_tag = at, given, made, new_tag
        self.plan = _outline(at, procedure, given)
        commands = (c if isinstance(c, str) else " ".join(c) for c in procedure.versions)
        self._asked = {*map(bounded, commands)}, set(procedure.packages)
        self._is_as_at = cache(self._is_as_at_commit)

    def question(self, near: Iterable[Dossier], call: ProcedureCall) -> Question:
        """Return what the commit asks of those among these subjects that could be its own."""
        again, items = f"`{call.command('certify', '--again')}`", self.plan.subject.inputs
        message = "no row is for this commit's files and definition"
        no_row = Reason(ReasonKind.NO_ROW, message, f"`{call.command('certify')}`")
        absent = [item.name for item in items if not (item.sha256 or self._reference(item.name))]
        if absent:
            message = f"the commit has not got {listed(absent, 3)}"
            message += ", and no row for its other files says that Git ignores it"
            no_row = Reason(ReasonKind.NO_ROW, message, again)
        return Question(
            dossiers=[one for one in near if any(map(self.fits, one.runs.values()))],
            route=self.plan.procedure.route,
            has_masks=self._has_masks,
            call=call,
            no_row=no_row,
            misfits=partial(_misfits, self, call),
            fits=self.fits,
        )

    def taken_as_recorded(self, row: RowStatus) -> list[str]:
        """Return what is in the row's subject, and could not be checked against the commit."""
        subject = row.record.definition
        sources = (run.source for run in row.dossier.runs.values() if run.source and self.fits(run))
        ignored = next((source.ignored for source in sources), [])
        versions = [f"what `{name}` prints" for name in subject.versions if name != MODES]
        return [*ignored, *versions, *(" ".join(pair) for pair in subject.packages.items())]

    def fitting_trace(self, row: RowStatus) -> Run | None:
        """Return the newest traced run that shows the row to hold for the commit's other files."""
        return next((run for run in _whole_traces(row) if not self.trace_fault(run)), None)

    def trace_fault(self, run: Run) -> str:
        """Return how the commit is not as a traced run saw the source, or nothing."""
        if self.at.root != TOP and not (run.source and run.source.folder):
            return _NOT_NESTED
        for name, source in compiled.outdated(run).items():
            return f"loaded {name}, which is older than {source}: build it again"
        return trace_source.misfit_of(self._tree, run.trace) if run.trace else ""

    @cached_property
    def _tree(self) -> CommitTree:
        return CommitTree(self.plan, self.at)

    def fits(self, run: Run) -> bool:
        """Return whether a run's subject and source differ only in what no commit can hold."""
        theirs, ours = run.definition, self.plan.subject
        is_like = outline_id(theirs) == outline_id(ours) and len(theirs.inputs) == len(ours.inputs)
        if not is_like or ({*theirs.versions} - {MODES}, {*theirs.packages}) != self._asked:
            return False
        if not (self.plan.has_modes_of(run) and self._has_history(theirs.git)):
            return False
        names = {a.name: b.name for a, b in zip(theirs.inputs, ours.inputs, strict=True)}
        renamed = {
            key: names.get(one, one) if isinstance(one, str) else [names.get(v, v) for v in one]
            for key, one in theirs.params.items()
        }
        if (renamed, names.get(theirs.stdin, "")) != (ours.params, ours.stdin):
            return False
        pairs = zip(ours.inputs, theirs.inputs, strict=True)
        files_first = sorted(pairs, key=lambda pair: pair[0].type != "file")
        return all(self._fits_input(wanted, item, run) for wanted, item in files_first)

    def _has_history(self, theirs: GitState | None) -> bool:
        ours = self.plan.subject.git
        if ours and theirs and self._new_tag:
            return ours.commit == theirs.commit and self._new_tag in theirs.describe.split()
        return ours == theirs

    def _has_masks(self, mask_set: MaskSet) -> bool:
        """Return whether they are the commit's, leaving out the host's decoding programs."""
        commands = {}
        for name, one in mask_set.commands.items():
            own = {word: digest for word, digest in one.files.items() if _is_ours(word, one.run)}
            commands[name] = structs.replace(one, files=own)
        return self.plan.declares(structs.replace(mask_set, commands=commands))

    def _reference(self, name: str) -> str | None:
        text = self.plan.origins.get(name, "")
        return text if text.startswith("@") else None

    def _fits_input(self, wanted: Input, item: Input, run: Run) -> bool:
        if wanted == item:
            return True
        # The ending of a file parameter's name is its file's, which is not here.
        is_open_param = not wanted.sha256 and wanted.name in self.plan.origins
        if wanted.name != (item.name.partition(".")[0] if is_open_param else item.name):
            return False
        reference = self._reference(wanted.name)
        if reference:
            return self._made(reference, item, run)
        source = run.source
        if not source:
            return False
        if not wanted.sha256:
            return bounded(item.name, 200) in source.ignored
        # A folder that has ignored files too: its hash says nothing, and its source's commit does.
        is_mixed = item.type == wanted.type != "file" and source.ignored and source.clean
        is_mixed = is_mixed and item.name != CHECKOUT
        return bool(is_mixed and self._is_as_at(source.commit or "", source.folder, wanted))

    def _is_as_at_commit(self, oid: str, folder: str, wanted: Input) -> bool:
        repository, file = self.at.commit.repository, self.at.file
        changed = repository.ask("diff-tree", "-r", "--name-only", "-z", oid, self.at.commit.id)
        if changed is None or folder != os.path.dirname(file):
            return False
        names = (files.relative(p, folder or ".") for p in changed.split("\0")[:-1] if p != file)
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
    """Return an ID that all subjects share which differ only in files, versions and packages."""
    staged = {item.name for item in subject.inputs}
    plain = {key: v for key, v in subject.params.items() if staged.isdisjoint(as_list(v))}
    bare = structs.replace(subject, inputs=[], stdin="", versions={}, packages={}, params=plain)
    return ids.subject_id(structs.replace(bare, git=None))


def subjects_by_outline(state: State) -> dict[str, list[str]]:
    """Return all subjects, under any name, since a new name must not be a way out of dissent."""

    def of_share(share: str) -> list[tuple[str, str]]:
        runs = (dossier.get(Run, dossier.ids(Run)[0]) for dossier in state.dossiers(share))
        return [(outline_id(run.definition), run.subject) for run in runs if run]

    found = defaultdict(list)
    with cores.spread(of_share, subject_shares(state)) as shares:
        for key, subject in (pair for share in shares for pair in share):
            found[key].append(subject)
    return found


def _misfits(expected: Expected, call: ProcedureCall, row: RowStatus) -> Iterator[Reason]:
    """Yield why a row does not answer for the commit's files."""
    again = f"`{call.command('certify', '--again')}`"

    def misfit(text: str, step: str = again) -> Reason:
        return Reason(ReasonKind.FILES, f"row {short(row.id)} {text}", step)

    runs = [run for run in _agreeing(row) if expected.fits(run)]
    if not runs:
        yield misfit("has no run whose source was like this commit")

    def hash_at_commit(name: str) -> str | None:
        return expected.at.hashes([name]).get(name) if "/" in name else None

    for tool in changed_tools(expected.plan, runs, hash_at_commit):
        name = params.fill(tool.name, expected.plan.values)
        yield misfit(f"ran another {name} than the commit has")
    if not (row.record.definition.steps or expected.fitting_trace(row)):
        traced = _whole_traces(row)
        if traced:
            fault = expected.trace_fault(traced[0])
            yield misfit(fault, again if fault == _NOT_NESTED else f"`{call.command('certify')}`")
        else:
            yield _untraced(row, call)


def _agreeing(row: RowStatus) -> list[Run]:
    return [row.dossier.runs[key] for key in row.member_of if is_trusted(row.dossier, key)]


def _whole_traces(row: RowStatus) -> list[Run]:
    """Return the agreeing runs whose traces could show that it fits a commit, newest first."""
    traced = (run for run in _agreeing(row) if has_complete_trace(run))
    return sorted(traced, key=lambda run: run.at, reverse=True)


def _untraced(row: RowStatus, call: ProcedureCall) -> Reason:
    traced = [(run.format, run.trace) for run in _agreeing(row) if run.trace]
    step = f"`{call.command('certify')}` traces it"
    if not traced:
        why = f" ({row.record.untraced})" if row.record.untraced else ""
        what = f"has no trace that agrees{why}"
        step += ", on a host where `ledgerd doctor` finds that the tracer works"
    elif traced[-1][0] < 3:
        what = "has only a trace of format 2, which notes no listing and no missing file"
    else:
        what = f"has no complete trace ({listed(traced[-1][1].gaps, 2)})"
        step = f"make the command do without that. Then `{call.command('certify', '--again')}`"
    message = f"row {short(row.id)} {what}, so the commit's other files may change its result"
    return Reason(ReasonKind.UNTRACED, message, step)
