"""Makes this host's copy of a ledger, once all of its history has passed the rules."""

import shlex
from pathlib import Path

from msgspec import Struct

from ledgerd.base.errors import Problem, Refusal
from ledgerd.host import keys
from ledgerd.host.home import Home, Host, VerifiedTip
from ledgerd.queries import lookup
from ledgerd.records.model import Policy
from ledgerd.repo import audit, incoming, salvage, writer
from ledgerd.repo.hub import Hub, HubAddress
from ledgerd.repo.remote import Remote
from ledgerd.rules import history
from ledgerd.workflows import new_ledger
from ledgerd.workflows.addresses import typed_address
from ledgerd.workflows.session import Session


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
    session: Session,
    url: str,
    branch: str | None,
    root: str | None,
    name: str | None,
    damaged: Path | None,
) -> Cloned:
    path, hub = new_ledger.free_place(session.ledger), typed_address(url, branch)
    root = None if root is None else lookup.commit_prefix("--root", root)
    old = damaged and salvage.DamagedCopy(damaged)
    former = old.host() if old and not (name or session.key) else None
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
            state = incoming.replay(git, hub, None, line, session.progress.track)
        except Refusal as refusal:
            refusal.advice += "; no clone was made"
            raise
        if (
            (own := VerifiedTip(path).by_account())
            and own.mark == line[0]
            and not (old or own.tip in line)
        ):
            cause = f"the ledger that was here had reached {own.tip}, which the hub has not got"
            session.progress.note(f"{cause}. If any of it is left, clone again with --salvage.")
        host = former or new_ledger.new_host(wanted, session.key)
        public = keys.public_of(host.key, session.progress.secret)
        host = Host(_name_for(session, state.policy, wanted, public, bool(name)), host.key)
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


def _name_for(session: Session, policy: Policy, wanted: str, public: str, was_typed: bool) -> str:
    if (known := writer.signer_name(policy, public)) is None:
        if wanted in policy.signers:
            cause = f"the name {wanted} belongs to another key in this ledger, for good"
            raise Problem(f"{cause}. Choose another with --name, or give that key with --key.")
        return wanted
    if (state := policy.signers[known].state) != "active":
        raise Problem(f"this is the key of {known}, which is {state}. A new --name gets a new key.")
    if was_typed and known != wanted:
        session.progress.note(f"this key is enrolled as {known}, so that is this host's name")
    return known
