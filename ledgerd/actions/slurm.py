"""Sends runs out as a Slurm job array, waits for it, and commits what it made."""

import os
import re
import shlex
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, CompletedProcess
from typing import NamedTuple

from ledgerd.actions import slurm_task
from ledgerd.actions.slurm_task import TaskOrder, TaskReport
from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, count, short
from ledgerd.host import stamps, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.records.messages import Why, why_ended
from ledgerd.runner import environment
from ledgerd.runner.execute import RunResult, Unjudged, require_launched
from ledgerd.runner.plan import TRACED, Plan
from ledgerd.runner.run_record import require_reference, why_unjudged
from ledgerd.system import disk

# Each would change which tasks there are, or what they run.
_OURS = re.compile(
    r"--(ar|arr|arra|array|wr|wra|wrap|req\w*|tes[\w-]*|wait|qu\w*)(=|$)|-[HIkOsv]*[aWQ]"
)


_LONGEST_PAUSE = 30.0
# NFS clients may show another node's new file this late.
_ARRIVAL_SECONDS = 70


class JobArray(NamedTuple):
    """What is asked of a job array."""

    words: Sequence[str]
    """The procedure's name and its K=V words."""
    options: Sequence[str]
    """For sbatch."""
    tasks: int
    gap: float
    first_ended: str | None


class SlurmJob(NamedTuple):
    number: str
    where: list[str]
    """The option that names its cluster, if sbatch did."""

    def tasks(self) -> Counter[str]:
        """Count the tasks that have not ended, by state. Raise Problem if Slurm does not answer."""
        words = ["--noheader", "--array", f"--jobs={self.number}", "--format=%T %r", *self.where]
        done = _run("squeue", *words)
        if done.returncode and "Invalid job id" not in done.stderr:
            raise Problem(f"squeue failed: {clip(done.stderr.strip(), 300)}")
        found = re.findall(r"^([A-Z_]+) (.*)", done.stdout, re.MULTILINE)
        return Counter(s.lower() + (f" ({why})" if why != "None" else "") for s, why in found)

    def cancel(self) -> None:
        done = _run("scancel", *self.where, self.number)
        if done.returncode:
            cause = f"job {self.number} could not be cancelled: {clip(done.stderr.strip(), 300)}"
            raise Problem(f"{cause}. Its runs will wait in the spool.")


def submit_runs(ledger: LocalLedger, plan: Plan, array: JobArray) -> list[RunResult]:
    """Make runs as a job array, and return the complete ones, then the void, then the failed.

    A task may make none. Raise Problem if none does, and Unjudged if a run cannot be judged.
    """
    return submit_together(ledger, [(plan, array)])[0]


def submit_together(
    ledger: LocalLedger, arrays: Sequence[tuple[Plan, JobArray]]
) -> list[list[RunResult]]:
    """Do as `submit_runs` does for several plans, whose jobs run side by side."""
    jobs: list[_Submitted] = []
    try:
        for plan, array in arrays:
            jobs.append(_submit(ledger, plan, array))
            tasks, number = count(array.tasks, "run"), jobs[-1].job.number
            ledger.progress.note(f"{tasks} went out as Slurm job {number}")
        for one in jobs:
            _wait(ledger, one.job)
    except (KeyboardInterrupt, Problem):
        for one in jobs:
            one.job.cancel()
            ledger.progress.note(f"cancelled job {one.job.number}; its unfinished runs are void")
        raise
    return [_results(ledger, *one) for one in jobs]


class _Submitted(NamedTuple):
    job: SlurmJob
    order: TaskOrder
    folder: Path


def _submit(ledger: LocalLedger, plan: Plan, array: JobArray) -> _Submitted:
    require_launched(plan.procedure)
    taken = next(filter(_OURS.match, array.options), None)
    if taken:
        raise Problem(f"sbatch option {taken}: ledgerd makes and follows the array itself")
    require_reference(plan, ledger.kept)
    commit_folder, config = plan.procedure.origin.commit_folder, ledger.paths.config
    order = TaskOrder(
        ledger=str(ledger.home.path),
        invocation=state_files.invocation_of_caller(plan.procedure, array.words),
        signer=ledger.writer.name,
        nonce=stamps.new_nonce(),
        subject=plan.subject_id,
        masks=plan.masks_id,
        mask_set=plan.mask_set,
        modes=plan.modes,
        stretch=plan.stretch,
        tasks=array.tasks,
        is_traced=plan.variant is TRACED,
        gap=array.gap,
        rev=commit_folder.commit.id if commit_folder else None,
        named_config=str(config.absolute()) if config else None,
        first_ended=array.first_ended,
        scratch=str(disk.scratch_root()) if plan.procedure.workdir == "fixed" else None,
    )
    folder = ledger.home.path / "slurm" / order.nonce[:12]
    state_files.save(folder / "order.json", order)
    try:
        job = _sbatch(folder, plan, array)
    except Problem:
        disk.remove_tree(folder)
        raise
    return _Submitted(job, order, folder)


