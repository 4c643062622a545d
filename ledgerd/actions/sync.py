"""`sync`: one exchange with the hub at a time, and the upkeep after it.

MEND_ Fetches, verifies, makes the pending commits again and pushes, until the hub has them all.

MEND_ The hub that a typed URL and --branch stand for.
"""

import os
import random
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from ledgerd.actions import advice, uploads
from ledgerd.actions.session import Session
from ledgerd.actions.uploads import Uploaded
from ledgerd.base.errors import Problem, Refusal
from ledgerd.host import state_files
from ledgerd.host.spool import id_in
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries import lookup, view
from ledgerd.queries.claims import RowStatus, SetStatus, rows_of, sets_of
from ledgerd.repo import audit, hub, incoming, rebase, storage, writer
from ledgerd.repo.backoff import PushBackoff
from ledgerd.repo.hub import CommittedRecord, Hub, HubAddress, only_ours
from ledgerd.repo.rebase import Keyring
from ledgerd.repo.remote import LostRace, Remote, Unreachable, branch_named, hub_url
from ledgerd.repo.writer import open_for_writing
from ledgerd.rules.state import State
from ledgerd.system import disk


def hub_address(upstream: Hub, url: str | None, branch: str | None) -> HubAddress | None:
    """A branch is remembered with its URL, and another URL starts again from main."""
    known = upstream.address
    if url is None:
        return known and (known if branch is None else HubAddress(known.url, branch_named(branch)))
    typed = typed_address(url, branch)
    return known if known and branch is None and known.url == typed.url else typed


def typed_address(url: str, branch: str | None) -> HubAddress:
    name = "main" if branch is None else branch_named(branch)
    return HubAddress(_of_remote(url) or hub_url(url), name)


def _of_remote(name: str) -> str | None:
    """For `origin`, or any other remote of the checkout that the user is in."""
    with suppress(Problem):
        if name.isprintable() and not (os.path.lexists(name) or {":", "/"} & set(name)):
            project = SourceRepo.around(Path.cwd())
            if project.top and (url := project.ask("remote", "get-url", "--push", "--", name)):
                is_path = ":" not in url.partition("/")[0]
                return hub_url(str(project.top / os.path.expanduser(url)) if is_path else url)
    return None


_MOST_FAILURES = 3
_LONGEST_PAUSE = 10.0
# Signing this many runs takes about as long as a push, so smaller batches would win no more often.
_LEAST_SLICE = 100
_LOSSES_BEFORE_SLICING = 2


class Synced(Struct):
    address: HubAddress
    tip: str = ""
    fetched: int = 0
    pushed: int = 0
    restored: int = 0
    """Commits that the hub had lost."""
    pushes: int = 0
    batches: int = 0
    """The pushes that landed."""
    pending: int = 0
    refused: list[rebase.RefusedRecord] = []
    duplicates: dict[str, str | None] = {}
    held: dict[str, str] = {}
    """What cannot be sent yet, and why."""
    renamed: dict[str, str] = {}
    doubted: list[RowStatus] = []
    doubted_sets: list[SetStatus] = []
    refusal: Refusal | None = None
    problem: str | None = None
    upload: Uploaded | None = None


