"""Whether this host can run a recorded procedure without contesting its row for nothing."""

import os
from collections.abc import Iterator
from contextlib import suppress

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.outputs import decode_commands
from ledgerd.project import placeholders
from ledgerd.records.model import Run, as_list
from ledgerd.records.text import bounded
from ledgerd.runner.launch.conditions import hash_program
from ledgerd.runner.plan import environment, subject_changes
from ledgerd.runner.plan.plan import Plan, package_versions
from ledgerd.runner.plan.recorded import tools_of
from ledgerd.system import scratch
from ledgerd.system.files import BadFile


def differences(plan: Plan, run: Run) -> Iterator[tuple[bool, str]]:
    """How this host differs from the run's, and whether that may well contest it for nothing."""
    procedure, command = plan.procedure, plan.procedure.run
    for word in as_list(command):
        for name in placeholders.named_at_root(word):
            if not os.path.lexists(procedure.root / name):
                yield True, f"the command names {procedure.root / name}, which is not there"
    for name in str(run.conditions.get("passed", "")).split():
        if name in procedure.pass_env and name not in os.environ:
            yield True, f"{name} was set for the recorded run, and is not set here"
    for name in sorted(procedure.withheld & {*procedure.pass_env} & os.environ.keys()):
        yield True, f"the record asks for your {name}, which your ledgerd.toml does not pass to it"
    if (there := run.conditions.get("scratch")) and there != bounded(str(scratch.root()), 500):
        yield True, f"its folder is fixed, and was elsewhere: set LEDGERD_SCRATCH={there}"
    env = environment.environment(procedure, plan.values, procedure.root)
    for tool in procedure.tools:
        here = hash_program(placeholders.fill(tool, plan.values), procedure.root, env)
        if here and here != tools_of(run).get(tool):
            yield False, f"{tool} is another build here than in the recorded run"


def require_programs(plan: Plan) -> None:
    """A run that fails only for want of a program would contest a good row."""
    procedure = plan.procedure
    env = environment.environment(procedure, plan.values, procedure.root)
    tools = [placeholders.fill(tool, plan.values) for tool in procedure.tools]
    if absent := [tool for tool in tools if not hash_program(tool, procedure.root, env)]:
        raise Problem(f"this host has not got {listed(absent)}, which the procedure uses")
    for name, command in procedure.commands.items():
        with suppress(BadFile):
            if decode_commands.pin(command.run, procedure.root) == command:
                continue
        raise Problem(
            f"output {name!r} is decoded by {listed(list(command.files))}, "
            f"and {procedure.root} has not got those same files. Copy them there."
        )


def require_same_versions(plan: Plan) -> None:
    for cause in other_versions(plan):
        raise Problem(f"{cause}. That would be another subject: install that version.")


def other_versions(plan: Plan) -> Iterator[str]:
    """This runs the record's `versions` commands."""
    here = environment.versions(plan.procedure, plan.values)
    for name, recorded in ((name, plan.subject.versions[name]) for name in here):
        if here.get(name) != recorded:
            how = subject_changes.of_text(recorded, here.get(name, ""))
            yield f"`{name}` prints otherwise here than in the record: {how}"
    installed = package_versions(plan.procedure, plan.values)
    for name, recorded in plan.subject.packages.items():
        if installed[name] != recorded:
            yield f"{name} is {installed[name]} here, and {recorded} in the record"
