"""Admits this copy's pending records again, one by one, on top of the hub's tip.

Afterwards each of them is in main, parked with its reason, held in the spool, or found to say
what a record of the hub says. Files are written before main moves, so a crash loses none.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import short, visible
from ledgerd.host import keys, state_files
from ledgerd.host.spool import id_in, read_record
from ledgerd.ledger import LocalLedger
from ledgerd.records import codec, ids
from ledgerd.records.codec import Malformed, TooNew
from ledgerd.records.model import Finding, OutcomeSet, Policy, Record, Row, Run, subjects_of
from ledgerd.records.sshsig import SigningKey
from ledgerd.repo import audit, writer
from ledgerd.repo.git import SYNCED, Git
from ledgerd.repo.hub import CommittedRecord, Fork, find_fork, only_ours
from ledgerd.repo.uncommitted import EVERY_SUBJECT, may_overturn, subject_of, uncommitted
from ledgerd.rules import admission, standing
from ledgerd.rules.state import State
from ledgerd.system import disk


class _Offered(NamedTuple):
    id: str
    data: bytes
    record: Record
    file: Path | None = None
    """Where it waits, unless it is in main."""


class RefusedRecord(NamedTuple):
    id: str
    record: Record
    refusal: Refusal
    file: Path


class Rebaser:
    """Commits what waits with every key at hand, and keeps account of what becomes of it."""

    def __init__(self, ledger: LocalLedger, git: Git) -> None:
        self.refused: list[RefusedRecord] = []
        self.duplicates: dict[str, str | None] = {}
        """Each record that was dropped, and for a row or a set the one that makes its claim."""
        self.renamed: dict[str, str] = {}
        self.reasons: dict[str, str] = {}
        """Why each run that is still in the spool could not be committed."""
        self._ledger, self._git, self._spool = ledger, git, ledger.home.spool
        self._keys: dict[str, SigningKey | None] = {}

    def key_of(self, policy: Policy, name: str) -> SigningKey | None:
        """Return this signer's key, or None if it is not at hand. No other key is unlocked."""
        signer, ask = policy.signers.get(name), self._ledger.progress.secret
        if not signer:
            return None
        if signer.key not in self._keys:
            self._keys[signer.key] = None
            # A key that cannot be had holds its records back, and must not hold back the hub's.
            for file in self._ledger.key_files():
                with suppress(Problem):
                    if keys.public_of(file, ask) == signer.key:
                        self._keys[signer.key] = keys.load(file, ask)
                        break
        return self._keys[signer.key]

    def flush(self) -> int:
        """Commit the spool's runs, and return how many that was."""
        if not self._spool.pending():
            return 0
        committed = 0
        for file in self._ledger.key_files():
            try:
                signer = self._ledger.writer_with(file)
                committed += signer.flush()
            except Problem as error:  # A key that cannot sign can still fetch.
                self.reasons |= {id_in(path): str(error) for path in self._spool.pending()}
                continue
            self.reasons |= {key: why for key, (_, why) in signer.held.items()}
            self.renamed |= signer.renamed
        return committed

    def rebase(self, hub_tip: str | None) -> None:
        """Move main onto `hub_tip`, which has been verified, and is None for an empty hub."""
        git = self._git
        with writer.lock(self._ledger.home):
            state, held = audit.verified_state(git), self._held()
            fork = find_fork(git.objects, state.commit, hub_tip)
            theirs = [CommittedRecord(git.objects, oid) for oid in fork.theirs]
            blocked = self._blocked(State(git.objects, fork.theirs[-1]) if theirs else state)
            onto, redone = _to_redo(git, state.commit, fork, blocked)
            if onto == state.commit and not held:
                return
            # A record in both places is from a crash, and the copy with the file must win.
            every = {one.id: one for one in [*held, *map(_offered, redone), *held]}
            for one in theirs:
                every.pop(one.id, None)
            touched = {one.subject for one in theirs} | {subject_of(one.record) for one in held}
            attempt = self._settle(onto, list(every.values()), touched, blocked)
            parked = self._put_aside(attempt)
            is_redone = bool(fork.ours) and onto != state.commit
            _move_main(git, state.commit, fork, attempt.batch, is_redone)
            self.refused += parked
            for waiting in held:
                if waiting.file and waiting.id not in attempt.held:
                    waiting.file.unlink(missing_ok=True)
                if attempt.batch.state.holds(waiting.id, waiting.record):
                    (self._spool.dropped / waiting.id).unlink(missing_ok=True)
        self.duplicates |= attempt.duplicates
        for dropped, kept in attempt.duplicates.items():
            if kept:
                state_files.move_invocation(self._ledger.home, dropped, kept)

    def some_runs(self, hub_tip: str, runs: list[CommittedRecord]) -> str:
        """Write a head with only these runs on the hub's tip, and return it. Main stays put."""
        batch = self._settle(hub_tip, [*map(_offered, runs)], set(), set()).batch
        self._git.write(batch.new_objects.values())
        return batch.state.commit

    def _held(self) -> list[_Offered]:
        found = []
        for path in disk.listing(self._spool.held):
            try:
                data, record = read_record(path, id_in(path))
                found.append(_Offered(ids.sha256(data), data, record, path))
            except TooNew:
                continue
            except Malformed as error:
                self._spool.park(path, visible(f"not a record: {error}"))
        return found

    def _blocked(self, state: State) -> set[str]:
        """Return the subjects with a run that may dissent, and that this sync cannot commit."""
        found, policy = set(), state.policy
        for path, run in uncommitted(self._spool, state):
            may_land = path.parent != self._spool.parked and run.signer in policy.active("run")
            if isinstance(run, Run) and not (may_land and self.key_of(policy, run.signer)):
                found.add(run.subject)
        return found

    def _settle(
        self, onto: str, every: list[_Offered], touched: set[str], blocked: set[str]
    ) -> "_Readmission":
        """Offer them all. Runs go first in the subjects that are `touched` by the hub's news."""
        runs = [one for one in every if isinstance(one.record, Run)]
        early = [one for one in runs if subject_of(one.record) in touched]
        while True:
            attempt = _Readmission(writer.Batch(self._git.read, onto, None), self.key_of, blocked)
            for one in [*early, *every]:
                attempt.offer(one)
            waiting = (one.record for one in attempt.held.values())
            overtaken = {subject_of(record) for record in waiting if may_overturn(record)}
            if overtaken <= blocked or len(runs) == len(every):
                return attempt
            blocked = blocked | overtaken

    def _put_aside(self, attempt: "_Readmission") -> list[RefusedRecord]:
        """Park what was refused and return it, and put what has to wait in the spool."""
        parked = []
        for one, broken in attempt.refused:
            advice = self._advice(one.record, broken)
            refusal = Refusal(broken.rule, broken.message, advice, broken.runs)
            why = visible(f"{one.record.summary}: refused ({refusal}). Next: {advice}")
            file = self._spool.park_refused(one.data, why)
            parked.append(RefusedRecord(one.id, one.record, refusal, file))
        for one in attempt.held.values():
            if not one.file:
                self._spool.put(one.data, isinstance(one.record, Run))
        # Their commits stay in the repository, where a salvage would take them for unsent.
        waiting = [key for key, one in attempt.held.items() if not isinstance(one.record, Run)]
        for key in (*attempt.duplicates, *(one.id for one in parked), *waiting):
            self._spool.mark_dropped(key, attempt.duplicates.get(key))
        return parked

    def _advice(self, record: Record, refusal: Refusal) -> str:
        """Return what to do about a record that passed here, and is refused on the hub's tip."""
        command = self._ledger.command
        if refusal.rule is Rule.SIGNATURE:
            return f"{record.signer} lost that right before this reached the hub; {refusal.advice}"
        if isinstance(record, Policy):
            return (
                "another policy change reached the hub first, and this one was NOT made. Look at "
                f"`{command('signer', 'list')}`, and make it again if it is still wanted"
            )
        if isinstance(record, Row) and refusal.rule is Rule.DISSENT and refusal.runs:
            show, name = command("show", short(refusal.runs[0])), record.procedure
            return f"`{show}` shows that run, and certifying {name} again says what to do"
        if isinstance(record, Row):
            return f"certify {record.procedure} again: its runs are recorded, and still count"
        if isinstance(record, OutcomeSet):
            return f"run `ledgerd outcomes` on {record.procedure} again: its runs still count"
        if isinstance(record, Finding):
            return "a row that it cites did not land; `ledgerd compare --reuse` cites any that did"
        return "what it names has changed or is gone; make it again if it is still wanted"


