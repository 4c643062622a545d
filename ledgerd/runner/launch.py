"""Makes a run's folders, and starts its command: bare, in a sandbox, or traced."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ledgerd.base.errors import Problem
from ledgerd.project import params
from ledgerd.project.procedure import path_patterns
from ledgerd.records import ids
from ledgerd.runner import environment, guarding, own_tmp, sandbox
from ledgerd.runner.plan import Hook, Plan
from ledgerd.runner.staging import Workspace, stage
from ledgerd.system import CAN_TRACE, disk, files, machine, programs, wine
from ledgerd.system.process_control import Ending, StopRequest, launch
from ledgerd.system.tracing import NotAttached

if TYPE_CHECKING:
    from ledgerd.system.tracing.events import Seen
    from ledgerd.system.tracing.guard import BlockedCall
    from ledgerd.system.tracing.interception import InterceptionReport


FIXED = "ledgerd-fixed"


@contextmanager
def workspace(plan: Plan, on_wait: Callable[[], None]) -> Iterator[Workspace]:
    """Yield a folder with the plan's inputs staged, and remove it afterwards. Raise Problem."""
    variant, root = plan.variant, plan.procedure.root
    mode = "fixed" if variant and variant.is_fixed else plan.procedure.workdir
    mode = "fresh" if plan.is_here else mode
    parent = variant.scratch if variant and variant.scratch else disk.scratch_root()
    with ExitStack() as stack:
        if mode == "fresh":
            top = stack.enter_context(disk.scratch_folder(parent))
        elif mode == "fixed":
            # One path for every subject, or a comparison of two would measure the path as well.
            top = stack.enter_context(_claim(parent / FIXED, on_wait))
        else:
            stack.enter_context(disk.locked_folder(root, on_wait))
            name = f"ledgerd-in-place-{ids.sha256(os.fsencode(root))[:12]}"
            top = stack.enter_context(_claim(parent / name, on_wait))
        # Only root's programs can drop to another user, who must still reach the run's folder.
        top.chmod(0o711 if machine.is_root() else 0o700)
        staged = top / (variant.folder_name if variant else "work")
        for folder in (staged, top / "tmp"):
            folder.mkdir()
        programs.make_home(top / "home")
        stack.enter_context(own_tmp.prepared(top))
        yield stage(plan, top, staged, mode == "fresh")


@contextmanager
def _claim(path: Path, on_wait: Callable[[], None]) -> Iterator[Path]:
    """Yield an empty folder at a set path, which no other run has meanwhile."""
    while True:
        path.mkdir(mode=0o700, exist_ok=True)
        with ExitStack() as stack:
            try:
                held = stack.enter_context(disk.locked_folder(path, on_wait, follow=False))
                if not os.path.samestat(held, path.lstat()):
                    continue
            except FileNotFoundError:
                continue  # The run before removed it.
            except (PermissionError, NotADirectoryError):
                held = None
            if held is None or not disk.is_own(path, held):
                raise Problem(f"{path} is another user's. Set LEDGERD_SCRATCH to your own folder.")
            if not any(path.iterdir()):
                stack.callback(disk.remove_tree, path)
                with disk.marked_as_scratch(path):
                    yield path
                return
            disk.vacate_scratch(path)
            if path.exists() and os.path.samestat(held, path.lstat()):
                raise Problem(f"{path} holds files of an earlier run that cannot be removed")


def _for_wine(
    plan: Plan, words: list[str], env: dict[str, str], space: Workspace, note: Callable[[str], None]
) -> dict[str, str]:
    named = wine.named_in(params.loose_words(words))
    program = named and programs.find(named, space.folder, env)
    if not program:
        return {}
    outputs = path_patterns(*plan.outputs.values())
    saves = any(files.is_inside(one, f"~/{wine.DOCUMENTS}") for one in outputs)
    return wine.variables(program, env, space.scratch, saves, note)


