"""What a daemon is told on its command line.

MEND_ The daemon's one loop. Every turn rescans, so an event only ever makes a turn come sooner.
"""

import ctypes
import gc
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, count
from ledgerd.daemon import children
from ledgerd.daemon.children import log
from ledgerd.daemon.chores import Dispatcher, Repacker, Reviewer, Syncer, Uploader
from ledgerd.host import stamps, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.project import config
from ledgerd.repo import audit
from ledgerd.repo.git import Git
from ledgerd.repo.writer import Busy, Writer
from ledgerd.rules.standing import Standing
from ledgerd.system import disk, watching
from ledgerd.system.machine import SystemdNotifier
from ledgerd.system.process_control import handling_signals, heeded_stops

if TYPE_CHECKING:
    from ledgerd.daemon.metrics import Metrics, Values


@dataclass(frozen=True)
class Settings:
    jobs: int = 1
    sync_every: float = 60
    poll: bool = False
    metrics_file: Path | None = None
    metrics_port: int | None = None
    no_cosign: bool = False

    def words(self) -> list[str]:
        file = self.metrics_file and self.metrics_file.absolute()
        options = {"--jobs": self.jobs, "--metrics-file": file, "--metrics-port": self.metrics_port}
        given = [word for flag, value in options.items() if value for word in (flag, str(value))]
        if self.sync_every != Settings.sync_every:
            given += ["--sync-every", f"{self.sync_every:g}"]
        return given + ["--poll"] * self.poll + ["--no-cosign"] * self.no_cosign


def project_file(ledger: LocalLedger) -> Path:
    """It need not exist yet."""
    return config.locate(ledger.paths.config) or ledger.home.path.parent / config.FILE_NAME


_RESCAN, _POLL, _SOON, _RETRY = 5.0, 0.5, 0.05, 1.0
_LAST_COMMITS_SECONDS = 3


def serve(session: Session, settings: Settings) -> state_files.DaemonReport:
    """Returns after SIGTERM, SIGINT or SIGHUP."""
    key, ledger = session.paths.key and session.paths.key.absolute(), session.home.path
    session = session.with_paths(ledger=ledger, config=project_file(session), key=key)
    home, notifier = session.home, SystemdNotifier()
    signer, syncs = Writer(home, key).name, bool(settings.sync_every)
    report = state_files.DaemonReport(
        pid=os.getpid(), host=socket.gethostname(), signer=signer, since=stamps.now(), syncs=syncs
    )
    with ExitStack() as stack:
        held = stack.enter_context(state_files.daemon_lock(home, report))
        daemon = _Daemon(session, settings, notifier, held)
        if settings.metrics_file or settings.metrics_port:
            from ledgerd.daemon.metrics import exporting

            exporter = exporting(settings.metrics_file, settings.metrics_port, home.path.resolve())
            daemon.metrics = stack.enter_context(exporter)
        folders = [home.spool.ready, daemon.dispatcher.queue.open, home.path / "refs/heads"]
        folders = [disk.make_folder(folder) for folder in folders]
        events = stack.enter_context(watching.watch_folders([] if settings.poll else folders))
        stack.enter_context(handling_signals({signal.SIGTERM, *heeded_stops()}, daemon.ask_to_stop))
        # Any handler makes a child's exit end the wait.
        stack.enter_context(handling_signals([signal.SIGCHLD], lambda *_: None))
        daemon.run(events)
    return report


def _give_back_memory() -> None:
    gc.collect()  # A repository is in a reference cycle, and holds its packs open.
    with suppress(AttributeError):  # glibc would keep what the largest batch needed.
        ctypes.CDLL(None).malloc_trim(0)


