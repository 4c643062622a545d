"""Finds a recorded run's inputs: in the project, in the kept bytes, or in the source's history."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.formats.parts import unmasked
from ledgerd.ledger import LocalLedger
from ledgerd.project import commit_folder
from ledgerd.project.commit_files import TOP, CommitFiles
from ledgerd.project.procedure import InputSpec, Procedure
from ledgerd.project.source_repo import SourceCommit, SourceRepo
from ledgerd.queries import claims, kept_outputs
from ledgerd.queries.planner import own_files
from ledgerd.records.model import CHECKOUT, Input, Run
from ledgerd.rules.state import Dossier
from ledgerd.runner import borrowing, recorded, trace_source
from ledgerd.runner.inputs import Source
from ledgerd.runner.plan import left_out_of
from ledgerd.runner.recorded import InputFinder
from ledgerd.store.kept import NotKept
from ledgerd.system import disk, files

_MOST_NOTED, _MOST_SEARCHED = 3, 300


class Located(Struct):
    rebuilt: recorded.Rebuilt
    whence: dict[str, str]
    """For each input that is not a file of the user's: where it was found."""
    changed: list[str]
    """The undeclared files that a trace saw, and that are otherwise now."""

    @property
    def shortfall(self) -> int:
        return len(self.rebuilt.missing) + len(self.changed)


@contextmanager
def located(
    ledger: LocalLedger, run: Run, places: Sequence[Path], timeout: float | None = None
) -> Iterator[Located]:
    """Yield a plan of the run, whose root is an earlier commit's files if it needs those.

    Raise Problem if the record cannot be run.
    """
    own = recorded.procedure_of(run, ledger.paths.config)
    own = structs.replace(own, timeout=timeout or own.timeout)
    dossier, roots = ledger.state().dossier(run.subject), [own.root]
    with ExitStack() as stack:
        folder = stack.enter_context(disk.scratch_folder())
        labels = {folder: "the kept bytes"}

        def attempt(procedure: Procedure) -> Located:
            search = finder_for(ledger, places, roots, folder)
            rebuilt = recorded.rebuild(procedure, run, search, own_files(ledger))
            pairs = product(rebuilt.found_at.items(), labels)
            whence = {name: labels[top] for (name, path), top in pairs if path.is_relative_to(top)}
            return Located(rebuilt, whence, changed_since(dossier, run, procedure))

        with ledger.progress.working("looking for the inputs"):
            best = attempt(own)
            for commit in _likely_commits(dossier, best.rebuilt) if best.shortfall else ():
                export = stack.enter_context(commit_folder.written_out(commit, own.root))
                procedure = structs.replace(own, root=export.root).with_origin(commit_folder=export)
                with suppress(Problem):  # Then this commit is of no help.
                    names = [item.name for item in run.definition.inputs if item.name != CHECKOUT]
                    borrowing.borrow(export, procedure, run.definition.params, names)
                    roots.insert(0, export.root)
                    labels[export.top] = f"commit {commit}"
                    best = min(best, attempt(procedure), key=lambda one: one.shortfall)
                if not best.shortfall:
                    break
        yield best


def finder_for(
    ledger: LocalLedger, places: Sequence[Path], roots: list[Path], folder: Path
) -> InputFinder:
    """Return a search of `places`, `roots` and then the kept bytes, which it copies to `folder`."""

    def from_store(wanted: Input) -> Path | None:
        path = Path(tempfile.mkdtemp(dir=folder), Path(wanted.name).name or "input")
        with suppress(NotKept, ValueError):
            output = unmasked(wanted.type, wanted.sha256, wanted.size)
            kept_outputs.write(ledger.kept, structs.replace(output, executable=True), path)
            return path
        return None

    return InputFinder([*(place.resolve() for place in places), *roots], from_store)


def changed_since(dossier: Dossier, run: Run, procedure: Procedure) -> list[str]:
    """Return the undeclared files that are not as a trace which agrees with the run saw them."""
    traces = (one.trace for one in dossier.runs.values() if one.outcome == run.outcome)
    every = [trace_source.changed_files(procedure.root, trace) for trace in traces if trace]
    return min(every, key=len, default=[])


def _likely_commits(dossier: Dossier, rebuilt: recorded.Rebuilt) -> Iterator[SourceCommit]:
    """Yield the commits that its runs noted, and then any that has a missing input."""
    root = rebuilt.plan.procedure.root
    try:
        repository = SourceRepo.around(root)
    except Problem:
        return
    if not (repository.top and root.is_relative_to(repository.top)):
        return
    noted = [one.commit for one in claims.sources_of_runs(dossier.runs.values()) if one.commit]
    yield from [*filter(None, map(repository.find, dict.fromkeys(noted[:20])))][:_MOST_NOTED]
    folder, tried = root.relative_to(repository.top), set(noted[:_MOST_NOTED])
    skip_for = left_out_of(rebuilt.plan.procedure, rebuilt.plan.outputs, [])
    for item in (item for item in rebuilt.missing if item.name != CHECKOUT):
        fixed = re.sub(r"[^/]*[*?[].*", "", item.name) if item.type == "files" else item.name
        log = ["rev-list", "--all", "--full-history", f"-{_MOST_SEARCHED}", "--"]
        for oid in (repository.ask(*log, os.path.normpath(folder / fixed)) or "").split():
            commit = SourceCommit(repository, oid)
            if _has(commit, TOP / folder, item, skip_for(InputSpec(item.name))):
                yield from () if oid in tried else [commit]
                tried.add(oid)
                break


def _has(commit: SourceCommit, root: Path, item: Input, skip: files.Skip) -> bool:
    with suppress(files.BadFile, Problem):
        if item.type == "files":
            return Source.of_glob(root, item.name, skip, CommitFiles(commit)).record() == item
        found = Source.of_path(root / item.name, item.name, skip, CommitFiles(commit))
        return found.record() == item
    return False
