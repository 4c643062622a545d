"""Admits this copy's pending records again, one by one, on top of the hub's tip.

Afterwards each of them is in main, parked with its reason, held in the spool, or found to say
what a record of the hub says. Files are written before main moves, so a crash loses none.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import visible
from ledgerd.host import keys
from ledgerd.host.home import Home
from ledgerd.host.spool import Spool, id_in, read_record
from ledgerd.records import codec, ids, sshsig
from ledgerd.records.codec import Malformed, TooNew
from ledgerd.records.model import OutcomeSet, Policy, Record, Row, Run, subjects_of
from ledgerd.repo import audit, writer
from ledgerd.repo.git import SYNCED, Git
from ledgerd.repo.hub import CommittedRecord, Fork, find_fork, only_ours
from ledgerd.repo.uncommitted import EVERY_SUBJECT, may_overturn, subject_of, uncommitted
from ledgerd.repo.writer import Batch
from ledgerd.rules import admission, standing
from ledgerd.rules.state import State
from ledgerd.system import disk


class _Pending(NamedTuple):
    id: str
    data: bytes
    record: Record
    file: Path | None = None
    """Where it waits, unless it is in main."""

    @classmethod
    def of(cls, committed: CommittedRecord) -> "_Pending":
        data = committed.read()
        return cls(committed.id, data, codec.parse(data))

    @property
    def subject(self) -> str:
        return subject_of(self.record)


class Keyring:
    """The keys at hand. One is unlocked only when a record of its signer must be signed again."""

    def __init__(self, files: Sequence[Path], ask: keys.Ask) -> None:
        self._files, self._ask = files, ask
        self._loaded: dict[str, sshsig.SigningKey | None] = {}

    def of(self, policy: Policy, name: str) -> sshsig.SigningKey | None:
        """Return the key of this signer, or None if it is not at hand."""
        signer = policy.signers.get(name)
        if not signer:
            return None
        if signer.key not in self._loaded:
            self._loaded[signer.key] = None
            # A key that cannot be had holds its records back, and must not hold back the hub's.
            for file in self._files:
                with suppress(Problem):
                    if keys.public_of(file, self._ask) == signer.key:
                        self._loaded[signer.key] = keys.load(file, self._ask)
                        break
        return self._loaded[signer.key]


class _Readmission:
    """Offers pending records to the rules again, in memory, and sorts out what becomes of each."""

    def __init__(self, git: Git, onto: str, keyring: Keyring, blocked: set[str]) -> None:
        self._git, self._onto, self._keyring = git, onto, keyring
        self._blocked = set(blocked)
        """No claim goes ahead of a record that has to wait, and that could overturn it."""

    def settle(self, pending: list[_Pending], touched: set[str]) -> None:
        """Offer them all. Runs go first in the subjects that are `touched` by the hub's news."""
        early = [p for p in pending if isinstance(p.record, Run) and p.subject in touched]
        has_others = any(not isinstance(one.record, Run) for one in pending)
        while True:
            self.batch = Batch(self._git.read, self._onto, None)
            self.held: dict[str, _Pending] = {}
            self.refused: list[tuple[_Pending, Refusal]] = []
            self.duplicates: dict[str, str | None] = {}
            self._stalled: set[str] = set()
            for one in [*early, *pending]:
                self._offer(one)
            overtaken = {one.subject for one in self.held.values() if may_overturn(one.record)}
            if overtaken <= self._blocked or not has_others:
                return
            self._blocked |= overtaken

    def _must_wait(self, record: Record) -> bool:
        if isinstance(record, Run):
            return False
        if isinstance(record, Policy):
            return EVERY_SUBJECT in self._stalled
        return bool({EVERY_SUBJECT, *subjects_of(record)} & (self._blocked | self._stalled))

    def _offer(self, one: _Pending) -> None:
        record, state = one.record, self.batch.state
        self.held.pop(one.id, None)
        if state.holds(one.id, record):
            return
        is_run, signer = isinstance(record, Run), state.policy.signers.get(record.signer)
        if not is_run and signer and EVERY_SUBJECT not in self._stalled:
            try:
                admission.signer_of(state.policy, signer.key)
            except Refusal as refusal:  # It would wait for good, and hold back others.
                self.refused.append((one, refusal))
                return
        key = self._keyring.of(state.policy, record.signer)
        if not key or self._must_wait(record):
            self.held[one.id] = one
            if not is_run:  # What follows may build on it.
                self._stalled |= {one.subject} & subjects_of(record)
            return
        try:
            self.batch.sign_with(key)
            self.batch.add(one.data)
        except Refusal as refusal:
            if is_run:  # Only its key can be at fault, and a later policy may mend that.
                self.held[one.id] = one
            elif refusal.rule is Rule.DUPLICATE:
                self.duplicates[one.id] = _same_claim(state, record)
            else:
                self.refused.append((one, refusal))


def _same_claim(state: State, record: Record) -> str | None:
    if not isinstance(record, Row | OutcomeSet):
        return None
    return standing.holder(state.dossier(record.subject), type(record), record.route, record.masks)


class RefusedRecord(NamedTuple):
    id: str
    record: Record
    refusal: Refusal
    file: Path


