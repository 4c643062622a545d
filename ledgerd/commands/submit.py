""" """

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ledgerd.actions.session import Session
from ledgerd.commands import options
from ledgerd.commands.queue import no_daemon_lines
from ledgerd.host import state_files
from ledgerd.host.queue import Job, Queue, new_job
from ledgerd.project import params
from ledgerd.project.procedure import Procedure
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.runner import run_record
from ledgerd.runner.execute import DEFAULT_GAP, require_launched
from ledgerd.runner.run_record import stated_facts
from ledgerd.system import files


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


def submit(
    session: Session, words: list[str], number: int, certify: bool, gap: float, facts: Sequence[str]
) -> Job:
    procedure, queue = session.procedure(words[0]), Queue(session.home)
    require_launched(procedure)
    _look_over(procedure, session.pipeline.own(procedure, params.parse(words[1:])))
    if certify:
        stated_facts(procedure, facts)
    # The daemon would not know this caller's secrets.
    for word in words[1:]:
        run_record.require_no_secret(procedure, "params", word)
    session.require_newest_format()
    job = new_job(state_files.invocation_of_caller(procedure, words))
    job.number, job.certify, job.gap, job.facts = number, certify, gap * certify, list(facts)
    return queue.add(job, {name: os.environ[name] for name in job.invocation.passed})


def _look_over(procedure: Procedure, given: dict[str, list[str]]) -> None:
    """Catch a slip now, without hashing anything: that could take as long as the job."""
    values = params.bind(procedure, given)
    for text in filter(None, [*(spec.path for spec in procedure.inputs), procedure.stdin]):
        param = params.whole_placeholder(text)
        base = Path.cwd() if param and param[1] in given else procedure.root
        for name in params.fill_each(text, {**values, "root": "."}):
            if not (name.startswith("@") if param else files.has_wildcard(text)):
                try:
                    files.look(base / name, name)
                except files.BadFile as error:
                    raise procedure.problem("inputs", f"input {error}") from error
