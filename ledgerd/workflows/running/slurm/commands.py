"""sbatch, squeue and scancel."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, CompletedProcess, run
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip
from ledgerd.runner import environment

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
        return run(words, env=env, stdin=DEVNULL, capture_output=True, errors="replace")
    except FileNotFoundError as error:
        raise Problem(f"there is no `{words[0]}` on PATH. --slurm needs a login node.") from error
