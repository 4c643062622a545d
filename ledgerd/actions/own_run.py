"""A run as the user would make it: in their folder, with their home and their variables."""

import os
import shutil
import stat
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import cached_property

from msgspec import structs

from ledgerd.actions import held_runs
from ledgerd.actions.runs import Recorder, require_recordable
from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.host import stamps
from ledgerd.learning import comparison
from ledgerd.learning.comparison import Comparison
from ledgerd.learning.usage import Usage, seen_without_tracer
from ledgerd.ledger import LocalLedger
from ledgerd.project import known_tools
from ledgerd.project.commit_folder import paths_below
from ledgerd.queries.planner import with_history
from ledgerd.queries.today import Today
from ledgerd.records import codec, messages
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Run
from ledgerd.runner import RunProgress, run_record
from ledgerd.runner.execute import Attempt, RunResult, require_launched
from ledgerd.runner.launch import workspace
from ledgerd.runner.plan import HERE, Plan
from ledgerd.runner.toolchain import REST
from ledgerd.system import KEEPS_READ_TIMES, disk, files
from ledgerd.system.process_control import Ending, StopRequest, deferred_stop, has_bytes
from ledgerd.system.tracing import Untraceable


class OwnRun:
    """Its process may end before there is a ledger, or the procedure that it is a run of."""

    def __init__(self, plan: Plan, progress: RunProgress, stack: ExitStack) -> None:
        require_launched(plan.procedure)
        if plan.procedure.sandbox or plan.procedure.origin.commit_folder:
            raise Problem("a run in your own folder cannot be in a sandbox, or of another commit.")
        self._progress, self._stack = progress, stack
        plan = structs.replace(plan, variant=HERE)
        space = stack.enter_context(workspace(plan, lambda: None))
        self._attempt, self._at = Attempt(plan, space, progress), stamps.now()
        self.sizes = {name: one[2] for name, one in self._attempt.collector.before.stamps.items()}
        """Of the files that were in the project before it."""
        self.seconds = 0.0
        self._no_input = space.scratch / "no-input"
        if not space.stdin:
            self._no_input.touch()
            os.utime(self._no_input, (0, 1))  # A read moves its access time.
            self._attempt.process.stdin = self._no_input

    def start(self, stop: StopRequest) -> Ending:
        """Run the command to its end. Raise Problem if it cannot start, or wanted input."""
        words, began = self._attempt.process.words, time.monotonic()
        try:
            ending = self._attempt.run_once(stop)[0]
        except Untraceable as error:
            cure = "`ledgerd doctor` gives the cure, or write ledgerd.toml by hand"
            raise Problem(f"the command {Why.UNTRACED} ({error}). {cure}.") from error
        except OSError as error:
            hint = " For a shell line, use sh -c 'LINE'." if " " in words[0] else ""
            raise Problem(f"could not start {words[0]!r}: {error.strerror}.{hint}") from error
        self.seconds = time.monotonic() - began
        self._stack.callback(self._keep_temporary_files)
        return ending

    @property
    def wanted_input(self) -> bool:
        """Whether it read its standard input, which was empty, where the user's is not."""
        has_read = self._no_input.exists() and self._no_input.stat().st_atime > 0
        if not KEEPS_READ_TIMES:  # Bytes that were given to it are then taken as wanted.
            has_read = self._no_input.exists() and not os.isatty(0)
        with suppress(OSError):
            found = os.fstat(0)
            is_waiting = stat.S_ISFIFO(found.st_mode) and has_bytes(0)
            return has_read and (os.isatty(0) or is_waiting or bool(found.st_size))
        return False

    def _keep_temporary_files(self) -> None:
        folder = self._attempt.space.scratch / "tmp"
        left = (path for path in paths_below(folder) if os.path.isfile(path))
        names = [files.relative(path, folder) for path in left if not known_tools.is_upkeep(path)]
        if names:
            place = tempfile.mkdtemp(prefix="left-by-ledgerd-", dir=disk.scratch_root())
            for entry in folder.iterdir():
                shutil.move(entry, place)
            self._progress.note(f"it left {listed(names, 2)} in its TMPDIR, which is now {place}")

    def failure(self, ending: Ending) -> str | None:
        return None if ending.stopped_by else self._attempt.failure(ending)[0]

    @cached_property
    def use(self) -> Usage:
        process = self._attempt.process
        seen = process.seen
        if seen is None:
            collector = self._attempt.collector
            seen = seen_without_tracer(collector.areas["folder"].every_file(), collector.before)
        return Usage(self._attempt.procedure.root, seen, process.started_ns)

    def open_record(self, ledger: LocalLedger, plan: Plan) -> None:
        """Have a note in the spool stand for it, as a run of this plan."""
        self._ledger, self._signer = ledger, Recorder(ledger).signer
        opening = self._opening_under(plan)
        note = self._stack.enter_context(ledger.home.spool.note(opening.nonce, codec.dump(opening)))
        self.result = RunResult(opening, spooled=True, note=note)

    def _opening_under(self, plan: Plan) -> Run:
        self._attempt.under(structs.replace(plan, variant=HERE))
        opening = self._attempt.opening(self._signer, self._ledger.kept)
        return structs.replace(opening, at=self._at)

    def conclude(self, stop: StopRequest) -> Run:
        """Hash and keep what it wrote, and return its record."""
        run = self._attempt.make(self.result, stop, self._ledger.kept, self.result.note)
        if why_ended(run) is Why.OUTPUT and " is stale: " in (run.cause or ""):
            run = voided(run, f"{comparison.SKIPPED_WORK}: {run.cause}")
        self.result.stopped = stop.signal is not None
        return self.hold(run)

    def refile(self, plan: Plan) -> None:
        """Make it a run of another plan with the same outputs, which has been learnt since."""
        run, seen = self.result.run, self._attempt.process.seen
        if run.subject == plan.subject_id:
            return
        opening = self._opening_under(plan)
        fields = ("subject", "definition", "sources", "staged", "source", "toolchain", "conditions")
        taken = {name: getattr(opening, name) for name in fields}
        taken["conditions"] = run.conditions | opening.conditions
        self.result.run = structs.replace(run, **taken)
        if run.trace and seen:
            self.result.run = self._attempt.with_trace(self.result, seen, self._ledger.kept)
        self.hold(messages.summarised(self.result.run))

    def hold(self, run: Run) -> Run:
        """Have this record stand for it, should ledgerd be killed."""
        assert self.result.note
        self.result.note.update(codec.dump(run))
        self.result.run = run
        return run

    def beside(self, own: Run, clean: Run) -> Comparison:
        return Comparison(self.use, own, clean, self._ledger.kept, self.sizes)

    def is_doubtful(self, run: Run) -> bool:
        """Whether a clean run may differ for no fault, as far as can be told without one."""
        earlier = comparison.earlier_files(self.use) - self._attempt.plan.input_files.keys()
        is_fixed = run.definition.workdir == "fixed"
        has_path = is_fixed and comparison.holds_own_path(self.use, run, self._ledger.kept)
        return bool(earlier or has_path or self.use.caches or self.has_fetched(run))

    def has_fetched(self, run: Run) -> bool:
        """Whether it reached a server or filled a store, as a first run may and a clean one not."""
        trace = run.trace
        if not trace or self._attempt.procedure.trusts:
            return False
        is_filled = any(self.use.store_of(name) for name in trace.left)
        return bool(trace.network or trace.servers or is_filled)


