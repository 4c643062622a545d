""" """

from typing import Any

import click

from ledgerd.actions.jobs import submit
from ledgerd.commands import options
from ledgerd.render.jobs import no_daemon_lines
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.runner.execute import DEFAULT_GAP


class SubmitJson(Json):
    job: int


@options.procedure_arguments
@options.number(1, "How many runs. Default: 1, or 2 with --certify.")
@options.flag("--certify", "Certify once the runs are made.")
@options.gap_option(DEFAULT_GAP)
@options.fact_option
def command(
    procedure: str, params: tuple[str, ...], number: int | None, certify: bool, **given: Any
) -> Reply:
    """Queue runs for the daemon, and return at once.

    Example: ledgerd submit train seed=7 -n 5 --certify
    """
    if given["facts"] and not certify:
        raise click.UsageError("--fact goes on a row, so it needs --certify.")
    session = options.session()
    job = submit(session, [procedure, *params], number or 1 + certify, certify, **given)
    said = f"job {job.id} is queued; `{session.command('queue')}` shows how it goes"
    return reply_of(0, SubmitJson(job.id), [said, *no_daemon_lines(session)])