class _Daemon:
    def __init__(
        self,
        session: Session,
        settings: Settings,
        notifier: SystemdNotifier,
        held: state_files.DaemonLock,
    ) -> None:
        self.session, self.notifier, self.presence = session, notifier, held
        self.home, self.report = session.home, held.report
        self.dispatcher = Dispatcher(session, settings.jobs, self.error)
        self.reviewer = Reviewer(session, self.error, not settings.no_cosign)
        self.syncer = Syncer(session, self.error, settings.sync_every)
        self.uploader = Uploader(session, self.error, Settings.sync_every)
        self.repacker = Repacker(session, self.error)
        self.metrics: Metrics | None = None
        self._stopping = False
        self._errors = self._parked = 0
        self._retry_at = 0.0
        self._failing: dict[str, str] = {}

    def ask_to_stop(self, *_: object) -> None:
        self._stopping = True

    def error(self, message: str) -> None:
        self._errors += 1
        log.error("%s", message)
        self.report.last_error, self.report.last_error_at = clip(message, 600), stamps.now()

    def run(self, events: watching.FolderEvents) -> None:
        how = "watching" if events.watching else "polling"
        log.info("ready: %s the spool of %s, as %s", how, self.home.path, self.report.signer)
        self.notifier.say(f"READY=1\nSTATUS={how} the spool")
        longest = min(_RESCAN if events.watching else _POLL, self.notifier.interval)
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
                self._publish(events)
                events.wait(min(longest, *pauses))
        except Problem as error:
            self.report.last_error, self.report.last_error_at = str(error), stamps.now()
            raise
        finally:
            self._shut_down(events)

    def _require_in_place(self) -> None:
        """While it holds the ledger's lock, commands leave their runs to it."""
        if not (place := self.presence.moved_to(self.home)):
            return
        if not place.path.is_dir() or place.path == self.home.path.resolve():
            raise Problem(f"{self.home.path} was removed or replaced, so the daemon has stopped")
        old, self.home = self.home, place  # For the last commits.
        steps = (
            "Start it there, and if it is a service, run `ledgerd service install --force` first"
        )
        raise Problem(f"{old.path} has moved to {place.path}, so the daemon has stopped. {steps}.")

    def _attempt(self, what: str, step: Callable[[], float]) -> float:
        """One duty's trouble stops no other, and is logged once however long it lasts."""
        try:
            pause = step()
        except (Problem, Refusal, OSError) as error:
            if what not in self._failing:
                self.error(f"{what} failed: {error}")
            self._failing[what] = str(error)
            return _RETRY
        if self._failing.pop(what, None):
            log.info("%s works again", what)
        return pause

    def _commit(self) -> float:
        spool, report = self.home.spool, self.report
        if report.trouble and time.monotonic() < self._retry_at:
            raise Problem(report.trouble)
        is_due = bool(spool.backlog() or spool.pending())
        try:
            committed, more = self._commit_some() if is_due else (0, False)
        except Busy:
            return _SOON
        except (Problem, Refusal, OSError) as error:
            report.trouble, self._retry_at = clip(str(error), 600), time.monotonic() + _RETRY
            raise
        finally:
            if is_due:
                _give_back_memory()
        report.trouble = None
        report.committed += committed
        if committed:
            log.info("committed %s", count(committed, "run"))
        if (parked := len(spool.parked_files())) > self._parked:
            self.error(f"{count(parked, 'file')} parked in {spool.parked}, each with its reason")
        self._parked = parked
        return 0 if more and committed else _POLL if more else _RESCAN

    def _commit_some(self) -> tuple[int, bool]:
        """With a new repository each time, so that no cache or mapped pack piles up."""
        audit.verified_state(Git.open(self.home.path), self._keep_alive)
        writer = Writer(self.home, self.session.paths.key, rescue=self._rescue)
        committed, self.report.signer = writer.flush_some(), writer.name
        if len(writer.held) > self.report.held:
            key, (_, why) = next(reversed(writer.held.items()))
            self.error(f"run {key} stays in the spool: {why}")
        self.report.held = len(writer.held)
        return committed, self.home.spool.backlog() > len(writer.held)

    @contextmanager
    def _rescue(self, record: bytes, note: Path) -> Iterator[bytes]:
        """In a thread, since keeping a large checkpoint may outlast systemd's patience."""
        from concurrent.futures import ThreadPoolExecutor, wait

        with ExitStack() as stack:
            with ThreadPoolExecutor(1) as pool:
                keeping = pool.submit(stack.enter_context, self.session.rescue(record, note))
                while not wait([keeping], _POLL).done:
                    self.notifier.still_alive()
            yield keeping.result()

    def _keep_alive(self, commits: list[str]) -> Iterator[str]:
        for commit in commits:
            self.notifier.still_alive()
            yield commit

    def _publish(self, events: watching.FolderEvents, up: bool = True) -> None:
        self._attempt("writing metrics", lambda: self._measure(events, up))
        self.presence.publish()

    def _measure(self, events: watching.FolderEvents, up: bool) -> float:
        if self.metrics:
            standings = self.reviewer.last.standings
            every = {str(one): 0 for one in Standing if one is not Standing.RECORDED}
            values: Values = {
                "committed_total": self.report.committed,
                "errors_total": self._errors,
                "event_overflows_total": events.overflows,
                "repacks_total": self.repacker.repacks,
                "spool_pending": self.home.spool.backlog(),
                "spool_parked": self._parked,
                "spool_blocked": int(bool(self.report.trouble)),
                "sync_pending": self.syncer.last.pending,
                "sync_blocked": int(bool(self.syncer.last.trouble)),
                "jobs": {"queued": self.dispatcher.queued, "running": len(self.dispatcher.workers)},
                "rows": {} if standings is None else every | standings,
                "up": int(up),
            }
            self.metrics.update(values)
        return _RESCAN

    def _shut_down(self, events: watching.FolderEvents) -> None:
        self.notifier.say("STOPPING=1")
        chores = (self.syncer, self.uploader, self.reviewer, self.repacker)
        every = [*self.dispatcher.workers.values(), *(chore.child for chore in chores)]
        children.stop(filter(None, every), self.notifier.still_alive)
        self.dispatcher.workers.clear()
        # What is left after this is safe in the spool.
        deadline = time.monotonic() + _LAST_COMMITS_SECONDS
        with suppress(Problem, Refusal, OSError):
            while (pause := self._commit()) <= _SOON and time.monotonic() < deadline:
                time.sleep(pause)
        self._publish(events, up=False)
        log.info("stopped")
