"""The keys of a procedure, from a trial of its command."""

import glob
import posixpath
from collections import defaultdict
from collections.abc import Iterator

from ledgerd.project.config import FILE_NAME
from ledgerd.records.model import Trace
from ledgerd.runner.inputs import is_private
from ledgerd.runner.trace_listing import ROOT
from ledgerd.system.files import above
from ledgerd.system.tracing.events import Kind
from ledgerd.workflows.running.learning.trials import Trial, Trials

_MOST_NAMED = 10


def inputs(trial: Trial, trials: Trials) -> list[str]:
    staged, written, root = trial.staged, trial.written, trial.plan.procedure.root
    opened = set(trial.names(Kind.READ, Kind.UPDATE, Kind.PROGRAM))
    # A tracked file counts if it is only looked at, as make does. An ignored one must be read.
    looked = {name for name in trial.names(Kind.LOOK) if not trials.is_ignored(name)} - written
    used = {name for name in opened | looked if staged.get(name) is False}
    # Through an editable install or {root}, it reads the project's own files and not its copies.
    outside = trial.names(Kind.READ, Kind.PROGRAM, top=root)
    strays = (trial.result.run.trace or Trace()).undeclared
    used |= {n for n in outside if staged.get(n) is False or f"{ROOT}/{n}" in strays}
    used = {name for name in used if name != FILE_NAME and not any(map(is_private, above(name)))}
    listed = {*trial.names(Kind.LIST), *trial.names(Kind.LIST, top=root)}
    folders = _whole_folders(used, listed, trial, trials)
    # A folder that it writes into, and does not make, must be there.
    made = {posixpath.dirname(name) for name in written} - written
    needed = {
        name
        for name in made
        if staged.get(name) and not any(u.startswith(f"{name}/") for u in used)
    }
    tops = {next((one for one in above(name) if one in folders), name) for name in used}
    return [glob.escape(name) for name in sorted(tops | needed)]


def _whole_folders(used: set[str], listed: set[str], trial: Trial, trials: Trials) -> set[str]:
    """Those that it listed or used many files of, so that a file which is added there counts."""
    inside = defaultdict(list)
    for name in used:
        for folder in above(name)[:-1]:
            inside[folder].append(name)
    # One with ignored files of its own would bring stale build products along.
    clutter = (name for name in trials.ignored - used if not is_private(name))
    mixed = {folder for name in clutter for folder in above(name)[:-1]}
    given = {source.name for source in trial.plan.sources}
    return {
        folder
        for folder, names in inside.items()
        if (folder in listed or len(names) > _MOST_NAMED) and folder not in mixed
        if not trials.is_ignored(folder) or not given.isdisjoint(above(folder))
    }


def outputs(trial: Trial) -> dict[str, object]:
    """A new folder is taken whole, since the names in it may change from run to run."""
    staged = trial.staged
    made = sorted(trial.written & trial.left)
    paths = list(
        dict.fromkeys(next((one for one in above(n) if one not in staged), n) for n in made)
    )
    found: dict[str, object] = dict(_named(paths))
    stdout = trial.result.run.outputs.get("stdout")
    return found | ({"stdout": {"from": "stdout"}} if not found or (stdout and stdout.size) else {})


def _named(paths: list[str]) -> Iterator[tuple[str, object]]:
    is_plain = all(path.isprintable() and ":" not in path and len(path) < 100 for path in paths)
    if len(paths) <= _MOST_NAMED and is_plain and not {"stdout", "exit"} & set(paths):
        yield from ((path, glob.escape(path)) for path in paths)
    else:
        yield "files", [*map(glob.escape, paths)]


def packages(trial: Trial) -> dict[str, str]:
    used = (trial.result.run.trace or Trace()).packages
    return {name: version for name, version in used.items() if name.startswith("python:")}
