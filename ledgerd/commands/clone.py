"""Makes this host's copy of a ledger, once all of its history has passed the rules.

MEND_ The answer of `clone`.
"""

import shlex
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec import Struct

from ledgerd.actions import new_ledger
from ledgerd.actions.session import Session
from ledgerd.actions.sync import typed_address
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import count
from ledgerd.commands import options
from ledgerd.host import keys
from ledgerd.host.home import Home, Host, VerifiedTip
from ledgerd.ledger import LocalLedger
from ledgerd.queries import lookup
from ledgerd.records import sshsig
from ledgerd.records.model import Policy
from ledgerd.render.lines import Line, green, red, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.repo import audit, incoming, salvage, writer
from ledgerd.repo.hub import Hub, HubAddress
from ledgerd.repo.remote import Remote
from ledgerd.repo.salvage import Salvaged
from ledgerd.repo.writer import enrol_line
from ledgerd.rules import history


class Cloned(Struct, frozen=True):
    path: Path
    address: HubAddress
    root: str
    tip: str
    commits: int
    host: Host
    public: str
    policy: Policy
    salvaged: salvage.Salvaged | None


def clone(
    ledger: LocalLedger,
    url: str,
    branch: str | None,
    root: str | None,
    name: str | None,
    damaged: Path | None,
) -> Cloned:
    path, hub = new_ledger.free_place(ledger.paths.ledger), typed_address(url, branch)
    root = None if root is None else lookup.commit_prefix("--root", root)
    old = damaged and salvage.DamagedCopy(damaged)
    former = old.host() if old and not (name or ledger.paths.key) else None
    wanted = former.name if former else new_ledger.signer_name(name)
    with new_ledger.new_repository(path) as git:
        (remote := Remote(git, hub)).look()
        if not (tip := remote.fetch()):
            there = shlex.join(["ledgerd", "sync", "URL", *hub.words[1:]])
            advice = f"Run `{there}` on the host that has the ledger, then clone again"
            raise Problem(f"{hub.words[0]} has no branch {hub.branch} yet. {advice}.")
        line = audit.line_of(git, tip)
        if pinned := root or (old and old.root()):
            history.check_root(line[0], pinned, "this is another ledger: check the URL")
        try:
            state = incoming.replay(git, hub, None, line, ledger.progress.track)
        except Refusal as refusal:
            refusal.advice += "; no clone was made"
            raise
        if (
            (own := VerifiedTip(path).by_account())
            and own.mark == line[0]
            and not (old or own.tip in line)
        ):
            cause = f"the ledger that was here had reached {own.tip}, which the hub has not got"
            ledger.progress.note(f"{cause}. If any of it is left, clone again with --salvage.")
        host = former or new_ledger.new_host(wanted, ledger.paths.key)
        public = keys.public_of(host.key, ledger.progress.secret)
        host = Host(_name_for(ledger, state.policy, wanted, public, bool(name)), host.key)
        git.swap_main(None, tip, "ledgerd clone")
        audit.note_checked(git, tip)
        audit.publish_signers(git, state, path)
        upstream, home = Hub(git), Home(git.path)
        upstream.remember(hub)
        upstream.root, upstream.tip = line[0], tip
        upstream.note_contact(None)
        home.set_host(host)
        saved = old.salvage(home, state, host.name, public) if old else None
    return Cloned(path, hub, line[0], tip, len(line), host, public, state.policy, saved)


def _name_for(
    ledger: LocalLedger, policy: Policy, wanted: str, public: str, was_typed: bool
) -> str:
    if (known := writer.signer_name(policy, public)) is None:
        if wanted in policy.signers:
            cause = f"the name {wanted} belongs to another key in this ledger, for good"
            raise Problem(f"{cause}. Choose another with --name, or give that key with --key.")
        return wanted
    if (state := policy.signers[known].state) != "active":
        raise Problem(f"this is the key of {known}, which is {state}. A new --name gets a new key.")
    if was_typed and known != wanted:
        ledger.progress.note(f"this key is enrolled as {known}, so that is this host's name")
    return known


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
    return reply_of(0, data, lines)


def _salvage_lines(session: Session, saved: Salvaged, ledger: Path) -> Iterator[Line]:
    records, damaged = count(saved.records, "record"), count(saved.unreadable, "object")
    yield f"  salvaged {records}, which `{session.command('sync')}` sends; {damaged} unreadable"
    if saved.unsigned:
        runs = count(saved.unsigned, "run")
        yield yellow(f"{runs} had no signed commit left: see {ledger}/spool/parked")
    yield from (red(f"lost: {title}") for title in saved.lost)


@click.argument("url")
@options.branch_option
@options.value("--root COMMIT", "Require this first commit.")
@options.name_option
@options.value(
    "--salvage",
    "A damaged copy, to take its key, spool, kept bytes and unsent records from.",
    click.Path(path_type=Path, exists=True, file_okay=False),
)
def command(
    url: str, branch: str | None, root: str | None, name: str | None, salvage: Path | None
) -> Reply:
    """Verify a hub's ledger, and copy it to ./.ledger.

    Without --key, a key is made for this host. It prints the line that enrols that key.

    Example: ledgerd clone git@lab:/srv/ledger.git --root 1f0c2d9 --name lab-2
    """
    session = options.session()
    return clone_reply(session, clone(session, url, branch, root, name, salvage), root is not None)
