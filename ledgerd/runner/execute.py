"""Makes runs, each from an empty folder to a record that is safe in the spool."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed, short
from ledgerd.host import stamps
from ledgerd.host.spool import RunNote, Spool
from ledgerd.project.procedure import Procedure
from ledgerd.records import codec, ids
from ledgerd.records.messages import Why
from ledgerd.records.model import Conditions, Process, Run, Trace
from ledgerd.runner import RunProgress, environment, run_record, sandbox
from ledgerd.runner.collector import Collector, WrittenFiles, snapshot
from ledgerd.runner.conclusion import TROUBLE, Conclusion, describe_trouble, prepare_rescue
from ledgerd.runner.launch import RunProcess, Workspace, refusal_cause, workspace
from ledgerd.runner.plan import TRACED, Plan
from ledgerd.runner.run_record import conditions, hash_program, why_unjudged
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept
from ledgerd.system import disk, files, machine
from ledgerd.system.files import BadFile, Found
from ledgerd.system.process_control import Ending, StopRequest, deferred_stop
from ledgerd.system.tracing import Untraceable

if TYPE_CHECKING:
    from ledgerd.system.tracing.events import Seen
    from ledgerd.system.tracing.interception import InterceptionReport


_TAIL_BYTES = 8192
_NOT_RUN = (126, 127)


class RunResult(Struct, dict=True):
    """A run's record, and what is said of the run on this terminal only."""

    run: Run
    spooled: bool
    stopped: bool = False
    stderr_tail: bytes = b""
    stderr_size: int = 0
    failing_line: str = ""
    also_wrote: list[str] = []

    denied: list[str] = []
    """What its sandbox kept from it."""
    seen: "Seen | None" = None
    observed: "InterceptionReport | None" = None
    folder: Path | None = None
    """As the tracer's paths have it."""
    others: dict[str, str] = {}
    """For `check`: the hash of each file that it wrote and that was not compared."""

    @cached_property
    def id(self) -> str:
        """Only once the run has ended."""
        return ids.sha256(codec.dump(self.run))


def require_launched(procedure: Procedure) -> None:
    if procedure.steps:
        begin = f"ledgerd begin {procedure.name} --watch DIR --process NAME"
        raise procedure.problem("steps", f"a person carries these out, after `{begin}`")


def execute(
    plan: Plan,
    signer: str,
    kept: Kept,
    spool: Spool | None,
    progress: RunProgress,
    *,
    job: str | None = None,
) -> RunResult:
    require_launched(plan.procedure)
    machine.boot_and_namespace()
    _ = plan.reads
    run_record.require_reference(plan, kept)
    run_record.keep_inputs(plan, kept)
    on_wait = partial(progress.note, "waiting for another run to leave the folder")
    # On NFS, the lock of a folder holds on one node only, and that of a file on all.
    turn: AbstractContextManager[object] = nullcontext()
    if spool and plan.procedure.workdir == "in-place":
        turn = spool.lock_folder(plan.procedure.root, on_wait)
    with turn, workspace(plan, on_wait) as space:
        attempt = _Attempt(plan, space, progress)
        opening = run_record.opening_record(plan, signer, attempt.conditions(), job)
        result = RunResult(opening, spooled=spool is not None)
        noting = spool.note(opening.nonce, codec.dump(opening)) if spool else nullcontext()
        with deferred_stop() as stop, noting as note:
            result.run = attempt.make(result, stop, kept, note)
            if note:
                note.finish(codec.dump(result.run))
        result.stopped = stop.signal is not None
    plan.take_reference(result.run)
    return result


