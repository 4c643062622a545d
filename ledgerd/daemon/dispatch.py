"""Keeps up to a set number of workers on the queue."""

import signal
import time
from collections.abc import Callable

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.daemon import children, logs
from ledgerd.host.queue import Queue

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
            (self._on_error if said.startswith("failed") else logs.log.info)(f"job {number} {said}")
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
