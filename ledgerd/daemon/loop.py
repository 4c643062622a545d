"""The daemon's one loop. Every turn rescans, so an event only ever makes a turn come sooner."""

import gc
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, count
from ledgerd.daemon import children, chores
from ledgerd.daemon.children import log
from ledgerd.host import stamps, state_files
from ledgerd.host.queue import Queue
from ledgerd.ledger import LocalLedger
from ledgerd.project import config
from ledgerd.repo import audit, storage
from ledgerd.repo.git import Git
from ledgerd.repo.hub import Hub
from ledgerd.repo.writer import Busy, Writer
from ledgerd.rules.standing import Standing
from ledgerd.system import disk, machine, watching
from ledgerd.system.machine import SystemdNotifier
from ledgerd.system.process_control import CHILD_SIGNALS, handling_signals, heeded_stops

_RESCAN, _POLL, _SOON, _RETRY = 5.0, 0.5, 0.05, 1.0
_LAST_COMMITS_SECONDS = 3

_Measures = dict[str, tuple[int | dict[str, int], str]]


@dataclass(frozen=True)
class DaemonSettings:
    """What a daemon is told on its command line."""

    jobs: int = 1
    sync_every: float = 60
    poll: bool = False
    metrics_file: Path | None = None
    metrics_port: int | None = None
    no_cosign: bool = False


def project_file(ledger: LocalLedger) -> Path:
    """Return the `ledgerd.toml` that a daemon of this ledger reads. It need not exist yet."""
    return config.locate(ledger.paths.config) or ledger.home.path.parent / config.FILE_NAME


def serve(ledger: LocalLedger, settings: DaemonSettings) -> state_files.DaemonReport:
    """Work until SIGTERM, SIGINT or SIGHUP. Raise Problem if another daemon serves the ledger."""
    key = ledger.paths.key and ledger.paths.key.absolute()
    ledger = ledger.with_paths(ledger=ledger.home.path, config=project_file(ledger), key=key)
    home, notifier = ledger.home, SystemdNotifier()
    signer, syncs = Writer(home, key).name, bool(settings.sync_every)
    report = state_files.DaemonReport(
        pid=os.getpid(), host=socket.gethostname(), signer=signer, since=stamps.now(), syncs=syncs
    )
    with ExitStack() as stack:
        lock = stack.enter_context(state_files.daemon_lock(home, report))
        folders = [home.spool.ready, Queue(home).open, home.path / "refs/heads"]
        folders = [disk.make_folder(folder) for folder in folders]
        events = stack.enter_context(watching.watch_folders([] if settings.poll else folders))
        daemon = _Daemon(ledger, settings, notifier, lock, events)
        if settings.metrics_file or settings.metrics_port:
            from ledgerd.daemon.metrics import exporting

            exporter = exporting(settings.metrics_file, settings.metrics_port, home.path.resolve())
            daemon.export = stack.enter_context(exporter)
        stack.enter_context(handling_signals({signal.SIGTERM, *heeded_stops()}, daemon.ask_to_stop))
        # Any handler makes a child's exit end the wait.
        stack.enter_context(handling_signals(CHILD_SIGNALS, lambda *_: None))
        daemon.run()
    return report