class _Attempt:
    def __init__(self, plan: Plan, space: Workspace, progress: RunProgress) -> None:
        self.plan, self.space, self.progress = plan, space, progress
        self.procedure = procedure = plan.procedure
        self.words = environment.command_line(procedure, "run", procedure.run, space.values)
        self.env = environment.for_run(procedure, space.values, space.home)
        self.timeout = procedure.timeout
        if variant := plan.variant:
            self.words = variant.command_line(procedure, space.values, self.words)
            self.env |= variant.environment(space.values)
            if (variant.trace or variant.steering) and self.timeout:
                self.timeout *= 2  # The tracer's own slowness must not become dissent.
            self.timeout = min(filter(None, (self.timeout, variant.timeout)), default=None)
        files.require_utf8(f"{name}={text}" for name, text in procedure.env.items())
        files.require_utf8(
            text for spec in plan.outputs.values() for text in (spec.path, *spec.globs)
        )
        self.process = RunProcess(plan, space, self.env, progress.output)
        self.logs = self.process.logs
        self.present = set(os.listdir(space.folder))
        try:
            before = snapshot(space.folder, plan.outputs)
        except BadFile as error:
            raise procedure.problem("outputs", f"output {error}") from error
        inputs = {name for source in plan.sources for name in source.found}
        self.collector = Collector(space.folder, plan.outputs, inputs, before)

        self.collector.secrets = run_record.secrets_within_reach(plan)
        named = (
            [*self.words[1:], *procedure.origin.writes_elsewhere]
            if procedure.origin.is_typed
            else []
        )
        self.written = (
            WrittenFiles(space.folder, space.scratch, named)
            if procedure.judging.notes_written
            else None
        )
        if procedure.compares_written:
            self.collector.others = self._others

    def _others(self) -> list[Found]:
        compared = {found.where for found in self.collector.chosen}
        return (
            [one for one in self.written.files() if one.where not in compared]
            if self.written
            else []
        )

    def conditions(self) -> Conditions:
        executable = hash_program(self.words[0], self.space.folder, self.env)
        found = conditions(self.procedure, self.space.values, self.env, executable)
        if self.procedure.workdir == "fixed":
            found["scratch"] = ids.bounded(str(self.space.scratch.parent), 500)
        return found

    def make(self, result: RunResult, stop: StopRequest, kept: Kept, note: RunNote | None) -> Run:
        if note and self.procedure.workdir != "in-place":
            prepare_rescue(note, self.space.scratch, self.collector, self.procedure.not_kept)
        conclusion = Conclusion(
            collector=self.collector,
            root=self.procedure.root,
            not_kept=self.procedure.not_kept,
            kept=kept,
            progress=self.progress,
            logs=self.logs,
            stop=stop,
            note=lambda run: note.update(codec.dump(run)) if note else None,
        )
        try:
            run = self._make(result, conclusion)
        except sandbox.NotStarted:
            if note:
                note.discard()
            raise
        except TROUBLE as error:
            cause = f"its outputs could not be read: {describe_trouble(error)}"
            run = run_record.ended(result.run, "void", cause)
        has_run = run.process and result.spooled
        return conclusion.unfinished(run) if run.end == "void" and has_run else run

    def _make(self, result: RunResult, conclusion: Conclusion) -> Run:
        with self._watching_inputs() as disturbed:
            try:
                ending = self.process.run(self.words, self.timeout, conclusion.stop)
            except Untraceable as error:
                is_traced = self.plan.variant and self.plan.variant.trace
                gaps = Trace(gaps=[str(error)]) if is_traced else None
                run = structs.replace(result.run, trace=gaps)
                return run_record.ended(run, "void", f"{Why.UNTRACED} ({error})")
            except OSError as error:
                cause = f"could not start {self.words[0]!r}: {error.strerror}"
                return run_record.ended(result.run, "void", cause)
            put_back = disturbed()
        return self._conclude(result, ending, put_back, conclusion)

    @contextmanager
    def _watching_inputs(self) -> Iterator[Callable[[], str | None]]:
        """A hash at each end of a run says nothing of the time between."""
        if self.procedure.origin.is_typed or not self.space.watched:
            yield lambda: None
            return
        from ledgerd.system.watching import watch_writes

        written = [path for s in self.plan.outputs.values() for path in (s.path, *s.globs) if path]
        inputs = (found for source in self.space.watched for found in source.found.values())
        still = (one for one in inputs if not any(files.matches(one.name, p) for p in written))
        with watch_writes((one.name, one.path) for one in still) as watch:
            yield watch.disturbed

    def _conclude(
        self, result: RunResult, ending: Ending, put_back: str | None, conclusion: Conclusion
    ) -> Run:
        process = Process(**structs.asdict(ending.process))
        run = structs.replace(result.run, ended=stamps.now(), process=process, exit=ending.exit)
        result.run = run
        with conclusion.stop.cutting_short():
            result.run = run = self._with_trace(result, conclusion.kept)
        self._observe(result)
        if variant := self.plan.variant:
            result.observed, result.folder = self.process.observed, self.process.folder
            run = structs.replace(run, instrument=variant.after(self.space.folder, result.observed))
        run = self._with_strays(run, ending)
        if void := self._void(ending):
            return run_record.ended(run, "void", void)
        if run.trace and run.trace.shadowed:
            cause = f"{Why.SHADOWED} input: it read {run.trace.shadowed[0]}, and not its own copy"
            return run_record.ended(run, "void", cause)
        if put_back:
            cause = f"{Why.INPUT} {put_back!r} was written during the run, and is as it was again"
            return run_record.ended(run, "void", cause)
        if void := self._missed_in_export(ending, result):
            return run_record.ended(run, "void", void)
        concluded = conclusion.of(run, partial(self._failure, ending, result))
        if void := self._leaked_export(concluded):
            return run_record.ended(run, "void", void)
        if self.process.refused and concluded.end == "failed":
            return run_record.ended(run, "void", refusal_cause(self.process.refused, self.plan))
        run = concluded
        if run.outcome and not self.plan.variant:
            with suppress(*TROUBLE), conclusion.stop.cutting_short():
                result.others = {one.name: files.hashed(one).sha256 for one in self._others()}
        return run

    def _with_strays(self, run: Run, ending: Ending) -> Run:
        if ending.survivors:
            pids = listed([*map(str, ending.survivors)])
            self.progress.note(f"the command left processes that cannot be ended. End them: {pids}")
        elif ending.strays:
            self.progress.note("the command left processes running, which were killed")
        else:
            return run
        fate = "alive" if ending.survivors else "killed"
        return structs.replace(run, conditions=run.conditions | {"strays": fate})

    def _missed_in_export(self, ending: Ending, result: RunResult) -> str | None:
        if not ((export := self.procedure.origin.commit_folder) and result.seen and ending.status):
            return None
        from ledgerd.runner.borrowing import missed_file
        from ledgerd.system.tracing.events import Kind

        is_expected = self.procedure.exit in (ending.status, "any")
        return None if is_expected else missed_file(export, result.seen[Kind.MISS])

    def _leaked_export(self, run: Run) -> str | None:
        if not ((export := self.procedure.origin.commit_folder) and run.trace):
            return None
        from ledgerd.runner.borrowing import leaked_path

        return leaked_path(export, run, self.collector)

    def _with_trace(self, result: RunResult, kept: Kept) -> Run:
        if not (account := self.process.account()):
            return result.run
        trace, whole = account
        result.seen, result.folder = self.process.seen, self.process.folder
        result.denied = self.process.denied()
        kept.add(ids.sha256(whole), whole)
        return structs.replace(
            result.run, trace=run_record.without_secrets(self.collector.secrets, trace)
        )

    def _observe(self, result: RunResult) -> None:
        with suppress(OSError), self.logs["stderr"].open("rb") as log:
            result.stderr_size = log.seek(0, os.SEEK_END)
            log.seek(max(0, result.stderr_size - _TAIL_BYTES))
            result.stderr_tail = log.read()
            result.also_wrote = sorted(set(os.listdir(self.space.folder)) - self.present)

    def _void(self, ending: Ending) -> str | None:
        if ending.stopped_by:
            who = "scheduler" if environment.slurm_job() else "operator"
            return f"{Why.STOPPED} by the {who} with {ending.stopped_by}"
        if environment.is_slurm_job_ending():
            return f"{Why.STOPPED} by the scheduler"
        # On a host that was never set up for the procedure, these say nothing of the row.
        if self.procedure.origin.is_untried and ending.timed_out:
            return f"{Why.STOPPED} after this host's limit of {self.timeout} s"
        is_untried = self.procedure.origin.is_untried or (
            self.procedure.origin.commit_folder and self.process.seen
        )
        if is_untried and ending.status in set(_NOT_RUN) - {self.procedure.exit}:
            return f"{Why.EXIT} {ending.exit}: a program could not be run on this host"
        if (refused := self.process.refused) and not refused.is_harmless:
            return refusal_cause(refused, self.plan)
        if ending.trouble:
            return f"its output could not be saved: {ending.trouble.strerror}"
        # A new file in the project is the run's own doing, and must not void a run that dissents.
        may_grow = self.procedure.workdir == "in-place"
        changed = next(filter(None, (s.changed(may_grow) for s in self.space.watched)), None)
        return f"{Why.INPUT} {changed!r} changed during the run" if changed else None

    def _failure(self, ending: Ending, result: RunResult) -> str | None:
        wanted = self.procedure.exit
        if ending.timed_out:
            return f"{Why.TIMEOUT} after {self.timeout} s"
        if wanted != "any" and ending.status != wanted:
            how = Why.EXIT if ending.status >= 0 else Why.KILLED
            return f"{how} {ending.exit}" + (f", expected {wanted}" if wanted else "")
        if wanted == "any" and ending.status in _NOT_RUN:
            return f"{Why.EXIT} {ending.exit}, which means that a program could not be run"
        if not self.procedure.judging.fail_on:
            return None
        from ledgerd.formats.patterns import first_failure

        if failure := first_failure(
            self.procedure.judging.fail_on, lambda name: Blob.of(self.logs[name])
        ):
            cause, result.failing_line = failure
            return cause
        return None


