"""`clone`: makes this host's copy of a ledger, once all of its history has passed the rules."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from ledgerd.actions import new_ledger
from ledgerd.actions.sync import typed_address
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import count
from ledgerd.commands import options
from ledgerd.host import keys
from ledgerd.host.home import Home, Host, NotedTip, VerifiedTip
from ledgerd.ledger import LocalLedger
from ledgerd.queries import lookup
from ledgerd.records import sshsig
from ledgerd.records.model import Policy
from ledgerd.render.lines import Line, green, red, yellow
from ledgerd.render.result import Result
from ledgerd.repo import audit, incoming, writer
from ledgerd.repo.git import Git
from ledgerd.repo.hub import Hub, HubAddress
from ledgerd.repo.remote import Remote
from ledgerd.repo.salvage import DamagedCopy, Salvaged
from ledgerd.rules import history
from ledgerd.rules.state import State


class CloneResult(Result):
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
    salvaged: Salvaged | None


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
) -> CloneResult:
    """Verify a hub's ledger, and copy it to ./.ledger.

    Without --key, a key is made for this host. It prints the line that enrols that key.

    Example: ledgerd clone git@lab:/srv/ledger.git --root 1f0c2d9 --name lab-2
    """
    ledger = options.ledger()
    path, hub = new_ledger.free_place(ledger.paths.ledger), typed_address(url, branch)
    root = None if root is None else lookup.commit_prefix("--root", root)
    old = DamagedCopy(salvage) if salvage else None
    former = old.host() if old and not (name or ledger.paths.key) else None
    wanted = former.name if former else new_ledger.signer_name(name)
    with new_ledger.new_repository(path) as git:
        line, state = _fetch(ledger, git, hub, root or (old.root() if old else None))
        seen = VerifiedTip(path).by_account()
        if seen and seen.mark == line[0] and not (old or seen.tip in line):
            cause = f"the ledger that was here had reached {seen.tip}, which the hub has not got"
            ledger.progress.note(f"{cause}. If any of it is left, clone again with --salvage.")
        key = (former or new_ledger.new_host(wanted, ledger.paths.key)).key
        public = keys.public_of(key, ledger.progress.secret)
        signer = _name_for(state.policy, wanted, public)
        if name and signer != wanted:
            ledger.progress.note(f"this key is enrolled as {signer}, so that is this host's name")
        git.swap_main(None, state.commit, "ledgerd clone")
        VerifiedTip(git.path).note_in_ledger(NotedTip(state.commit, git.place))
        audit.publish_signers(git, state, path)
        memory, home = Hub(git), Home(git.path)
        memory.remember(hub)
        memory.root, memory.tip = line[0], state.commit
        memory.note_contact(None)
        home.set_host(Host(signer, key))
        saved = old.salvage(home, state, signer, public) if old else None
    enrol = None if signer in state.policy.signers else writer.enrol_line(signer, public)
    done = CloneResult(
        root=line[0],
        tip=state.commit,
        commits=len(line),
        ledger=path,
        url=hub.words[0],
        branch=hub.branch,
        name=signer,
        key=key,
        public_key=public,
        fingerprint=sshsig.fingerprint(public),
        enrolled=not enrol,
        enrol=enrol,
        salvaged=saved,
    )
    done.lines = list(_lines(ledger, done, was_pinned=bool(root)))
    return done


def _lines(ledger: LocalLedger, done: CloneResult, was_pinned: bool) -> Iterator[Line]:
    yield green(f"cloned into {done.ledger}: every rule holds in {count(done.commits, 'commit')}")
    yield f"  root:   {done.root}" + ("" if was_pinned else " (check it with the ledger's owner)")
    yield f"  signer: {done.name}, {done.fingerprint}" + (", enrolled" if done.enrolled else "")
    yield f"  key:    {done.key}"
    if done.salvaged:
        records, sync = count(done.salvaged.records, "record"), ledger.command("sync")
        damaged = count(done.salvaged.unreadable, "object")
        yield f"  salvaged {records}, which `{sync}` sends; {damaged} unreadable"
        yield from loss_lines(done.salvaged, Home(done.ledger))
    if done.enrol:
        yield "next: an admin runs this line, and then `ledgerd sync`:"
        yield f"  {done.enrol}"
        yield "Until then, `ledgerd run` keeps its runs here."


def loss_lines(saved: Salvaged, home: Home) -> Iterator[Line]:
    """Yield what a salvage could not get back."""
    if saved.unsigned:
        runs = count(saved.unsigned, "run")
        yield yellow(f"{runs} had no signed commit left: see {home.spool.parked}")
    yield from (red(f"lost: {title}") for title in saved.lost)


def _fetch(
    ledger: LocalLedger, git: Git, hub: HubAddress, root: str | None
) -> tuple[list[str], State]:
    """Return the hub's commits and the state after them. Raise Refusal if one breaks a rule."""
    remote = Remote(git, hub)
    remote.look()
    line = audit.line_of(git, remote.fetch())
    if not line:
        there = shlex.join(["ledgerd", "sync", "URL", *hub.words[1:]])
        advice = f"Run `{there}` on the host that has the ledger, then clone again"
        raise Problem(f"{hub.words[0]} has no branch {hub.branch} yet. {advice}.")
    if root:
        history.check_root(line[0], root, "this is another ledger: check the URL")
    try:
        return line, incoming.replay(git, hub, None, line, ledger.progress.track)
    except Refusal as bad:
        refusal = Refusal(bad.rule, bad.message, f"{bad.advice}; no clone was made", bad.runs)
        refusal.commit = bad.commit
        raise refusal from bad


def _name_for(policy: Policy, wanted: str, public: str) -> str:
    """Return the key's enrolled name, or else the wanted one. Raise Problem if it cannot sign."""
    known = writer.enrolled_name(policy, public)
    if not known and wanted in policy.signers:
        cause = f"the name {wanted} belongs to another key in this ledger, for good"
        raise Problem(f"{cause}. Choose another with --name, or give that key with --key.")
    if known and policy.signers[known].state != "active":
        state = policy.signers[known].state
        raise Problem(f"this is the key of {known}, which is {state}. A new --name gets a new key.")
    return known or wanted
