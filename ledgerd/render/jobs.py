"""The daemon's jobs."""

import shlex
from collections.abc import Iterator

from ledgerd.base.text import clip, short
from ledgerd.host import state_files
from ledgerd.host.queue import Job
from ledgerd.ledger import LocalLedger
from ledgerd.render.lines import Grid, Line, Styled, yellow
from ledgerd.render.result import Json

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
