"""Sends runs out as a job array, waits for it, and commits what it made.

MEND_ sbatch, squeue and scancel.
"""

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
from ledgerd.actions.session import Session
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


class Job(NamedTuple):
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


def check_options(options: Sequence[str]) -> None:
    if taken := next(filter(_OURS.match, options), None):
        raise Problem(f"sbatch option {taken}: ledgerd makes and follows the array itself")


def script_for(line: str, folder: Path) -> str:
    """It execs, so that Slurm's signals reach ledgerd, and it lives to record the run as void."""
    # Slurm drops a backslash from the path of a log, so then the task opens its own.
    log = f' > {shlex.quote(str(folder))}/"$SLURM_ARRAY_TASK_ID.log" 2>&1'
    return "#!/bin/sh\nexec " + line + (log if "\\" in str(folder) else "") + "\n"


def submit(script: Path, name: str, array: str, options: Sequence[str]) -> Job:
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
    return Job(found[1], found[2] or "")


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
    check_options(options)
    require_reference(plan, session.kept)
    session.writer.require_role("run")
    session.require_recordable(plan)
    order = slurm_task.Order(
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
        named_config=str(session.paths.config.absolute()) if session.paths.config else None,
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
    results = _gather(session, order, slurm_task.told_in(folder))
    for result in results:
        session.progress.recorded(result.id, result.run)
    if len(results) < number:
        _explain_missing(session, job, folder, number - len(results), bool(results))
    else:
        disk.remove_tree(folder)
    if unjudged := [result for result in results if why_unjudged(result.run)]:
        raise Unjudged(unjudged)
    return sorted(results, key=lambda result: ("complete", "void", "failed").index(result.run.end))


def _submit(folder: Path, order: slurm_task.Order, plan: Plan, options: Sequence[str]) -> Job:
    state_files.save(folder / "order.json", order)
    line = shlex.join([sys.executable, "-P", "-m", slurm_task.__name__, str(folder)])
    disk.write_atomically(folder / "task.sh", os.fsencode(script_for(line, folder)))
    one_at_a_time = "%1" if plan.procedure.workdir == "in-place" else ""
    name, array = f"ledgerd-{plan.procedure.name}", f"1-{order.tasks}{one_at_a_time}"
    try:
        return submit(folder / "task.sh", name, array, options)
    except Problem:
        disk.remove_tree(folder)
        raise


def _wait(ledger: LocalLedger, job: Job) -> None:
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
            ledger.progress.note(f"job {job.number}: {(last := news)}")
        with ledger.progress.working(f"job {job.number}: {news}"):
            time.sleep(min(0.3 + waited / 10, _LONGEST_PAUSE))


def _gather(
    ledger: LocalLedger, order: slurm_task.Order, told: list[slurm_task.Told]
) -> list[RunResult]:
    said, deadline = {one.id: one for one in told}, time.monotonic() + _ARRIVAL_SECONDS
    while True:
        ledger.writer.flush()
        every = ledger.writer.dossier(order.subject).runs
        made = {key: run for key, run in every.items() if run.extra.get("job") == order.nonce}
        if not (unseen := said.keys() - made.keys()):
            break
        if (held := unseen & ledger.writer.held.keys()) or time.monotonic() > deadline:
            name, flush = f"run {short(min(held or unseen))}", ledger.command("flush")
            raise Problem(f"{name} was made, but is not in the ledger. `{flush}` says why.")
        time.sleep(1)
    results = []
    for key, run in made.items():
        one = said.get(key, slurm_task.Told(id=key))
        stderr = (one.stderr_tail, one.stderr_size, one.failing_line, one.also_wrote)
        results.append(RunResult(run, True, why_ended(run) is Why.STOPPED, *stderr))
    return results


def _explain_missing(
    ledger: LocalLedger, job: Job, folder: Path, missing: int, go_on: bool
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
