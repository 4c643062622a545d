"""The child that looks over the rows: it rejudges, raises alarms, and queues the runs that are due.

It runs only what this host's owner has declared. A row only ever selects a procedure, by its name.
"""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from math import inf
from pathlib import Path

from msgspec import Struct

from ledgerd.actions.rejudge import rejudge_for_rows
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
    row_status,
    rows_of,
    set_status,
    sets_of,
    waiting_in,
    waiting_of,
)
from ledgerd.repo.index import summaries
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier
from ledgerd.runner import environment
from ledgerd.system import disk, process_control

_ALARM_SECONDS = 300
_FIRST_RETRY, _LAST_RETRY = 300, 86400


class _RowDigest(Struct, array_like=True, gc=False):
    id: str
    procedure: str
    standing: str
    last_runs: dict[str, str]
    """When each signer last made a complete run of its subject."""


class _SubjectDigest(Struct, array_like=True, gc=False):
    """All that a review needs of a subject with nothing due. It is cached until that changes."""

    rows: list[_RowDigest]
    contested: list[str]
    unjudged: list[str]
    is_waiting: bool


def main(ledger: LocalLedger, words: list[str]) -> None:
    """Review the ledger once, and print how it went."""
    done, registry = Reviewed(), _Registry(ledger)
    try:
        review = _Review(ledger, registry)
        rows = (row for subject in review.subjects.values() for row in subject.rows)
        done.standings = dict(Counter(row.standing for row in rows))
        done.errors += review.raise_alarms()
        waits = review.queue_reverifying()
        if "cosign" in words:
            waits += review.queue_cosigning()
        done.next_due, done.is_complete = min(waits, default=None), True
    except (Problem, Refusal, OSError) as error:
        done.errors.append(str(error))
    done.files = sorted(registry.files)[:50]
    done.errors = [clip(error, 500) for error in (done.errors + registry.errors)[:3]]
    sys.stdout.buffer.write(state_files.encode(done))


class _Registry:
    """The owner's own procedures. What cannot be read is left out, and noted in `errors`."""

    def __init__(self, ledger: LocalLedger) -> None:
        self.file = str(ledger.paths.config)
        self.files = {self.file}
        self.errors: list[str] = []
        self._home, self._folder = ledger.home, os.path.dirname(self.file)
        self._loaded: dict[tuple[str, str], Procedure | None] = {}

    def with_defaults(self, name: str) -> Invocation:
        return Invocation(config=self.file, cwd=self._folder, words=[name])

    def recall(self, row: str, name: str) -> tuple[Invocation, Procedure | None]:
        """Return how the owner made this row, or else the call of that name with its defaults."""
        called = None
        try:
            if row in self._remembered:
                called = state_files.recall_invocation(self._home, row)
        except (Problem, OSError) as error:
            self.errors.append(str(error))
            return self.with_defaults(name), None
        if not (called and os.path.exists(called.config)):
            called = self.with_defaults(name)
        return called, self.procedure(called.config, called.words[0])

    @cached_property
    def _remembered(self) -> set[str]:
        return state_files.rows_with_invocations(self._home)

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


