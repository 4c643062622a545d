"""`init`: starts a ledger."""

from pathlib import Path

from ledgerd.actions import new_ledger
from ledgerd.commands import options
from ledgerd.host import keys, stamps
from ledgerd.host.home import Home
from ledgerd.ledger import LocalLedger
from ledgerd.records import messages, sshsig
from ledgerd.records.model import FORMAT, Policy, Signer
from ledgerd.render.lines import Line, green
from ledgerd.render.result import Result
from ledgerd.repo import audit
from ledgerd.repo.writer import Batch
from ledgerd.system import installed


class InitResult(Result):
    root: str
    ledger: Path
    name: str
    key: Path
    fingerprint: str


@options.name_option
def command(name: str | None) -> InitResult:
    """Start a ledger in ./.ledger.

    Its key has every role. Without --key, a key is made under the XDG state folder.

    Example: ledgerd init --name lab-1
    """
    return start_ledger(options.ledger(), name)


def start_ledger(ledger: LocalLedger, name: str | None) -> InitResult:
    """Start a ledger whose only signer has every role. Raise Problem if its place is taken."""
    path, name = new_ledger.free_place(ledger.paths.ledger), new_ledger.signer_name(name)
    host = new_ledger.new_host(name, ledger.paths.key)
    key = keys.load(host.key, ledger.progress.secret)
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
    root, fingerprint = batch.state.commit, sshsig.fingerprint(key.public)
    lines: list[Line] = [
        green(f"new ledger at {path}"),
        f"  root:   {root} (give auditors this, for `verify --root`)",
        f"  signer: {name}, {fingerprint}",
        f"  key:    {host.key} (back it up: it is the only admin key)",
        "next: `ledgerd add NAME -- COMMAND`, or write ledgerd.toml and run `ledgerd certify NAME`",
    ]
    return InitResult(root, path, name, host.key, fingerprint, lines=lines)