DEFAULT_GAP = 2.0


Series = Callable[[Plan, int, float], list[RunResult]]
"""Makes up to N runs of a plan, with this gap."""


class Unjudged(Problem):
    """The last of these runs is complete, and ledgerd could not judge it under its masks."""

    def __init__(self, results: list[RunResult]) -> None:
        last, self.results = results[-1], results
        cause = f"could not be judged under its masks: {why_unjudged(last.run)}"
        again = f"`ledgerd rejudge {last.run.procedure}`, with the same parameters, judges it"
        recorded = f"run {short(last.id)} is recorded, but {cause}. {again}."
        super().__init__(recorded if last.spooled else f"a run {cause}")


def series(
    plan: Plan,
    number: int,
    make: Callable[[Plan], RunResult],
    progress: RunProgress,
    *,
    gap: float = 0,
    first_ended: str | None = None,
) -> list[RunResult]:
    """Up to `number` runs, stopping at the first that is not complete.

    The last starts over `gap` seconds after the first ended, because clocks in outputs tick in
    seconds. `first_ended` is when an earlier run of the same claim did.
    """
    results: list[RunResult] = []
    since = None
    if unset := [name for name in plan.procedure.pass_env if name not in os.environ]:
        progress.note(f"pass_env names {listed(unset)}, which is not set here")
    if not (plan.variant or plan.procedure.origin.is_typed) and (
        held := environment.withheld_variables(plan.procedure)
    ):
        progress.note(f"the run does not get your {listed(held)}, unless env or pass_env has it")
    if first_ended:
        since = time.monotonic() - max(0, stamps.seconds_between(first_ended, stamps.now()))
    for index in range(1, number + 1):
        if index == number and since and (wait := since + gap - time.monotonic()) > 0:
            with progress.working(f"waiting {wait:.1f} s, so that clocks in the outputs move on"):
                time.sleep(wait + 0.01)
        with progress.working(f"{plan.procedure.name}: run {index} of {number}"):
            result = make(plan)
        results.append(result)
        plan = plan.after([result.run])
        progress.recorded(result.id if result.spooled else None, result.run)
        since = since or time.monotonic()
        if result.run.end == "failed" and plan.procedure.sandbox and not plan.variant:
            result.denied = _denied(plan, progress)
        if result.run.end != "complete":
            break
        if why_unjudged(result.run):
            raise Unjudged(results)
        if result.stopped:
            raise KeyboardInterrupt
    return results


def _denied(plan: Plan, progress: RunProgress) -> list[str]:
    """From one more run, which is traced and not recorded."""
    plan = structs.replace(plan, variant=structs.replace(TRACED, trace="everything"))
    with disk.scratch_folder() as folder, progress.working("tracing what the sandbox denied it"):
        return execute(plan, "check", Kept(folder / "kept"), None, RunProgress()).denied
