"""Learns what a command needs and makes, from traced runs in copies of the project."""

import glob
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.actions import typed
from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.host import leftovers
from ledgerd.project import source_repo
from ledgerd.project.config import FILE_NAME
from ledgerd.project.procedure import InputSpec, Procedure
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries.planner import Planner
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Run, Trace
from ledgerd.runner import freshness
from ledgerd.runner.execute import RunResult, execute
from ledgerd.runner.freshness import Lapse
from ledgerd.runner.inputs import is_private
from ledgerd.runner.plan import TRACED, Plan, Variant
from ledgerd.runner.trace_listing import ROOT, source_of
from ledgerd.store.kept import Kept
from ledgerd.system import disk
from ledgerd.system.files import above, is_inside
from ledgerd.system.tracing.events import Kind

_MOST_TRIALS = 12
_PRODUCTS = (".o", ".a", ".so", ".d", ".gch", ".class")


class Trial(Struct, dict=True):
    """Its names are relative to the run's folder."""

    plan: Plan
    result: RunResult
    left: set[str]
    """The files that were there when it ended."""

    @cached_property
    def staged(self) -> dict[str, bool]:
        """Each name, and whether it is a folder."""
        return {n: one.is_folder for source in self.plan.sources for n, one in source.found.items()}

    def names(self, *kinds: Kind, top: Path | None = None) -> list[str]:
        seen, folder = self.result.seen or {}, str(top or self.result.folder)
        # To read bytecode is to use its module, but to write it is not to write the module.
        paths = (
            path if kind in (Kind.WRITE, Kind.UPDATE) else source_of(path)
            for kind in kinds
            for path in seen.get(kind, ())
        )
        return [os.path.relpath(path, folder) for path in paths if is_inside(path, folder)]

    @property
    def missed(self) -> list[str]:
        """The last first. A program that could not start left no trace."""
        program = posixpath.normpath(self.plan.procedure.run[0])
        return self.names(Kind.MISS)[::-1] if self.result.seen else [program]

    @cached_property
    def written(self) -> set[str]:
        changed = set(self.names(Kind.UPDATE)) - self.staged.keys()
        every = {*self.names(Kind.WRITE), *changed, *(self.left - self.staged.keys())}
        return {name for name in every if not any(map(is_private, above(name)))}


class Trials:
    """Starts without what Git ignores, and adds what the command asks for and does not make."""

    def __init__(self, planner: Planner, draft: Procedure) -> None:
        self._planner, self._root = planner, draft.root
        self.ignored = source_repo.ignored_in(draft.root)
        self._environments = {
            name for name in os.listdir(draft.root) if is_environment(draft.root / name)
        }
        self.ignored |= set(_build_products(draft.root, self.ignored | self._environments))
        left_out = frozenset(self.ignored | self._environments)
        everything = structs.replace(draft, inputs=[InputSpec(".")]).with_origin(left_out=left_out)
        self._runs: list[Run] = []
        self._draft = typed.without_unusable(everything, planner.ledger.progress.note)

    def last(self) -> Trial:
        """One that had all that it wanted, or that failed for another cause."""
        given: list[str] = []
        for _ in range(_MOST_TRIALS):
            trial = self._trial(given)
            asked, offered = (
                [name for name in names if self._can_give(name, trial) and name not in given]
                for names in (trial.missed, self._in_listed_folders(trial))
            )
            if not (asked or offered):
                return trial
            # A run that stopped early has not yet shown which of these it would make itself.
            is_whole = trial.result.run.end == "complete"
            more = list(dict.fromkeys(asked + offered if is_whole else asked[:1] or offered))
            given += more
            self._planner.ledger.progress.note(f"trying again with {listed(more)}")
        raise Problem(
            f"it still wants more after {_MOST_TRIALS} trials. Write ledgerd.toml by hand."
        )

    @property
    def lapses(self) -> list[Lapse]:
        """How the trials so far were not fresh."""
        return freshness.of_runs(self._runs, self._draft.trusts)

    def is_ignored(self, name: str) -> bool:
        return not self.ignored.isdisjoint(above(name))

    def _in_listed_folders(self, trial: Trial) -> list[str]:
        """A glob asks for no name, so these are offered to it."""
        folders = set(trial.names(Kind.LIST))
        inside = (name for name in self.ignored if (posixpath.dirname(name) or ".") in folders)
        return sorted(name for name in inside if (self._root / name).is_file())

    def _can_give(self, name: str, trial: Trial) -> bool:
        top = next((one for one in above(name) if one in self.ignored), None)
        if not top or {name, top} & trial.written or any(map(is_private, above(name))):
            return False
        is_there = (self._root / name).exists() and not is_environment(self._root / top)
        return is_there and name not in trial.staged

    def _trial(self, given: list[str]) -> Trial:
        procedure = structs.replace(self._draft, inputs=[*map(InputSpec, [".", *given])])
        left: set[str] = set()

        def look(folder: Path, _: object) -> None:
            paths = (os.path.join(top, name) for top, _, names in os.walk(folder) for name in names)
            left.update(os.path.relpath(path, folder) for path in paths)

        variant = Variant(TRACED.instrument, trace="everything", escape=look)
        progress = self._planner.ledger.progress
        with self._planner.plan(procedure, []) as plan, disk.scratch_folder() as folder:
            plan = structs.replace(plan, variant=variant)
            with progress.working("watching a trial run"):
                result = execute(plan, "check", Kept(folder / "kept"), None, progress)
        self._runs.append(result.run)
        leftovers.remember(self._root, (result.run.trace or Trace()).left)
        if result.stopped:
            raise KeyboardInterrupt
        if why_ended(result.run) is Why.UNTRACED:
            cure = "`ledgerd doctor` gives the cure, or write ledgerd.toml by hand"
            raise Problem(f"the command {result.run.cause}. {cure}.")
        return Trial(plan, result, left)


def _build_products(root: Path, skipped: set[str]) -> Iterator[str]:
    """Those that no .gitignore names. With them, make would have nothing to do."""
    checkout = SourceRepo.checkout_at(root)
    for top, folders, names in os.walk(root):
        here = Path(top).relative_to(root)
        folders[:] = [n for n in folders if not (is_private(n) or str(here / n) in skipped)]
        for path in (Path(top, name) for name in names if str(here / name) not in skipped):
            is_tracked = checkout and str(path.relative_to(checkout.work_tree)) in checkout.tracked
            if not is_tracked and (path.suffix in _PRODUCTS or _is_compiled_program(path)):
                yield str(here / path.name)


def _is_compiled_program(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK | os.X_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def is_environment(path: Path) -> bool:
    return (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()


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
