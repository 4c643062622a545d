"""Fetches, verifies, makes the pending commits again and pushes, until the hub has them all."""

import os
import random
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from ledgerd.actions.rebase import Rebaser
from ledgerd.base.errors import Problem, Refusal
from ledgerd.host.spool import id_in
from ledgerd.ledger import LocalLedger
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries import view
from ledgerd.repo import audit, incoming
from ledgerd.repo.backoff import PushBackoff
from ledgerd.repo.git import Git
from ledgerd.repo.hub import CommittedRecord, Hub, HubAddress, find_fork, only_ours
from ledgerd.repo.remote import LostRace, Remote, Unreachable, branch_named, hub_url
from ledgerd.repo.writer import open_for_writing
from ledgerd.rules.state import State
from ledgerd.system import disk

DEFAULT_WAIT = 300.0
_MOST_FAILURES = 3
_LONGEST_PAUSE = 10.0
# Signing this many runs takes about as long as a push, so smaller batches would win no more often.
_LEAST_SLICE = 100
_LOSSES_BEFORE_SLICING = 2


def sync(
    ledger: LocalLedger,
    url: str | None = None,
    branch: str | None = None,
    *,
    accept: str | None = None,
    wait: float = DEFAULT_WAIT,
    attended: bool = True,
) -> "Exchange":
    """Sync for up to `wait` seconds, and return how it went, with any trouble at the hub.

    `accept` starts the ID of a rewritten head to go on from. Raise Problem if there is no hub.
    """
    open_for_writing(ledger.home)
    on_wait = partial(ledger.progress.note, "waiting for another sync to end")
    with disk.locked(ledger.home.path / "sync.lock", on_wait):
        # Only now, since the sync before may have changed the hub's address.
        git = open_for_writing(ledger.home)
        address = hub_address(Hub(git), url, branch)
        if not address:
            steps = f"`ledgerd hub PATH`, then run `{ledger.command('sync', 'URL')}`"
            raise Problem(f"this ledger has no hub yet. Make one with {steps}.")
        own, other = ledger.home.path.resolve(), Path(address.url).resolve()
        if other == own or (other == own.parent and not address.is_beside_project):
            raise Problem(f"{address.url} is this ledger itself. `ledgerd hub PATH` makes a hub.")
        exchange = Exchange(ledger, git, Remote(git, address, attended), accept)
        exchange.run(wait)
    return exchange


def hub_address(hub: Hub, url: str | None, branch: str | None) -> HubAddress | None:
    """Return the hub that was typed, or else the remembered one. A new URL starts from main."""
    known = hub.address
    if url is None:
        return known and (known if branch is None else HubAddress(known.url, branch_named(branch)))
    typed = typed_address(url, branch)
    return known if known and branch is None and known.url == typed.url else typed


def typed_address(url: str, branch: str | None) -> HubAddress:
    """Return the hub at a URL, at a path, or at a remote of the checkout that the user is in."""
    name = "main" if branch is None else branch_named(branch)
    if url.isprintable() and not (os.path.lexists(url) or {":", "/"} & set(url)):
        with suppress(Problem):  # Outside a checkout, it is no remote's name.
            project = SourceRepo.around(Path.cwd())
            found = project.top and project.ask("remote", "get-url", "--push", "--", url)
            if project.top and found:
                if ":" not in found.partition("/")[0]:
                    found = str(project.top / os.path.expanduser(found))
                return HubAddress(hub_url(found), name)
    return HubAddress(hub_url(url), name)


class Traffic(Struct):
    """How many records went each way, and how many pushes that took."""

    pushed: int = 0
    fetched: int = 0
    restored: int = 0
    """Commits that the hub had lost."""
    pending: int = 0
    pushes: int = 0
    batches: int = 0
    """The pushes that landed."""


