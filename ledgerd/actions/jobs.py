"""`submit` and `queue`."""

import os
from collections.abc import Sequence
from pathlib import Path

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.host import state_files
from ledgerd.host.queue import Job, Queue, new_job
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.project.procedure import Procedure
from ledgerd.runner import run_record
from ledgerd.runner.execute import require_launched
from ledgerd.runner.run_record import stated_facts
from ledgerd.system import files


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


def cancel(ledger: LocalLedger, numbers: Sequence[int]) -> list[Job]:
    """A run in progress becomes void. Those that the job has made stay recorded."""
    queue = Queue(ledger.home)
    known = {job.id: job for job in queue.jobs()}
    for number in set(numbers) - known.keys():
        raise Problem(f"there is no job {number}. `{ledger.command('queue')}` lists them.")
    return [queue.end(number, "cancelled") or known[number] for number in numbers]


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
