"""The ledger with all that its hub has, for an answer that a release will rest on."""

from functools import partial

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.text import count
from ledgerd.records.codec import parse
from ledgerd.repo.hub import Hub, HubAddress, find_fork, only_ours
from ledgerd.repo.index import IndexedState
from ledgerd.repo.uncommitted import Uncommitted, committed_since, may_overturn, uncommitted
from ledgerd.rules.state import State
from ledgerd.system import disk
from ledgerd.workflows.session import Session


class Latest(Struct):
    state: State
    waiting: list[Uncommitted]
    """What is not in that state, and could overturn a part of it."""
    unpushed: set[str] = set()
    notes: list[str] = []


def latest(session: Session, offline: bool = False) -> Latest:
    """It needs no key, and leaves main where it is. Raises Problem if the hub does not answer."""
    state, git, spool = session.state(), session.git, session.home.spool
    found = Latest(state, [])
    if hub := (upstream := Hub(git)).address:
        tip = upstream.tip if offline else _hubs_tip(session, hub, state)
        fork = find_fork(git.objects, state.commit, tip)
        found.unpushed = {one.id for one in only_ours(git.objects, fork)}
        theirs = only_ours(git.objects, fork._replace(ours=fork.theirs, theirs=fork.ours))
        if theirs:
            lacked, sync = count(len(theirs), "record"), session.command("sync")
            found.notes.append(f"this copy is {lacked} behind its hub: `{sync}` gets them")
        if tip and theirs and not found.unpushed:
            found.state = IndexedState(git, tip)
        else:
            records = filter(may_overturn, (parse(one.read()) for one in theirs))
            found.waiting = [Uncommitted(git.path, record) for record in records]
        found.notes += ["the hub was not asked, and may have dissent"] * offline
    found.waiting += [*uncommitted(spool, found.state), *committed_since(git, spool, state)]
    return found


def why_unsure(session: Session, one: Uncommitted) -> str:
    place, cure = (
        ("at the hub", "sync") if one.path == session.git.path else ("in the spool", "flush")
    )
    return f"a record {place} may overturn it ({one.record.summary}). Run `{session.command(cure)}`"


def _hubs_tip(session: Session, hub: HubAddress, state: State) -> str | None:
    from ledgerd.repo import incoming
    from ledgerd.repo.remote import Remote

    on_wait = partial(session.progress.note, "waiting for a sync to end")
    with disk.locked(session.home.path / "sync.lock", on_wait):
        try:
            with session.progress.working("asking the hub"):
                seen = Remote(session.git, hub).fetch()
        except Problem as error:
            cure = "Try again later, or add --offline to judge by this copy alone"
            raise Problem(f"the hub may have dissent, and {error}. {cure}.") from error
        return incoming.believe(session.git, hub, state.commit, seen, None, session.progress.track)
