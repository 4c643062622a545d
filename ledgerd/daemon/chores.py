"""Decides when to review the rows and when to repack. Each is done by a child, one at a time."""

import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from ledgerd import stored
from ledgerd.daemon import children
from ledgerd.daemon.children import Child
from ledgerd.daemon.logs import log
from ledgerd.repo.packs import plain_environment
from ledgerd.workflows.session import Session

# A chore rests in proportion to its cost, but an alarm must not wait long for that.
_REST, _LONGEST_REST = 4, 10
_RETRY_SECONDS = 60
_MOST_LOOSE, _MOST_PACKS = 1000, 16
# Geometric, so that old packs are left alone. It drops no object, so writers need not wait.
_REPACK = [
    "-c",
    "core.fsync=all",
    "-c",
    "pack.threads=1",
    "repack",
    "-d",
    "-f",
    "-q",
    "--geometric=2",
]


class Reviewed(Struct):
    standings: dict[str, int] | None = None
    next_due: float | None = None
    files: list[str] = []
    """The project files that were read. An edit of one calls for another review."""
    errors: list[str] = []
    is_complete: bool = False


def _stamps(paths: list[Path]) -> list[object]:
    found: list[object] = []
    for path in paths:
        with suppress(OSError):
            stat = path.stat()
            found.append((path, stat.st_ino, stat.st_mtime_ns, stat.st_size))
    return found


class _Chore(ABC):
    def __init__(self, session: Session, on_error: Callable[[str], None]) -> None:
        self.child: Child | None = None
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
    def _start(self) -> Child | None:
        """None if there turns out to be nothing to do."""

    @abstractmethod
    def _finished(self, child: Child) -> float:
        """Returns the seconds until it is due again."""


class Reviewer(_Chore):
    last = Reviewed()

    def _depends_on(self) -> list[Path]:
        remembered = self._session.home.path / "invocations"
        return [self._main, remembered, *map(Path, self.last.files)]

    def _start(self) -> Child:
        return children.spawn("review", self._session)

    def _finished(self, child: Child) -> float:
        try:
            self.last = stored.decode(children.reap(child), Reviewed)
        except ValueError:
            self.last = Reviewed(errors=[f"the review ended with status {child.returncode}"])
        for error in self.last.errors:
            self._on_error(error)
        if not self.last.is_complete:
            return _RETRY_SECONDS
        return float("inf") if self.last.next_due is None else self.last.next_due


class Repacker(_Chore):
    repacks = 0

    def _start(self) -> Child | None:
        objects = self._session.home.path / "objects"
        loose = sum(1 for _ in objects.glob("[0-9a-f][0-9a-f]/*"))
        if loose <= _MOST_LOOSE and len(list(objects.glob("pack/*.idx"))) <= _MOST_PACKS:
            return None
        return subprocess.Popen(
            ["nice", "git", f"--git-dir={objects.parent}", *_REPACK, "--no-write-bitmap-index"],
            env=plain_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def _finished(self, child: Child) -> float:
        said = children.reap(child).decode(errors="replace").strip()
        if child.returncode:
            self._on_error(f"git repack failed: {said}")
            return _RETRY_SECONDS
        self.repacks += 1
        log.info("repacked in %.1f s", time.monotonic() - self._began)
        return float("inf")