def without_trace(run: Run) -> Run:
    """Return a run that can dissent, and is no evidence: it may not have done all the work."""
    toolchain = {name: value for name, value in run.toolchain.items() if not name.startswith(REST)}
    return messages.summarised(structs.replace(run, trace=None, toolchain=toolchain))


def in_doubt(run: Run) -> Run:
    """Return a run that counts neither for nor against."""
    used = structs.replace(HERE.instrument, must_agree=False)
    return without_trace(structs.replace(run, instrument=used))


def voided(run: Run, cause: str) -> Run:
    bare = structs.replace(run, outputs={}, written=run.files, outcome=None, mask_hits={})
    return run_record.ended(without_trace(bare), "void", cause)


def as_it_counts(own: OwnRun, run: Run, found: Comparison | None) -> Run:
    """Return the record of a user's run, given how it compares with a clean one, if any does."""
    if not run.outcome:
        return without_trace(run) if run.end == "void" else run
    if not found:
        return in_doubt(run) if own.is_doubtful(run) else run
    excuse = None if found.agrees else found.excuse
    if excuse:
        return voided(run, excuse)
    return without_trace(run) if found.leaned_on or own.has_fetched(run) else run


def run_here(ledger: LocalLedger, plan: Plan) -> RunResult:
    """Make and record one run of the user's own. Raise Problem if it cannot be made."""
    require_recordable(ledger, plan)
    plan = with_history(ledger, structs.replace(plan, variant=HERE))
    with ExitStack() as stack:
        own = OwnRun(plan, ledger.progress, stack)
        own.open_record(ledger, plan)
        with deferred_stop() as stop:
            try:
                own.start(stop)
            except Problem:
                held_runs.discard(own.result)
                raise
            run = own.conclude(stop)
        today = Today(ledger, plan, ledger.state().dossier(plan.subject_id))
        clean = (today.judged(key) for key in today.commonest[1])
        control = next((one for one in clean if not one.instrument), None)
        found = own.beside(run, control) if control and run.outcome else None
        return held_runs.record(ledger, own.result, as_it_counts(own, run, found))
