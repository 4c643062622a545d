from pathlib import Path

import click

from ledgerd.cli import options
from ledgerd.queries.waiting import waiting_in
from ledgerd.report.lines import emit
from ledgerd.report.record.reproduce import preview_lines
from ledgerd.report.reply import Reply
from ledgerd.report.team.cosign import cosign_reply, cosigned_lines
from ledgerd.workflows.running import cosign
from ledgerd.workflows.running.reproduce import Reproduction


@click.argument("names", nargs=-1, metavar="[PROCEDURE|ID]...")
@options.flag("--yes -y", "Run them without asking.")
@options.search_option
@options.value("--timeout SECONDS", "Give up on a run after this long.", click.IntRange(1))
@options.flag("--anyway", "Run them although this host lacks a file or a variable.")
@options.fact_option
def command(
    names: tuple[str, ...],
    yes: bool,
    places: tuple[Path, ...],
    timeout: int | None,
    anyway: bool,
    facts: tuple[str, ...],
) -> Reply:
    """Reproduce the runs that wait for another signer, and make their rows.

    Each command is shown first, and runs only if you agree. Exits 1 if a run differs or a row is
    refused, and otherwise 2 if one was not run.

    Example: ledgerd cosign --search ~/saves
    """
    session, done = options.session(), []

    def may_run(shown: Reproduction) -> bool:
        emit(preview_lines(shown), err=True)
        is_ready = not shown.rebuilt.missing and (anyway or not shown.obstacles)
        return is_ready and (yes or session.progress.confirm("Run it?"))

    for one in cosign.chosen(session, names):
        if one.is_open_to(session.writer.name):
            made = cosign.cosign(session, one, cosign.Options(places, timeout, facts), may_run)
            done.append(made)
            emit(cosigned_lines(session, made), err=True)
            if made.certification and made.certification.was_stopped:
                break
    return cosign_reply(session, done, waiting_in(session.state()))
