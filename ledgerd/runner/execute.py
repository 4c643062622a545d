"""Makes runs, each from an empty folder to a record that is safe in the spool."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed, short
from ledgerd.formats.patterns import first_failure
from ledgerd.host import stamps
from ledgerd.host.spool import RunNote, Spool
from ledgerd.project.procedure import Procedure, path_patterns
from ledgerd.records import codec, ids
from ledgerd.records.messages import Why
from ledgerd.records.model import Conditions, Process, Run, Trace
from ledgerd.runner import (
    RunProgress,
    borrowing,
    compiled,
    environment,
    freshness,
    run_record,
    sandbox,
    toolchain,
    trace_source,
)
from ledgerd.runner.all_written import Area, OwnPaths
from ledgerd.runner.checkout import top_above
from ledgerd.runner.collector import Collector, WrittenFiles, snapshot
from ledgerd.runner.conclusion import TROUBLE, Conclusion, describe_trouble
from ledgerd.runner.launch import RunProcess, workspace
from ledgerd.runner.plan import TRACED, Plan
from ledgerd.runner.run_record import conditions, hash_program, why_unjudged
from ledgerd.runner.staging import Workspace, stage
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept
from ledgerd.system import CAN_TRACE, NO_TRACER, disk, files, processes, wine
from ledgerd.system.files import BadFile
from ledgerd.system.process_control import Ending, StopRequest, crash_name, deferred_stop
from ledgerd.system.tracing import Untraceable
from ledgerd.system.watching import WriteWatch, watch_writes

if TYPE_CHECKING:
    from ledgerd.system.tracing.events import Seen
    from ledgerd.system.tracing.interception import InterceptionReport


_TAIL_BYTES = 8192
_NOT_RUN = (126, 127)

DEFAULT_GAP = 2.0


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
    scratch: str = ""
    """The folder that held its folder and its home, as it saw that."""
    note: RunNote | None = None
    others: dict[str, str] = {}
    """For `check`: the hash of each file that it wrote and that was not compared."""

    @cached_property
    def id(self) -> str:
        """The ID of its record, which may be asked for only once the run has ended."""
        return ids.sha256(codec.dump(self.run))


def require_launched(procedure: Procedure) -> None:
    """Raise Problem if the procedure is for a person to carry out."""
    if procedure.steps:
        begin = f"ledgerd begin {procedure.name} --watch DIR --process NAME"
        raise procedure.problem("steps", f"a person carries these out, after `{begin}`")


def _require_possible(plan: Plan) -> None:
    """Raise Problem if the run needs the tracer, on a system that has none."""
    if CAN_TRACE:
        return
    if plan.procedure.origin.commit_folder or plan.lent:
        cause = "a run of another commit or of a bundle needs the tracer, to guard your files"
        raise Problem(f"{cause}, and {NO_TRACER}. Run it in a checkout of its own.")
    if plan.variant and (plan.variant.trace or plan.variant.steering):
        raise Problem(f"this takes a traced run, and {NO_TRACER}. Run it on a Linux host.")


def execute(
    plan: Plan,
    signer: str,
    kept: Kept,
    spool: Spool | None,
    progress: RunProgress,
    *,
    job: str | None = None,
    hold: ExitStack | None = None,
) -> RunResult:
    """Make one run, whose record goes to the spool if there is one.

    With `hold`, it stays a note that the caller may finish or discard, until that stack closes.
    Raise Problem if nothing could be run. Any later trouble is in the record.
    """
    require_launched(plan.procedure)
    processes.boot_and_namespace()
    _require_possible(plan)
    _ = plan.reads
    run_record.require_reference(plan, kept)
    run_record.keep_inputs(plan, kept)
    on_wait = partial(progress.note, "waiting for another run to leave the folder")
    # On NFS, the lock of a folder holds on one node only, and that of a file on all.
    turn: AbstractContextManager[object] = nullcontext()
    if spool and plan.procedure.workdir == "in-place":
        turn = spool.lock_folder(plan.procedure.root, on_wait)
    with turn, workspace(plan, on_wait) as space:
        attempt = Attempt(plan, space, progress)
        opening = attempt.opening(signer, kept, job)
        result = RunResult(opening, spooled=spool is not None)
        noting = spool.note(opening.nonce, codec.dump(opening)) if spool else nullcontext()
        with deferred_stop() as stop, ExitStack() as own:
            note = result.note = (hold or own).enter_context(noting)
            result.run = attempt.make(result, stop, kept, note)
            if note and hold:
                note.update(codec.dump(result.run))
            elif note:
                note.finish(codec.dump(result.run))
        result.stopped = stop.signal is not None
    return result


class Attempt:
    """One run in its staged folder: starts it, and decides if it is void, failed or complete."""

    def __init__(self, plan: Plan, space: Workspace, progress: RunProgress) -> None:
        self.plan, self.space, self.progress = plan, space, progress
        self.procedure = procedure = plan.procedure
        self.process = RunProcess(plan, space, progress.note)
        self._void_by_source: str | None = None
        self._started: tuple[Ending, str | None, str] | None = None
        self.present = set(os.listdir(space.folder))
        areas = _areas(plan, space)
        is_traced, is_blind = plan.is_here and CAN_TRACE, plan.is_here and not CAN_TRACE
        try:
            before = snapshot(space.folder, plan.outputs, areas, is_traced, is_blind)
        except BadFile as error:
            raise procedure.problem("outputs", f"output {error}") from error
        self.collector = Collector(space.folder, plan.outputs, set(plan.input_files), before)
        self.collector.areas = areas
        if is_blind:  # Nothing tells what it wrote in the user's home.
            self.collector.traced = {"home": []}
        self.collector.secrets = run_record.secrets_within_reach(plan)
        self.collector.compares_written = procedure.compares_written
        if procedure.judging.notes_written:
            origin = procedure.origin
            named = [*self.process.words[1:], *origin.writes_elsewhere] if origin.is_typed else []
            self.collector.written = WrittenFiles(space.folder, space.scratch, named)

    def under(self, plan: Plan) -> None:
        """Go on with a plan that has been learnt from this run, which was the user's own."""
        self.plan, self.procedure = plan, plan.procedure
        self.space = stage(plan, self.space.scratch, self.space.staged, self.space.is_private)
        self.collector.areas = _areas(plan, self.space)
        self.collector.secrets = run_record.secrets_within_reach(plan)

    def opening(self, signer: str, kept: Kept, job: str | None = None) -> Run:
        """Return its record as it is before the run."""
        plan = self.plan
        run = run_record.opening_record(plan, signer, self._conditions, job)
        noted = toolchain.for_record(toolchain.today(plan, plan.earlier, kept))
        run = structs.replace(run, toolchain=noted)
        return run_record.without_secrets(self.collector.secrets, run)

    @cached_property
    def _conditions(self) -> Conditions:
        executable = hash_program(self.process.words[0], self.space.folder, self.process.env)
        found = conditions(self.procedure, self.space.values, self.process.env, executable)
        if self.procedure.workdir == "fixed":
            found["scratch"] = ids.bounded(str(self.space.scratch.parent), 500)
        return found

    def make(self, result: RunResult, stop: StopRequest, kept: Kept, note: RunNote | None) -> Run:
        """Return the final record. `result.run` meanwhile has all that is known so far."""
        root, not_kept, logs = self.procedure.root, self.procedure.not_kept, self.process.logs
        conclusion = Conclusion(self.collector, root, not_kept, kept, self.progress, logs=logs)
        conclusion.stop, conclusion.note = stop, note
        if note and not self.plan.is_in_place:
            conclusion.prepare_rescue(note, self.space.scratch)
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

    def run_once(self, stop: StopRequest) -> tuple[Ending, str | None, str]:
        """Run the command, unless it has been run. Raise as `RunProcess.run` does.

        Return how it ended, any input that was changed and put back, and the time.
        """
        if not self._started:
            said = self.progress.echo if self.plan.is_here else self.progress.output
            with self._watching_inputs() as watch:
                ending = self.process.run(stop, said)
                self._started = ending, watch.disturbed() if watch else None, stamps.now()
        return self._started

    def _make(self, result: RunResult, conclusion: Conclusion) -> Run:
        try:
            ending, put_back, ended = self.run_once(conclusion.stop)
        except Untraceable as error:
            gaps = Trace(gaps=[str(error)]) if result.run.trace else None
            run = structs.replace(result.run, trace=gaps)
            return run_record.ended(run, "void", f"{Why.UNTRACED} ({error})")
        except OSError as error:
            cause = f"could not start {self.process.words[0]!r}: {error.strerror}"
            return run_record.ended(result.run, "void", cause)
        result.run = structs.replace(result.run, ended=ended)
        run = self._with_strays(self._observe(result, ending, conclusion), ending)
        void = self._void_by_host(ending) or self._void_by_inputs(run, put_back)
        if void:
            return run_record.ended(run, "void", void)
        concluded = conclusion.of(run, partial(self._failure, ending, result))
        void = self._void_by_outputs(concluded)
        if void:
            return run_record.ended(run, "void", void)
        if concluded.outcome and not self.plan.variant:
            with suppress(*TROUBLE), conclusion.stop.cutting_short():
                others = self.collector.others()
                result.others = {one.name: files.hashed(one).sha256 for one in others}
        return concluded

    def _watching_inputs(self) -> AbstractContextManager[WriteWatch | None]:
        """Watch the inputs that it reads where they are: hashes at the ends miss the middle."""
        if self.procedure.origin.is_typed or self.plan.is_here or not self.space.watched:
            return nullcontext()
        written = path_patterns(*self.plan.outputs.values())
        inputs = (found for source in self.space.watched for found in source.found.values())
        still = (one for one in inputs if not any(files.matches(one.name, p) for p in written))
        return watch_writes((one.name, one.path) for one in still)

    def _observe(self, result: RunResult, ending: Ending, conclusion: Conclusion) -> Run:
        """Put in the result all that was seen of the process, and return its record so far."""
        process, variant = self.process, self.plan.variant
        identity = Process(**structs.asdict(ending.process))
        run = structs.replace(result.run, process=identity, exit=ending.exit)
        result.run, result.scratch = run, str(process.private)
        if self.procedure.compares_all:
            self.collector.own_paths = OwnPaths(self._placeholders(), self.space.scratch)
        if process.seen is not None:
            self._find_written(process.seen)
            with conclusion.stop.cutting_short():
                result.run = run = self.with_trace(result, process.seen, conclusion.kept)
        with suppress(OSError), process.logs["stderr"].open("rb") as log:
            result.stderr_size = log.seek(0, os.SEEK_END)
            log.seek(max(0, result.stderr_size - _TAIL_BYTES))
            result.stderr_tail = log.read()
            result.also_wrote = sorted(set(os.listdir(self.space.folder)) - self.present)
        if not variant:
            return run
        result.observed, result.folder = process.observed, process.folder
        instrument = variant.record_after(self.space.folder, result.observed)
        return structs.replace(run, instrument=instrument)

    def _placeholders(self) -> dict[str, str]:
        """Return what stands for each of its own folders, and for the user's, in its logs."""
        plan, process, folder = self.plan, self.process, self.plan.subject.checkout
        found = {str(Path.home()): "{run-home}", process.env.get("HOME", ""): "{run-home}"}
        found |= {str(process.private / "home"): "{run-home}"}
        temporary = (process.env.get("TMPDIR", ""), str(process.private / "tmp"))
        found |= dict.fromkeys(temporary, "{run-tmp}")
        if plan.procedure.judging.keeps_own_paths:
            return found
        for root in (plan.procedure.project, plan.procedure.root, process.folder):
            found |= {str(top_above(root, folder)): "{run-top}", str(root): "{run-folder}"}
        return found

    def _find_written(self, seen: "Seen") -> None:
        from ledgerd.system.tracing.events import Kind

        paths, areas = [*seen[Kind.WRITE], *seen[Kind.UPDATE]], self.collector.areas
        paths += [areas["folder"].top] if seen[Kind.GAP] else []
        self.collector.traced = {
            place: area.written_since(paths, self.process.started_ns)
            for place, area in areas.items()
            if self.plan.is_here and self.procedure.compares_all
        }

    def with_trace(self, result: RunResult, seen: "Seen", kept: Kept) -> Run:
        from ledgerd.runner import here
        from ledgerd.runner.toolchain.account import account
        from ledgerd.system.tracing.events import Kind

        result.seen = seen
        seen = here.as_in_a_copy(self.plan, self.space, seen) if self.plan.is_here else seen
        trace, own = account(self.plan, self.process, seen, kept)
        plan, folder = self.plan, self.process.folder
        private, started_ns = self.process.private, self.process.started_ns
        trace = freshness.account(trace, plan, folder, private, seen, started_ns)
        given = self.space.given
        trace, self._void_by_source = trace_source.account(trace, plan, folder, given, seen)
        if self.process.sandbox:
            result.denied = self.process.sandbox.denied(seen[Kind.MISS])
        used = toolchain.for_record(own, result.run.toolchain)
        trace = structs.replace(trace, compiled=compiled.loaded(plan, folder, seen[Kind.READ]))
        run = structs.replace(result.run, trace=trace, toolchain=used)
        run = structs.replace(run, source=compiled.source_of(plan, [run]))
        return run_record.without_secrets(self.collector.secrets, run)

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

    def _void_by_host(self, ending: Ending) -> str | None:
        origin, refused = self.procedure.origin, self.process.refused
        if ending.stopped_by:
            who = "scheduler" if environment.slurm_job() else "operator"
            return f"{Why.STOPPED} by the {who} with {ending.stopped_by}"
        if environment.is_slurm_job_ending():
            return f"{Why.STOPPED} by the scheduler"
        # On a host that was never set up for the procedure, these say nothing of the row.
        if origin.is_untried and ending.timed_out:
            return f"{Why.STOPPED} after this host's limit of {self.process.timeout} s"
        is_untried = origin.is_untried or (origin.commit_folder and self.process.seen)
        if is_untried and ending.status in set(_NOT_RUN) - {self.procedure.exit}:
            return f"{Why.EXIT} {ending.exit}: a program could not be run on this host"
        if refused and not refused.is_harmless:
            return self._refusal(refused.path)
        if ending.trouble:
            return f"its output could not be saved: {ending.trouble.strerror}"
        return None

    def _void_by_inputs(self, run: Run, put_back: str | None) -> str | None:
        # A new file in the project is the run's own doing, and must not void a run that dissents.
        may_grow = self.plan.is_in_place
        for source in self.space.watched:
            changed = source.changed(may_grow)
            if changed:
                return f"{Why.INPUT} {changed!r} changed during the run"
        if run.trace and run.trace.shadowed:
            return f"{Why.SHADOWED} input: it read {run.trace.shadowed[0]}, and not its own copy"
        if self._void_by_source:
            return self._void_by_source
        if run.stretch and self.process.seen:
            from ledgerd.runner import answer_key

            if name := answer_key.read_by(self.process.seen, run.stretch):
                return f"it read {name!r}, which it should have made for {run.stretch.end}"
        if put_back:
            return f"{Why.INPUT} {put_back!r} was written during the run, and is as it was again"
        return None

    def _void_by_outputs(self, run: Run) -> str | None:
        folder, refused = self.procedure.origin.commit_folder, self.process.refused
        if refused and run.end == "failed":
            return self._refusal(refused.path)
        if not (folder and self.process.seen):
            return None
        leaked = borrowing.leaked_path(folder, run, self.collector)
        return leaked or borrowing.missed_file(folder, run, self.plan.earlier, self.process.seen)

    def _refusal(self, path: str | None) -> str:
        """Return the cause for a run that was kept from changing a file, or from using ptrace."""
        if not path:
            cause = "from the user's files by the tracer, so it cannot use ptrace itself"
            return f"{Why.GUARDED} {cause}"
        folder = self.procedure.origin.commit_folder
        top = os.path.realpath(folder.checkout if folder else self.procedure.root)
        name = files.relative(path, top)
        shown = os.path.basename(name) if name.startswith("..") else name
        return f"{Why.GUARDED} from changing {shown!r}, which is the user's own file and no copy"

    def _failure(self, ending: Ending, result: RunResult) -> str | None:
        cause, result.failing_line = self.failure(ending)
        return cause

    def failure(self, ending: Ending) -> tuple[str | None, str]:
        """Return why the command has failed, if it has, and any line that `fail_on` matched."""
        wanted, fail_on = self.procedure.exit, self.procedure.judging.fail_on
        if ending.timed_out:
            return f"{Why.TIMEOUT} after {self.process.timeout} s", ""
        if wanted != "any" and ending.status != wanted:
            crash = crash_name(ending.status)
            how = Why.KILLED if crash or ending.status < 0 else Why.EXIT
            return f"{how} {crash or ending.exit}" + (f", expected {wanted}" if wanted else ""), ""
        if wanted == "any" and ending.status in _NOT_RUN:
            return f"{Why.EXIT} {ending.exit}, which means that a program could not be run", ""
        if not wanted and (line := self._crash_under_wine()):
            return f"{Why.KILLED} a crash under Wine", line
        failure = first_failure(fail_on, lambda name: Blob.of(self.process.logs[name]))
        return failure or (None, "")

    def _crash_under_wine(self) -> str | None:
        with suppress(FileNotFoundError):
            log = Blob.of(self.process.logs["stderr"])
            found = log.holds([b"wine: Un"]) and first_failure(wine.CRASH, lambda _: log)
            return found[1] if found else None
        return None


