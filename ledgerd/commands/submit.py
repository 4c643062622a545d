"""`submit`: adds a job to the daemon's queue, once the slips that are cheap to find are out."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from ledgerd.commands import options
from ledgerd.commands.queue import no_daemon_lines
from ledgerd.host import state_files
from ledgerd.host.queue import Queue, new_job
from ledgerd.project.params import bind, fill_each, parse, whole_placeholder
from ledgerd.project.procedure import Procedure
from ledgerd.queries.planner import Planner
from ledgerd.render.result import Result
from ledgerd.runner import run_record
from ledgerd.runner.execute import DEFAULT_GAP, require_launched
from ledgerd.runner.facts import stated_facts
from ledgerd.system import files


class SubmitResult(Result):
    job: int


@options.procedure_arguments
@options.number(1, "How many runs. Default: 1, or 2 with --certify.")
@options.flag("--certify", "Certify once the runs are made.")
@options.gap_option(DEFAULT_GAP)
@options.fact_option
def command(
    procedure: str,
    params: tuple[str, ...],
    number: int | None,
    certify: bool,
    gap: float,
    facts: tuple[str, ...],
) -> SubmitResult:
    """Queue runs for the daemon, and return at once.

    Example: ledgerd submit train seed=7 -n 5 --certify
    """
    if facts and not certify:
        raise click.UsageError("--fact goes on a row, so it needs --certify.")
    return submit(options.planner(), [procedure, *params], number, certify, gap, facts)


def submit(
    planner: Planner,
    words: Sequence[str],
    number: int | None = None,
    certify: bool = False,
    gap: float = 0,
    facts: Sequence[str] = (),
) -> SubmitResult:
    """Queue a job for a procedure's name and its K=V words. Raise Problem if it could not run."""
    procedure, *params = words
    ledger, declared = planner.ledger, planner.project.procedure(procedure)
    queue = Queue(ledger.home)
    require_launched(declared)
    _require_inputs(declared, planner.pipeline.own(declared, parse(params)))
    if certify:
        stated_facts(declared, facts)
    for word in params:  # The daemon would not know this caller's secrets.
        run_record.require_no_secret(declared, "params", word)
    ledger.require_newest_format()
    job = new_job(state_files.invocation_of_caller(declared, [procedure, *params]))
    job.number = number or (2 if certify else 1)
    job.certify, job.gap, job.facts = certify, gap if certify else 0.0, list(facts)
    job = queue.add(job, {name: os.environ[name] for name in job.invocation.passed})
    said = f"job {job.id} is queued; `{ledger.command('queue')}` shows how it goes"
    return SubmitResult(job.id, lines=[said, *no_daemon_lines(ledger)])


def _require_inputs(procedure: Procedure, given: dict[str, list[str]]) -> None:
    """Raise Problem if an input is missing. Hashing them could take as long as the job."""
    values = bind(procedure, given)
    for text in filter(None, [*(s.path for s in procedure.inputs if not s.empty), procedure.stdin]):
        param = whole_placeholder(text)
        base = Path.cwd() if param and param[1] in given else procedure.root
        for name in fill_each(text, {**values, "root": "."}):
            if not (name.startswith("@") if param else files.has_wildcard(text)):
                try:
                    files.look(base / name, name)
                except files.BadFile as error:
                    raise procedure.problem("inputs", f"input {error}") from error