class _Readmission:
    """One try at adding the records to a batch, in memory, and what becomes of each.

    No claim goes ahead in a subject that is `blocked` by a record which could overturn it.
    """

    def __init__(
        self,
        batch: writer.Batch,
        key_of: Callable[[Policy, str], SigningKey | None],
        blocked: set[str],
    ) -> None:
        self.batch, self._key_of, self._blocked = batch, key_of, blocked
        self.held: dict[str, _Offered] = {}
        self.refused: list[tuple[_Offered, Refusal]] = []
        self.duplicates: dict[str, str | None] = {}
        self._stalled: set[str] = set()

    def offer(self, one: _Offered) -> None:
        record, state = one.record, self.batch.state
        self.held.pop(one.id, None)
        if state.holds(one.id, record):
            return
        is_run, signer = isinstance(record, Run), state.policy.signers.get(record.signer)
        try:
            if not is_run and signer and EVERY_SUBJECT not in self._stalled:
                admission.signer_of(state.policy, signer.key)  # Or it would wait for good.
            key = self._key_of(state.policy, record.signer)
            if key and not self._must_wait(record):
                self.batch.sign_with(key)
                self.batch.add(one.data)
                return
            self.held[one.id] = one
            if not is_run:  # What follows may build on it.
                self._stalled |= {subject_of(record)} & subjects_of(record)
        except Refusal as refusal:
            if is_run:  # Only its key can be at fault, and a later policy may mend that.
                self.held[one.id] = one
            elif refusal.rule is Rule.DUPLICATE:
                self.duplicates[one.id] = _same_claim(state, record)
            else:
                self.refused.append((one, refusal))

    def _must_wait(self, record: Record) -> bool:
        if isinstance(record, Run):
            return False
        if isinstance(record, Policy):
            return EVERY_SUBJECT in self._stalled
        return bool({EVERY_SUBJECT, *subjects_of(record)} & (self._blocked | self._stalled))


