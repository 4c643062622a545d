""" """

from pathlib import Path

from ledgerd.actions.new_ledger import init
from ledgerd.commands import options
from ledgerd.render.lines import Line, green
from ledgerd.render.result import Json, Reply, reply_of


class InitJson(Json):
    root: str
    ledger: Path
    name: str
    key: Path
    fingerprint: str


@options.name_option
def command(name: str | None) -> Reply:
    """Start a ledger in ./.ledger.

    Its key has every role. Without --key, a key is made under the XDG state folder.

    Example: ledgerd init --name lab-1
    """
    new = init(options.session(), name)
    data = InitJson.of(new, new.host, ledger=new.path)
    lines: list[Line] = [
        green(f"new ledger at {new.path}"),
        f"  root:   {new.root} (give auditors this, for `verify --root`)",
        f"  signer: {new.host.name}, {new.fingerprint}",
        f"  key:    {new.host.key} (back it up: it is the only admin key)",
        "next: `ledgerd add NAME -- COMMAND`, or write ledgerd.toml and run `ledgerd certify NAME`",
    ]
    return reply_of(0, data, lines)
