"""Puts a run's inputs in its folder."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.project import params
from ledgerd.project.procedure import Value
from ledgerd.records import model
from ledgerd.runner import lending, trace_source
from ledgerd.runner.inputs import Source
from ledgerd.runner.plan import Plan
from ledgerd.system import disk

if TYPE_CHECKING:
    pass


class InputChanged(Problem):
    def __init__(self, name: str) -> None:
        cause = f"input {name!r} changed after it was hashed, so the next run was not started"
        super().__init__(f"{cause}. Run the command again once the inputs are still.")
        self.name = name


class Workspace(Struct, frozen=True):
    scratch: Path
    folder: Path
    home: Path
    stdin: Path | None
    values: dict[str, Value]
    watched: list[Source]
    """The inputs that the run reads where they are."""
    is_private: bool
    """No other run will ever have this path."""
    given: trace_source.Given | None
    """For a traced run: the source, and the tracked files that it gets beyond its inputs."""
    lent: lending.Lent


def stage(plan: Plan, top: Path, staged: Path, is_private: bool) -> Workspace:
    """Fill `staged`, which is in the scratch folder `top`. Raise Problem."""
    in_place = plan.is_in_place
    values, watched = dict(plan.values), []
    at_root = params.paths_at_root(plan.procedure, plan.values)
    folders: dict[Path, Path] = {}
    step = -1 if plan.variant and plan.variant.backwards else 1
    for source in plan.sources[::step]:
        changed = source.changed()
        if changed:
            raise InputChanged(changed)
        # A command that names a file from the root reaches past its copy.
        is_reached = in_place or not source.found.keys().isdisjoint(at_root)
        if source.link or (is_reached and not source.param):
            watched.append(source)
        if source.param or not in_place:
            folders |= _link(source, staged) if source.link else _copy(source, staged, step)
    given = trace_source.stage_others(plan, staged)
    # Deepest first and last of all, since filling a folder changes its time and needs its mode.
    for target in sorted(folders, reverse=True):
        shutil.copystat(folders[target], target)
    if plan.variant and plan.variant.restage:
        plan.variant.restage(staged)
    for param in {source.param for source in plan.sources if in_place and source.param}:
        value = values[param]
        paths = [str(staged / name) for name in model.as_list(value)]
        values[param] = paths[0] if isinstance(value, str) else paths
    folder = plan.procedure.root if in_place else staged
    holder = staged if (staged / plan.stdin).exists() else folder
    stdin = holder / plan.stdin if plan.stdin else None
    home = Path.home() if plan.is_here else top / "home"
    lent = lending.lend(plan, folder, home)
    return Workspace(top, folder, home, stdin, values, watched, is_private, given, lent)


def _parents(staged: Path, name: str, origin: Path) -> dict[Path, Path]:
    """Make the folders above a staged file, and pair each with its original."""
    target = staged / name
    target.parent.mkdir(parents=True, exist_ok=True)
    return dict(zip(target.parents[: name.count("/")], origin.parents, strict=False))


def _link(source: Source, staged: Path) -> dict[Path, Path]:
    if source.name == ".":
        raise Problem('the whole project cannot be a linked input; use workdir = "in-place"')
    folders: dict[Path, Path] = {}
    for found in source.linked:
        folders |= _parents(staged, found.name, found.path)
        if not os.path.lexists(staged / found.name):
            (staged / found.name).symlink_to(found.path.resolve())
    return folders


def _copy(source: Source, staged: Path, step: int) -> dict[Path, Path]:
    folders: dict[Path, Path] = {}
    for name, found in list(source.found.items())[::step]:
        target = staged / name
        if name == "." or os.path.lexists(target):
            continue
        folders |= _parents(staged, name, found.path)
        if found.is_folder:
            target.mkdir()
            folders[target] = found.path
            continue
        with target.open("x+b") as copy:
            disk.copy_into(found.path, copy.fileno())
            if hashlib.file_digest(copy, "sha256").hexdigest() != source.members[name].sha256:
                raise InputChanged(name)
        shutil.copystat(found.path, target)
        if source.shape == "file" and source.is_program != (source.members[name].kind == "exec"):
            target.chmod(0o755 if source.is_program else 0o644)
    return folders
