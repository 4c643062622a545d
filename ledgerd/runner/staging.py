"""Puts a run's inputs in its folder."""

import hashlib
import os
import shutil
import time
from pathlib import Path

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.project import params
from ledgerd.project.procedure import Value
from ledgerd.records import model
from ledgerd.runner import lending, own_repository, trace_source
from ledgerd.runner.checkout import Checkout
from ledgerd.runner.inputs import EmptyFolder, Source
from ledgerd.runner.plan import Plan
from ledgerd.system import CAN_TRACE, disk

# A file that the run writes takes its time from a clock that may be this far behind.
_TICK_NS = 20_000_000


class InputChanged(Problem):
    def __init__(self, name: str) -> None:
        cause = f"input {name!r} changed after it was hashed, so the next run was not started"
        super().__init__(f"{cause}. Run the command again once the inputs are still.")
        self.name = name


class Workspace(Struct, frozen=True):
    scratch: Path
    staged: Path
    """Where the copies are. The run's folder is this, one in it, or the project's own."""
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


def stage(plan: Plan, top: Path, copies: Path, is_private: bool) -> Workspace:
    """Fill `copies`, which is in the scratch folder `top`. Raise Problem."""
    staged = copies / plan.subject.checkout
    staged.mkdir(parents=True, exist_ok=True)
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
        if in_place and not source.param:
            continue
        if isinstance(source, Checkout):
            _clone(source, staged, step)
        elif isinstance(source, EmptyFolder):
            (staged / source.name).mkdir(parents=True, exist_ok=True)
        else:
            is_linked = source.link and CAN_TRACE  # Only the tracer can guard the original.
            folders |= _link(source, staged) if is_linked else _copy(source, staged, step)
    if plan.history and plan.subject.git and plan.checkout and not in_place:
        own_repository.give(plan.history, plan.subject.git, copies, plan.checkout)
    given = trace_source.stage_others(plan, staged)
    # Deepest first and last of all, since filling a folder changes its time and needs its mode.
    for target in sorted(folders, reverse=True):
        shutil.copystat(folders[target], target)
    if plan.variant and plan.variant.restage:
        plan.variant.restage(copies)
    for param in {source.param for source in plan.sources if in_place and source.param}:
        value = values[param]
        paths = [str(staged / name) for name in model.as_list(value)]
        values[param] = paths[0] if isinstance(value, str) else paths
    folder = plan.procedure.root if in_place else staged
    holder = staged if (staged / plan.stdin).exists() else folder
    stdin = holder / plan.stdin if plan.stdin else None
    home = Path.home() if plan.is_here else top / "home"
    lent = lending.lend(plan, folder, home)
    return Workspace(top, copies, folder, home, stdin, values, watched, is_private, given, lent)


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
        _copy_bytes(source, name, target)
        shutil.copystat(found.path, target)
        if source.shape == "file" and source.is_program != (source.members[name].kind == "exec"):
            target.chmod(0o755 if source.is_program else 0o644)
    return folders


def _copy_bytes(source: Source, name: str, target: Path, mode: int = 0o666) -> None:
    with open(disk.open_file(target, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), "r+b") as copy:
        disk.copy_into(source.found[name].where, copy.fileno())
        if hashlib.file_digest(copy, "sha256").hexdigest() != source.members[name].sha256:
            raise InputChanged(name)


def _clone(source: Checkout, staged: Path, step: int) -> None:
    """Copy the files as a new clone has them, and all of one time, so that make remakes none."""
    now, links = time.time_ns() - _TICK_NS, []
    for name, member in list(source.members.items())[::step]:
        target = Path(os.path.normpath(staged / name))
        (target if member.kind == "dir" else target.parent).mkdir(parents=True, exist_ok=True)
        if member.kind == "link":
            links.append((target, os.readlink(source.found[name].where)))
        elif member.kind != "dir":
            _copy_bytes(source, name, target, 0o777 if member.kind == "exec" else 0o666)
            os.utime(target, ns=(now, now))
    for target, text in links:  # Last, so that no file is written through one.
        target.symlink_to(text)
