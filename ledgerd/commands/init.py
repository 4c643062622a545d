"""`init`: starts a ledger."""

from pathlib import Path

from ledgerd.actions.new_ledger import init
from ledgerd.commands import options
from ledgerd.render.lines import Line, green
from ledgerd.render.result import Result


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
    new = init(options.ledger(), name)
    lines: list[Line] = [
        green(f"new ledger at {new.path}"),
        f"  root:   {new.root} (give auditors this, for `verify --root`)",
        f"  signer: {new.host.name}, {new.fingerprint}",
        f"  key:    {new.host.key} (back it up: it is the only admin key)",
        "next: `ledgerd add NAME -- COMMAND`, or write ledgerd.toml and run `ledgerd certify NAME`",
    ]
    return InitResult(new.root, new.path, new.host.name, new.host.key, new.fingerprint, lines=lines)