class Exchange:
    """One sync. After `run`, its public attributes say how it went."""

    def __init__(self, ledger: LocalLedger, git: Git, remote: Remote, accept: str | None) -> None:
        self.address, self.traffic, self.rebaser = remote.address, Traffic(), Rebaser(ledger, git)
        self.refusal: Refusal | None = None
        self.problem: str | None = None
        self.news: set[str] = set()
        """The subjects of the fetched records. A policy's is empty, and stands for all."""
        self._ledger, self._git, self._hub, self._accept = ledger, git, Hub(git), accept
        self._remote, self._turns = remote, PushBackoff(git.objects)
        self._most: int | None = None
        """How many runs one push may carry, while a whole backlog keeps losing the race."""
        self._sent: set[str] = set()
        self._was_reached = False

    def run(self, wait: float) -> None:
        git, hub = self._git, self._hub
        audit.verified_state(git, self._ledger.progress.track)
        try:
            self._repeat(time.monotonic() + wait)
        except Refusal as refusal:
            self.refusal = refusal
        except Problem as error:
            self.problem = str(error)
        trouble = self.refusal.message if self.refusal else self.problem
        if trouble and hub.tip:
            with suppress(Problem):  # What was verified counts here, though nothing went out.
                self.rebaser.rebase(hub.tip)
        self.state = audit.verified_state(git)
        self.held = view.held_records(self._ledger)
        """What cannot be sent yet, and why."""
        # With a key at hand and no reason, it arrived just now, and is for the next sync.
        usual = "" if self._ledger.key_files() else "give its key with --key"
        for key in map(id_in, self._ledger.home.spool.pending()):
            why = self.rebaser.reasons.get(key, usual)
            if why:
                self.held[key] = why
        self.traffic.pending = len(self._unpushed(self.state.commit, hub.tip)) + len(self.held)
        if hub.address == self.address:
            hub.note_contact(trouble, stopped=bool(self.refusal))

    def _repeat(self, deadline: float) -> None:
        self.rebaser.flush()
        # `gate`, or a sync that was killed, may have left main behind. `--accept` redoes only main.
        git, known = self._git, self._hub.tip
        ahead = find_fork(git.objects, git.tip(), known).theirs if known else []
        if ahead:
            self._count(ahead)
            self.rebaser.rebase(known)
        if self.address != self._hub.address:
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
                enrolled = State(git.objects, git.tip()).policy.active("run")
                pause = self._turns.after_losing(losses, len(enrolled))
            except Unreachable:
                if git.heal():  # Stock Git missed what a prune had taken.
                    continue
                failures += 1
                # At first contact it is offline or a wrong password, and a retry would only nag.
                if failures >= _MOST_FAILURES or not self._was_reached:
                    raise
                took = time.monotonic() - began
                pause = random.uniform(0, min(took * 4**failures, _LONGEST_PAUSE))
            left = deadline - time.monotonic()
            if left <= 0:
                raise Problem("the hub stayed busy. Sync again, or give a longer --wait")
            self._wait(min(pause, left))

    def _round(self, losses: int, patient_until: float) -> bool:
        """Fetch until it is this host's turn, and push once. Return whether all is sent."""
        objects = self._git.objects
        while True:
            seen, base = self._fetch()
            signers = {one.signer for one in self._unpushed(self._git.tip(), base)}
            pause = min(self._turns.before_pushing(signers), patient_until - time.monotonic())
            if pause <= 0:
                break
            self._wait(pause)
        part = self._slice(base, losses)
        if not part:
            self.rebaser.rebase(base)
            # The hub may have brought this host's enrolment, and so free what was held.
            if self.rebaser.flush():
                self.rebaser.rebase(base)
        head = part or audit.verified_state(self._git).commit
        if head == seen:
            return True
        line = find_fork(objects, head, base).ours
        self._sent |= {CommittedRecord(objects, oid).id for oid in line}
        self.traffic.pushes += 1
        self._remote.push(head)
        self.traffic.batches += 1
        self.traffic.pushed += len(line)
        if base and seen != base:
            self.traffic.restored = len(find_fork(objects, base, seen).ours)
        self._remember(head)
        self._turns.landed(head)
        self._most = self._most and self._most * 2
        return part is None

    def _wait(self, seconds: float) -> None:
        with self._ledger.progress.working("the hub is busy; waiting for a turn"):
            time.sleep(seconds)

    def _fetch(self) -> tuple[str | None, str | None]:
        """Return the tip that the hub shows, and the one to build on."""
        git, track = self._git, self._ledger.progress.track
        for _ in range(3):
            began = time.monotonic()
            seen, known = self._remote.fetch(), self._hub.tip
            self._was_reached, fetched = True, time.monotonic()
            own = audit.verified_state(git).commit
            base = incoming.believe(git, self.address, own, seen, self._accept, track=track)
            if base and seen:
                self._count(find_fork(git.objects, known or own, base).theirs)
                self._remember(base)
                self._turns.saw(base, fetched - began)
            # After a long check, the hub has probably moved again.
            if time.monotonic() - fetched < 2 * (fetched - began):
                break
        return seen, base

    def _count(self, commits: list[str]) -> None:
        new = [CommittedRecord(self._git.objects, oid) for oid in commits]
        # A push may land, and its answer be lost.
        landed = sum(one.id in self._sent for one in new)
        if landed:
            self.traffic.pushed += landed
            self.traffic.batches += 1
        self.traffic.fetched += len(new) - landed
        self.news |= {one.subject for one in new}

    def _remember(self, tip: str) -> None:
        self._hub.tip = tip
        self._hub.remember(self.address)

    def _unpushed(self, own: str, hub_tip: str | None) -> list[CommittedRecord]:
        return only_ours(self._git.objects, find_fork(self._git.objects, own, hub_tip))

    def _slice(self, base: str | None, losses: int) -> str | None:
        """Return a head with only some of the runs, or None to send them all.

        A long backlog takes so long to sign that a busy hub has always moved on.
        """
        if not base or (self._most is None and losses < _LOSSES_BEFORE_SLICING):
            return None
        ours = self._unpushed(audit.verified_state(self._git).commit, base)
        policy = State(self._git.objects, base).policy
        runs = [one for one in ours if one.is_run and self.rebaser.key_of(policy, one.signer)]
        if losses:
            self._most = max((self._most or len(runs)) // 4, _LEAST_SLICE)
        if not self._most or len(runs) <= self._most:
            return None
        head = self.rebaser.some_runs(base, runs[: self._most])
        return head if head != base else None
