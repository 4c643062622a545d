"""Decides when to sync, to upload, to review the rows and to repack. A child does each."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from msgspec import Struct

from ledgerd.actions.session import Session
from ledgerd.daemon import children, logs
from ledgerd.host import state_files
from ledgerd.repo.hub import Hub
from ledgerd.repo.storage import drop_spare_log, plain_environment, repack_command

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
        return children.spawn("syncing", self._session)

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
                logs.log.info("%s works again", self._DOING)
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
        return children.spawn("uploading", self._session) if is_wanted else None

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
        logs.log.info("repacked in %.1f s", time.monotonic() - self._began)
        return float("inf")
