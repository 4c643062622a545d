from pathlib import Path

from ledgerd.cli import options
from ledgerd.report.lines import Line, green
from ledgerd.report.reply import Json, Reply
from ledgerd.workflows.admin.init import init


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
    return Reply(0, data, lines)
