""" """

from pathlib import Path

import click

from ledgerd.commands import options
from ledgerd.queries.survey import survey, tally
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.site.build import write_site


class ReportJson(Json):
    index: Path
    files: int
    root: str
    tip: str
    at: str
    standings: dict[str, int]


@click.argument("folder", metavar="DIR", type=options.FOLDER)
@options.flag("--no-bytes", "Quote nothing from kept outputs, which may be private.")
@options.at_option
def command(folder: Path, no_bytes: bool, at: str | None) -> Reply:
    """Write a site of the ledger, which works from a file with no network.

    It verifies first, and writes nothing if that fails.

    Example: ledgerd report public
    """
    session = options.session()
    found = survey(session, at)
    files = write_site(found, folder, None if no_bytes else session.kept, session.progress)
    index = (folder / "index.html").absolute()
    standings = tally(item.standing for item in found.items)
    data = ReportJson(index, files, found.root, found.tip, found.state.commit, standings)
    return reply_of(0, data, [f"verified up to {found.tip}", f"open {index.as_uri()}"])