class _Daemon:
    def __init__(
        self,
        ledger: LocalLedger,
        settings: DaemonSettings,
        notifier: SystemdNotifier,
        lock: state_files.DaemonLock,
        events: watching.FolderEvents,
    ) -> None:
        self.ledger, self.notifier, self.lock, self.events = ledger, notifier, lock, events
        self.home, self.report = ledger.home, lock.report
        self.dispatcher = chores.Dispatcher(ledger, self._error, settings.jobs)
        self.reviewer = chores.Reviewer(ledger, self._error, not settings.no_cosign)
        errand, bucket = partial(chores.Errand, ledger, self._error), self.home.bucket_file
        self.syncer = errand(
            "sync",
            lambda: settings.sync_every and Hub(ledger.git).url,
            file=self.home.path / "config",
            every=settings.sync_every,
        )
        self.uploader = errand("upload", bucket.exists, file=bucket)
        self.repacker = errand("repack", partial(storage.needs_repack, self.home.path))
        self.export: Callable[[_Measures], None] | None = None
        self._stopping = False
        self._errors = self._parked = 0
        self._retry_at = 0.0
        self._failing: set[str] = set()

    def ask_to_stop(self, *_: object) -> None:
        self._stopping = True

    def run(self) -> None:
        how = "watching" if self.events.watching else "polling"
        log.info("ready: %s the spool of %s, as %s", how, self.home.path, self.report.signer)
        self.notifier.say(f"READY=1\nSTATUS={how} the spool")
        longest = min(
            _RESCAN if self.events.watching and CHILD_SIGNALS else _POLL, self.notifier.interval
        )
        try:
            while not self._stopping:
                self.notifier.still_alive()
                self._require_in_place()
                pauses = [
                    self._attempt("committing the spool", self._commit),
                    self._attempt("starting jobs", self.dispatcher.step),
                    self._attempt("reviewing the rows", self.reviewer.step),
                    self._attempt("syncing", self.syncer.step),
                    self._attempt("uploading", self.uploader.step),
                    self._attempt("repacking", self.repacker.step),
                ]
                self._publish(up=True)
                self.events.wait(min(longest, *pauses))
        except Problem as error:
            self.report.last_error, self.report.last_error_at = str(error), stamps.now()
            raise
        finally:
            self._shut_down()

    def _error(self, message: str) -> None:
        self._errors += 1
        log.error("%s", message)
        self.report.last_error, self.report.last_error_at = clip(message, 600), stamps.now()

    def _require_in_place(self) -> None:
        """Raise Problem if the ledger has moved, since commands leave their runs to its daemon."""
        place = self.lock.moved_to(self.home)
        if not place:
            return
        if not place.path.is_dir() or place.path == self.home.path.resolve():
            raise Problem(f"{self.home.path} was removed or replaced, so the daemon has stopped")
        old, self.home = self.home, place  # For the last commits.
        raise Problem(
            f"{old.path} has moved to {place.path}, so the daemon has stopped. Start it there, "
            "and if it is a service, run `ledgerd service install --force` first."
        )

    def _attempt(self, what: str, step: Callable[[], float]) -> float:
        """Return the step's pause. Its trouble stops no other step, and is logged only once."""
        try:
            pause = step()
        except (Problem, Refusal, OSError) as error:
            if what not in self._failing:
                self._error(f"{what} failed: {error}")
            self._failing.add(what)
            return _RETRY
        if what in self._failing:
            self._failing.remove(what)
            log.info("%s works again", what)
        return pause

    def _commit(self) -> float:
        spool, report, pause = self.home.spool, self.report, _RESCAN
        if report.trouble and time.monotonic() < self._retry_at:
            raise Problem(report.trouble)
        if spool.backlog() or spool.pending():
            try:
                pause = self._commit_batch()
            except Busy:
                return _SOON
            except (Problem, Refusal, OSError) as error:
                report.trouble, self._retry_at = clip(str(error), 600), time.monotonic() + _RETRY
                raise
            finally:
                gc.collect()  # A repository is in a reference cycle, and holds its packs open.
                machine.release_memory()
        report.trouble = None
        parked = len(spool.parked_files())
        if parked > self._parked:
            self._error(f"{count(parked, 'file')} parked in {spool.parked}, each with its reason")
        self._parked = parked
        return pause

    def _commit_batch(self) -> float:
        """Commit through a new repository each time, so that no cache or mapped pack piles up."""
        audit.verified_state(Git.open(self.home.path), self._keep_alive)
        writer = Writer(self.home, self.ledger.paths.key, rescue=self._rescue)
        committed = writer.flush_some()
        if len(writer.held) > self.report.held:
            key, (_, why) = next(reversed(writer.held.items()))
            self._error(f"run {key} stays in the spool: {why}")
        self.report.signer, self.report.held = writer.name, len(writer.held)
        self.report.committed += committed
        if committed:
            log.info("committed %s", count(committed, "run"))
        if self.home.spool.backlog() <= len(writer.held):
            return _RESCAN
        return 0 if committed else _POLL

    @contextmanager
    def _rescue(self, record: bytes, note: Path) -> Iterator[bytes]:
        """Rescue in a thread, since keeping a large checkpoint may outlast systemd's patience."""
        with ExitStack() as stack:
            with ThreadPoolExecutor(1) as pool:
                keeping = pool.submit(stack.enter_context, self.ledger.rescue(record, note))
                while not wait([keeping], _POLL).done:
                    self.notifier.still_alive()
            yield keeping.result()

    def _keep_alive(self, commits: list[str]) -> Iterator[str]:
        for commit in commits:
            self.notifier.still_alive()
            yield commit

    def _publish(self, up: bool) -> None:
        self._attempt("writing metrics", partial(self._measure, up))
        self.lock.publish()

    def _measure(self, up: bool) -> float:
        if not self.export:
            return _RESCAN
        report, sent, standings = self.report, self.syncer.last, self.reviewer.last.standings
        jobs = {"queued": self.dispatcher.queued, "running": len(self.dispatcher.workers)}
        every = {str(one): 0 for one in Standing if one is not Standing.RECORDED}
        rows = {} if standings is None else every | standings
        overflows = "Times that inotify lost events, and a rescan made up for it."
        values: _Measures = {
            "committed_total": (report.committed, "Spooled runs that this daemon has committed."),
            "errors_total": (self._errors, "Errors that this daemon has logged."),
            "event_overflows_total": (self.events.overflows, overflows),
            "repacks_total": (self.repacker.successes, "Repacks that this daemon has finished."),
            "spool_pending": (self.home.spool.backlog(), "Runs that wait in the spool."),
            "spool_parked": (self._parked, "Spool files that could not be committed."),
            "spool_blocked": (bool(report.trouble), "1 while the spool cannot be committed."),
            "sync_pending": (sent.pending, "Records that the hub had not got after the last sync."),
            "sync_blocked": (bool(sent.trouble), "1 if the last sync failed."),
            "jobs{state}": (jobs, "Open jobs."),
            "rows{standing}": (rows, "Rows, at the last review."),
            "up": (up, "1 while the daemon runs, and 0 once it has stopped cleanly."),
        }
        self.export(values)
        return _RESCAN

    def _shut_down(self) -> None:
        self.notifier.say("STOPPING=1")
        every = (self.syncer, self.uploader, self.reviewer, self.repacker)
        running = [*self.dispatcher.workers.values(), *(one.child for one in every if one.child)]
        children.stop(running, self.notifier.still_alive)
        self.dispatcher.workers.clear()
        deadline = time.monotonic() + _LAST_COMMITS_SECONDS
        with suppress(Problem, Refusal, OSError):  # What is left is safe in the spool.
            pause = self._commit()
            while pause <= _SOON and time.monotonic() < deadline:
                time.sleep(pause)
                pause = self._commit()
        self._publish(up=False)
        log.info("stopped")
