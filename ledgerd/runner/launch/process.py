"""A run's process: bare, in a sandbox, under the tracer, or both."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ledgerd.records.model import Trace
from ledgerd.runner.launch import slurm_job
from ledgerd.runner.launch.protection import protected_paths
from ledgerd.runner.launch.workdir import Workspace
from ledgerd.runner.plan.plan import Plan
from ledgerd.system import scratch
from ledgerd.system.process_tree import Ending, launch
from ledgerd.system.signals import Stop

# A plain run imports neither.
if TYPE_CHECKING:
    from ledgerd.runner.launch.sandbox import Sandbox
    from ledgerd.system.steering.order import Observed
    from ledgerd.system.tracing.events import Seen
    from ledgerd.system.tracing.follower import AnyOrder
    from ledgerd.system.tracing.guard import Refused
    from ledgerd.system.tracing.tracer import Tracer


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
        self.observed: Observed | None = None
        self.refused: Refused | None = None
        """A change to the user's files that the run was kept from."""
        self.sandbox: Sandbox | None = None
        self._started_ns = 0
        if plan.procedure.sandbox:
            from ledgerd.runner.launch import sandbox

            self.sandbox = sandbox.Sandbox(plan, env)
            self.folder, self._private = sandbox.WORK, sandbox.TOP
            self._env |= {"HOME": str(sandbox.HOME)} if env["HOME"] == str(space.home) else {}
            sandbox.normalise(space.folder)

    def run(self, words: list[str], timeout: float | None, stop: Stop) -> Ending:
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
        protected = Protected.of(guarded, str(scratch.root())) if guarded else None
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

    def _order(self) -> "AnyOrder":
        from ledgerd.system.tracing.events import NOTHING, Order

        variant, is_sandboxed = self._plan.variant, bool(self.sandbox)
        if variant and variant.steering:
            return variant.steering._replace(folder=str(self.folder), waits_for_start=is_sandboxed)
        if not (variant and variant.trace):
            return NOTHING
        inputs = [f"{self.folder}/{name}" for one in self._plan.sources for name in one.found]
        everything = variant.trace == "everything"
        misses = everything or bool(self._plan.procedure.export)
        return Order(f"{self._private}/", inputs, everything, is_sandboxed, misses)

    def _run(
        self, words: list[str], timeout: float | None, stop: Stop, tracer: "Tracer | None"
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
                from ledgerd.runner.launch.sandbox import UMASK

                started = stack.enter_context(
                    self.sandbox.around(words, env, space.scratch, space.folder)
                )
                words, env, prepare = started.words, {}, [partial(os.umask, UMASK), *prepare]
            ending = launch(
                words,
                space.folder,
                env,
                stdin,
                self.logs,
                timeout,
                stop,
                self._on_output,
                space.scratch if space.is_private and not scratch.is_held(space.scratch) else None,
                prepare,
                is_scheduled=bool(slurm_job.job()),
                descriptors=started.descriptors if started else (),
            )
            if started:
                started.amend(ending, self.logs["stderr"])
        return ending

    def account(self) -> tuple[Trace, bytes] | None:
        """For a run that was traced: its summary, and the whole listing."""
        if self.seen is None:
            return None
        from ledgerd.runner.trace.account import Account, View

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
        from ledgerd.runner.trace.places import Places, is_volatile
        from ledgerd.system.tracing.events import Kind

        root = self._plan.procedure.root
        places = Places(root, self._plan.procedure.export)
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
