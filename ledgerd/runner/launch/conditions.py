"""What is noted about a run without defining it."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ledgerd.base import __version__, credentials
from ledgerd.outputs import manifest
from ledgerd.project import placeholders
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import Conditions
from ledgerd.records.text import bounded, one_line
from ledgerd.runner.launch import slurm_job
from ledgerd.runner.plan import secrecy
from ledgerd.system import files, machine


def conditions(
    procedure: Procedure, values: placeholders.Values, env: Mapping[str, str], executable: str
) -> Conditions:
    tools = {}
    for tool in procedure.tools:
        name = placeholders.fill(tool, values)
        if not (digest := hash_program(name, procedure.root, env)):
            raise procedure.problem("tools", f"{name!r} is not a file that can be read")
        tools[bounded(tool, 200)] = digest
    noted = {name: env.get(name, os.environ.get(name, "")) for name in procedure.note_env}
    for name, value in noted.items():
        if value and (name in credentials.NAMES or secrecy.name_in(procedure, f"{name}={value}")):
            noted[name] = "set"
    found: Conditions = {
        **{key: one_line(value, 300) for key, value in machine.describe().items()},
        **slurm_job.conditions(),
        "ledgerd": __version__,
        "executable": executable,
        "tools": tools,
        "passed": bounded(" ".join(n for n in procedure.pass_env if n in os.environ), 2000),
        "env": {bounded(name, 200): bounded(value, 200) for name, value in noted.items()},
    }
    return {key: value for key, value in found.items() if value}


def hash_program(name: str, folder: Path, env: Mapping[str, str]) -> str:
    """Empty if there is no such program."""
    on_path = None if "/" in name else shutil.which(name, path=env.get("PATH"))
    try:
        found = files.look(folder / (on_path or name), name)
        return "" if found.is_folder else manifest.member_for(found, name).sha256
    except files.BadFile:
        return ""
