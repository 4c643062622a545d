"""One view of the ledger, with all that is pending: the spool, open captures and the hub."""

from collections.abc import Container, Iterator
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import count, short
from ledgerd.host.spool import Spool, id_in, read_record
from ledgerd.host.state_files import running_daemon
from ledgerd.ledger import LocalLedger
from ledgerd.records.codec import Malformed, TooNew, parse
from ledgerd.records.model import Record
from ledgerd.repo import incoming
from ledgerd.repo.hub import CommittedRecord, Hub, HubAddress, HubContact, find_fork, only_ours
from ledgerd.repo.index import IndexedState
from ledgerd.repo.remote import Remote
from ledgerd.repo.uncommitted import Uncommitted, committed_since, may_overturn, uncommitted
from ledgerd.rules import dissent
from ledgerd.rules.state import State
from ledgerd.runner.captures import Capture, open_captures
from ledgerd.system import disk


class Pending(Struct, frozen=True):
    """Something that is not counted yet, and could overturn a claim once it is."""

    place: Literal["spool", "capture", "hub"]
    what: str
    cure: str
    subject: str
    """Empty if it may bear on every subject."""
    record: Record | None = None
    capture: Capture | None = None

    def could_overturn(
        self, subjects: Container[str], masks: str, outcomes: Container[str | None]
    ) -> bool:
        """Return whether it could contradict these outcomes of one of the subjects."""
        if self.subject and self.subject not in subjects:
            return False
        if self.capture:
            return self.capture.has_outputs()
        return not (self.record and dissent.agrees(self.record, masks, outcomes))


class Backlog(Struct, frozen=True):
    """Where this copy stands with its hub."""

    address: HubAddress
    contact: HubContact
    unpushed: set[str]
    """The records in main that the hub has not got."""
    held: dict[str, str]
    fetched: list[CommittedRecord]
    """The hub's records that main has not got."""

    @property
    def is_behind(self) -> bool:
        return bool(self.fetched)


class View(Struct, frozen=True):
    state: State
    pending: list[Pending] = []
    hub: Backlog | None = None
    notes: list[str] = []

    def overturning(
        self, subjects: Container[str], masks: str, outcomes: Container[str | None]
    ) -> list[Pending]:
        """Return what could contradict these outcomes of the subjects, under these masks."""
        return [one for one in self.pending if one.could_overturn(subjects, masks, outcomes)]


def current_view(ledger: LocalLedger, state: State | None = None) -> View:
    """Return all that this host knows, without asking the hub."""
    state = state or ledger.state()
    hub = backlog(ledger, state)
    return View(state, [*_at_hub(ledger, hub), *_pending_here(ledger, state, state)], hub)


def writers_view(ledger: LocalLedger, state: State) -> View:
    """Return the view of whoever holds the ledger's lock, and has just committed the spool.

    Runs that have arrived since then come after whatever is written now, so they are left out.
    """
    spool, held, hub = ledger.home.spool, ledger.writer.held, backlog(ledger, state)
    found = [*_at_hub(ledger, hub), *_captures(ledger), *_too_new(spool)]
    for one in uncommitted(spool, state):
        key = id_in(one.path)
        if key in held:
            what = f"run {short(key)}, which cannot leave the spool ({held[key][1]}),"
            cure = f"`{ledger.command('flush')}`, once that is mended"
            found.append(structs.replace(_in_spool(ledger, one), what=what, cure=cure))
        elif one.path.parent != spool.ready:
            found.append(_in_spool(ledger, one))
    return View(state, found, hub)


def fetched_view(ledger: LocalLedger, offline: bool = False) -> View:
    """Return the view with the hub's records too, for an answer that a release will rest on.

    It needs no key, and leaves main where it is. Raises Problem if the hub does not answer.
    """
    own, hub = ledger.state(), Hub(ledger.git)
    if not hub.address:
        return current_view(ledger, own)
    tip = hub.tip if offline else _fetch(ledger, hub.address, own)
    found, state, notes = _backlog_at(ledger, own, hub.address, tip), own, []
    if found.fetched:
        lacked, sync = count(len(found.fetched), "record"), ledger.command("sync")
        notes.append(f"this copy is {lacked} behind its hub: `{sync}` gets them")
    if offline:
        notes.append("the hub was not asked, and may have dissent")
    if tip and found.fetched and not found.unpushed:
        state, found = IndexedState(ledger.git, tip), structs.replace(found, fetched=[])
    return View(state, [*_at_hub(ledger, found), *_pending_here(ledger, state, own)], found, notes)


def _fetch(ledger: LocalLedger, address: HubAddress, state: State) -> str | None:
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
        if tip:  # So that the commands which do not ask the hub know that it is ahead.
            Hub(ledger.git).tip = tip
        return tip


def _pending_here(ledger: LocalLedger, state: State, own: State) -> Iterator[Pending]:
    """Yield what this host has beyond `state`, given that its main was at `own`."""
    # In the order in which a run moves, so that one which moves meanwhile is met twice.
    spool = ledger.home.spool
    yield from _captures(ledger)
    yield from _too_new(spool)
    for one in (*uncommitted(spool, state), *committed_since(ledger.git, spool, own)):
        yield _in_spool(ledger, one)


def _too_new(spool: Spool) -> Iterator[Pending]:
    for path in spool.pending():
        try:
            read_record(path)
        except TooNew as error:
            yield Pending(
                "spool", f"{path}, which cannot be read ({error}),", "upgrade ledgerd", ""
            )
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
    return Pending("spool", what, cure, one.subject, one.record)


def _captures(ledger: LocalLedger) -> Iterator[Pending]:
    for one in open_captures(ledger.home.path):
        end = f"`{ledger.command('end', one.id[:8])}` records it"
        yield Pending(
            "capture", "an open capture that has outputs", end, one.setup.subject, None, one
        )


def _at_hub(ledger: LocalLedger, hub: Backlog | None) -> Iterator[Pending]:
    for one in hub.fetched if hub else ():
        record = parse(one.read())
        if may_overturn(record):
            what = f"a record at the hub that is not counted yet ({record.summary})"
            yield Pending("hub", what, f"`{ledger.command('sync')}`", one.subject, record)


def backlog(ledger: LocalLedger, state: State) -> Backlog | None:
    """Return where this copy stood with its hub at the last sync, or None if it has no hub."""
    hub = Hub(ledger.git)
    return _backlog_at(ledger, state, hub.address, hub.tip) if hub.address else None


def _backlog_at(ledger: LocalLedger, state: State, address: HubAddress, tip: str | None) -> Backlog:
    fork = find_fork(state.objects, state.commit, tip)
    unpushed = {one.id for one in only_ours(state.objects, fork)}
    fetched = only_ours(state.objects, fork._replace(ours=fork.theirs, theirs=fork.ours))
    return Backlog(address, Hub(ledger.git).contact(), unpushed, held_records(ledger), fetched)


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