class _Review:
    """The ledger, once the runs that the daemon committed are judged under every claim's masks."""

    def __init__(self, ledger: LocalLedger, registry: _Registry) -> None:
        self._ledger, self._registry = ledger, registry
        self._queue, self._folder = Queue(ledger.home), ledger.home.path / "daemon"
        self._read()
        has_more = False
        for subject, digest in self.subjects.items():
            if digest.unjudged:
                runs = self._state.dossier(subject).runs
                unjudged = {key: runs[key] for key in digest.unjudged}
                has_more |= bool(rejudge_for_rows(ledger, subject, unjudged).made)
        if has_more:
            self._read()

    def _read(self) -> None:
        self._state = self._ledger.state()
        self.subjects = summaries(self._ledger.git, self._state, "review", _SubjectDigest, _digest)

    def raise_alarms(self) -> Iterator[str]:
        """Run `on_contested` for each newly contested claim, and yield what went wrong.

        It runs again if a crash leaves in doubt whether it did.
        """
        new = {key: subject for subject, one in self.subjects.items() for key in one.contested}
        folder = disk.make_folder(self._folder / "contested")
        for marker in disk.listing(folder):
            if not new.pop(marker.name, None):
                marker.unlink()
        for key, subject in new.items():
            dossier = self._state.dossier(subject)
            claim = row_status(dossier, key) if key in dossier.rows else set_status(dossier, key)
            noun, name = "row" if key in dossier.rows else "outcome set", claim.record.procedure
            log.warning("%s %s of %s is contested by run %s", noun, key, name, claim.dissent[0])
            _, procedure = self._registry.recall(key, name)
            if procedure and procedure.on_contested:
                error = _run_alarm(self._ledger, procedure, claim)
                if error:
                    yield f"on_contested for {noun} {short(key)}: {error}"
            disk.write_atomically(folder / key, b"")

    def queue_reverifying(self) -> list[float]:
        """Queue the rows that are due, weakest and then oldest first. Return each row's wait."""
        now, file = stamps.now(), self._folder / "attempts.json"
        attempts = state_files.load(file, dict[str, str]) or {}
        waits, due = [], []
        for subject, row in ((key, row) for key, one in self.subjects.items() for row in one.rows):
            called, procedure = self._registry.recall(row.id, row.procedure)
            if not (procedure and procedure.reverify and row.standing == Standing.CERTIFIED):
                continue
            interval, signer = procedure.reverify, self._ledger.writer.name
            # A job that made no run is not tried again at once either.
            rested = _age([row.last_runs.get(signer, ""), attempts.get(subject, "")], now)
            if rested >= interval:
                status = row_status(self._state.dossier(subject), row.id)
                runs = status.dossier.runs.values()
                age = _age([run.at for run in runs if run.signer == signer and run.outcome], now)
                rested = min(rested, age)
                if rested >= interval:
                    processes = status.record.processes + status.later_processes
                    due.append((processes, -age, row.id, subject, called))
            waits.append(interval - rested if rested < interval else interval)
        busy = self._busy_subjects()
        for _, _, key, subject, called in sorted(due):
            if subject not in busy:
                busy.add(subject)
                job = new_job(called)
                job.reverifies, job.subject, attempts[subject] = key, subject, now
                state_files.save(file, attempts)
                self._queue.add(job)
        return waits

    def queue_cosigning(self) -> list[float]:
        """Queue a job for the runs that wait and that this host may yield. Return each one's wait.

        The checkout can change, so each is tried again, after ever longer pauses.
        """
        subjects = (subject for subject, one in self.subjects.items() if one.is_waiting)
        waiting = waiting_in(self._state, map(self._state.dossier, subjects))
        waiting = [one for one in waiting if one.is_open_to(self._ledger.writer.name)]
        if not waiting:
            return []
        now, file, busy = stamps.now(), self._folder / "cosigning.json", self._busy_subjects()
        before = state_files.load(file, dict[str, tuple[str, int]]) or {}
        tries, waits, due = {}, [], []
        for one in waiting:
            own = self._registry.procedure(self._registry.file, one.record.procedure)
            if not own or own.steps:
                continue
            # An edit of the project's file, or another signer's run, is a reason to try at once.
            key = f"{one.id} {one.needs} {os.stat(self._registry.file).st_mtime_ns}"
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
            job = new_job(self._registry.with_defaults(one.record.procedure))
            job.cosigns, job.subject = one.id, one.record.subject
            self._queue.add(job)
        return waits

    def _busy_subjects(self) -> set[str | None]:
        return {job.subject for job in self._queue.jobs() if job.state in ("queued", "running")}


def _digest(dossier: Dossier) -> _SubjectDigest:
    rows = rows_of(dossier)
    claims: list[RowStatus | SetStatus] = [*rows, *sets_of(dossier)]
    last_runs = {run.signer: run.at for run in dossier.runs.values() if run.outcome}
    return _SubjectDigest(
        [_RowDigest(one.id, one.record.procedure, str(one.standing), last_runs) for one in rows],
        [one.id for one in claims if one.standing is Standing.CONTESTED],
        sorted({key for one in claims if one.id in dossier.live_claims for key in one.unjudged}),
        any(waiting_of(dossier)),
    )


def _run_alarm(
    ledger: LocalLedger, procedure: Procedure, claim: RowStatus | SetStatus
) -> str | None:
    """Run the procedure's `on_contested`, and return how it failed, if it did."""
    values = {"root": str(procedure.root)}
    words = environment.command_line(procedure, "on_contested", procedure.on_contested, values)
    env = os.environ | {
        "LEDGERD_LEDGER": str(ledger.home.path),
        "LEDGERD_PROCEDURE": procedure.name,
        "LEDGERD_SUBJECT": claim.record.subject,
        "LEDGERD_ROW": claim.id,
        "LEDGERD_RUN": claim.dissent[0],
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


def _pause(tries: int) -> float:
    return min(_FIRST_RETRY << min(max(tries - 1, 0), 10), _LAST_RETRY)


def _age(times: list[str], now: str) -> float:
    """Return the seconds since the latest. One in the future is from a clock since set back."""
    ages = (stamps.seconds_between(time, now) for time in times if time and time <= now)
    return min(ages, default=inf)


if __name__ == "__main__":
    children.as_child(main)
