import click

from ledgerd.cli import options
from ledgerd.report.reply import Reply
from ledgerd.report.team.sync import sync_reply
from ledgerd.workflows.sharing.sync import DEFAULT_WAIT, sync


@click.argument("url", required=False)
@options.branch_option
@options.value(
    "--accept COMMIT",
    "Go on from this head of a hub whose history was rewritten. No record is lost.",
)
@options.seconds_option("--wait", DEFAULT_WAIT, "How long to keep trying while the hub is busy.")
def command(url: str | None, branch: str | None, accept: str | None, wait: float) -> Reply:
    """Fetch and verify the hub's records, and send it this host's.

    URL is an ssh or https address, a path or a remote of the project, and is remembered. With
    --branch, it can be the project's own repository. Exits 1 if a record is refused or must wait,
    or if the hub's history is bad, and 2 if the hub cannot be reached.

    Example: ledgerd sync git@lab:/srv/ledger.git
    """
    return sync_reply(sync(options.session(), url, branch, accept, wait))
