"""Starts a ledger."""

from pathlib import Path

from msgspec import Struct

from ledgerd.host import keys, stamps
from ledgerd.host.home import Home, Host
from ledgerd.records import messages, sshsig
from ledgerd.records.model import FORMAT, Policy, Signer
from ledgerd.repo import audit
from ledgerd.repo.writer import Batch
from ledgerd.system import installed
from ledgerd.workflows import new_ledger
from ledgerd.workflows.session import Session


class NewLedger(Struct, frozen=True):
    path: Path
    root: str
    host: Host
    fingerprint: str


def init(session: Session, name: str | None) -> NewLedger:
    path, name = new_ledger.free_place(session.ledger), new_ledger.signer_name(name)
    host = new_ledger.new_host(name, session.key)
    key = keys.load(host.key, session.progress.secret)
    policy = Policy(
        **new_ledger.first_thresholds(),
        format=FORMAT,
        summary=f"{messages.POLICY_PREFIX}new ledger, with {name} as its admin",
        signer=name,
        nonce=stamps.new_nonce(),
        signers={name: Signer(key=key.public, roles=["run", "certify", "admin"])},
    )
    with new_ledger.new_repository(path) as git:
        batch = Batch(git.read, None, key)
        batch.add_policy(policy, installed.shipped_file("ledger/README.md").encode())
        git.write(batch.new_objects.values())
        git.swap_main(None, batch.state.commit, "ledgerd init")
        audit.publish_signers(git, batch.state, path)
        Home(git.path).set_host(host)
    return NewLedger(path, batch.state.commit, host, sshsig.fingerprint(key.public))
