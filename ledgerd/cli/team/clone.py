from pathlib import Path

import click

from ledgerd.cli import options
from ledgerd.report.reply import Reply
from ledgerd.report.team.clone import clone_reply
from ledgerd.workflows.sharing.clone import clone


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