class Rebased(Struct):
    refused: list[RefusedRecord] = []
    duplicates: dict[str, str | None] = {}
    """Each record that was dropped, and for a row or a set the one that makes its claim."""


Advise = Callable[[Record, Refusal], str]


def rebase(home: Home, git: Git, hub_tip: str | None, keyring: Keyring, advise: Advise) -> Rebased:
    """Move main onto `hub_tip`, which has been verified, and is None for an empty hub."""
    with writer.lock(home):
        state, spool = audit.verified_state(git), home.spool
        fork, held = find_fork(git.objects, state.commit, hub_tip), _held(spool)
        theirs = [CommittedRecord(git.objects, oid) for oid in fork.theirs]
        newest = State(git.objects, hub_tip) if hub_tip and theirs else state
        blocked = _blocked(spool, newest, keyring)
        onto, redone = _to_redo(git, state.commit, fork, blocked)
        if onto == state.commit and not held:
            return Rebased()
        ours = [_Pending.of(one) for one in redone]
        # A record in both places is from a crash, and the copy with the file must win.
        every = {one.id: one for one in [*held, *ours, *held]}
        landed = {one.id for one in theirs}
        attempt = _Readmission(git, onto, keyring, blocked)
        touched = {one.subject for one in theirs} | {one.subject for one in held}
        attempt.settle([one for one in every.values() if one.id not in landed], touched)
        done = _put_aside(spool, attempt, advise)
        is_redone = bool(fork.ours) and onto != state.commit
        _move_main(git, state.commit, fork, attempt.batch, is_redone)
        for one in held:
            if one.file and one.id not in attempt.held:
                one.file.unlink(missing_ok=True)
            if attempt.batch.state.holds(one.id, one.record):
                (spool.dropped / one.id).unlink(missing_ok=True)
        return done


def _blocked(spool: Spool, state: State, keyring: Keyring) -> set[str]:
    """Return the subjects with a run that may dissent, and that this sync cannot commit."""

    def can_commit(path: Path, signer: str) -> bool:
        is_allowed = path.parent != spool.parked and signer in state.policy.active("run")
        return is_allowed and bool(keyring.of(state.policy, signer))

    runs = (one for one in uncommitted(spool, state) if isinstance(one.record, Run))
    return {one.subject for one in runs if not can_commit(one.path, one.record.signer)}


def _to_redo(
    git: Git, tip: str, fork: Fork, blocked: set[str]
) -> tuple[str, list[CommittedRecord]]:
    """Return the commit to build on, and the records of main that come after it."""
    if fork.theirs:
        return fork.theirs[-1], only_ours(git.objects, fork)
    ours = [CommittedRecord(git.objects, oid) for oid in fork.ours] if blocked else []
    for index, one in enumerate(ours):
        if not one.is_run and subjects_of(_Pending.of(one).record) & blocked:
            return git.objects.commit(fork.ours[index]).parents[0], ours[index:]
    return tip, []


def _put_aside(spool: Spool, attempt: _Readmission, advise: Advise) -> Rebased:
    done = Rebased(duplicates=attempt.duplicates)
    for one, refusal in attempt.refused:
        refusal.commit, refusal.advice = None, advise(one.record, refusal)
        why = visible(f"{one.record.summary}: refused ({refusal}). Next: {refusal.advice}")
        done.refused.append(
            RefusedRecord(one.id, one.record, refusal, spool.park_refused(one.data, why))
        )
    for one in attempt.held.values():
        if not one.file:
            spool.put(one.data, isinstance(one.record, Run))
    # Their commits stay in the repository, where a salvage would take them for unsent.
    waiting = [key for key, one in attempt.held.items() if not isinstance(one.record, Run)]
    for key in (*attempt.duplicates, *(one.id for one in done.refused), *waiting):
        spool.mark_dropped(key, attempt.duplicates.get(key))
    return done


def some_runs(git: Git, hub_tip: str, keyring: Keyring, runs: Sequence[CommittedRecord]) -> str:
    """Write a head with only these runs on the hub's tip, and return it. Main stays as it is."""
    attempt = _Readmission(git, hub_tip, keyring, set())
    attempt.settle([_Pending.of(one) for one in runs], set())
    git.write(attempt.batch.new_objects.values())
    return attempt.batch.state.commit


def _move_main(git: Git, tip: str, fork: Fork, batch: Batch, is_redone: bool) -> None:
    if batch.state.commit == tip:
        return
    git.write(batch.new_objects.values())
    if is_redone and fork.base:
        audit.remember(git, fork.base)  # On both lines, so no reader has to replay everything.
    if not writer.advance(git, tip, batch.state, SYNCED if is_redone else "ledgerd"):
        raise Problem(f"main moved in {git.path} during the sync. Run it again.")


def _held(spool: Spool) -> list[_Pending]:
    found = []
    for path in disk.listing(spool.held):
        try:
            data, record = read_record(path, id_in(path))
            found.append(_Pending(ids.sha256(data), data, record, path))
        except TooNew:
            continue
        except Malformed as error:
            spool.park(path, visible(f"not a record: {error}"))
    return found
