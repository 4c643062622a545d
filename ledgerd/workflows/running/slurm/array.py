"""Sends runs out as a job array, waits for it, and commits what it made."""

import os
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, count, short
from ledgerd.host import stamps, state_files
from ledgerd.records.messages import Why, why_ended
from ledgerd.runner.execute import RunResult, Unjudged, require_launched
from ledgerd.runner.plan import TRACED, Plan
from ledgerd.runner.run_record import require_reference, why_unjudged
from ledgerd.system import disk
from ledgerd.workflows.running.slurm import commands, task
from ledgerd.workflows.running.slurm.commands import Job
from ledgerd.workflows.session import Session

_LONGEST_PAUSE = 30.0
# NFS clients may show another node's new file this late.
_ARRIVAL_SECONDS = 70


def runs(
    session: Session,
    plan: Plan,
    words: Sequence[str],
    number: int,
    options: Sequence[str],
    gap: float = 0,
    first_ended: str | None = None,
) -> list[RunResult]:
    """Complete runs come first, then void ones, then failed ones. A task may make none."""
    require_launched(plan.procedure)
    commands.check_options(options)
    require_reference(plan, session.kept)
    session.writer.require_role("run")
    session.require_recordable(plan)
    order = task.Order(
        ledger=str(session.home.path),
        invocation=state_files.invocation_of_caller(plan.procedure, words),
        signer=session.writer.name,
        nonce=stamps.new_nonce(),
        subject=plan.subject_id,
        masks=plan.masks_id,
        mask_set=plan.mask_set,
        modes=plan.modes,
        tasks=number,
        is_traced=plan.variant is TRACED,
        gap=gap,
        rev=session.export.commit.id if session.export else None,
        named_config=str(session.config.absolute()) if session.config else None,
        first_ended=first_ended,
        scratch=str(disk.scratch_root()) if plan.procedure.workdir == "fixed" else None,
    )
    folder = session.home.path / "slurm" / order.nonce[:12]
    job = _submit(folder, order, plan, options)
    try:
        session.progress.note(f"{count(number, 'run')} went out as Slurm job {job.number}")
        _wait(session, job)
    except KeyboardInterrupt:
        job.cancel()
        session.progress.note(f"cancelled job {job.number}; its unfinished runs are void")
        raise
    session.home.spool.recover_job(order.nonce, session.rescue)
    results = _gather(session, order, task.told_in(folder))
    for result in results:
        session.progress.recorded(result.id, result.run)
    if len(results) < number:
        _explain_missing(session, job, folder, number - len(results), bool(results))
    else:
        disk.remove_tree(folder)
    if unjudged := [result for result in results if why_unjudged(result.run)]:
        raise Unjudged(unjudged)
    return sorted(results, key=lambda result: ("complete", "void", "failed").index(result.run.end))


def _submit(folder: Path, order: task.Order, plan: Plan, options: Sequence[str]) -> Job:
    state_files.save(folder / "order.json", order)
    line = shlex.join([sys.executable, "-P", "-m", task.__name__, str(folder)])
    disk.write_atomically(folder / "task.sh", os.fsencode(commands.script_for(line, folder)))
    one_at_a_time = "%1" if plan.procedure.workdir == "in-place" else ""
    name, array = f"ledgerd-{plan.procedure.name}", f"1-{order.tasks}{one_at_a_time}"
    try:
        return commands.submit(folder / "task.sh", name, array, options)
    except Problem:
        disk.remove_tree(folder)
        raise


def _wait(session: Session, job: Job) -> None:
    began, last = time.monotonic(), None
    while True:
        try:
            if not (tasks := job.tasks()):
                return
            news = ", ".join(f"{number} {state}" for state, number in sorted(tasks.items()))
        except Problem as error:  # A controller may restart while its jobs go on.
            news = str(error)
        waited = time.monotonic() - began
        if news != last and waited > 10:
            session.progress.note(f"job {job.number}: {(last := news)}")
        with session.progress.working(f"job {job.number}: {news}"):
            time.sleep(min(0.3 + waited / 10, _LONGEST_PAUSE))


def _gather(session: Session, order: task.Order, told: list[task.Told]) -> list[RunResult]:
    said, deadline = {one.id: one for one in told}, time.monotonic() + _ARRIVAL_SECONDS
    while True:
        session.writer.flush()
        every = session.writer.dossier(order.subject).runs
        made = {key: run for key, run in every.items() if run.extra.get("job") == order.nonce}
        if not (unseen := said.keys() - made.keys()):
            break
        if (held := unseen & session.writer.held.keys()) or time.monotonic() > deadline:
            name, flush = f"run {short(min(held or unseen))}", session.command("flush")
            raise Problem(f"{name} was made, but is not in the ledger. `{flush}` says why.")
        time.sleep(1)
    results = []
    for key, run in made.items():
        one = said.get(key, task.Told(id=key))
        stderr = (one.stderr_tail, one.stderr_size, one.failing_line, one.also_wrote)
        results.append(RunResult(run, True, why_ended(run) is Why.STOPPED, *stderr))
    return results


def _explain_missing(session: Session, job: Job, folder: Path, missing: int, go_on: bool) -> None:
    causes = []
    for log in sorted(folder.glob("*.log")):
        with suppress(OSError, IndexError):
            if not (line := log.read_text(errors="replace").splitlines()[-1]).startswith("run "):
                causes.append(clip(line.removeprefix("ledgerd: "), 300))
    cause = next(iter(causes), "it was cancelled, or its node cannot reach this folder")
    message = f"{count(missing, 'task')} of job {job.number} made no run: {cause}. See {folder}."
    if not go_on:
        raise Problem(message)
    session.progress.note(message)
