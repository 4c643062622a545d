"""The answer of `clone`."""

from collections.abc import Iterator
from pathlib import Path

from ledgerd.base.text import count
from ledgerd.records import sshsig
from ledgerd.repo.salvage import Salvaged
from ledgerd.repo.writer import enrol_line
from ledgerd.report.lines import Line, green, red, yellow
from ledgerd.report.reply import Json, Reply
from ledgerd.workflows.session import Session
from ledgerd.workflows.sharing.clone import Cloned


class SalvagedJson(Json):
    records: int
    unsigned: int
    lost: list[str]
    unreadable: int


class CloneJson(Json):
    root: str
    tip: str
    commits: int
    ledger: Path
    url: str
    branch: str
    name: str
    key: Path
    public_key: str
    fingerprint: str
    enrolled: bool
    enrol: str | None
    salvaged: SalvagedJson | None


def clone_reply(session: Session, done: Cloned, was_pinned: bool) -> Reply:
    name = done.host.name
    enrol = None if name in done.policy.signers else enrol_line(name, done.public)
    key = {"public_key": done.public, "fingerprint": sshsig.fingerprint(done.public)}
    key |= {"url": done.address.words[0], "branch": done.address.branch}
    data = CloneJson.of(done, done.host, ledger=done.path, enrolled=not enrol, enrol=enrol, **key)
    check = "" if was_pinned else " (check it with the ledger's owner)"
    lines: list[Line] = [
        green(f"cloned into {done.path}: every rule holds in {count(done.commits, 'commit')}"),
        f"  root:   {done.root}{check}",
        f"  signer: {name}, {data.fingerprint}" + ("" if enrol else ", enrolled"),
        f"  key:    {done.host.key}",
    ]
    lines += _salvage_lines(session, done.salvaged, done.path) if done.salvaged else []
    if enrol:
        lines += [
            "next: an admin runs this line, and then `ledgerd sync`:",
            f"  {enrol}",
            "Until then, `ledgerd run` keeps its runs here.",
        ]
    return Reply(0, data, lines)


def _salvage_lines(session: Session, saved: Salvaged, ledger: Path) -> Iterator[Line]:
    records, damaged = count(saved.records, "record"), count(saved.unreadable, "object")
    yield f"  salvaged {records}, which `{session.command('sync')}` sends; {damaged} unreadable"
    if saved.unsigned:
        runs = count(saved.unsigned, "run")
        yield yellow(f"{runs} had no signed commit left: see {ledger}/spool/parked")
    yield from (red(f"lost: {title}") for title in saved.lost)
