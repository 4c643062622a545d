"""`submit` and `queue`.

MEND_ The daemon's jobs.

MEND_
"""

import shlex
from collections.abc import Iterator, Sequence

import click

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, short
from ledgerd.commands import options
from ledgerd.host import state_files
from ledgerd.host.queue import Job, Queue, list_jobs
from ledgerd.ledger import LocalLedger
from ledgerd.render.lines import Grid, Line, Styled, yellow
from ledgerd.render.result import Json, Reply, reply_of


def _cancel_jobs(ledger: LocalLedger, numbers: Sequence[int]) -> list[Job]:
    """A run in progress becomes void. Those that the job has made stay recorded."""
    queue = Queue(ledger.home)
    known = {job.id: job for job in queue.jobs()}
    for number in set(numbers) - known.keys():
        raise Problem(f"there is no job {number}. `{ledger.command('queue')}` lists them.")
    return [queue.end(number, "cancelled") or known[number] for number in numbers]


_COLOURS = {"done": "green", "failed": "red", "running": "cyan"}


class JobJson(Json):
    id: int
    state: str
    procedure: str
    params: list[str]
    number: int
    certify: bool
    reverifies: str | None
    cosigns: str | None
    submitted: str
    runs: list[str]
    row: str | None
    message: str | None


def job_json(job: Job) -> JobJson:
    return JobJson.of(job, procedure=job.invocation.words[0], params=job.invocation.words[1:])


def job_table(listed: list[Job]) -> Line:
    def cells(job: Job) -> list[str | Styled]:
        what = clip(shlex.join(job.invocation.words), 60) + (" --certify" if job.certify else "")
        what += f" (re-verifies {short(job.reverifies)})" if job.reverifies else ""
        what += f" (cosigns {short(job.cosigns)})" if job.cosigns else ""
        state = Styled(job.state, _COLOURS.get(job.state, ""))
        return [str(job.id), state, f"{len(job.runs)}/{job.number}", what, job.message or ""]

    header = ["job", "state", "runs", "procedure", ""]
    return Grid([*map(cells, listed)], header) if listed else "no jobs"


def no_daemon_lines(ledger: LocalLedger) -> Iterator[Line]:
    if not state_files.running_daemon(ledger.home):
        yield yellow(f"no daemon is up, so jobs wait: start `{ledger.command('daemon')}`")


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
    ended = cancel(options.session(), numbers)
    too_late = any(job.state != "cancelled" for job in ended)
    return reply_of(int(too_late), QueueJson([*map(job_json, ended)]), [job_table(ended)])
