"""Decides when to start a job, and when to review, sync, upload and repack. A child does each.

Each `step` returns the seconds until it next has something to do, if nothing changes.
"""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from math import inf
from pathlib import Path

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.daemon import children
from ledgerd.daemon.children import Child, log
from ledgerd.host import state_files
from ledgerd.host.queue import Queue
from ledgerd.ledger import LocalLedger
from ledgerd.system import process_control

OnError = Callable[[str], None]

_MOST_CRASHES = 3
_REST_SECONDS, _FULL_DISK_SECONDS, _RETRY_SECONDS = 1, 4, 60
# A chore rests in proportion to its cost, but an alarm must not wait long for that.
_REST, _LONGEST_REST = 4, 10
_LONGEST_OUTAGE_PAUSE = 300


class Dispatcher:
    """Keeps up to `limit` workers on the queue."""

    def __init__(self, ledger: LocalLedger, on_error: OnError, limit: int) -> None:
        self.queue = Queue(ledger.home)
        self.workers: dict[int, Child] = {}
        self.queued = 0
        self._ledger, self._on_error, self._limit = ledger, on_error, limit
        self._cancelled: set[int] = set()
        self._rest_until = 0.0

    def step(self) -> float:
        for number, worker in list(self.workers.items()):
            if worker.poll() is not None:
                del self.workers[number]
                self._cancelled.discard(number)
                self._ended(number, worker)
        waiting = self.queue.waiting()
        for number in self.workers.keys() - {*waiting, *self._cancelled}:
            if self.queue.was_cancelled(number):
                self._cancelled.add(number)
                process_control.end_apart(self.workers[number])
        for number in waiting:
            if len(self.workers) >= self._limit or time.monotonic() < self._rest_until:
                break
            if number not in self.workers:
                self._start(number)
        self.queued = len(set(waiting) - self.workers.keys())
        return _REST_SECONDS if self.queued and len(self.workers) < self._limit else inf

    def _start(self, number: int) -> None:
        try:
            job = self.queue.get(number)
        except (Problem, PermissionError) as error:
            self._on_error(f"job {number} is discarded: {error}")
            self.queue.discard(number)
            return
        if job:
            self.workers[number] = children.spawn("worker", self._ledger, str(number))

    def _ended(self, number: int, worker: Child) -> None:
        """Log the job's last state, which a worker prints unless it crashed or the disk is full."""
        said = children.reap(worker).decode(errors="replace").strip()
        if said:
            report = self._on_error if said.partition(":")[0] == "failed" else log.info
            report(f"job {number} {said}")
            return
        rest = _REST_SECONDS if number in self.queue.waiting() else 0
        self._rest_until = time.monotonic() + rest
        if worker.returncode == children.TRY_LATER:
            self._rest_until += _FULL_DISK_SECONDS
            self._on_error(f"job {number} waits: the disk is full")
            return
        with self.queue.changing(number) as job:
            if job:
                job.crashes += 1
                job.message = f"its worker ended with status {worker.returncode}"
                job.state = "failed" if job.crashes >= _MOST_CRASHES else "queued"
                self._on_error(f"job {number}: {job.message}")


class _Chore(ABC):
    """Work for one child at a time, which is due whenever main or one of `_files` changes."""

    def __init__(self, ledger: LocalLedger, on_error: OnError, file: Path | None) -> None:
        self.child: Child | None = None
        self._ledger, self._on_error = ledger, on_error
        self._files = [file] if file else []
        self._seen: list[object] | None = None
        self._began = self._rest_until = 0.0
        self._due = inf

    def step(self) -> float:
        now = time.monotonic()
        if self.child and self.child.poll() is not None:
            child, self.child = self.child, None
            self._rest_until = now + min(_REST * (now - self._began), _LONGEST_REST)
            self._due = now + self._finished(child)
        if self.child:
            return inf
        seen: list[object] = []
        for path in (self._ledger.home.path / "refs/heads/main", *self._files):
            with suppress(OSError):
                stat = path.stat()
                seen.append((path, stat.st_ino, stat.st_mtime_ns, stat.st_size))
        if seen != self._seen:
            self._due = now
        if now >= max(self._due, self._rest_until):
            self._seen, self._due, self._began = seen, inf, now
            self.child = self._start()
        return max(self._due, self._rest_until) - now

    @abstractmethod
    def _start(self) -> Child | None:
        """Return the child, or None if there turns out to be nothing to do."""

    @abstractmethod
    def _finished(self, child: Child) -> float:
        """Return the seconds until it is due again."""


class Reviewed(Struct):
    """What the review's child prints."""

    standings: dict[str, int] | None = None
    next_due: float | None = None
    files: list[str] = []
    """The project files that were read. An edit of one calls for another review."""
    errors: list[str] = []
    is_complete: bool = False


class Reviewer(_Chore):
    def __init__(self, ledger: LocalLedger, on_error: OnError, cosigns: bool) -> None:
        super().__init__(ledger, on_error, ledger.home.path / "invocations")
        self.last = Reviewed()
        self._words = ["cosign"] if cosigns else []

    def _start(self) -> Child:
        return children.spawn("review", self._ledger, *self._words)

    def _finished(self, child: Child) -> float:
        try:
            self.last = state_files.decode(children.reap(child), Reviewed)
        except ValueError:
            self.last = Reviewed(errors=[f"the review ended with status {child.returncode}"])
        self._files = [self._files[0], *map(Path, self.last.files)]
        for error in self.last.errors:
            self._on_error(error)
        if not self.last.is_complete:
            return _RETRY_SECONDS
        return inf if self.last.next_due is None else self.last.next_due


class ErrandReport(Struct):
    """What the child that syncs, uploads or repacks prints."""

    pending: int = 0
    trouble: str | None = None
    held: str | None = None


class Errand(_Chore):
    """Has the child `errands` do `verb` while it `is_wanted`, and backs off from an outage.

    It is also due when `file` changes, and about `every` seconds after it was done.
    """

    def __init__(
        self,
        ledger: LocalLedger,
        on_error: OnError,
        verb: str,
        is_wanted: Callable[[], object],
        *,
        file: Path | None = None,
        every: float = inf,
    ) -> None:
        super().__init__(ledger, on_error, file)
        self.last, self.successes, self._failures = ErrandReport(), 0, 0
        self._verb, self._is_wanted, self._every = verb, is_wanted, every

    def _start(self) -> Child | None:
        return children.spawn("errands", self._ledger, self._verb) if self._is_wanted() else None

    def _finished(self, child: Child) -> float:
        before = self.last
        try:
            self.last = state_files.decode(children.reap(child), ErrandReport)
        except ValueError:
            self.last = ErrandReport(trouble=f"it ended with status {child.returncode}")
        if self.last.held and self.last.held != before.held:
            self._on_error(self.last.held)
        # With jitter, or hosts that started together would always arrive together.
        jitter = random.uniform(0.5, 1.5)
        if not self.last.trouble:
            if before.trouble:
                log.info("%sing works again", self._verb)
            self.successes, self._failures = self.successes + 1, 0
            return self._every * jitter
        if self.last.trouble != before.trouble:
            self._on_error(f"{self._verb} failed: {self.last.trouble}")
        self._failures += 1
        pause = min(2 ** min(self._failures, 10), 5 * self._every, _LONGEST_OUTAGE_PAUSE) * jitter
        self._rest_until = time.monotonic() + pause  # New commits do not cut this short.
        return pause
