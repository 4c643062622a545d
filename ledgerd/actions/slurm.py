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


class SlurmJob(NamedTuple):
    number: str
    cluster: str = ""

    @property
    def _where(self) -> list[str]:
        return [f"--clusters={self.cluster}"] if self.cluster else []

    def tasks(self) -> Counter[str]:
        """The tasks that have not ended, by state. Raises Problem if Slurm does not answer."""
        words = ["--noheader", "--array", f"--jobs={self.number}", "--format=%T %r", *self._where]
        done = _run("squeue", *words)
        if done.returncode and "Invalid job id" not in done.stderr:
            raise Problem(f"squeue failed: {clip(done.stderr.strip(), 300)}")
        found = re.findall(r"^([A-Z_]+) (.*)", done.stdout, re.MULTILINE)
        return Counter(s.lower() + (f" ({why})" if why != "None" else "") for s, why in found)

    def cancel(self) -> None:
        if (done := _run("scancel", *self._where, self.number)).returncode:
            cause = f"job {self.number} could not be cancelled: {clip(done.stderr.strip(), 300)}"
            raise Problem(f"{cause}. Its runs will wait in the spool.")


def _check_options(options: Sequence[str]) -> None:
    if taken := next(filter(_OURS.match, options), None):
        raise Problem(f"sbatch option {taken}: ledgerd makes and follows the array itself")


def _script_for(line: str, folder: Path) -> str:
    """It execs, so that Slurm's signals reach ledgerd, and it lives to record the run as void."""
    # Slurm drops a backslash from the path of a log, so then the task opens its own.
    log = f' > {shlex.quote(str(folder))}/"$SLURM_ARRAY_TASK_ID.log" 2>&1'
    return "#!/bin/sh\nexec " + line + (log if "\\" in str(folder) else "") + "\n"


def _sbatch(script: Path, name: str, array: str, options: Sequence[str]) -> SlurmJob:
    log = str(script.parent).replace("%", "%%") + "/%a.log"
    log = os.devnull if "\\" in log else log
    ours = [f"--job-name={name}", f"--output={log}", "--ntasks=1"]
    # A task that Slurm started again would be one more run than was asked for.
    fixed = ["--parsable", "--no-requeue", f"--array={array}"]
    done = _run("sbatch", *ours, *options, *fixed, str(script))
    if done.returncode or not (found := re.search(r"^(\d+)(?:;(.+))?$", done.stdout, re.MULTILINE)):
        said = clip("; ".join((done.stderr or done.stdout).splitlines()), 600)
        hint = _array_limit() if "job array specification" in said else ""
        raise Problem(f"sbatch did not take the job, so nothing was run: {said}{hint}")
    return SlurmJob(found[1], found[2] or "")


def _array_limit() -> str:
    said = _run("scontrol", "show", "config").stdout
    if not (found := re.search(r"^MaxArraySize\s*= (\d+)", said, re.MULTILINE)):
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


_LONGEST_PAUSE = 30.0
# NFS clients may show another node's new file this late.
_ARRIVAL_SECONDS = 70


class Array(NamedTuple):
    """What is asked of a job array."""

    words: Sequence[str]
    """The procedure's name and its K=V words."""
    options: Sequence[str]
    """For sbatch."""
    tasks: int
    gap: float
    first_ended: str | None


def submit_runs(ledger: LocalLedger, plan: Plan, array: Array) -> list[RunResult]:
    """Make runs as a job array, and return the complete ones, then the void, then the failed.

    A task may make none. Raises Problem if none does, and Unjudged if a run cannot be judged.
    """
    require_launched(plan.procedure)
    _check_options(array.options)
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
        tasks=array.tasks,
        is_traced=plan.variant is TRACED,
        gap=array.gap,
        rev=commit_folder.commit.id if commit_folder else None,
        named_config=str(config.absolute()) if config else None,
        first_ended=array.first_ended,
        scratch=str(disk.scratch_root()) if plan.procedure.workdir == "fixed" else None,
    )
    folder = ledger.home.path / "slurm" / order.nonce[:12]
    job = _submit(folder, order, plan, array.options)
    try:
        ledger.progress.note(f"{count(array.tasks, 'run')} went out as Slurm job {job.number}")
        _wait(ledger, job)
    except KeyboardInterrupt:
        job.cancel()
        ledger.progress.note(f"cancelled job {job.number}; its unfinished runs are void")
        raise
    ledger.home.spool.recover_job(order.nonce, ledger.rescue)
    results = _gather(ledger, order, slurm_task.reports_in(folder))
    for result in results:
        ledger.progress.recorded(result.id, result.run)
    if len(results) < array.tasks:
        _explain_missing(ledger, job, folder, array.tasks - len(results), bool(results))
    else:
        disk.remove_tree(folder)
    unjudged = [result for result in results if why_unjudged(result.run)]
    if unjudged:
        raise Unjudged(unjudged)
    return sorted(results, key=lambda result: ("complete", "void", "failed").index(result.run.end))


def _submit(folder: Path, order: TaskOrder, plan: Plan, options: Sequence[str]) -> SlurmJob:
    state_files.save(folder / "order.json", order)
    line = shlex.join([sys.executable, "-P", "-m", slurm_task.__name__, str(folder)])
    disk.write_atomically(folder / "task.sh", os.fsencode(_script_for(line, folder)))
    one_at_a_time = "%1" if plan.procedure.workdir == "in-place" else ""
    name, array = f"ledgerd-{plan.procedure.name}", f"1-{order.tasks}{one_at_a_time}"
    try:
        return _sbatch(folder / "task.sh", name, array, options)
    except Problem:
        disk.remove_tree(folder)
        raise


def _wait(ledger: LocalLedger, job: SlurmJob) -> None:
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
            ledger.progress.note(f"job {job.number}: {news}")
            last = news
        with ledger.progress.working(f"job {job.number}: {news}"):
            time.sleep(min(0.3 + waited / 10, _LONGEST_PAUSE))


def _gather(ledger: LocalLedger, order: TaskOrder, told: list[TaskReport]) -> list[RunResult]:
    said, deadline = {one.id: one for one in told}, time.monotonic() + _ARRIVAL_SECONDS
    while True:
        ledger.writer.flush()
        every = ledger.writer.dossier(order.subject).runs
        made = {key: run for key, run in every.items() if run.extra.get("job") == order.nonce}
        if not (unseen := said.keys() - made.keys()):
            break
        held = unseen & ledger.writer.held.keys()
        if held or time.monotonic() > deadline:
            name, flush = f"run {short(min(held or unseen))}", ledger.command("flush")
            raise Problem(f"{name} was made, but is not in the ledger. `{flush}` says why.")
        time.sleep(1)
    results = []
    for key, run in made.items():
        one = said.get(key, TaskReport(id=key))
        stderr = (one.stderr_tail, one.stderr_size, one.failing_line, one.also_wrote)
        results.append(RunResult(run, True, why_ended(run) is Why.STOPPED, *stderr))
    return results


def _explain_missing(
    ledger: LocalLedger, job: SlurmJob, folder: Path, missing: int, go_on: bool
) -> None:
    causes = []
    for log in sorted(folder.glob("*.log")):
        with suppress(OSError, IndexError):
            if not (line := log.read_text(errors="replace").splitlines()[-1]).startswith("run "):
                causes.append(clip(line.removeprefix("ledgerd: "), 300))
    cause = next(iter(causes), "it was cancelled, or its node cannot reach this folder")
    message = f"{count(missing, 'task')} of job {job.number} made no run: {cause}. See {folder}."
    if not go_on:
        raise Problem(message)
    ledger.progress.note(message)
