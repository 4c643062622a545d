import click

from ledgerd.cli import options
from ledgerd.report.explain.which import certified_reply, which_reply
from ledgerd.report.reply import Reply
from ledgerd.workflows.inspecting.which import certified, which


@click.argument("file", type=click.Path())
@options.flag("--certified", "Exit 0 only if a certified row's evidence made them.", to="only")
@options.offline_option
def command(file: str, only: bool, offline: bool) -> Reply:
    """Say which runs made these bytes, and which rows used them.

    FILE may be a folder, or a SHA-256. Exits 1 if the ledger does not know it.

    Example: ledgerd which autosave.sav
    """
    if only:
        return certified_reply(certified(options.session(), file, offline))
    return which_reply(which(options.session(), file))
