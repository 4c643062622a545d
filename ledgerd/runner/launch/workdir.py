"""The folder that a run works in, with its inputs staged."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.project import placeholders
from ledgerd.project.procedure import Value
from ledgerd.records import ids, model
from ledgerd.runner.plan.inputs import Source
from ledgerd.runner.plan.plan import Plan
from ledgerd.system import copying, disk, scratch

FIXED = "ledgerd-fixed"

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class InputChanged(Problem):
    def __init__(self, name: str) -> None:
        cause = f"input {name!r} changed after it was hashed, so the next run was not started"
        super().__init__(f"{cause}. Run the command again once the inputs are still.")
        self.name = name


class Workspace(Struct, frozen=True):
    scratch: Path
    folder: Path
    staged: Path
    """Where inputs are copied: the run's folder, unless that is the project's."""
    values: dict[str, Value]
    watched: list[Source]
    """The inputs that the run reads where they are."""
    is_private: bool
    """No other run will ever have this path."""

    @property
    def home(self) -> Path:
        return self.scratch / "home"


@contextmanager
def workspace(plan: Plan, on_wait: Callable[[], None]) -> Iterator[Workspace]:
    variant, root = plan.variant, plan.procedure.root
    mode = "fixed" if variant and variant.is_fixed else plan.procedure.workdir
    parent = (variant and variant.scratch) or scratch.root()
    with ExitStack() as stack:
        if mode == "fresh":
            top = stack.enter_context(scratch.folder(parent))
        elif mode == "fixed":
            # One path for every subject, or a comparison of two would measure the path as well.
            top = stack.enter_context(_claim(parent / FIXED, on_wait))
        else:
            stack.enter_context(disk.locked(root, on_wait, _FOLDER))
            name = f"ledgerd-in-place-{ids.sha256(os.fsencode(root))[:12]}"
            top = stack.enter_context(_claim(parent / name, on_wait))
        # Only root's programs can drop to another user, who must still reach the run's folder.
        top.chmod(0o711 if os.geteuid() == 0 else 0o700)
        staged = top / (variant.folder_name if variant else "work")
        for folder in (staged, top / "home"):
            folder.mkdir()
        yield _stage(plan, top, staged, mode == "fresh")


@contextmanager
def _claim(path: Path, on_wait: Callable[[], None]) -> Iterator[Path]:
    """An empty folder at a set path, which no other run has meanwhile."""
    while True:
        path.mkdir(mode=0o700, exist_ok=True)
        with ExitStack() as stack:
            try:
                lock = disk.locked(path, on_wait, _FOLDER | os.O_NOFOLLOW)
                held = os.fstat(stack.enter_context(lock))
                if not os.path.samestat(held, path.lstat()):
                    continue
            except FileNotFoundError:
                continue  # The run before removed it.
            except (PermissionError, NotADirectoryError):
                held = None
            if held is None or held.st_uid != os.geteuid():
                raise Problem(f"{path} is another user's. Set LEDGERD_SCRATCH to your own folder.")
            if not any(path.iterdir()):
                stack.callback(scratch.remove, path)
                with scratch.marked(path):
                    yield path
                return
            scratch.vacate(path)
            if path.exists() and os.path.samestat(held, path.lstat()):
                raise Problem(f"{path} holds files of an earlier run that cannot be removed")


def _stage(plan: Plan, top: Path, staged: Path, is_private: bool) -> Workspace:
    in_place = plan.procedure.workdir == "in-place"
    values, watched = dict(plan.values), []
    folders: dict[Path, Path] = {}
    step = -1 if plan.variant and plan.variant.backwards else 1
    for source in plan.sources[::step]:
        if changed := source.changed():
            raise InputChanged(changed)
        if source.link or (not source.param and (in_place or _is_named_at_root(plan, source))):
            watched.append(source)
        if source.param or not in_place:
            folders |= _link(source, staged) if source.link else _copy(source, staged, step)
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
    return Workspace(top, folder, staged, values, watched, is_private)


def _is_named_at_root(plan: Plan, source: Source) -> bool:
    """Whether the command reaches past its copy, to the file in the project."""
    return not source.found.keys().isdisjoint(
        placeholders.paths_at_root(plan.procedure, plan.values)
    )


def _parents(staged: Path, name: str, origin: Path) -> dict[Path, Path]:
    """Make the folders above a staged file, and pair each with its original."""
    target = staged / name
    target.parent.mkdir(parents=True, exist_ok=True)
    return dict(zip(target.parents[: name.count("/")], origin.parents, strict=False))


def _link(source: Source, staged: Path) -> dict[Path, Path]:
    if source.name == ".":
        raise Problem('the whole project cannot be a linked input; use workdir = "in-place"')
    folders: dict[Path, Path] = {}
    for found in source.found.values() if source.shape == "files" else [source.top]:
        folders |= _parents(staged, found.name, found.path)
        if not os.path.lexists(staged / found.name):
            (staged / found.name).symlink_to(found.path.resolve())
    return folders


def _copy(source: Source, staged: Path, step: int) -> dict[Path, Path]:
    folders: dict[Path, Path] = {}
    for name, found in list(source.found.items())[::step]:
        if name == "." or os.path.lexists(target := staged / name):
            continue
        folders |= _parents(staged, name, found.path)
        if found.is_folder:
            target.mkdir()
            folders[target] = found.path
            continue
        with target.open("x+b") as copy:
            copying.copy_into(found.path, copy.fileno())
            if hashlib.file_digest(copy, "sha256").hexdigest() != source.members[name].sha256:
                raise InputChanged(name)
        shutil.copystat(found.path, target)
        if source.shape == "file" and source.is_program != (source.members[name].kind == "exec"):
            target.chmod(0o755 if source.is_program else 0o644)
    return folders
