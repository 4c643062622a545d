"""What `reproduce` and `cosign` show of a recorded run before they ask, and say afterwards."""

import os
import shlex
from collections.abc import Iterator

from ledgerd.actions.replay import Replay
from ledgerd.base.text import count
from ledgerd.project import params
from ledgerd.project.procedure import Value
from ledgerd.render.lines import Grid, Line, warning_lines, yellow
from ledgerd.render.runs import claim_of
from ledgerd.runner import environment
from ledgerd.runner.plan import Plan


def preview_lines(replay: Replay, is_recorded: bool = True) -> Iterator[Line]:
    """Yield all that would run, and never cut short: the part left out could be the harm."""
    plan, first = replay.plan, replay.recorded
    procedure = plan.procedure
    table = [["command", command_of(plan, procedure.run)]]
    table += [["versions", command_of(plan, command)] for command in procedure.versions]
    table += [["decode", shlex.join(one.run)] for one in procedure.judging.commands.values()]
    table += [["env", f"{k}={params.fill(v, plan.values)}"] for k, v in procedure.env.items()]
    for name in procedure.pass_env:
        table.append(["pass_env", f"{name} ({'your value' if name in os.environ else 'NOT SET'})"])
    for name, path in replay.rebuilt.found_at.items():
        place = replay.whence.get(name, path)
        table.append(["stdin" if name == plan.stdin else "input", f"{name}  from {place}"])
    in_place = procedure.workdir == "in-place"
    table.append(["folder", f"{procedure.root}, in place" if in_place else procedure.workdir])
    table += [["reads", path] for path in first.definition.reads]
    table += [["package", " ".join(pair)] for pair in first.definition.packages.items()]
    yield f"{claim_of(first)}, as {first.signer} recorded it:"
    # Not a Grid, whose cells end at some width.
    yield from (f"  {name:8}  {text}" for name, text in table)
    yield from warning_lines(replay.warnings)
    how = "in a sandbox" if first.definition.sandbox else "with no sandbox"
    risk = (
        " If it fails or differs under the same toolchain, it contests the row."
        if is_recorded
        else ""
    )
    yield f"It runs as you, {how}.{risk}"


def command_of(plan: Plan, command: Value) -> str:
    words = environment.command_line(plan.procedure, "run", command, plan.values)
    return words[-1] if isinstance(command, str) else shlex.join(words)


def not_run_lines(replay: Replay) -> Iterator[Line]:
    """Yield why nothing was run, and what to do about it."""
    procedure, first, missing = replay.plan.procedure, replay.recorded, replay.rebuilt.missing
    if not missing:
        yield nothing_run(replay.obstacles)
        return
    yield yellow(f"nothing was run: {count(len(missing), 'input')} not found here")
    table = [
        [i.name, i.type, count(i.size, "byte"), i.sha256, first.sources.get(i.name, "")]
        for i in missing
    ]
    yield Grid(table, ["input", "type", "size", "sha256", "its name there"], indent=2)
    how = ", or say where they are with --search PATH"
    if procedure.workdir == "in-place":
        how = " under these names, since it runs in place"
    yield f"next: get them from {first.signer} and put them in {procedure.root}{how}"


def nothing_run(obstacles: list[str]) -> Line:
    advice = "To run it without being asked, add --yes."
    if obstacles:
        advice = "Mend what the warnings name, or add --anyway (and --yes, not to be asked)."
    return yellow(f"nothing was run. {advice}")