def _areas(plan: Plan, space: Workspace) -> dict[str, Area]:
    top, home = str(plan.top if plan.is_in_place else space.staged), str(space.home)
    others = {*space.lent.places, *map(str, [*plan.secrets, space.scratch])}
    if plan.is_in_place:
        others |= {*plan.environments, os.environ.get("XDG_CACHE_HOME", "")}
    return {
        "folder": Area(
            str(space.folder),
            top,
            frozenset(map(files.with_slashes, {*others, home})),
            False,
            plan.is_in_place,
        ),
        "home": Area(
            home, home, frozenset(map(files.with_slashes, {*others, top})), True, plan.is_here
        ),
    }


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
    spare: int = 0,
) -> list[RunResult]:
    """Make up to `number` runs, and stop at the first that is not complete. Raise Unjudged.

    The last starts over `gap` seconds after the first ended, because clocks in outputs tick in
    seconds. `first_ended` is when an earlier run of the same claim did. Up to `spare` further runs
    take the place of waiting.
    """
    results: list[RunResult] = []
    since, took = None, 0.0
    if first_ended:
        since = time.monotonic() - max(0, stamps.seconds_between(first_ended, stamps.now()))
    while len(results) < number:
        index = len(results) + 1
        wait = since + gap - time.monotonic() if since and index == number else 0
        if spare and wait > took:
            number, spare = number + 1, spare - 1
        elif wait > 0:
            with progress.working(f"waiting {wait:.1f} s, so that clocks in the outputs move on"):
                time.sleep(wait + 0.01)
        started = time.monotonic()
        with progress.working(f"{plan.procedure.name}: run {index} of {number}"):
            result = make(plan)
        took = time.monotonic() - started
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
    """Return what its sandbox kept from a run, from one more that is traced and not recorded."""
    plan = structs.replace(plan, variant=structs.replace(TRACED, trace="everything"))
    with disk.scratch_folder() as folder, progress.working("tracing what the sandbox denied it"):
        return execute(plan, "check", Kept(folder / "kept"), None, RunProgress()).denied
