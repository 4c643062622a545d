"""`queue`: lists and cancels the daemon's jobs."""

import shlex

import click
from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, short
from ledgerd.commands import options
from ledgerd.host import state_files
from ledgerd.host.queue import Job, Queue, list_jobs
from ledgerd.ledger import LocalLedger
from ledgerd.render.lines import Grid, Line, Styled, yellow
from ledgerd.render.result import Result

_RECENT = 10
_COLOURS = {"done": "green", "failed": "red", "running": "cyan"}


class JobInfo(Struct):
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


class QueueResult(Result):
    jobs: list[JobInfo]


@click.group("queue", invoke_without_command=True)
@options.flag("--all", f"Also ended jobs before the last {_RECENT}.", to="everything")
@click.pass_context
def command(context: click.Context, everything: bool) -> QueueResult | None:
    """List jobs, or cancel them.

    Example: ledgerd queue cancel 7
    """
    if context.invoked_subcommand:
        return None
    ledger = options.ledger()
    every = list_jobs(ledger.home)
    ended = [job for job in every if job.state not in ("queued", "running")]
    shown = every if everything else [job for job in every if job not in ended[:-_RECENT]]
    warning = no_daemon_lines(ledger) if len(ended) < len(every) else []
    return QueueResult([_info(job) for job in every], lines=[_table(shown), *warning])


@command.command()
@options.words("numbers", "JOB...", required=True, type=int)
def cancel(numbers: tuple[int, ...]) -> QueueResult:
    """Cancel jobs. A run in progress becomes void, and finished runs stay.

    Exits 1 if a job had already ended in another way.

    Example: ledgerd queue cancel 7
    """
    ledger = options.ledger()
    queue = Queue(ledger.home)
    known = {job.id: job for job in queue.jobs()}
    unknown = set(numbers) - known.keys()
    if unknown:
        raise Problem(f"there is no job {min(unknown)}. `{ledger.command('queue')}` lists them.")
    ended = [queue.end(number, "cancelled") or known[number] for number in numbers]
    too_late = any(job.state != "cancelled" for job in ended)
    return QueueResult([_info(job) for job in ended], code=int(too_late), lines=[_table(ended)])


def no_daemon_lines(ledger: LocalLedger) -> list[Line]:
    if state_files.running_daemon(ledger.home):
        return []
    return [yellow(f"no daemon is up, so jobs wait: start `{ledger.command('daemon')}`")]


def _info(job: Job) -> JobInfo:
    return JobInfo(
        id=job.id,
        state=job.state,
        procedure=job.invocation.words[0],
        params=job.invocation.words[1:],
        number=job.number,
        certify=job.certify,
        reverifies=job.reverifies,
        cosigns=job.cosigns,
        submitted=job.submitted,
        runs=job.runs,
        row=job.row,
        message=job.message,
    )


def _table(jobs: list[Job]) -> Line:
    table: list[list[str | Styled]] = []
    for job in jobs:
        what = clip(shlex.join(job.invocation.words), 60) + (" --certify" if job.certify else "")
        what += f" (re-verifies {short(job.reverifies)})" if job.reverifies else ""
        what += f" (cosigns {short(job.cosigns)})" if job.cosigns else ""
        state = Styled(job.state, _COLOURS.get(job.state, ""))
        table.append([str(job.id), state, f"{len(job.runs)}/{job.number}", what, job.message or ""])
    return Grid(table, ["job", "state", "runs", "procedure", ""]) if jobs else "no jobs"
