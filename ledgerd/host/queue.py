"""The durable queue. A job is a file in queue/open until it ends, and then in queue/ended.

Jobs are numbered, not timed, so a clock that is set back changes no order.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.host import stamps, state_files
from ledgerd.host.home import Home, state_folder
from ledgerd.host.state_files import Invocation, require_own
from ledgerd.system import disk

_MOST_ENDED = 200

Ended = Literal["done", "failed", "skipped", "cancelled"]


class Job(Struct, kw_only=True):
    id: int = 0
    nonce: str
    submitted: str
    invocation: Invocation
    number: int = 1
    certify: bool = False
    gap: float = 0
    facts: list[str] = []
    reverifies: str | None = None
    """A row's ID. Such a job waits for every job that a person submitted."""
    cosigns: str | None = None
    """The ID of a run that waits for another signer. Such a job comes last too."""
    subject: str | None = None
    secrets: str | None = None
    """A private file outside the ledger, with the values for `pass_env`."""
    state: Literal["queued", "running", "done", "failed", "skipped", "cancelled"] = "queued"
    crashes: int = 0
    runs: list[str] = []
    row: str | None = None
    message: str | None = None


def new_job(invocation: Invocation) -> Job:
    return Job(nonce=stamps.new_nonce(), submitted=stamps.now(), invocation=invocation)


class Queue:
    def __init__(self, home: Home) -> None:
        self.folder = home.path / "queue"
        self.open = self.folder / "open"
        self._ended = self.folder / "ended"

    def add(self, job: Job, secrets: dict[str, str] | None = None) -> Job:
        if secrets:
            state_files.save(file := state_folder() / "jobs" / f"{job.nonce}.json", secrets, 0o600)
            job.secrets = str(file)
        with self._lock():
            job.id = 1 + max([*_numbers(self.open), *_numbers(self._ended)], default=0)
            last = "r" if job.reverifies or job.cosigns else ""  # It sorts after every digit.
            state_files.save(self.open / f"{last}{job.id:09}.json", job)
        return job

    def waiting(self) -> list[int]:
        """The open jobs, in the order in which they are to run."""
        return _numbers(self.open)

    def get(self, number: int) -> Job | None:
        """An open job."""
        if file := self._open_file(number):
            with suppress(FileNotFoundError):
                require_own(file)
                return state_files.load(file, Job)
        return None

    def was_cancelled(self, number: int) -> bool:
        job = state_files.load(self._ended / f"{number:09}.json", Job)
        return job is None or job.state == "cancelled"

    def jobs(self) -> list[Job]:
        found = {}
        # Open ones first, so that a job that ends meanwhile is seen twice rather than never.
        for file in (file for folder in (self.open, self._ended) for file in disk.listing(folder)):
            with suppress(Problem, OSError):
                if file.suffix == ".json" and (job := state_files.load(file, Job)):
                    found[job.id] = job
        return [found[number] for number in sorted(found)]

    @contextmanager
    def changing(self, number: int) -> Iterator[Job | None]:
        """An open job to change, or None if it has ended. It moves on if its new state says so."""
        with self._lock():
            job = self.get(number)
            yield job
            if job and (file := self._open_file(number)):
                state_files.save(file, job)
                if job.state not in ("queued", "running"):
                    self._close(file, job)

    def end(self, number: int, state: Ended, message: str | None = None) -> Job | None:
        with self.changing(number) as job:
            if job and job.state in ("queued", "running"):
                job.state, job.message = state, message
        return job

    def discard(self, number: int) -> None:
        """Put a job that cannot be read out of the way, as it is."""
        with self._lock():
            if file := self._open_file(number):
                self._close(file, None)

    def working_on(self, number: int) -> AbstractContextManager[int]:
        """A killed daemon's worker may still be ending when the next daemon starts the job."""
        return disk.locked(self.open / f".{number}.lock")

    def _close(self, file: Path, job: Job | None) -> None:
        if job and job.secrets:
            Path(job.secrets).unlink(missing_ok=True)
        name = file.stem.removeprefix("r") + (".json" if job else ".discarded")
        os.replace(file, disk.make_folder(self._ended) / name)
        disk.sync_folder(self._ended)
        if job:
            (self.open / f".{job.id}.lock").unlink(missing_ok=True)
        for old in disk.listing(self._ended)[:-_MOST_ENDED]:
            old.unlink()

    def _open_file(self, number: int) -> Path | None:
        files = (self.open / f"{prefix}{number:09}.json" for prefix in ("", "r"))
        return next((file for file in files if file.exists()), None)

    def _lock(self) -> AbstractContextManager[int]:
        return disk.locked(disk.make_folder(self.folder) / "lock")


def _numbers(folder: Path) -> list[int]:
    names = (file.stem.removeprefix("r") for file in disk.listing(folder))
    return [int(name) for name in names if len(name) == 9 and name.isascii() and name.isdigit()]


def list_jobs(home: Home) -> list[Job]:
    """All jobs. What was running when the daemon stopped is only waiting now."""
    jobs = Queue(home).jobs()
    for job in () if state_files.running_daemon(home) else jobs:
        job.state = "queued" if job.state == "running" else job.state
    return jobs
