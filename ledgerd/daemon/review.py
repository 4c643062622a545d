"""Looks over the rows after the ledger changes: rejudges, raises the alarm, and schedules.

MEND_ What is due to be run again or cosigned, by what the host's owner has registered.
"""

import os
import sys
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from ledgerd.actions.rejudge import rejudge_for_rows
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, short
from ledgerd.daemon import children
from ledgerd.daemon.children import log
from ledgerd.daemon.chores import Reviewed
from ledgerd.host import stamps, state_files
from ledgerd.host.queue import Queue, new_job
from ledgerd.host.state_files import Invocation
from ledgerd.ledger import LocalLedger
from ledgerd.project import config
from ledgerd.project.procedure import Procedure
from ledgerd.queries.claims import (
    RowStatus,
    SetStatus,
    Waiting,
    row_status,
    rows_of,
    set_status,
    sets_of,
    waiting_in,
    waiting_of,
)
from ledgerd.repo.index import summaries
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier, State
from ledgerd.runner import environment
from ledgerd.system import disk, process_control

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


_ALARM_SECONDS = 300


class _Row(Struct, array_like=True, gc=False):
    id: str
    procedure: str
    standing: str
    last_runs: dict[str, str]
    """When each signer last made a complete run of its subject."""


class _Summary(Struct, array_like=True, gc=False):
    rows: list[_Row]
    contested: list[str]
    unjudged: list[str]
    is_waiting: bool


def main(session: Session, words: list[str]) -> None:
    done, registry = Reviewed(), Registry(session)
    try:
        state, every = _judged(session)
        done.standings = dict(Counter(row.standing for one in every.values() for row in one.rows))
        contested = {key: subject for subject, one in every.items() for key in one.contested}
        _raise_alarms(session, state, contested, registry, done.errors)
        waits, due = _to_reverify(session, state, every, registry)
        waits.append(enqueue_due(session, due))
        if "cosign" in words:
            dossiers = (state.dossier(subject) for subject, one in every.items() if one.is_waiting)
            waits.append(enqueue_cosigning(session, registry, waiting_in(state, dossiers)))
        done.next_due = min((wait for wait in waits if wait is not None), default=None)
        done.is_complete = True
    except (Problem, Refusal, OSError) as error:
        done.errors.append(str(error))
    done.files = sorted(registry.files)[:50]
    done.errors = [clip(error, 500) for error in (done.errors + registry.errors)[:3]]
    sys.stdout.buffer.write(state_files.encode(done))


def _summary(dossier: Dossier) -> _Summary:
    rows = rows_of(dossier)
    claims: list[RowStatus | SetStatus] = [*rows, *sets_of(dossier)]
    last_runs = {run.signer: run.at for run in dossier.runs.values() if run.outcome}
    return _Summary(
        [_Row(one.id, one.record.procedure, str(one.standing), last_runs) for one in rows],
        [one.id for one in claims if one.standing is Standing.CONTESTED],
        sorted({key for one in claims if one.id in dossier.live_claims for key in one.unjudged}),
        any(waiting_of(dossier)),
    )


def _judged(ledger: LocalLedger) -> tuple[State, dict[str, _Summary]]:
    """A run that the daemon committed has not yet been judged under other claims' masks."""
    every = summaries(ledger.git, state := ledger.state(), "review", _Summary, _summary)
    has_more = False
    for subject in (subject for subject, one in every.items() if one.unjudged):
        runs = state.dossier(subject).runs
        unjudged = {key: runs[key] for key in every[subject].unjudged}
        has_more |= bool(rejudge_for_rows(ledger, subject, unjudged).made)
    if has_more:
        every = summaries(ledger.git, state := ledger.state(), "review", _Summary, _summary)
    return state, every


def _to_reverify(
    ledger: LocalLedger, state: State, every: dict[str, _Summary], registry: Registry
) -> tuple[list[float | None], list[Registered]]:
    """The seconds until each row that has rested too little is due, and the other rows."""
    waits: list[float | None] = []
    due, now = [], stamps.now()
    for subject, row in ((subject, row) for subject, one in every.items() for row in one.rows):
        called, procedure = registry.recall(row.id, row.procedure)
        if called and procedure and procedure.reverify and row.standing == Standing.CERTIFIED:
            last = row.last_runs.get(ledger.writer.name)
            if last and 0 < (age := stamps.seconds_between(last, now)) < procedure.reverify:
                waits.append(procedure.reverify - age)
            else:
                status = row_status(state.dossier(subject), row.id)
                due.append(Registered(status, procedure, called))
    return waits, due


def _raise_alarms(
    ledger: LocalLedger,
    state: State,
    contested: dict[str, str],
    registry: Registry,
    errors: list[str],
) -> None:
    """Once each time that a claim becomes contested, and again if a crash leaves that in doubt."""
    folder = disk.make_folder(ledger.home.path / "daemon" / "contested")
    for marker in disk.listing(folder):
        if not contested.pop(marker.name, None):
            marker.unlink()
    for key, subject in contested.items():
        dossier = state.dossier(subject)
        one = row_status(dossier, key) if key in dossier.rows else set_status(dossier, key)
        noun, name = "row" if isinstance(one, RowStatus) else "outcome set", one.record.procedure
        log.warning("%s %s of %s is contested by run %s", noun, key, name, one.dissent[0])
        found = registry.find(one)
        if found and found.procedure.on_contested and (error := _run_alarm(ledger, found)):
            errors.append(f"on_contested for {noun} {short(key)}: {error}")
        disk.write_atomically(folder / key, b"")


def _run_alarm(ledger: LocalLedger, found: Registered) -> str | None:
    procedure, status = found.procedure, found.status
    values = {"root": str(procedure.root)}
    words = environment.command_line(procedure, "on_contested", procedure.on_contested, values)
    env = os.environ | {
        "LEDGERD_LEDGER": str(ledger.home.path),
        "LEDGERD_PROCEDURE": procedure.name,
        "LEDGERD_SUBJECT": status.record.subject,
        "LEDGERD_ROW": status.id,
        "LEDGERD_RUN": status.dissent[0],
    }
    with disk.scratch_folder() as folder, process_control.deferred_stop() as stop:
        logs = {name: folder / name for name in ("stdout", "stderr")}
        try:
            ending = process_control.launch(
                words, procedure.root, env, logs=logs, timeout=_ALARM_SECONDS, stop=stop
            )
        except OSError as error:
            return f"could not start {words[0]!r}: {error.strerror}"
        said = logs["stderr"].read_bytes()[-300:].decode(errors="replace").strip()
    if stop.signal:
        raise KeyboardInterrupt
    how = f"timed out after {_ALARM_SECONDS} s" if ending.timed_out else f"exit {ending.exit}"
    return f"{how}: {said}" if ending.status else None


if __name__ == "__main__":
    children.as_child(main)
