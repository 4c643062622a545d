"""Stages a run's inputs in a folder, and starts its command: bare, in a sandbox, or traced."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.project import params
from ledgerd.project.procedure import Value
from ledgerd.records import ids, model
from ledgerd.records.messages import Why
from ledgerd.records.model import Trace
from ledgerd.runner import environment
from ledgerd.runner.inputs import Source
from ledgerd.runner.plan import Plan
from ledgerd.system import disk
from ledgerd.system.process_control import Ending, StopRequest, launch

if TYPE_CHECKING:
    from ledgerd.runner.sandbox import Sandbox
    from ledgerd.system.tracing.events import Seen
    from ledgerd.system.tracing.follower import TracerSettings
    from ledgerd.system.tracing.guard import BlockedCall
    from ledgerd.system.tracing.interception import InterceptionReport
    from ledgerd.system.tracing.tracer import Tracer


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
    parent = (variant and variant.scratch) or disk.scratch_root()
    with ExitStack() as stack:
        if mode == "fresh":
            top = stack.enter_context(disk.scratch_folder(parent))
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
                stack.callback(disk.remove_tree, path)
                with disk.marked_as_scratch(path):
                    yield path
                return
            disk.vacate_scratch(path)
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
    return not source.found.keys().isdisjoint(params.paths_at_root(plan.procedure, plan.values))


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
            disk.copy_into(found.path, copy.fileno())
            if hashlib.file_digest(copy, "sha256").hexdigest() != source.members[name].sha256:
                raise InputChanged(name)
        shutil.copystat(found.path, target)
        if source.shape == "file" and source.is_program != (source.members[name].kind == "exec"):
            target.chmod(0o755 if source.is_program else 0o644)
    return folders


def protected_paths(plan: Plan) -> frozenset[str]:
    """Empty for a run that has only copies, and so needs no guard."""
    procedure, paths = plan.procedure, {*map(os.path.realpath, plan.lent)}
    for source in plan.sources:
        if source.link and (source.param or procedure.workdir != "in-place"):
            paths |= _real_paths(source)
    if procedure.workdir != "in-place" and not procedure.origin.commit_folder:
        paths |= {os.path.realpath(one) for one in plan.reads if one.is_relative_to(procedure.root)}
    if export := procedure.origin.commit_folder:
        paths |= {os.path.realpath(export.checkout.top), *export.borrowed_links()}
    return frozenset(paths)


def _real_paths(source: Source) -> set[str]:
    """A folder stands for its files, but not for where its links lead."""
    paths = [found.where for found in source.found.values()]
    if source.shape == "folder":
        paths = [source.top.where, *filter(os.path.islink, paths)]
    return {*map(os.path.realpath, paths)}


def refusal_cause(refused: "BlockedCall", plan: Plan) -> str:
    """Why the run is void."""
    if not refused.path:
        return f"{Why.GUARDED} from the user's files by the tracer, so it cannot use ptrace itself"
    export = plan.procedure.origin.commit_folder
    top = os.path.realpath(export.checkout.top if export else plan.procedure.root)
    name = os.path.relpath(refused.path, top)
    shown = os.path.basename(name) if name.startswith("..") else name
    return f"{Why.GUARDED} from changing {shown!r}, which is the user's own file and no copy"


class RunProcess:
    def __init__(
        self,
        plan: Plan,
        space: Workspace,
        env: Mapping[str, str],
        on_output: Callable[[bytes], None],
    ) -> None:
        self.logs = {name: space.scratch / name for name in ("stdout", "stderr")}
        self._on_output = on_output
        self._plan, self._space, self._env = plan, space, dict(env)
        self.folder, self._private = space.folder, space.scratch
        """As the command sees it."""
        self.seen: Seen | None = None
        self.observed: InterceptionReport | None = None
        self.refused: BlockedCall | None = None
        """A change to the user's files that the run was kept from."""
        self.sandbox: Sandbox | None = None
        self._started_ns = 0
        if plan.procedure.sandbox:
            from ledgerd.runner import sandbox

            self.sandbox = sandbox.Sandbox(plan, env)
            self.folder, self._private = sandbox.WORK, sandbox.TOP
            self._env |= {"HOME": str(sandbox.HOME)} if env["HOME"] == str(space.home) else {}
            sandbox.normalise(space.folder)

    def run(self, words: list[str], timeout: float | None, stop: StopRequest) -> Ending:
        """Raises OSError if the command cannot start, and Untraceable."""
        variant = self._plan.variant
        guarded = frozenset() if self.sandbox else protected_paths(self._plan)
        if not (guarded or (variant and (variant.steering or variant.trace))):
            return self._run(words, timeout, stop, None)
        import pickle

        from ledgerd.system.tracing.events import Kind, seen_in
        from ledgerd.system.tracing.follower import OUTLIVED
        from ledgerd.system.tracing.guard import Protected
        from ledgerd.system.tracing.tracer import tracing

        self._started_ns = time.time_ns()
        protected = Protected.of(guarded, str(disk.scratch_root())) if guarded else None
        with tracing(self._order(), protected) as tracer:
            ending = self._run(words, timeout, stop, tracer)
            account, self.refused = tracer.finish(), tracer.refused
        if variant and variant.steering:
            self.observed = pickle.loads(account)
        elif variant and variant.trace:
            self.seen = seen_in(account)
            if ending.strays:
                self.seen[Kind.GAP] = [*dict.fromkeys([*self.seen[Kind.GAP], OUTLIVED])]
        return ending

    def _order(self) -> "TracerSettings":
        from ledgerd.system.tracing.events import GUARD_ONLY, TraceSettings

        variant, is_sandboxed = self._plan.variant, bool(self.sandbox)
        if variant and variant.steering:
            return variant.steering._replace(folder=str(self.folder), waits_for_start=is_sandboxed)
        if not (variant and variant.trace):
            return GUARD_ONLY
        inputs = [f"{self.folder}/{name}" for one in self._plan.sources for name in one.found]
        everything = variant.trace == "everything"
        misses = everything or bool(self._plan.procedure.origin.commit_folder)
        return TraceSettings(f"{self._private}/", inputs, everything, is_sandboxed, misses)

    def _run(
        self, words: list[str], timeout: float | None, stop: StopRequest, tracer: "Tracer | None"
    ) -> Ending:
        plan, space, env, started = self._plan, self._space, self._env, None
        prepare = [
            *(plan.variant.prepare if plan.variant else ()),
            *([tracer.attach] if tracer else ()),
        ]
        stdin = None
        if plan.stdin:
            staged = space.staged / plan.stdin
            stdin = staged if staged.exists() else space.folder / plan.stdin
        with ExitStack() as stack:
            if self.sandbox:
                from ledgerd.runner.sandbox import UMASK

                started = stack.enter_context(
                    self.sandbox.around(words, env, space.scratch, space.folder)
                )
                words, env, prepare = started.words, {}, [partial(os.umask, UMASK), *prepare]
            ending = launch(
                words,
                space.folder,
                env,
                stdin=stdin,
                logs=self.logs,
                timeout=timeout,
                stop=stop,
                on_output=self._on_output,
                litter=space.scratch
                if space.is_private and not disk.is_spared(space.scratch)
                else None,
                prepare=prepare,
                is_scheduled=bool(environment.slurm_job()),
                descriptors=started.descriptors if started else (),
            )
            if started:
                started.amend(ending, self.logs["stderr"])
        return ending

    def account(self) -> tuple[Trace, bytes] | None:
        """For a run that was traced: its summary, and the whole listing."""
        if self.seen is None:
            return None
        from ledgerd.runner.trace_account import Account, View

        box, path = self.sandbox, self._env.get("PATH", "")
        folders = str(self.folder), str(self._private)
        view = View(
            *folders, path, self._started_ns, lambda p: not box or box.shows(Path(p)), not box
        )
        return Account(self._plan, view, self.seen).made()

    def denied(self) -> list[str]:
        """What the run looked for in vain, and would have found outside its sandbox."""
        if not (self.sandbox and self.seen):
            return []
        from ledgerd.runner.trace_listing import Places, is_volatile
        from ledgerd.system.tracing.events import Kind

        root = self._plan.procedure.root
        places = Places(root, self._plan.procedure.origin.commit_folder)
        searched = set(self._env.get("PATH", "").split(os.pathsep))
        missed = [Path(path) for path in self.seen[Kind.MISS] if not is_volatile(path)]
        paths = [
            root / path.relative_to(self.folder) if path.is_relative_to(self.folder) else path
            for path in missed
            if path.is_relative_to(self.folder) or not self.sandbox.shows(path)
        ]
        there = [path for path in reversed(paths) if os.path.exists(path)]
        there.sort(key=lambda path: str(path.parent) in searched or places.is_system(str(path)))
        network = [f"the network ({one})" for one in self.seen[Kind.NETWORK][:1]]
        return [*network, *(places.shown(str(path)) for path in there)]
