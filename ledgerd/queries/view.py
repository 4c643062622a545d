"""One view of the ledger, with all that is pending: the spool, open captures and the hub."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Reason, ReasonKind
from ledgerd.base.text import count, short
from ledgerd.host.spool import id_in, read_record
from ledgerd.host.state_files import running_daemon
from ledgerd.ledger import LocalLedger
from ledgerd.records.codec import Malformed, TooNew, parse
from ledgerd.records.model import Record, Run, SetAside
from ledgerd.repo import incoming
from ledgerd.repo.hub import CommittedRecord, Hub, HubAddress, HubContact, find_fork, only_ours
from ledgerd.repo.index import IndexedState
from ledgerd.repo.remote import Remote
from ledgerd.repo.uncommitted import Uncommitted, committed_since, may_overturn, uncommitted
from ledgerd.rules.state import State
from ledgerd.runner.captures import Capture, open_captures
from ledgerd.system import disk

if TYPE_CHECKING:
    from ledgerd.repo.git import Git


class Pending(NamedTuple):
    """Something that is not counted yet, and could overturn a claim once it is."""

    reason: Reason
    subject: str
    """Empty if it may bear on every subject."""
    item: Record | Capture | None = None


class Backlog(Struct, frozen=True):
    """Where this copy stands with its hub."""

    address: HubAddress
    contact: HubContact
    tip: str | None
    unpushed: set[str]
    """The records in main that the hub has not got."""
    held: dict[str, str]
    fetched: list[CommittedRecord]
    """The hub's records that main has not got."""


class View(Struct, frozen=True):
    state: State
    pending: list[Pending] = []
    hub: Backlog | None = None
    notes: list[str] = []
    git: "Git | None" = None
    """Where an index of the state may be kept."""

    def is_unpushed(self, key: str) -> bool:
        return bool(self.hub and key in self.hub.unpushed)


def current_view(ledger: LocalLedger, state: State | None = None) -> View:
    """Return all that this host knows, without asking the hub."""
    state = state or ledger.state()
    hub = backlog(ledger, state)
    pending = [*_outside_spool(ledger, hub), *_spooled(ledger, state, state)]
    return View(state, pending, hub, git=ledger.git)


def writers_view(ledger: LocalLedger, state: State) -> View:
    """Return the view of whoever holds the ledger's lock, and has just committed the spool.

    Runs that have arrived since then come after whatever is written now, so they are left out.
    """
    spool, held, hub = ledger.home.spool, ledger.writer.held, backlog(ledger, state)
    found = list(_outside_spool(ledger, hub))
    for one in uncommitted(spool, state, _bears_on_reliance):
        key = id_in(one.path)
        if key in held:
            what = f"run {short(key)}, which cannot leave the spool ({held[key][1]}),"
            cure = f"`{ledger.command('flush')}`, once that is mended"
            found.append(Pending(_doubt(ReasonKind.SPOOL, what, cure), one.subject, one.record))
        elif one.path.parent != spool.ready:
            found.append(_in_spool(ledger, one))
    return View(state, [*found, *_too_new(ledger)], hub, git=ledger.git)


def fetched_view(ledger: LocalLedger, offline: bool = False) -> View:
    """Return the view with the hub's records too, for an answer that a release will rest on.

    It needs no key, and leaves main where it is. Raises Problem if the hub does not answer.
    """
    own, memory = ledger.state(), Hub(ledger.git)
    if memory.address and not offline:
        _fetch(ledger, memory.address, own)
    hub, state, notes = backlog(ledger, own), own, []
    if hub and hub.fetched:
        lacked, sync = count(len(hub.fetched), "record"), ledger.command("sync")
        notes.append(f"this copy is {lacked} behind its hub: `{sync}` gets them")
    if hub and offline:
        notes.append("the hub was not asked, and may have dissent")
    if hub and hub.tip and hub.fetched and not hub.unpushed:
        state, hub = IndexedState(ledger.git, hub.tip), structs.replace(hub, fetched=[])
    pending = [*_outside_spool(ledger, hub), *_spooled(ledger, state, own)]
    return View(state, pending, hub, notes, ledger.git)


def _fetch(ledger: LocalLedger, address: HubAddress, state: State) -> None:
    """Verify the hub's tip and remember it, so that commands which do not ask know of it too."""
    on_wait = partial(ledger.progress.note, "waiting for a sync to end")
    with disk.locked(ledger.home.path / "sync.lock", on_wait):
        try:
            with ledger.progress.working("asking the hub"):
                seen = Remote(ledger.git, address).fetch()
        except Problem as error:
            cure = "Try again later, or add --offline to judge by this copy alone"
            raise Problem(f"the hub may have dissent, and {error}. {cure}.") from error
        track = ledger.progress.track
        tip = incoming.believe(ledger.git, address, state.commit, seen, None, track=track)
        if tip:
            Hub(ledger.git).tip = tip


