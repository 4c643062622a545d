""" """

import click

from ledgerd.actions import jobs
from ledgerd.commands import options
from ledgerd.host.queue import list_jobs
from ledgerd.render.jobs import JobJson, job_json, job_table, no_daemon_lines
from ledgerd.render.result import Json, Reply, reply_of

_RECENT = 10


class QueueJson(Json):
    jobs: list[JobJson]


@click.group("queue", invoke_without_command=True)
@options.flag("--all", f"Also ended jobs before the last {_RECENT}.", to="everything")
@click.pass_context
def command(context: click.Context, everything: bool) -> Reply | None:
    """List jobs, or cancel them.

    Example: ledgerd queue cancel 7
    """
    if context.invoked_subcommand:
        return None
    session = options.session()
    every = list_jobs(session.home)
    ended = [job for job in every if job.state not in ("queued", "running")]
    shown = every if everything else [job for job in every if job not in ended[:-_RECENT]]
    warning = no_daemon_lines(session) if len(ended) < len(every) else ()
    return reply_of(0, QueueJson([*map(job_json, every)]), [job_table(shown), *warning])


@command.command()
@options.words("numbers", "JOB...", required=True, type=int)
def cancel(numbers: tuple[int, ...]) -> Reply:
    """Cancel jobs. A run in progress becomes void, and finished runs stay.

    Exits 1 if a job had already ended in another way.

    Example: ledgerd queue cancel 7
    """
    ended = jobs.cancel(options.session(), numbers)
    too_late = any(job.state != "cancelled" for job in ended)
    return reply_of(int(too_late), QueueJson([*map(job_json, ended)]), [job_table(ended)])
