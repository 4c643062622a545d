"""What a copy remembers of its hub, and where its history parts from the hub's."""

import re
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.host import stamps, state_files
from ledgerd.records import ids, messages
from ledgerd.records.codec import Malformed
from ledgerd.records.model import KINDS
from ledgerd.rules.state import Objects, State

# `run` needs no repository while a daemon is up, and then must not pay for importing pygit2.
if TYPE_CHECKING:
    from ledgerd.repo.git import Git

OWN_REFS = "refs/ledgerd/"
HUB_TIP = f"{OWN_REFS}hub"
_KINDS = {kind.__struct_config__.tag: kind for kind in KINDS}


class HubAddress(NamedTuple):
    """Where a hub is. On any branch but main, it shares a repository with other things."""

    url: str
    branch: str = "main"

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def is_beside_project(self) -> bool:
        return self.branch != "main"

    @property
    def words(self) -> list[str]:
        """The address as it is shown on a command line."""
        url = without_password(self.url)
        return [url, "--branch", self.branch] if self.is_beside_project else [url]

    def __str__(self) -> str:
        url = without_password(self.url)
        return f"{url} (branch {self.branch})" if self.is_beside_project else url


class HubContact(Struct, kw_only=True):
    """How the last `sync` went."""

    at: str | None = None
    """When this copy last saw the hub and found it sound."""
    trouble: str | None = None
    stopped: bool = False
    """The trouble is the hub's history, which waiting does not mend."""


class Hub:
    """A copy's memory of its hub: the address, the first commit, and the last tip and contact.

    It has settings of its own, since `git clone --bare` gives an `origin` to what may become a hub.
    """

    def __init__(self, git: "Git") -> None:
        self._git = git
        self._contact = git.path / "hub.json"

    @property
    def url(self) -> str | None:
        return self._git.setting("ledgerd.hub")

    @property
    def address(self) -> HubAddress | None:
        url = self.url
        return HubAddress(url, self._git.setting("ledgerd.branch") or "main") if url else None

    def remember(self, address: HubAddress) -> None:
        if address.is_beside_project or self._git.setting("ledgerd.branch"):
            self._git.configure("ledgerd.branch", address.branch)
        self._git.configure("ledgerd.hub", address.url)

    @property
    def root(self) -> str | None:
        return self._git.setting("ledgerd.root")

    @root.setter
    def root(self, value: str) -> None:
        self._git.configure("ledgerd.root", value)

    @property
    def tip(self) -> str | None:
        """The last that was verified. Stock Git never moves it."""
        return self._git.target(HUB_TIP)

    @tip.setter
    def tip(self, oid: str) -> None:
        if oid != self.tip:
            self._git.point(HUB_TIP, oid)

    def keep(self, oid: str) -> str:
        """Hold on to a head that main will not have, and return the ref that does."""
        ref = f"{OWN_REFS}kept/{oid[:12]}"
        self._git.point(ref, oid)
        return ref

    def contact(self) -> HubContact:
        try:
            return state_files.load(self._contact, HubContact) or HubContact()
        except Problem:  # Only news, which the next `sync` writes again.
            return HubContact()

    def note_contact(self, trouble: str | None, stopped: bool = False) -> None:
        """Note how a sync went. `stopped` says that the trouble is the hub's history."""
        last = self.contact()
        if trouble and last.stopped and not stopped:
            return  # Going offline mends nothing.
        at = last.at if trouble else stamps.now()
        with suppress(OSError):
            state_files.save(self._contact, HubContact(at=at, trouble=trouble, stopped=stopped))


def without_password(text: str) -> str:
    return re.sub(r"(https?://)[^/@\s]*@", r"\1", text)


class CommittedRecord:
    """The record of a commit that has passed the rules, so its trailers are true."""

    def __init__(self, objects: Objects, oid: str) -> None:
        commit = objects.commit(oid)
        trailers = messages.trailers_of(commit.message)
        self.id: str = trailers["Record"]
        self.subject: str = trailers.get("Subject", "")
        self.signer = commit.committer
        self.kind: str = trailers["Kind"]
        self._state = State(objects, oid, commit.tree)

    @property
    def is_run(self) -> bool:
        return self.kind == "run"

    def read(self) -> bytes:
        kind = _KINDS.get(self.kind)
        if kind:
            return self._state.read(ids.record_path(kind, self.subject, self.id))
        is_policy = self.kind == "policy"
        return self._state.read([ids.POLICY_FILE] if is_policy else ids.observation_path(self.id))


class Fork(NamedTuple):
    """The last commit that two lines share, and the commits of each after it, oldest first."""

    base: str | None
    ours: list[str]
    theirs: list[str]


def find_fork(objects: Objects, ours: str, theirs: str | None) -> Fork:
    """Return where two lines part. It steps along both in turn, to read only their difference."""
    lines: tuple[dict[str, None], dict[str, None]] = ({}, {})
    heads: list[str | None] = [ours, theirs]
    base, side = None, 0
    while any(heads) and not base:
        at = heads[side]
        if at:
            lines[side][at] = None
            base = at if at in lines[1 - side] else None
            try:
                heads[side] = next(iter(objects.commit(at).parents), None)
            except Malformed:
                heads[side] = None  # `admit` refuses it, and names it.
        side = 1 - side
    after = ([*takewhile(lambda oid: oid != base, line)][::-1] for line in lines)
    return Fork(base, *after)


def only_ours(objects: Objects, fork: Fork) -> list[CommittedRecord]:
    """Return the records of our side of the fork that their side has not got, oldest first."""
    theirs = {CommittedRecord(objects, oid).id for oid in fork.theirs}
    ours = (CommittedRecord(objects, oid) for oid in fork.ours)
    return [one for one in ours if one.id not in theirs]
