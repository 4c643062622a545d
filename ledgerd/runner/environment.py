"""What surrounds a command: its variables, the versions of its tools, and any Slurm job."""

import json
import os
import re
import subprocess
from pathlib import Path

from ledgerd.base.text import clip
from ledgerd.project import known_tools, params
from ledgerd.project.params import UnsafeValue, Values
from ledgerd.project.procedure import Procedure, Value
from ledgerd.records.ids import bounded
from ledgerd.records.messages import one_line
from ledgerd.records.model import as_list
from ledgerd.runner import own_tmp
from ledgerd.system import disk, files, programs
from ledgerd.system.process_control import started

_VERSION_SECONDS = 120

DEFAULTS = {"LANG": "C.UTF-8", "TZ": "UTC"}

_ASK_SECONDS = 20
_SLURM_DEFAULTS = re.compile(
    "(SQUEUE|SCANCEL)_.*|SBATCH_(WAIT|ARRAY_INX|REQUEUE|TEST_ONLY|OUTPUT|ERROR|JOB_NAME)"
)
_ENDING = ("COMPLETING", "CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "DEADLINE", "REQUEUED")


def for_run(procedure: Procedure, values: Values, home: Path) -> dict[str, str]:
    """Return the variables that a run gets. `home` is in its scratch folder."""
    # A sandbox has a /tmp of its own.
    temporary = () if procedure.sandbox else programs.TEMPORARY_VARIABLES
    own = dict.fromkeys(temporary, own_tmp.path_in(home.parent))
    if procedure.origin.is_typed:
        withheld = {"PWD", *procedure.origin.withheld}
        if procedure.borrows_everything:
            own, withheld = own | {"HOME": str(home)}, withheld | {"XDG_CACHE_HOME"}
        return {name: value for name, value in os.environ.items() if name not in withheld} | own
    values = {params.RUN_FOLDER: str(procedure.root), params.RUN_HOME: str(Path.home()), **values}
    return {
        **programs.base_variables(),
        **programs.home_variables(home),
        **own,
        **DEFAULTS,
        **_quieting(procedure),
        **{name: os.environ[name] for name in procedure.pass_env if name in os.environ},
        **{name: params.fill(text, values) for name, text in procedure.env.items()},
    }


def as_the_caller_has_it(procedure: Procedure, clean: dict[str, str]) -> dict[str, str]:
    """Return the caller's variables, with a clean run's TMPDIR and what the procedure sets."""
    return os.environ | {n: clean[n] for n in (*programs.TEMPORARY_VARIABLES, *procedure.env)}


def _quieting(procedure: Procedure) -> dict[str, str]:
    """Keep npm from asking the network for its own updates, as it does in every new home."""
    named = {os.path.basename(word) for word in params.loose_words(procedure.run)}
    may_run_npm = named & {"npm", "npx"} or os.path.exists(procedure.root / "package.json")
    return {"npm_config_update_notifier": "false"} if may_run_npm else {}


def command_line(procedure: Procedure, key: str, command: Value, values: Values) -> list[str]:
    """Return the words of a command. Raise Problem, naming `key`, if it cannot be run."""
    try:
        words = params.command_line(command, values)
    except UnsafeValue as error:
        raise procedure.problem(key, str(error)) from error
    files.require_utf8(words)
    if not words:
        raise procedure.problem(key, "is empty once its parameters are filled in")
    if command and programs.lacks_shell(words):
        plain = json.dumps(params.loose_words(command))
        cure = f"Put Git's usr/bin folder on PATH, or write a list, as in {key} = {plain}"
        raise procedure.problem(key, f"a string needs `sh`, and PATH has none. {cure}")
    given = (one for name in values.keys() - params.OWN_NAMES for one in as_list(values[name]))
    if value := programs.parsed_again(words, given, procedure.root):
        cure = 'Pass it through env instead, as in env = { VALUE = "{name}" }'
        raise procedure.problem(key, f"cmd.exe would read the value {value!r} as code. {cure}")
    return words


def printed_versions(procedure: Procedure, values: Values) -> dict[str, str]:
    """Run the `versions` commands, and return what each printed. Raise Problem if one fails."""
    printed = {}
    for command in procedure.versions:
        name = " ".join(as_list(command))
        try:
            status, text = _ask_version(procedure, command, values)
        except OSError as error:
            raise procedure.problem("versions", f"`{name}` could not run: {error}") from error
        if status is None:
            raise procedure.problem("versions", f"`{name}` timed out after {_VERSION_SECONDS} s")
        if status or not text:
            said = f"printed {clip(text, 200)!r}" if text else "printed nothing"
            raise procedure.problem("versions", f"`{name}` exited {status} and {said}")
        printed[bounded(name)] = bounded(text)
    return printed


def _ask_version(procedure: Procedure, command: Value, values: Values) -> tuple[int | None, str]:
    words = command_line(procedure, "versions", command, values)
    with disk.scratch_folder() as top, (top / "printed").open("a+b") as log:
        (top / "tmp").mkdir()
        programs.make_home(top / "home")
        # The run's own environment: a version manager may pick another tool in the caller's.
        env = for_run(procedure, values, top / "home")
        how = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with started(words, top, (), cwd=procedure.root, env=env, **how) as tree:
            status = tree.wait(_VERSION_SECONDS)
        log.seek(0)
        return status, os.fsdecode(log.read()).strip()


def withheld_variables(procedure: Procedure) -> list[str]:
    """Return the caller's variables that could change a result, and that a run does not get."""
    given = {*procedure.env, *procedure.pass_env, *DEFAULTS}
    return [name for name in sorted(os.environ) if is_influential(name) and name not in given]


def is_influential(name: str) -> bool:
    return known_tools.is_variable("steering", name)


def slurm_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def slurm_conditions() -> dict[str, str]:
    number = slurm_job()
    if not number:
        return {}
    array, task = (os.environ.get(f"SLURM_ARRAY_{name}_ID") for name in ("JOB", "TASK"))
    node = os.environ.get("SLURMD_NODENAME", "")
    found = {"node": node, "slurm_job": f"{array}_{task}" if array and task else number}
    return {key: one_line(value, 200) for key, value in found.items()}


def for_slurm_commands() -> dict[str, str]:
    """Return the variables but for a user's defaults, which could hide a job or wait for it."""
    return {name: text for name, text in os.environ.items() if not _SLURM_DEFAULTS.fullmatch(name)}


def is_slurm_job_ending() -> bool:
    """Ask Slurm. It signals processes one by one, so a command can die before ledgerd hears."""
    number, env = slurm_job(), for_slurm_commands()
    if not number:
        return False
    words = ["squeue", "--noheader", "--states=all", f"--jobs={number}", "--format=%A %T"]
    try:
        said = subprocess.run(words, env=env, capture_output=True, text=True, timeout=_ASK_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return False
    # An array's last task has the number of the whole array, which lists them all.
    states = dict(line.partition(" ")[::2] for line in said.stdout.splitlines())
    return states.get(number) in _ENDING
