"""The ledger with all that its hub has, for an answer that a release will rest on.

MEND_ Where this copy stands with its hub.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.text import count
from ledgerd.host import spool, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.records.codec import Malformed, parse
from ledgerd.repo.hub import Hub, HubAddress, HubContact, find_fork, only_ours
from ledgerd.repo.index import IndexedState
from ledgerd.repo.uncommitted import Uncommitted, committed_since, may_overturn, uncommitted
from ledgerd.rules.state import State
from ledgerd.system import disk


class Latest(Struct):
    state: State
    waiting: list[Uncommitted]
    """What is not in that state, and could overturn a part of it."""
    unpushed: set[str] = set()
    notes: list[str] = []


def latest(ledger: LocalLedger, offline: bool = False) -> Latest:
    """It needs no key, and leaves main where it is. Raises Problem if the hub does not answer."""
    state, git, spool = ledger.state(), ledger.git, ledger.home.spool
    found = Latest(state, [])
    if hub := (upstream := Hub(git)).address:
        tip = upstream.tip if offline else _hubs_tip(ledger, hub, state)
        fork = find_fork(git.objects, state.commit, tip)
        found.unpushed = {one.id for one in only_ours(git.objects, fork)}
        theirs = only_ours(git.objects, fork._replace(ours=fork.theirs, theirs=fork.ours))
        if theirs:
            lacked, sync = count(len(theirs), "record"), ledger.command("sync")
            found.notes.append(f"this copy is {lacked} behind its hub: `{sync}` gets them")
        if tip and theirs and not found.unpushed:
            found.state = IndexedState(git, tip)
        else:
            records = filter(may_overturn, (parse(one.read()) for one in theirs))
            found.waiting = [Uncommitted(git.path, record) for record in records]
        found.notes += ["the hub was not asked, and may have dissent"] * offline
    found.waiting += [*uncommitted(spool, found.state), *committed_since(git, spool, state)]
    return found


def why_unsure(ledger: LocalLedger, one: Uncommitted) -> str:
    place, cure = (
        ("at the hub", "sync") if one.path == ledger.git.path else ("in the spool", "flush")
    )
    return f"a record {place} may overturn it ({one.record.summary}). Run `{ledger.command(cure)}`"


def _hubs_tip(ledger: LocalLedger, hub: HubAddress, state: State) -> str | None:
    from ledgerd.repo import incoming
    from ledgerd.repo.remote import Remote

    on_wait = partial(ledger.progress.note, "waiting for a sync to end")
    with disk.locked(ledger.home.path / "sync.lock", on_wait):
        try:
            with ledger.progress.working("asking the hub"):
                seen = Remote(ledger.git, hub).fetch()
        except Problem as error:
            cure = "Try again later, or add --offline to judge by this copy alone"
            raise Problem(f"the hub may have dissent, and {error}. {cure}.") from error
        return incoming.believe(ledger.git, hub, state.commit, seen, None, ledger.progress.track)


class Backlog(Struct, frozen=True):
    address: HubAddress
    contact: HubContact
    unpushed: set[str]
    """The records in main that the hub has not got."""
    held: dict[str, str]
    is_behind: bool
    """A sync was cut short after it had fetched."""


def backlog(ledger: LocalLedger, state: State) -> Backlog | None:
    """None for a ledger with no hub."""
    if not (address := (upstream := Hub(ledger.git)).address):
        return None
    fork = find_fork(state.objects, state.commit, upstream.tip)
    unpushed = {one.id for one in only_ours(state.objects, fork)}
    held = held_records(ledger)
    return Backlog(address, upstream.contact(), unpushed, held, bool(fork.theirs))


def held_records(ledger: LocalLedger) -> dict[str, str]:
    """The records other than runs that wait in the spool, and why."""
    found = {}
    for path in disk.listing(ledger.home.spool.held):
        found[spool.id_in(path)] = f"{path} cannot be read by this version of ledgerd"
        with suppress(OSError, Malformed):
            record = spool.read_record(path)[1]
            found[spool.id_in(path)] = (
                f"it ({record.summary}) is NOT in force. It needs the key of {record.signer} "
                "(`sync --key FILE`), and waits for any other record that could overturn it. "
                f"To give it up, delete {path}"
            )
    return found


class Delivery(NamedTuple):
    """How a record that was just written will reach the hub."""

    command: str
    by_daemon: bool
    contact: HubContact


def delivery(ledger: LocalLedger) -> Delivery | None:
    """None for a ledger with no hub."""
    if not (upstream := Hub(ledger.git)).url:
        return None
    # The daemon has no other key than its own, to sign the record again with.
    daemon, contact = (
        None if ledger.paths.key else state_files.running_daemon(ledger.home),
        upstream.contact(),
    )
    by_daemon = bool(daemon and daemon.syncs and not contact.trouble)
    return Delivery(ledger.command("sync"), by_daemon, contact)
