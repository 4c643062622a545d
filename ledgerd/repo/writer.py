"""Appends to a ledger, under its lock. Every append commits the spool first."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ledgerd import disk
from ledgerd.errors import Problem, Refusal, Rule
from ledgerd.records import ids, sshsig
from ledgerd.records.codec import Malformed, TooNew
from ledgerd.records.model import Role
from ledgerd.records.text import visible
from ledgerd.repo import audit, keys
from ledgerd.repo.batch import Batch
from ledgerd.repo.git import Git
from ledgerd.repo.home import Home
from ledgerd.repo.spool import read_run
from ledgerd.rules import policy as policies
from ledgerd.rules.state import State

T = TypeVar("T")

_MOST_TRIES = 50
_BATCH = 200
# How long a file that makes no sense may still be on its way in.
_ARRIVING_SECONDS = 2


class Busy(Exception):
    """Another writer holds the ledger's lock."""


class Writer:
    def __init__(self, home: Home, key_file: Path | None = None) -> None:
        self.home = home
        self.git = Git(home.path)
        if self.git.work_tree:
            raise Problem(
                f"{self.git.work_tree} is a checked-out clone, which ledgerd only reads. "
                "Record into the bare ledger: name it with --ledger."
            )
        self.git.require_whole_history()
        self._key = keys.load(key_file or home.host().key)
        self._public = sshsig.public_line(self._key.public_key())
        try:
            self.name = policies.signer_of(self.state().policy, self._public)
        except Refusal as refusal:
            if refusal.commit:
                raise
            raise Problem(f"cannot sign: {refusal.message}. Next: {refusal.advice}.") from refusal
        self.held: dict[str, tuple[str | None, str]] = {}
        """Spooled records that this key could not commit: ID to (subject, reason)."""

    def state(self) -> State:
        return audit.verified_state(self.git)

    def require_role(self, role: Role) -> None:
        """Asked before long work whose record would then be refused."""
        if role not in self.state().policy.signers[self.name].roles:
            raise Problem(f"{self.name} does not have the role {role!r}. Ask an admin for it.")

    def flush(self) -> int:
        """Commit what waits in the spool, and return how many records that was."""
        with self._lock():
            return self._drain()

    def flush_some(self) -> int:
        """One batch, for a caller that must not wait. Raises Busy."""

        def refuse() -> None:
            raise Busy

        with self._lock(refuse):
            return self._drain(in_passing=True)

    def append(self, build: Callable[[Batch], T]) -> T:
        """Commit all that `build` adds, or nothing. It is called again if a push comes between."""
        with self._lock():
            self._drain()
            return self._transact(build)

    def _lock(self, on_wait: Callable[[], None] | None = None) -> AbstractContextManager[int]:
        return disk.locked(self.home.path / "writer.lock", os.O_RDWR | os.O_CREAT, on_wait)

    def _transact(self, build: Callable[[Batch], T]) -> T:
        for _ in range(_MOST_TRIES):
            tip = self.state().commit
            batch = Batch(self.git.read, tip, self._key)
            result = build(batch)
            if not batch.new_objects:
                return result
            self.git.write(batch.new_objects.values())
            if self.git.swap_main(tip, batch.state.commit, "ledgerd"):
                audit.remember(self.git, batch.state.commit)
                with suppress(OSError, Problem):  # The commit stands without this convenience.
                    publish_signers(self.git, batch.state, self.home.path)
                return result
        raise Problem(f"main kept moving in {self.home.path}. Try again.")

    def _drain(self, in_passing: bool = False) -> int:
        self.home.spool.recover()
        self.held = {}
        waiting, committed = self.home.spool.waiting(), 0
        for start in range(0, len(waiting), _BATCH):
            offer = partial(self._offer_all, waiting[start : start + _BATCH], in_passing)
            for path in self._transact(offer):
                path.unlink(missing_ok=True)
                committed += 1
            if in_passing and committed:
                break
        return committed

    def _offer_all(self, paths: list[Path], patient: bool, batch: Batch) -> list[Path]:
        return [path for path in paths if self._offer(batch, path, patient)]

    def _offer(self, batch: Batch, path: Path, patient: bool) -> bool:
        if not os.path.lexists(path):
            return False  # Parked on an earlier try.
        record_id = path.stem.rpartition("-")[2]
        try:
            data, run = read_run(path, record_id)
            if run.signer != self.name:
                self.held[record_id] = (run.subject, f"it needs the key of {run.signer}")
                return False
            batch.add(data)
        except TooNew as error:
            self.held[record_id] = (None, f"{error}. Upgrade ledgerd")
        except (Malformed, PermissionError) as error:
            if not (patient and abs(time.time() - path.lstat().st_ctime) < _ARRIVING_SECONDS):
                self.home.spool.park(path, visible(f"not a run record: {error}"))
        except Refusal as refusal:
            if refusal.rule is Rule.SIGNATURE:  # A later policy may admit it.
                self.held[record_id] = (run.subject, refusal.message)
            else:
                self.home.spool.park(path, visible(str(refusal)))
        else:
            return True
        return False


def publish_signers(git: Git, state: State, final_path: Path) -> None:
    """Let stock `git log` check signatures in the bare ledger, with no options."""
    file, content = git.path / ids.SIGNERS_FILE, policies.allowed_signers(state.policy)
    if not file.exists() or file.read_bytes() != content:
        disk.write_atomically(file, content)
    git.configure("gpg.ssh.allowedSignersFile", str(final_path / ids.SIGNERS_FILE))
