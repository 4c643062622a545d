"""Appends to a ledger, under its lock. Every append commits the spool first."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.progress import Progress
from ledgerd.base.text import visible
from ledgerd.host import keys, spool
from ledgerd.host.home import Home
from ledgerd.records.codec import Malformed, TooNew
from ledgerd.records.model import FORMAT, Role
from ledgerd.repo import audit, signers_file
from ledgerd.repo.batch import Batch, OlderFormat
from ledgerd.repo.git import Git
from ledgerd.repo.identity import Identity
from ledgerd.repo.upstream import Upstream
from ledgerd.rules.state import Dossier, State
from ledgerd.system import disk

T = TypeVar("T")

_MOST_TRIES = 50
_BATCH = 200
# How long a file that makes no sense may still be on its way in.
_ARRIVING_SECONDS = 2


class Busy(Exception):
    """Another writer holds the ledger's lock."""


class Writer:
    def __init__(
        self,
        home: Home,
        key_file: Path | None = None,
        progress: Progress | None = None,
        rescue: spool.Rescue | None = None,
    ) -> None:
        self._rescue = rescue
        self.home, self._progress = home, progress or Progress()
        self.git = open_for_writing(home)
        key_file = key_file or home.host().key
        self._key = keys.load(key_file, self._progress.secret)
        self.who = Identity(self.git, home, key_file, self._key.public)
        self.who.look_up(self.state().policy)
        self.renamed: dict[str, str] = {}
        """The new IDs of runs that had to be signed under another name."""
        self.held: dict[str, tuple[str | None, str]] = {}
        """Spooled records that this key could not commit: ID to (subject, reason)."""

    @property
    def name(self) -> str:
        return self.who.name

    def state(self) -> State:
        return audit.verified_state(self.git)

    def dossier(self, subject: str) -> Dossier:
        return self.state().dossier(subject)

    def require_role(self, role: Role) -> None:
        """Asked before long work whose record would then be refused."""
        policy = self.state().policy
        self.who.look_up(policy)
        if self.who.waits and role == "run":
            return
        self.who.require_enrolled()
        if role not in policy.signers[self.name].roles:
            raise Problem(f"{self.name} does not have the role {role!r}. Ask an admin for it.")

    def flush(self, adopt: Collection[str] = ()) -> int:
        """Commit what waits in the spool, and return how many records that was.

        The runs of the signers in `adopt` are signed as this key's own.
        """
        with lock(self.home):
            return self._drain(adopt=adopt)

    def flush_some(self) -> int:
        """One batch, for a caller that must not wait. Raises Busy."""

        def refuse() -> None:
            raise Busy

        with lock(self.home, refuse):
            return self._drain(in_passing=True)

    def append(self, build: Callable[[Batch], T]) -> T:
        """Commit all that `build` adds, or nothing. It is called again if a push comes between."""
        with lock(self.home):
            self._drain()
            self.who.require_enrolled()
            with suppress(OlderFormat):
                return self._transact(build)
            self._raise_format()
            return self._transact(build)

    def raise_format(self) -> None:
        """Brings an older ledger to the newest format, which is the only one that is written.

        Raises Problem if that is not this key's decision alone.
        """
        with lock(self.home):
            self._raise_format()

    def _raise_format(self) -> None:
        if was := self._transact(self._add_newest_format):
            self._progress.note(
                f"raised this ledger from format {was} to {FORMAT}, which an older ledgerd "
                "cannot read"
            )

    def _add_newest_format(self, batch: Batch) -> int | None:
        """Returns the format that it replaces, if any."""
        policy = batch.state.policy
        if policy.format == FORMAT:
            return None
        has_hub = bool(Upstream(self.git).url)
        if has_hub or self.name not in policy.active("admin"):
            cure = f"an admin runs `ledgerd policy set format={FORMAT}`"
            raise Problem(
                f"this ledger is of format {policy.format}, and ledgerd writes only format "
                f"{FORMAT}. "
                + (
                    f"Once every host is upgraded, {cure}, and each syncs."
                    if has_hub
                    else f"First, {cure}."
                )
            )
        batch.amend_policy(
            structs.replace(policy, format=FORMAT), self.name, f"set format={FORMAT}"
        )
        return policy.format

    def _transact(self, build: Callable[[Batch], T]) -> T:
        for _ in range(_MOST_TRIES):
            tip = self.state().commit
            batch = Batch(self.git.read, tip, self._key)
            self.who.look_up(batch.state.policy, strict=False)
            try:
                result = build(batch)
            except Refusal as refusal:
                refusal.commit = None  # It is never written, so there is nothing to look at.
                raise
            if not batch.new_objects:
                return result
            self.git.write(batch.new_objects.values())
            if advance(self.git, tip, batch.state, "ledgerd"):
                return result
        raise Problem(f"main kept moving in {self.home.path}. Try again.")

    def _drain(self, in_passing: bool = False, adopt: Collection[str] = ()) -> int:
        def offer(paths: list[Path], batch: Batch) -> list[Path]:
            return [path for path in paths if self._offer(batch, path, in_passing, adopt)]

        self.home.spool.recover(self._rescue)
        self.held = {}
        waiting, committed = disk.names(ready := self.home.spool.ready), 0
        for start in range(0, len(waiting), _BATCH):
            paths = [ready / name for name in waiting[start : start + _BATCH]]
            for path in self._transact(partial(offer, paths)):
                if new_id := self.renamed.get(old_id := spool.id_in(path)):
                    self.home.spool.mark_dropped(old_id, new_id)
                path.unlink(missing_ok=True)
                committed += 1
            if in_passing and committed:
                break
        return committed

    def _offer(self, batch: Batch, path: Path, patient: bool, adopt: Collection[str]) -> bool:
        if not os.path.lexists(path):
            return False  # Parked on an earlier try.
        record_id = spool.id_in(path)
        try:
            data, run = spool.read_run(path, record_id)
            if batch.state.holds(record_id, run):
                return True
            if reason := self.who.cannot_sign(run, batch.state.policy, adopt):
                self.held[record_id] = (run.subject, reason)
                return False
            if run.format > batch.state.policy.format:  # The policy that raised it was undone.
                cure = f"an admin runs `ledgerd policy set format={run.format}`"
                self.held[record_id] = (run.subject, f"it waits until {cure}")
                return False
            if run.signer == self.name:
                batch.add(data)
            else:
                self.renamed[record_id] = batch.add(self.who.as_own(run, record_id, adopt))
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


def open_for_writing(home: Home) -> Git:
    git = Git.open(home.path)
    git.require_writable()
    git.require_whole_history()
    return git


def lock(home: Home, on_wait: Callable[[], None] | None = None) -> AbstractContextManager[int]:
    return disk.locked(home.path / "writer.lock", on_wait)


def advance(git: Git, old: str, new: State, reason: str) -> bool:
    """Move main to a state that has passed the rules, if it is still at `old`."""
    if not git.swap_main(old, new.commit, reason):
        return False
    audit.remember(git, new.commit)
    try:
        signers_file.publish(git, new, git.path)
    except (OSError, Problem) as error:
        cause = f"stock Git may check signatures against an old list of keys: {error}"
        raise Problem(f"the record is committed, but {cause}") from error
    return True
