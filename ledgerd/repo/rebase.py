"""Admits this copy's pending records again, one by one, on top of the hub's tip.

Afterwards each of them is in main, parked with its reason, held in the spool, or found to say
what a record of the hub says. Files are written before main moves, so a crash loses none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ledgerd import disk
from ledgerd.errors import Problem, Refusal, Rule
from ledgerd.records import codec, ids, sshsig
from ledgerd.records.codec import Malformed, TooNew
from ledgerd.records.model import Policy, Record, Row, Run, subjects_of
from ledgerd.records.text import visible
from ledgerd.repo import audit, keys, writer
from ledgerd.repo.batch import Batch
from ledgerd.repo.git import SYNCED, Git
from ledgerd.repo.home import Home
from ledgerd.repo.spool import Spool, id_in, read_record
from ledgerd.repo.upstream import Logged, only_ours
from ledgerd.rules import ancestry, standing
from ledgerd.rules.state import State


class Pending(NamedTuple):
    id: str
    data: bytes
    record: Record
    file: Path | None = None
    """Where it waits, unless it is in main."""

    @classmethod
    def of(cls, logged: Logged) -> "Pending":
        return cls(logged.id, data := logged.read(), codec.parse(data))

    @property
    def subject(self) -> str:
        return "" if isinstance(self.record, Policy) else self.record.subject


class Refused(NamedTuple):
    id: str
    record: Record
    refusal: Refusal
    file: Path


@dataclass
class Rebased:
    refused: list[Refused] = field(default_factory=list)
    duplicates: dict[str, str | None] = field(default_factory=dict)
    """Each record that was dropped, and for a row the one that makes its claim."""


Advise = Callable[[Record, Refusal], str]


class Keyring:
    """The keys at hand. One is unlocked only when a record of its signer must be signed again."""

    def __init__(self, files: Callable[[], Sequence[Path]], ask: keys.Ask) -> None:
        self._files, self._ask = files, ask
        self._loaded: dict[str, sshsig.Key | None] = {}

    def of(self, policy: Policy, name: str) -> sshsig.Key | None:
        if not (signer := policy.signers.get(name)):
            return None
        if signer.key not in self._loaded:
            fitting = (f for f in self._files() if keys.public_of(f, self._ask) == signer.key)
            self._loaded[signer.key] = next((keys.load(f, self._ask) for f in fitting), None)
        return self._loaded[signer.key]


def rebase(home: Home, git: Git, hub_tip: str, keyring: Keyring, advise: Advise) -> Rebased:
    """`hub_tip` has been verified."""
    with writer.lock(home):
        tip = audit.verified_state(git).commit
        fork, held = ancestry.fork(git.objects, tip, hub_tip), _held(home.spool)
        if not (fork.theirs or held):
            return Rebased()
        theirs = [Logged(git.objects, oid) for oid in fork.theirs]
        ours = [Pending.of(one) for one in only_ours(git.objects, fork)] if theirs else []
        # A record in both places is from a crash, and the copy with the file must win.
        every = {one.id: one for one in [*held, *ours, *held]}
        landed = {one.id for one in theirs}
        spooled = [(id_in(path), run) for path, run in home.spool.waiting_runs()]
        attempt = _Attempt(git, hub_tip if theirs else tip, keyring, spooled)
        attempt.settle(
            [one for one in every.values() if one.id not in landed],
            touched={*(one.subject for one in theirs), *(one.subject for one in held)},
        )
        done = Rebased(duplicates=attempt.duplicates)
        for one, refusal in attempt.refused:
            refusal.commit, refusal.advice = None, advise(one.record, refusal)
            why = visible(f"{one.record.summary}: refused ({refusal}). Next: {refusal.advice}")
            file = home.spool.park_refused(one.data, why)
            done.refused.append(Refused(one.id, one.record, refusal, file))
        for one in attempt.held.values():
            if not one.file:
                home.spool.put(one.data, isinstance(one.record, Run))
        _move_main(git, tip, fork, attempt.batch)
        for one in held:
            if one.file and one.id not in attempt.held:
                one.file.unlink(missing_ok=True)
        return done


def some_runs(git: Git, hub_tip: str, keyring: Keyring, runs: Sequence[Logged]) -> str:
    """A head with only these runs on the hub's tip. Main stays as it is."""
    attempt = _Attempt(git, hub_tip, keyring, [])
    attempt.settle([Pending.of(one) for one in runs], set())
    git.write(attempt.batch.new_objects.values())
    return attempt.batch.state.commit


def _move_main(git: Git, tip: str, fork: ancestry.Fork, batch: Batch) -> None:
    if batch.state.commit == tip:
        return
    git.write(batch.new_objects.values())
    is_redone = bool(fork.ours and fork.theirs)
    if is_redone and fork.base:
        audit.remember(git, fork.base)  # On both lines, so no reader has to replay everything.
    if not writer.advance(git, tip, batch.state, SYNCED if is_redone else "ledgerd"):
        raise Problem(f"main moved in {git.path} during the sync. Run it again.")


def _held(spool: Spool) -> list[Pending]:
    found = []
    for path in disk.listing(spool.held):
        try:
            data, record = read_record(path, id_in(path))
            found.append(Pending(ids.sha256(data), data, record, path))
        except TooNew:
            continue
        except Malformed as error:
            spool.park(path, visible(f"not a record: {error}"))
    return found


class _Attempt:
    def __init__(
        self, git: Git, onto: str, keyring: Keyring, spooled: list[tuple[str, Run]]
    ) -> None:
        self._git, self._onto, self._keyring = git, onto, keyring
        base = State(git.objects, onto)
        self._blocked = {
            run.subject
            for key, run in spooled
            if standing.can_dissent(run)
            and not base.holds(key, run)
            and not (
                run.signer in base.policy.active("run") and keyring.of(base.policy, run.signer)
            )
        }
        """No row may go ahead of a run of its subject that has to wait."""

    def settle(self, pending: list[Pending], touched: set[str]) -> None:
        """Where the hub has news of a subject, runs go first. Elsewhere the order stays."""
        while True:
            self.batch = Batch(self._git.read, self._onto, None)
            self.held: dict[str, Pending] = {}
            self.refused: list[tuple[Pending, Refusal]] = []
            self.duplicates: dict[str, str | None] = {}
            self._stalled = set(self._blocked)
            early = [p for p in pending if isinstance(p.record, Run) and p.subject in touched]
            for one in [*early, *pending]:
                self._offer(one)
            overtaken = {
                one.subject
                for one in self.held.values()
                if isinstance(one.record, Run) and standing.can_dissent(one.record)
            }
            others = {
                s for p in pending if not isinstance(p.record, Run) for s in subjects_of(p.record)
            }
            if overtaken & others <= self._blocked:
                return
            self._blocked |= overtaken

    def _offer(self, one: Pending) -> None:
        record, state = one.record, self.batch.state
        self.held.pop(one.id, None)
        if state.holds(one.id, record):
            return
        key = self._keyring.of(state.policy, record.signer)
        is_run = isinstance(record, Run)
        if not key or (not is_run and subjects_of(record) & self._stalled):
            self.held[one.id] = one
            self._stalled |= set() if is_run else {one.subject}  # What follows may build on it.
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
    if not isinstance(record, Row):
        return None
    return standing.certified_row(state.dossier(record.subject), record.route, record.masks)