def _offered(committed: CommittedRecord) -> _Offered:
    data = committed.read()
    return _Offered(committed.id, data, codec.parse(data))


def _same_claim(state: State, record: Record) -> str | None:
    if not isinstance(record, Row | OutcomeSet):
        return None
    return standing.duplicated(state.dossier(record.subject), record)


def _to_redo(
    git: Git, tip: str, fork: Fork, blocked: set[str]
) -> tuple[str, list[CommittedRecord]]:
    """Return the commit to build on, and the records of main that come after it."""
    if fork.theirs:
        return fork.theirs[-1], only_ours(git.objects, fork)
    ours = [CommittedRecord(git.objects, oid) for oid in fork.ours] if blocked else []
    for index, one in enumerate(ours):
        if not one.is_run and subjects_of(codec.parse(one.read())) & blocked:
            return git.objects.commit(fork.ours[index]).parents[0], ours[index:]
    return tip, []


def _move_main(git: Git, tip: str, fork: Fork, batch: writer.Batch, is_redone: bool) -> None:
    if batch.state.commit == tip:
        return
    git.write(batch.new_objects.values())
    if is_redone and fork.base:
        audit.remember(git, fork.base)  # On both lines, so no reader has to replay everything.
    if not writer.advance(git, tip, batch.state, SYNCED if is_redone else "ledgerd"):
        raise Problem(f"main moved in {git.path} during the sync. Run it again.")