def _doubt(kind: ReasonKind, what: str, cure: str) -> Reason:
    return Reason(kind, f"{what} may overturn it", cure)


def _bears_on_reliance(record: Record) -> bool:
    # A set-aside can take away a row's evidence, and a varied run can show it to be sensitive.
    is_varied = isinstance(record, Run) and record.instrument and record.instrument.varies
    return bool(may_overturn(record) or is_varied or isinstance(record, SetAside))


def _outside_spool(ledger: LocalLedger, hub: Backlog | None) -> Iterator[Pending]:
    """Yield the hub's records that main has not got, and the open captures."""
    for one in hub.fetched if hub else ():
        record = parse(one.read())
        if _bears_on_reliance(record):
            what = f"a record at the hub that is not counted yet ({record.summary})"
            reason = _doubt(ReasonKind.HUB, what, f"`{ledger.command('sync')}`")
            yield Pending(reason, one.subject, record)
    for capture in open_captures(ledger.home.path):
        end = f"`{ledger.command('end', capture.id[:8])}` records it"
        reason = _doubt(ReasonKind.CAPTURE, "an open capture that has outputs", end)
        yield Pending(reason, capture.setup.subject, capture)


def _spooled(ledger: LocalLedger, state: State, own: State) -> Iterator[Pending]:
    """Yield what is in the spool and not in `state`, or has left it since main was at `own`.

    Ask after `_outside_spool`. A run moves in that order, so one that moves meanwhile is met twice.
    """
    spool = ledger.home.spool
    yield from _too_new(ledger)
    waiting = list(uncommitted(spool, state, _bears_on_reliance))
    for one in (*waiting, *committed_since(ledger.git, spool, own)):
        yield _in_spool(ledger, one)


def _too_new(ledger: LocalLedger) -> Iterator[Pending]:
    for path in ledger.home.spool.pending():
        try:
            read_record(path)
        except TooNew as error:
            what = f"{path}, which cannot be read ({error}),"
            yield Pending(_doubt(ReasonKind.SPOOL, what, "upgrade ledgerd"), "")
        except (OSError, Malformed):
            continue  # It has been committed, or is no record.


def _in_spool(ledger: LocalLedger, one: Uncommitted) -> Pending:
    spool, summary = ledger.home.spool, one.record.summary
    what, cure = f"a run in the spool ({summary})", f"`{ledger.command('flush')}`"
    if one.path.parent == spool.held:
        what = f"a record in the spool that is not in force ({summary})"
        cure = f"`{ledger.command('sync')}`, with the key of {one.record.signer}"
        cure += f"; to give it up, delete {one.path}"
    elif one.path.parent == spool.parked:
        what = f"a parked run in the spool ({summary})"
        cure = f"read {one.path}.why; to give it up, delete {one.path}"
    return Pending(_doubt(ReasonKind.SPOOL, what, cure), one.subject, one.record)


def backlog(ledger: LocalLedger, state: State) -> Backlog | None:
    """Return where this copy stood with its hub when it last asked, or None if it has no hub."""
    hub = Hub(ledger.git)
    if not hub.address:
        return None
    tip = hub.tip
    fork = find_fork(state.objects, state.commit, tip)
    unpushed = {one.id for one in only_ours(state.objects, fork)}
    fetched = only_ours(state.objects, fork._replace(ours=fork.theirs, theirs=fork.ours))
    return Backlog(hub.address, hub.contact(), tip, unpushed, held_records(ledger), fetched)


def held_records(ledger: LocalLedger) -> dict[str, str]:
    """Return the ID of each record other than a run that waits in the spool, and why it waits."""
    found = {}
    for path in disk.listing(ledger.home.spool.held):
        try:
            record = read_record(path)[1]
        except (OSError, Malformed):
            found[id_in(path)] = f"{path} cannot be read by this version of ledgerd"
        else:
            found[id_in(path)] = (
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
    """Return how new records reach the hub, or None if there is no hub."""
    hub = Hub(ledger.git)
    if not hub.url:
        return None
    # The daemon has no other key than its own, to sign the record again with.
    daemon = None if ledger.paths.key else running_daemon(ledger.home)
    contact = hub.contact()
    return Delivery(
        ledger.command("sync"), bool(daemon and daemon.syncs and not contact.trouble), contact
    )
