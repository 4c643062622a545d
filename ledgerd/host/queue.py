"""The durable queue. A job is a file in queue/open until it ends, and then in queue/ended.

Jobs are numbered, not timed, so a clock that is set back changes no order.
"""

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
    state: Literal["queued", "running"] | Ended = "queued"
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
        """Give a job its number and queue it. Its secrets go in a private file of their own."""
        if secrets:
            file = state_folder() / "jobs" / f"{job.nonce}.json"
            state_files.save(file, secrets, 0o600)
            job.secrets = str(file)
        with self._lock():
            job.id = 1 + max([*_numbers(self.open), *_numbers(self._ended)], default=0)
            last = "r" if job.reverifies or job.cosigns else ""  # It sorts after every digit.
            state_files.save(self.open / f"{last}{job.id:09}.json", job)
        return job

    def waiting(self) -> list[int]:
        """Return the numbers of the open jobs, in the order in which they are to run."""
        return _numbers(self.open)

    def get(self, number: int) -> Job | None:
        """Return an open job, or None. Raise Problem if it is unreadable or another account's."""
        file = self._open_file(number)
        if file:
            with suppress(FileNotFoundError):
                require_own(file)
                return state_files.load(file, Job)
        return None

    def was_cancelled(self, number: int) -> bool:
        job = state_files.load(self._ended / f"{number:09}.json", Job)
        return job is None or job.state == "cancelled"

    def jobs(self) -> list[Job]:
        """Return all jobs that can be read, by number."""
        found = {}
        # Open ones first, so that a job that ends meanwhile is seen twice rather than never.
        for folder in (self.open, self._ended):
            for file in disk.listing(folder):
                try:
                    job = state_files.load(file, Job) if file.suffix == ".json" else None
                except (Problem, OSError):
                    continue
                if job:
                    found[job.id] = job
        return [found[number] for number in sorted(found)]

    @contextmanager
    def changing(self, number: int) -> Iterator[Job | None]:
        """Yield an open job, or None if it has ended. Then save it, and close it if it is over."""
        with self._lock():
            job = self.get(number)
            yield job
            file = self._open_file(number)
            if job and file:
                state_files.save(file, job)
                if job.state not in ("queued", "running"):
                    self._close(file, job)

    def end(self, number: int, state: Ended, message: str | None = None) -> Job | None:
        """End a job with this state, and return it. Return None if it had ended already."""
        with self.changing(number) as job:
            if job and job.state in ("queued", "running"):
                job.state, job.message = state, message
        return job

    def discard(self, number: int) -> None:
        """Put a job that cannot be read out of the way, as it is."""
        with self._lock():
            file = self._open_file(number)
            if file:
                self._close(file, None)

    def working_on(self, number: int) -> AbstractContextManager[int]:
        """Lock a job. A killed daemon's worker may still be ending when the next starts it."""
        return disk.locked(self.open / f".{number}.lock")

    def _close(self, file: Path, job: Job | None) -> None:
        if job and job.secrets:
            Path(job.secrets).unlink(missing_ok=True)
        name = file.stem.removeprefix("r") + (".json" if job else ".discarded")
        disk.replace(file, disk.make_folder(self._ended) / name)
        disk.sync_path(self._ended)
        if job:
            disk.remove(self.open / f".{job.id}.lock")
        for old in disk.listing(self._ended)[:-_MOST_ENDED]:
            disk.remove(old)

    def _open_file(self, number: int) -> Path | None:
        files = (self.open / f"{prefix}{number:09}.json" for prefix in ("", "r"))
        return next((file for file in files if file.exists()), None)

    def _lock(self) -> AbstractContextManager[int]:
        return disk.locked(disk.make_folder(self.folder) / "lock")


def _numbers(folder: Path) -> list[int]:
    names = (file.stem.removeprefix("r") for file in disk.listing(folder))
    return [int(name) for name in names if len(name) == 9 and name.isascii() and name.isdigit()]


def list_jobs(home: Home) -> list[Job]:
    """Return all jobs. One that was running when the daemon stopped is only queued now."""
    jobs = Queue(home).jobs()
    if not state_files.running_daemon(home):
        for job in jobs:
            if job.state == "running":
                job.state = "queued"
    return jobs
