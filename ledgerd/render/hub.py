"""What commands say of the hub, and of the records that it has not got."""

from collections.abc import Iterator

from msgspec import Struct

from ledgerd.base.text import count, listed, short
from ledgerd.ledger import LocalLedger
from ledgerd.queries.view import Backlog, Delivery
from ledgerd.render.lines import Line, red, yellow


def sync_next(found: Delivery | None, until_then: str) -> Iterator[Line]:
    """Yield how a record that was just written will reach the hub, if there is one."""
    if found and found.contact.stopped:
        yield _stopped(found.command, found.contact.trouble)
    elif found:
        how = "the daemon sends it to the hub" if found.by_daemon else f"next: `{found.command}`"
        yield f"{how}; until then, {until_then}"


class HubInfo(Struct):
    url: str
    seen: str | None
    unpushed: int
    held: list[str]
    trouble: str | None
    stopped: bool
    branch: str


def hub_info(found: Backlog) -> HubInfo:
    last, unpushed = found.contact, len(found.unpushed)
    url, branch = found.address.words[0], found.address.branch
    return HubInfo(url, last.at, unpushed, [*found.held], last.trouble, last.stopped, branch)


def backlog_lines(ledger: LocalLedger, found: Backlog | None) -> Iterator[Line]:
    if found is None:
        return
    contact, sync = found.contact, ledger.command("sync")
    seen = f"last seen at {contact.at[:19]}Z" if contact.at else "not seen yet"
    if found.unpushed:
        waiting = count(len(found.unpushed), "record")
        yield yellow(f"hub: {found.address}, {seen}; {waiting} not on it yet: `{sync}`")
    else:
        yield f"hub: {found.address}, {seen}"
    if contact.stopped:
        yield _stopped(sync, contact.trouble)
    elif contact.trouble:
        yield yellow(f"the last sync failed: {contact.trouble}")
    yield from held_lines(found.held)


def held_lines(held: dict[str, str]) -> Iterator[Line]:
    reasons: dict[str, list[str]] = {}
    for key, why in held.items():
        reasons.setdefault(why, []).append(key)
    for why, keys in reasons.items():
        what = f"record {short(keys[0])} waits" if len(keys) == 1 else f"{len(keys)} records wait"
        yield yellow(f"{what}: {why}")


def renamed_lines(renamed: dict[str, str]) -> Iterator[Line]:
    if renamed:
        pairs = listed([f"{short(old)} is now {short(new)}" for old, new in renamed.items()])
        yield f"signed under this host's name, which gives new IDs: {pairs}"


def _stopped(sync: str, trouble: str | None) -> Line:
    return red(f"syncing has stopped: {trouble}. `{sync}` says more")
