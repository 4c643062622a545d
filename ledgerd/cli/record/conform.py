from pathlib import Path

import click

from ledgerd.base.errors import Problem
from ledgerd.cli import completing, options
from ledgerd.report.record.conform import conform_reply, junit
from ledgerd.report.reply import Reply
from ledgerd.report.summary import with_summary
from ledgerd.workflows.running.conform import conform


@click.argument("oracle", shell_complete=completing.procedures)
@click.argument("mine", shell_complete=completing.procedures)
@options.value(
    "--junit", "Also write the cases to this file, as JUnit XML.", options.FILE, to="xml"
)
@options.search_option
@options.rev_option
@options.summary_option
def command(
    oracle: str, mine: str, xml: Path | None, places: tuple[Path, ...], summary: Path | None
) -> Reply:
    """Score your own program against certified results.

    ORACLE is a procedure's name, or the ID of one row or outcome set. The procedure MINE is run on
    the parameters of each, and judged under its masks. Exits 1 unless all match.

    Example: ledgerd conform original my-port --junit conform.xml
    """
    if xml and not xml.parent.is_dir():
        raise Problem(f"--junit: there is no folder {xml.parent}")
    done = conform(options.session(runs_shown=False), oracle, mine, places)
    if xml:
        xml.write_bytes(junit(done))
    return with_summary(conform_reply(done), summary, f"ledgerd conform {oracle} {mine}")