class Exchange:
    def __init__(
        self,
        session: Session,
        url: str | None,
        branch: str | None,
        accept: str | None,
        attended: bool,
    ) -> None:
        self.session, self.home = session, session.home
        self.git = open_for_writing(self.home)
        self.upstream = Hub(self.git)
        if not (address := hub_address(self.upstream, url, branch)):
            steps = f"`ledgerd hub PATH`, then run `{session.command('sync', 'URL')}`"
            raise Problem(f"this ledger has no hub yet. Make one with {steps}.")
        own = self.home.path.resolve()
        if Path(address.url).resolve() in (own, *[own.parent] * (not address.is_beside_project)):
            raise Problem(f"{address.url} is this ledger itself. `ledgerd hub PATH` makes a hub.")
        self._address, self._remote = address, Remote(self.git, address, attended)
        self._turns = PushBackoff(self.git.objects)
        self._accept = accept
        self._key_files = session.key_files()
        self._keyring = Keyring(self._key_files, session.progress.secret)
        self._most: int | None = None
        """How many runs one push may carry, while a whole backlog keeps losing the race."""
        self._sent: set[str] = set()
        self._news: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._was_reached = False
        self.done = Synced(address)

    def repeat(self, deadline: float) -> None:
        self._flush()
        # A sync that was killed may have left main behind, and `--accept` redoes only main.
        known = self.upstream.tip
        if known and hub.find_fork(self.git.objects, self.git.tip(), known).theirs:
            self._rebase(known)
        if self._address != self.upstream.address:
            self._remote.look()
        losses = failures = 0
        # Courtesy must never be why a sync fails.
        patient_until = (time.monotonic() + deadline) / 2
        while True:
            began = time.monotonic()
            try:
                if self._round(losses, patient_until):
                    return
                losses = failures = 0
                continue
            except LostRace:
                losses += 1
                enrolled = State(self.git.objects, self.git.tip()).policy.active("run")
                pause = self._turns.after_losing(losses, len(enrolled))
            except Unreachable:
                if self.git.heal():  # Stock Git missed what a prune had taken.
                    continue
                failures += 1
                # At first contact it is offline or a wrong password, and a retry would only nag.
                if failures >= _MOST_FAILURES or not self._was_reached:
                    raise
                pause = random.uniform(
                    0, min((time.monotonic() - began) * 4**failures, _LONGEST_PAUSE)
                )
            if (left := deadline - time.monotonic()) <= 0:
                raise Problem("the hub stayed busy. Sync again, or give a longer --wait")
            self._wait(min(pause, left))

    def _wait(self, seconds: float) -> None:
        with self.session.progress.working("the hub is busy; waiting for a turn"):
            time.sleep(seconds)

    def _in_turn(self, until: float) -> tuple[str | None, str | None]:
        """Fetches until this host may push."""
        while True:
            seen, base = self._fetch()
            fork = hub.find_fork(self.git.objects, self.git.tip(), base)
            signers = {one.signer for one in only_ours(self.git.objects, fork)}
            if (pause := min(self._turns.before_pushing(signers), until - time.monotonic())) <= 0:
                return seen, base
            self._wait(pause)

    def _round(self, losses: int, patient_until: float) -> bool:
        """True once the hub has all that can be sent."""
        seen, base = self._in_turn(patient_until)
        head = self._slice(base, losses)
        is_whole = head is None
        head = head or self._catch_up(base)
        if head == seen:
            return True
        line = hub.find_fork(self.git.objects, head, base).ours
        self._sent |= {CommittedRecord(self.git.objects, oid).id for oid in line}
        self.done.pushes += 1
        self._remote.push(head)
        self.done.batches += 1
        self.done.pushed += len(line)
        if base and seen != base:
            self.done.restored = len(hub.find_fork(self.git.objects, base, seen).ours)
        self._remember(head)
        self._turns.landed(head)
        self._most = self._most and self._most * 2
        return is_whole

    def _fetch(self) -> tuple[str | None, str | None]:
        """What the hub shows, and the tip to build on."""
        for _ in range(3):
            began = time.monotonic()
            seen, known = self._remote.fetch(), self.upstream.tip
            self._was_reached, fetched = True, time.monotonic()
            own = audit.verified_state(self.git).commit
            base = incoming.believe(
                self.git, self._address, own, seen, self._accept, track=self.session.progress.track
            )
            if base and seen:
                self._count(own, known, base)
                self._remember(base)
                self._turns.saw(base, fetched - began)
            # After a long check, the hub has probably moved again.
            if time.monotonic() - fetched < 2 * (fetched - began):
                break
        return seen, base

    def _count(self, own: str, known: str | None, base: str) -> None:
        objects = self.git.objects
        new = [
            CommittedRecord(objects, oid)
            for oid in hub.find_fork(objects, known or own, base).theirs
        ]
        # A push may land, and its answer be lost.
        landed = sum(one.id in self._sent for one in new)
        self.done.pushed += landed
        self.done.batches += bool(landed)
        self.done.fetched += len(new) - landed
        self._news |= {one.subject for one in new}

    def _remember(self, tip: str) -> None:
        self.upstream.tip = tip
        self.upstream.remember(self._address)

    def _slice(self, base: str | None, losses: int) -> str | None:
        """A long backlog takes so long to sign that a busy hub has always moved on."""
        if not base or (self._most is None and losses < _LOSSES_BEFORE_SLICING):
            return None
        fork = hub.find_fork(self.git.objects, audit.verified_state(self.git).commit, base)
        policy = State(self.git.objects, base).policy
        ours = only_ours(self.git.objects, fork)
        runs = [one for one in ours if one.is_run and self._keyring.of(policy, one.signer)]
        if losses:
            self._most = max((self._most or len(runs)) // 4, _LEAST_SLICE)
        if not self._most or len(runs) <= self._most:
            return None
        head = rebase.some_runs(self.git, base, self._keyring, runs[: self._most])
        return head if head != base else None

    def _catch_up(self, base: str | None) -> str:
        self._rebase(base)
        # The hub may have brought this host's enrolment, and so free what was held.
        if self._flush():
            self._rebase(base)
        return audit.verified_state(self.git).commit

    def _rebase(self, base: str | None) -> None:
        advise = partial(advice.after_refusal_at_hub, self.session)
        made = rebase.rebase(self.home, self.git, base, self._keyring, advise)
        self.done.refused += made.refused
        self.done.duplicates |= made.duplicates
        for dropped, kept in made.duplicates.items():
            if kept:
                state_files.move_invocation(self.home, dropped, kept)

    def _flush(self) -> int:
        committed = 0
        for file in self._key_files if self.home.spool.pending() else ():
            try:
                writer = self.session.writer_with(file)
                committed += writer.flush()
            except Problem as error:  # A key that cannot sign can still fetch.
                self._reasons |= {id_in(path): str(error) for path in self.home.spool.pending()}
                continue
            self._reasons |= {key: why for key, (_, why) in writer.held.items()}
            self.done.renamed |= writer.renamed
        return committed

    def conclude(self) -> None:
        done = self.done
        if (done.problem or done.refusal) and (known := self.upstream.tip):
            with suppress(Problem):  # What was verified counts here, though nothing went out.
                self._rebase(known)
        state = audit.verified_state(self.git)
        done.tip = state.commit
        done.held = view.held_records(self.session)
        for key in map(id_in, self.home.spool.pending()):
            # With a key at hand and no reason, it arrived just now, and is for the next sync.
            if why := self._reasons.get(key, "" if self._key_files else "give its key with --key"):
                done.held[key] = why
        ours = hub.find_fork(self.git.objects, state.commit, self.upstream.tip)
        done.pending = len(only_ours(self.git.objects, ours)) + len(done.held)
        news = state.dossiers() if "" in self._news else map(state.dossier, sorted(self._news))
        every = list(news)
        done.doubted_sets = [one for dossier in every for one in sets_of(dossier) if one.in_doubt]
        done.doubted = [row for dossier in every for row in rows_of(dossier) if row.in_doubt]
        if self.upstream.address == self._address:
            trouble = done.problem or (done.refusal and done.refusal.message)
            self.upstream.note_contact(trouble or None, stopped=bool(done.refusal))


DEFAULT_WAIT = 300.0


def sync(
    session: Session,
    url: str | None = None,
    branch: str | None = None,
    accept: str | None = None,
    wait: float = DEFAULT_WAIT,
    attended: bool = True,
) -> Synced:
    accept = None if accept is None else lookup.commit_prefix("--accept", accept)
    writer.open_for_writing(session.home)
    on_wait = partial(session.progress.note, "waiting for another sync to end")
    with disk.locked(session.home.path / "sync.lock", on_wait):
        # Only now, since the sync before may have changed the hub's address.
        exchange = Exchange(session, url, branch, accept, attended)
        audit.verified_state(exchange.git, session.progress.track)
        done = exchange.done
        try:
            exchange.repeat(time.monotonic() + wait)
        except Refusal as refusal:
            done.refusal = refusal
        except Problem as error:
            done.problem = str(error)
        exchange.conclude()
    if attended:  # The daemon has a chore for it, so that a long upload holds up no record.
        done.upload = uploads.upload(session)
    if not state_files.running_daemon(session.home):
        storage.repack(session.home.path, session.progress)  # Each fetch adds a pack.
    return done