class RunProcess:
    """A run's command, and afterwards what the tracer saw of it."""

    def __init__(self, plan: Plan, space: Workspace, note: Callable[[str], None]) -> None:
        self._plan, self._space = plan, space
        procedure, values = plan.procedure, space.values
        if not procedure.origin.is_typed:
            boxed = (sandbox.folder_of(plan), sandbox.HOME) if procedure.sandbox else None
            folder, home = map(str, boxed or (space.folder, space.home))
            values = {**values, params.RUN_FOLDER: folder, params.RUN_HOME: home}
        self.words = environment.command_line(procedure, "run", procedure.run, values)
        self.env = environment.for_run(procedure, values, space.scratch / "home")
        if plan.is_here:
            self.env = environment.as_the_caller_has_it(procedure, self.env)
        elif not procedure.sandbox:
            self.env |= _for_wine(plan, self.words, self.env, space, note)
        self.timeout = procedure.timeout
        variant = plan.variant
        if variant:
            run = variant.instrument.run
            if run:
                wrapped = {**values, "run": self.words}
                self.words = environment.command_line(procedure, "instruments", run, wrapped)
            self.env |= {k: params.fill(text, values) for k, text in variant.instrument.env.items()}
            self.env |= variant.env
            if (variant.trace or variant.steering) and self.timeout:
                self.timeout *= 2  # The tracer's own slowness must not become dissent.
            self.timeout = min(filter(None, (self.timeout, variant.timeout)), default=None)
        files.require_utf8(f"{name}={text}" for name, text in procedure.env.items())
        files.require_utf8(path_patterns(*plan.outputs.values()))
        self.stdin = space.stdin
        self.logs = {name: space.scratch / name for name in ("stdout", "stderr")}
        self.folder, self.private = space.folder, space.scratch
        """Its folder and the scratch folder around that, as the command sees them."""
        self.seen: Seen | None = None
        self.misses: list[str] = []
        self.observed: InterceptionReport | None = None
        self.refused: BlockedCall | None = None
        """A change to the user's files that the run was kept from."""
        self.started_ns, self.sandbox = 0, None
        if plan.is_here and procedure.workdir != "in-place":  # Its trace is told so.
            self.folder = space.staged / plan.subject.checkout
        if procedure.sandbox:
            self.sandbox = sandbox.Sandbox(plan, self.env, space.scratch, space.staged)
            self.folder, self.private = sandbox.folder_of(plan), sandbox.TOP

    def run(self, stop: StopRequest, on_output: Callable[[str, bytes], None]) -> Ending:
        """Run it to its end. Raise OSError if it cannot start, and Untraceable."""
        space, variant = self._space, self._plan.variant
        self.started_ns = time.time_ns()
        is_litter = space.is_private and not disk.is_spared(space.scratch)
        how = partial(
            launch,
            logs=self.logs,
            timeout=self.timeout,
            stop=stop,
            stdin=self.stdin,
            on_output=on_output,
            litter=space.scratch if is_litter else None,
            is_scheduled=bool(environment.slurm_job()),
        )

        def start(*hooks: Hook) -> Ending:
            prepare = [*(variant.prepare if variant else ()), *hooks]
            if self.sandbox:
                return self.sandbox.run(how, self.words, prepare)
            return how(self.words, space.folder, self.env, prepare=prepare)

        if not CAN_TRACE:
            return start()
        guarded = (
            self.sandbox.guarded() if self.sandbox else guarding.protected_paths(self._plan, space)
        )
        checkout = frozenset[str]() if self.sandbox else guarding.checkout_of(self._plan)
        if guarded or (variant and (variant.steering or variant.trace)):
            return self._run_traced(start, guarded | checkout)
        if checkout:
            with suppress(NotAttached):
                return self._run_traced(start, checkout)
        return start()

    def _run_traced(self, start: Callable[[Hook], Ending], guarded: frozenset[str]) -> Ending:
        import pickle

        from ledgerd.system.tracing import follower, guard, tracer
        from ledgerd.system.tracing.events import Kind, TraceSettings, seen_in

        variant, box = self._plan.variant, self.sandbox
        is_traced = bool(variant and variant.trace)
        settings: follower.TracerSettings
        settings = TraceSettings(bool(box), is_traced, private=str(self.private))
        if variant and variant.steering:
            settings = variant.steering._replace(folder=str(self.folder), waits_for_start=bool(box))
        own = str(self.private if box else disk.scratch_root())
        protected = guard.Protected.of(guarded, own, bool(box)) if guarded else None
        with tracer.tracing(settings, protected) as helper:
            ending = start(helper.attach)
            account, refused = helper.finish(), helper.refused
        if box:  # To be kept from a socket is the sandbox at work, and voids nothing.
            box.unreached += (one.path for one in refused if one.path)
            refused = [one for one in refused if not one.path]
        self.refused = min(refused, key=lambda one: one.is_harmless, default=None)
        if variant and variant.steering:
            self.observed = pickle.loads(account)
        elif is_traced:
            self.seen = seen = seen_in(account)
            own_tmp.see_through(self.private, seen)
            self._space.lent.see_through(seen, self._space.scratch, self.private)
            if ending.strays and follower.OUTLIVED not in seen[Kind.GAP]:
                seen[Kind.GAP].append(follower.OUTLIVED)
            if box:
                box.unreached += seen.pop(Kind.NETWORK, [])
            self.misses = seen[Kind.MISS]
        return ending
