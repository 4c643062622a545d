"""What a written-out commit borrows from the checkout, and the faults that only it can have."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.project import params
from ledgerd.project.commit_folder import CommitFolder, is_environment
from ledgerd.project.params import Values
from ledgerd.project.procedure import Procedure, path_patterns
from ledgerd.records.messages import Why
from ledgerd.records.model import Run, as_list
from ledgerd.rules.dissent import raw_outputs
from ledgerd.runner.checkout import is_pointer
from ledgerd.runner.collector import Collector
from ledgerd.runner.inputs import Source, before_wildcard, is_private
from ledgerd.store.blob import Blob
from ledgerd.system import files

if TYPE_CHECKING:
    from ledgerd.system.tracing.events import Seen

_MOST_COPIED = 1 << 30


def borrow(
    folder: CommitFolder, procedure: Procedure, values: Values, inputs: Iterable[str]
) -> None:
    """Borrow what the procedure names and Git ignores. Raise Problem for a missing submodule."""
    written = path_patterns(*procedure.outputs.values())
    written = [params.fill(text, {**values, "root": "."}) for text in written]
    root, theirs = procedure.root, Path(folder.in_checkout(str(procedure.root)))
    in_place = procedure.workdir == "in-place"

    def skip(path: Path) -> bool:
        name = os.path.relpath(path, root)
        return is_private(name) or any(files.matches(name, os.path.normpath(p)) for p in written)

    def take(name: str) -> None:
        path = root / name
        is_written = any(files.overlap(*map(os.path.normpath, (name, p))) for p in written)
        if not (in_place and is_written and not os.path.lexists(path)):
            is_whole_folder = (theirs / name).is_dir() and not path.exists()
            folder.borrow(path, skip, _most_copied(procedure, is_whole_folder))

    for name in _beside_the_inputs(folder, procedure, values):
        folder.require(root / name)
        take(name)
    for command in procedure.versions:
        folder.borrow_programs(params.fill(w, values) for w in params.loose_words(command))
    for name in inputs:
        folder.require(root / before_wildcard(name))
        is_glob = files.has_wildcard(name) and not name.startswith("/")
        for one in files.expand(theirs, name, True, is_private) if is_glob else [name]:
            if not (is_glob and skip(root / one)):
                take(one)


def _most_copied(procedure: Procedure, is_whole_folder: bool) -> float:
    """Return how many bytes are copied, not linked: a command may change what it can reach."""
    if procedure.sandbox:  # It cannot write there, and it sees a link only if that is named.
        return 0 if is_whole_folder else math.inf
    runs_there = procedure.reaches_root or procedure.versions or procedure.judging.commands
    return _MOST_COPIED if runs_there else 0


def _beside_the_inputs(folder: CommitFolder, procedure: Procedure, values: Values) -> Iterator[str]:
    named = (params.fill(t, {**values, "root": "."}) for t in (*procedure.reads, *procedure.tools))
    # A folder before what is in it, so that it can be one link.
    yield from sorted([*map(os.path.normpath, named), *params.paths_at_root(procedure, values)])
    # In place, any other word may name what the command is about to write.
    for word in params.loose_words(procedure.run) if procedure.workdir == "in-place" else ():
        if any(is_environment(folder.project / top) for top in files.above(word)):
            yield word


def input_names(procedure: Procedure, values: Values, typed: set[str]) -> Iterator[str]:
    """Yield the inputs' paths and globs. A file that was typed is taken from where it is."""
    if procedure.origin.is_typed:
        yield from (os.path.normpath(spec.path) for spec in procedure.inputs if spec.path != ".")
        return
    for text in filter(None, [*(s.path for s in procedure.inputs if not s.empty), procedure.stdin]):
        param = params.file_param(procedure, text)
        if not param:
            yield from map(os.path.normpath, params.fill_each(text, {**values, "root": "."}))
        elif param not in typed:
            yield from as_list(values[param])


def require_content(folder: CommitFolder, sources: list[Source]) -> None:
    """Raise Problem if an input is only a pointer of Git LFS."""
    for found in (found for source in sources for found in source.found.values()):
        name = folder.name_of(found.where) if is_pointer(found) else None
        if name:
            raise Problem(
                f"input {name!r} is in Git LFS, and only its pointer is here. Run "
                f"`git lfs install` and `git lfs fetch origin {folder.commit}`."
            )


def missed_file(folder: CommitFolder, run: Run, earlier: Sequence[Run], seen: "Seen") -> str | None:
    """Return why a run is void, if it looked in vain for files that only the checkout has.

    Most such looks are idle, so they count only if it failed, or ended as no earlier run has.
    """
    from ledgerd.system.tracing.events import Kind

    others = [one for one in earlier if one.outcome]
    is_known = any(
        one.outcome == run.outcome or raw_outputs(one) == raw_outputs(run) for one in others
    )
    if run.end == "void" or (run.outcome and (is_known or not others)):
        return None
    found, made = [], set(seen[Kind.WRITE])
    for path in seen[Kind.MISS]:
        theirs = folder.in_checkout(path)
        is_lacked = theirs != path and os.path.exists(theirs) and not os.path.exists(path)
        if is_lacked and made.isdisjoint(files.above(path)):
            name, tracked = os.path.relpath(theirs, folder.checkout), folder.repository.tracked
            is_ours = "__pycache__" in name or any(files.is_inside(one, name) for one in tracked)
            if folder.is_lacking(name) or not is_ours:
                found.append(name)
    if not found:
        return None
    what = f"{Why.EXPORT} has not got {listed(found[::-1], 3)}, which the run looked for, and"
    if not run.outcome:
        return f"{what} failed"
    return f"{what} its outcome is new. Commit that, name it in `inputs`, or move it away"


def leaked_path(folder: CommitFolder, run: Run, collector: Collector) -> str | None:
    """Return why a run is void, if an output holds the folder's path, which no other run has."""
    place = os.fsencode(folder.top.parent)
    for name, output in run.outputs.items():
        blobs = [] if output.hidden else collector.blobs.get(name, {}).values()
        if place in os.fsencode(output.value) or any(_holds(blob, place) for blob in blobs):
            return f"{Why.EXPORT} has a temporary path, and output {name!r} holds it"
    return None


def _holds(blob: str | bytes, text: bytes) -> bool:
    return Blob.of(blob if isinstance(blob, bytes) else Path(blob)).holds([text])
