"""Decides when to sync, to upload, to review the rows and to repack. A child does each.

MEND_ Keeps up to a set number of workers on the queue.

MEND_ One `sync`, as a child of the daemon.

MEND_ One upload to the bucket, as a child of the daemon.
"""

import random
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from msgspec import Struct

from ledgerd.actions.session import Session
from ledgerd.actions.sync import sync
from ledgerd.actions.uploads import Uploaded, upload
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, count
from ledgerd.daemon import children
from ledgerd.daemon.children import log
from ledgerd.host import state_files
from ledgerd.host.queue import Queue
from ledgerd.ledger import LocalLedger
from ledgerd.repo.hub import Hub
from ledgerd.repo.storage import drop_spare_log, repack_command
from ledgerd.system.git import plain_environment

# A chore rests in proportion to its cost, but an alarm must not wait long for that.
_REST, _LONGEST_REST = 4, 10
_RETRY_SECONDS = 60
_LONGEST_OUTAGE_PAUSE = 300


class Reviewed(Struct):
    standings: dict[str, int] | None = None
    next_due: float | None = None
    files: list[str] = []
    """The project files that were read. An edit of one calls for another review."""
    errors: list[str] = []
    is_complete: bool = False


class Exchanged(Struct):
    pending: int = 0
    trouble: str | None = None
    held: str | None = None


def _stamps(paths: list[Path]) -> list[object]:
    found: list[object] = []
    for path in paths:
        with suppress(OSError):
            stat = path.stat()
            found.append((path, stat.st_ino, stat.st_mtime_ns, stat.st_size))
    return found


class _Chore(ABC):
    def __init__(self, session: Session, on_error: Callable[[str], None]) -> None:
        self.child: children.Child | None = None
        self._session, self._on_error = session, on_error
        self._main = session.home.path / "refs/heads/main"
        self._seen: list[object] | None = None
        self._began = self._rest_until = 0.0
        self._due = float("inf")

    def step(self) -> float:
        """Returns the seconds until it next has something to do, if nothing changes."""
        now = time.monotonic()
        if self.child and self.child.poll() is not None:
            child, self.child = self.child, None
            self._rest_until = now + min(_REST * (now - self._began), _LONGEST_REST)
            self._due = now + self._finished(child)
        if self.child:
            return float("inf")
        if (seen := _stamps(self._depends_on())) != self._seen:
            self._due = now
        if now >= max(self._due, self._rest_until):
            self._seen, self._due, self._began = seen, float("inf"), now
            self.child = self._start()
        return max(self._due, self._rest_until) - now

    def _depends_on(self) -> list[Path]:
        return [self._main]

    @abstractmethod
    def _start(self) -> children.Child | None:
        """None if there turns out to be nothing to do."""

    @abstractmethod
    def _finished(self, child: children.Child) -> float:
        """Returns the seconds until it is due again."""


class Reviewer(_Chore):
    last = Reviewed()

    def __init__(self, session: Session, on_error: Callable[[str], None], cosigns: bool) -> None:
        super().__init__(session, on_error)
        self._words = ["cosign"] * cosigns

    def _depends_on(self) -> list[Path]:
        remembered = self._session.home.path / "invocations"
        return [self._main, remembered, *map(Path, self.last.files)]

    def _start(self) -> children.Child:
        return children.spawn("review", self._session, *self._words)

    def _finished(self, child: children.Child) -> float:
        try:
            self.last = state_files.decode(children.reap(child), Reviewed)
        except ValueError:
            self.last = Reviewed(errors=[f"the review ended with status {child.returncode}"])
        for error in self.last.errors:
            self._on_error(error)
        if not self.last.is_complete:
            return _RETRY_SECONDS
        return float("inf") if self.last.next_due is None else self.last.next_due


class Syncer(_Chore):
    last = Exchanged()
    _NOUN, _DOING = "sync", "syncing"

    def __init__(self, session: Session, on_error: Callable[[str], None], every: float) -> None:
        super().__init__(session, on_error)
        self._every, self._failures = every, 0

    def _depends_on(self) -> list[Path]:
        return [self._main, self._session.home.path / "config"]

    def _start(self) -> children.Child | None:
        if not (self._every and Hub(self._session.git).url):
            return None
        return children.spawn("chores", self._session, "sync")

    def _finished(self, child: children.Child) -> float:
        before, held = self.last.trouble, self.last.held
        try:
            self.last = state_files.decode(children.reap(child), Exchanged)
        except ValueError:
            self.last = Exchanged(trouble=f"it ended with status {child.returncode}")
        if self.last.held and self.last.held != held:
            self._on_error(self.last.held)
        # With jitter, or hosts that started together would always arrive together.
        jitter = random.uniform(0.5, 1.5)
        if not self.last.trouble:
            if before:
                log.info("%s works again", self._DOING)
            self._failures = 0
            return self._every * jitter
        if self.last.trouble != before:
            self._on_error(f"{self._NOUN} failed: {self.last.trouble}")
        self._failures += 1
        pause = min(2 ** min(self._failures, 10), 5 * self._every, _LONGEST_OUTAGE_PAUSE) * jitter
        self._rest_until = time.monotonic() + pause  # New commits do not cut this short.
        return pause