def _results(ledger: LocalLedger, job: SlurmJob, order: TaskOrder, folder: Path) -> list[RunResult]:
    ledger.home.spool.recover_job(order.nonce, ledger.rescue)
    results = _gather(ledger, order, slurm_task.reports_in(folder))
    for result in results:
        ledger.progress.recorded(result.id, result.run)
    if len(results) < order.tasks:
        missing = f"{count(order.tasks - len(results), 'task')} of job {job.number}"
        message = f"{missing} made no run: {_why_no_run(folder)}. See {folder}."
        if not results:
            raise Problem(message)
        ledger.progress.note(message)
    else:
        disk.remove_tree(folder)
    unjudged = [result for result in results if why_unjudged(result.run)]
    if unjudged:
        raise Unjudged(unjudged)
    return sorted(results, key=lambda result: ("complete", "void", "failed").index(result.run.end))


def _sbatch(folder: Path, plan: Plan, array: JobArray) -> SlurmJob:
    """Write the tasks' script, and submit it. Raise Problem if sbatch does not take it."""
    # It execs, so that Slurm's signals reach ledgerd, and it lives to record the run as void.
    line = shlex.join(["exec", sys.executable, "-P", "-m", slurm_task.__name__, str(folder)])
    script, log = folder / "task.sh", str(folder).replace("%", "%%") + "/%a.log"
    if "\\" in log:  # Slurm drops a backslash from the path of a log, so the task opens its own.
        line += f' > {shlex.quote(str(folder))}/"$SLURM_ARRAY_TASK_ID.log" 2>&1'
        log = os.devnull
    disk.write_atomically(script, os.fsencode(f"#!/bin/sh\n{line}\n"))
    ours = [f"--job-name=ledgerd-{plan.procedure.name}", f"--output={log}", "--ntasks=1"]
    one_at_a_time = "%1" if plan.procedure.workdir == "in-place" else ""
    # A task that Slurm started again would be one more run than was asked for.
    fixed = ["--parsable", "--no-requeue", f"--array=1-{array.tasks}{one_at_a_time}"]
    done = _run("sbatch", *ours, *array.options, *fixed, str(script))
    found = re.search(r"^(\d+)(?:;(.+))?$", done.stdout, re.MULTILINE)
    if done.returncode or not found:
        said = clip("; ".join((done.stderr or done.stdout).splitlines()), 600)
        hint = _array_limit() if "job array specification" in said else ""
        raise Problem(f"sbatch did not take the job, so nothing was run: {said}{hint}")
    return SlurmJob(found[1], [f"--clusters={found[2]}"] if found[2] else [])


def _array_limit() -> str:
    said = _run("scontrol", "show", "config").stdout
    found = re.search(r"^MaxArraySize\s*= (\d+)", said, re.MULTILINE)
    if not found:
        return ""
    most = max(0, int(found[1]) - 1)
    return (
        f". This cluster's MaxArraySize allows {most} runs in a job: give -n {most}, and then "
        "raise -n by as many each time, since earlier runs count"
    )


def _run(*words: str) -> CompletedProcess[str]:
    env = environment.for_slurm_commands()
    try:
        return subprocess.run(words, env=env, stdin=DEVNULL, capture_output=True, errors="replace")
    except FileNotFoundError as error:
        raise Problem(f"there is no `{words[0]}` on PATH. --slurm needs a login node.") from error


def _wait(ledger: LocalLedger, job: SlurmJob) -> None:
    began, last = time.monotonic(), None
    while True:
        try:
            tasks = job.tasks()
            if not tasks:
                return
            news = ", ".join(f"{number} {state}" for state, number in sorted(tasks.items()))
        except Problem as error:  # A controller may restart while its jobs go on.
            news = str(error)
        waited = time.monotonic() - began
        if news != last and waited > 10:
            ledger.progress.note(f"job {job.number}: {news}")
            last = news
        with ledger.progress.working(f"job {job.number}: {news}"):
            time.sleep(min(0.3 + waited / 10, _LONGEST_PAUSE))


def _gather(ledger: LocalLedger, order: TaskOrder, told: list[TaskReport]) -> list[RunResult]:
    """Commit the job's runs, and return them. Raise Problem if one that was made stays out."""
    said, deadline = {one.id: one for one in told}, time.monotonic() + _ARRIVAL_SECONDS
    while True:
        ledger.writer.flush()
        every = ledger.writer.dossier(order.subject).runs
        made = {key: run for key, run in every.items() if run.extra.get("job") == order.nonce}
        unseen = said.keys() - made.keys()
        if not unseen:
            break
        held = unseen & ledger.writer.held.keys()
        if held or time.monotonic() > deadline:
            name, flush = f"run {short(min(held or unseen))}", ledger.command("flush")
            raise Problem(f"{name} was made, but is not in the ledger. `{flush}` says why.")
        time.sleep(1)
    results = []
    for key, run in made.items():
        one = said.get(key, TaskReport(id=key))
        extras = {name: getattr(one, name) for name in slurm_task.REPORTED}
        results.append(RunResult(run, True, why_ended(run) is Why.STOPPED, **extras))
    return results


def _why_no_run(folder: Path) -> str:
    for log in sorted(folder.glob("*.log")):
        with suppress(OSError, IndexError):
            line = log.read_text(errors="replace").splitlines()[-1]
            if not line.startswith("run "):
                return clip(line.removeprefix("ledgerd: "), 300)
    return "it was cancelled, or its node cannot reach this folder"
