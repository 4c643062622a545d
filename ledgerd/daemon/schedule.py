"""What is due to be run again or cosigned, by what the host's owner has registered."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.host import stamps, state_files
from ledgerd.host.queue import Queue, new_job
from ledgerd.host.state_files import Invocation
from ledgerd.ledger import LocalLedger
from ledgerd.project import config
from ledgerd.project.procedure import Procedure
from ledgerd.queries.claims import RowStatus, SetStatus
from ledgerd.queries.waiting import Waiting
from ledgerd.rules.standing import Standing

_FIRST_RETRY, _LAST_RETRY = 300, 86400


class Registered(Struct, frozen=True):
    status: RowStatus | SetStatus
    procedure: Procedure
    invocation: Invocation


class Registry:
    """Pairs rows with the owner's own procedures. A row only ever selects one, by its name."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._loaded: dict[tuple[str, str], Procedure | None] = {}
        self._file, self._folder = (
            str(session.paths.config),
            str(Path(str(session.paths.config)).parent),
        )
        self.files = {self._file}
        self.errors: list[str] = []

    def find(self, status: RowStatus | SetStatus) -> Registered | None:
        called, procedure = self.recall(status.id, status.record.procedure)
        return Registered(status, procedure, called) if called and procedure else None

    def recall(self, row: str, name: str) -> tuple[Invocation | None, Procedure | None]:
        try:
            called = (
                state_files.recall_invocation(self._session.home, row)
                if row in self._called
                else None
            )
        except (Problem, OSError) as error:
            self.errors.append(str(error))
            return None, None
        if not (called and os.path.exists(called.config)):
            called = Invocation(config=self._file, cwd=self._folder, words=[name])
        return called, self.procedure(called.config, called.words[0])

    @cached_property
    def _called(self) -> set[str]:
        return state_files.rows_with_invocations(self._session.home)

    def procedure(self, file: str, name: str) -> Procedure | None:
        if (file, name) not in self._loaded:
            self.files.add(file)
            self._loaded[file, name] = None
            try:
                if Path(file).exists() and name in config.procedures(name, Path(file)).values:
                    state_files.require_own(Path(file))
                    self._loaded[file, name] = config.load(name, Path(file))
            except (Problem, OSError) as error:
                self.errors.append(str(error))
        return self._loaded[file, name]


def enqueue_due(ledger: LocalLedger, rows: Iterable[Registered]) -> float | None:
    """Queue what is due, weakest and then oldest first. Returns the seconds until the next is."""
    queue, now = Queue(ledger.home), stamps.now()
    file = ledger.home.path / "daemon" / "attempts.json"
    attempts = state_files.load(file, dict[str, str]) or {}
    busy = {job.subject for job in queue.jobs() if job.state in ("queued", "running")}
    waits, due = [], []
    for found in rows:
        status, interval = found.status, found.procedure.reverify
        if not (
            interval and isinstance(status, RowStatus) and status.standing is Standing.CERTIFIED
        ):
            continue
        runs = [run for run in status.dossier.runs.values() if run.signer == ledger.writer.name]
        age = _age([run.at for run in runs if run.outcome], now)
        # A job that made no run is not tried again at once either.
        rested = min(age, _age([attempts.get(status.record.subject, "")], now))
        waits.append(interval - rested if rested < interval else interval)
        if rested >= interval:
            due.append((status.record.processes + status.later_processes, -age, status.id, found))
    for *_, found in sorted(due):
        if (subject := found.status.record.subject) not in busy:
            busy.add(subject)
            job = new_job(found.invocation)
            job.reverifies, job.subject = found.status.id, subject
            attempts[subject] = now
            state_files.save(file, attempts)
            queue.add(job)
    return min(waits, default=None)


def enqueue_cosigning(
    ledger: LocalLedger, registry: Registry, waiting: list[Waiting]
) -> float | None:
    """A job for each that this host may yield. The checkout can change, so it is tried again."""
    every = [one for one in waiting if one.is_open_to(ledger.writer.name)]
    if not every:
        return None
    queue, now, project = Queue(ledger.home), stamps.now(), Path(str(ledger.paths.config))
    file = ledger.home.path / "daemon" / "cosigning.json"
    before = state_files.load(file, dict[str, tuple[str, int]]) or {}
    busy = {job.subject for job in queue.jobs() if job.state in ("queued", "running")}
    tries, waits, due = {}, [], []
    for one in every:
        own = registry.procedure(str(project), one.record.procedure)
        if not own or own.steps:
            continue
        # An edit of the project's file, or another signer's run, is a reason to try at once.
        key = f"{one.id} {one.needs} {project.stat().st_mtime_ns}"
        at, number = tries[key] = before.get(key, ("", 0))
        left = _pause(number) - _age([at], now)
        if left <= 0 and one.record.subject not in busy:
            busy.add(one.record.subject)
            tries[key], left = (now, number + 1), _pause(number + 1)
            due.append(one)
        waits.append(left if left > 0 else _FIRST_RETRY)
    if tries != before:
        state_files.save(file, tries)
    for one in due:
        words = [one.record.procedure]
        job = new_job(Invocation(config=str(project), cwd=str(project.parent), words=words))
        job.cosigns, job.subject = one.id, one.record.subject
        queue.add(job)
    return min(waits, default=None)


def _pause(tries: int) -> float:
    return min(_FIRST_RETRY << min(max(tries - 1, 0), 10), _LAST_RETRY)


def _age(times: list[str], now: str) -> float:
    """Of the latest. One in the future is from before the clock was set back, and is left out."""
    ages = (stamps.seconds_between(time, now) for time in times if time and time <= now)
    return min(ages, default=float("inf"))
