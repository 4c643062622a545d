"""Where this copy stands with its hub."""

from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from ledgerd.host import spool, state_files
from ledgerd.records.codec import Malformed
from ledgerd.repo import hub
from ledgerd.repo.hub import Hub, HubAddress, HubContact, only_ours
from ledgerd.rules.state import State
from ledgerd.system import disk
from ledgerd.workflows.session import Session


class Backlog(Struct, frozen=True):
    address: HubAddress
    contact: HubContact
    unpushed: set[str]
    """The records in main that the hub has not got."""
    held: dict[str, str]
    is_behind: bool
    """A sync was cut short after it had fetched."""


def backlog(session: Session, state: State) -> Backlog | None:
    """None for a ledger with no hub."""
    if not (address := (upstream := Hub(session.git)).address):
        return None
    fork = hub.find_fork(state.objects, state.commit, upstream.tip)
    unpushed = {one.id for one in only_ours(state.objects, fork)}
    held = held_records(session)
    return Backlog(address, upstream.contact(), unpushed, held, bool(fork.theirs))


def held_records(session: Session) -> dict[str, str]:
    """The records other than runs that wait in the spool, and why."""
    found = {}
    for path in disk.listing(session.home.spool.held):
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


def delivery(session: Session) -> Delivery | None:
    """None for a ledger with no hub."""
    if not (upstream := Hub(session.git)).url:
        return None
    # The daemon has no other key than its own, to sign the record again with.
    daemon, contact = (
        None if session.key else state_files.running_daemon(session.home),
        upstream.contact(),
    )
    by_daemon = bool(daemon and daemon.syncs and not contact.trouble)
    return Delivery(session.command("sync"), by_daemon, contact)