class Uploader(Syncer):
    """It backs off from an outage as a sync does, and otherwise waits for a new record."""

    _NOUN, _DOING = "upload", "uploading"

    def _depends_on(self) -> list[Path]:
        return [self._main, self._session.home.bucket_file]

    def _start(self) -> children.Child | None:
        is_wanted = self._session.home.bucket_file.exists()
        return children.spawn("chores", self._session, "upload") if is_wanted else None

    def _finished(self, child: children.Child) -> float:
        pause = super()._finished(child)
        return pause if self.last.trouble else float("inf")


class Repacker(_Chore):
    repacks = 0

    def _start(self) -> children.Child | None:
        if not (words := repack_command(self._session.home.path)):
            return None
        line, env = ["nice", *words], plain_environment()
        return Popen(
            line, env=env, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, start_new_session=True
        )

    def _finished(self, child: children.Child) -> float:
        said = children.reap(child).decode(errors="replace").strip()
        if child.returncode:
            self._on_error(f"git repack failed: {said}")
            return _RETRY_SECONDS
        drop_spare_log(self._session.home.path)
        self.repacks += 1
        log.info("repacked in %.1f s", time.monotonic() - self._began)
        return float("inf")


_MOST_CRASHES = 3
_REST_SECONDS = 1
_FULL_DISK_SECONDS = 4


class Dispatcher:
    def __init__(self, session: Session, limit: int, on_error: Callable[[str], None]) -> None:
        self.queue = Queue(session.home)
        self.workers: dict[int, children.Child] = {}
        self.queued = 0
        self._session, self._limit, self._on_error = session, limit, on_error
        self._cancelled: set[int] = set()
        self._rest_until = 0.0

    def step(self) -> float:
        """Returns the seconds until it next has something to do, if nothing changes."""
        for number, worker in list(self.workers.items()):
            if worker.poll() is not None:
                del self.workers[number]
                self._cancelled.discard(number)
                self._ended(number, worker)
        waiting = self.queue.waiting()
        for number in self.workers.keys() - {*waiting, *self._cancelled}:
            if self.queue.was_cancelled(number):
                self._cancelled.add(number)
                children.signal_group(self.workers[number], signal.SIGTERM)
        for number in waiting if time.monotonic() >= self._rest_until else ():
            if len(self.workers) >= self._limit:
                break
            if number not in self.workers and self._is_readable(number):
                self.workers[number] = children.spawn("worker", self._session, str(number))
        self.queued = len(set(waiting) - self.workers.keys())
        return _REST_SECONDS if self.queued and len(self.workers) < self._limit else float("inf")

    def _is_readable(self, number: int) -> bool:
        try:
            return self.queue.get(number) is not None
        except (Problem, PermissionError) as error:
            self._on_error(f"job {number} is discarded: {error}")
            self.queue.discard(number)
            return False

    def _ended(self, number: int, worker: children.Child) -> None:
        if said := children.reap(worker).decode(errors="replace").strip():
            (self._on_error if said.startswith("failed") else log.info)(f"job {number} {said}")
            return
        self._rest_until = time.monotonic() + _REST_SECONDS * (number in self.queue.waiting())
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


def _sync_once(session: Session, _: list[str]) -> None:
    try:
        done = sync(session, attended=False)
    except (Problem, Refusal, OSError) as error:
        told = Exchanged(trouble=clip(str(error), 1000))
    else:
        if done.pushed or done.fetched or done.restored:
            counts = (done.pushed, done.fetched, done.restored)
            log.info("synced: pushed %d, fetched %d, restored %d", *counts)
        for one in done.refused:
            log.error("parked %s: refused (%s). Next: %s", one.id, one.refusal, one.refusal.advice)
        refusal = done.refusal and f"{done.refusal.message}. `ledgerd sync` says what to do"
        held = next((f"a record waits: {why}" for why in done.held.values()), None)
        texts = (clip(text, 1000) if text else None for text in (done.problem or refusal, held))
        told = Exchanged(done.pending, *texts)
    sys.stdout.buffer.write(state_files.encode(told))


def _upload_once(ledger: LocalLedger, _: list[str]) -> None:
    try:
        done = upload(ledger) or Uploaded()
    except (Problem, Refusal, OSError) as error:
        done = Uploaded(trouble=str(error))
    if done.files:
        log.info("sent the bucket %s", count(done.files, "file"))
    told = Exchanged(done.unsent, done.trouble and clip(done.trouble, 1000))
    sys.stdout.buffer.write(state_files.encode(told))


if __name__ == "__main__":
    children.as_child(_sync_once if sys.argv[-1] == "sync" else _upload_once)
