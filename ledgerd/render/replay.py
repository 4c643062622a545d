"""What `reproduce` shows before it asks, and its answer."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ledgerd.actions.replay import Reproduction
from ledgerd.base.text import count, short
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.project.procedure import Value
from ledgerd.queries.view import delivery
from ledgerd.records.ids import plain
from ledgerd.records.model import Row
from ledgerd.render import differences, hub, rows, runs
from ledgerd.render.differences import SplitJson
from ledgerd.render.lines import Grid, Line, green, red, warning_lines, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.rows import RowInfo
from ledgerd.render.runs import RunInfo
from ledgerd.runner import environment
from ledgerd.runner.plan import Plan


class ReproduceJson(Json):
    agrees: bool | None
    subject: str
    command: str
    warnings: list[str]
    missing: list[dict[str, Any]]
    inputs: dict[str, Path]
    runs: list[RunInfo]
    rows: list[RowInfo]
    groups: list[differences.GroupInfo]
    splits: list[SplitJson]


def preview_lines(done: Reproduction, is_recorded: bool = True) -> Iterator[Line]:
    """All that would run, and never cut short: the part left out could be the harm."""
    plan, first = done.rebuilt.plan, done.named.run
    procedure = plan.procedure
    table = [["command", _command(plan, procedure.run)]]
    table += [["versions", _command(plan, command)] for command in procedure.versions]
    table += [
        ["decode", shlex.join(command.run)] for command in procedure.judging.commands.values()
    ]
    table += [["env", f"{k}={params.fill(v, plan.values)}"] for k, v in procedure.env.items()]
    for name in procedure.pass_env:
        table.append(["pass_env", f"{name} ({'your value' if name in os.environ else 'NOT SET'})"])
    for name, path in done.rebuilt.found_at.items():
        place = done.whence.get(name, path)
        table.append(["stdin" if name == plan.stdin else "input", f"{name}  from {place}"])
    in_place = procedure.workdir == "in-place"
    table.append(["folder", f"{procedure.root}, in place" if in_place else procedure.workdir])
    table += [["reads", path] for path in first.definition.reads]
    table += [["package", " ".join(pair)] for pair in first.definition.packages.items()]
    yield f"{runs.claim_of(first)}, as {first.signer} recorded it:"
    # Not a Grid, whose cells end at some width.
    yield from (f"  {name:8}  {text}" for name, text in table)
    yield from warning_lines(text for _, text in done.differences)
    how = "in a sandbox" if first.definition.sandbox else "with no sandbox"
    yield (
        f"It runs as you, {how}."
        + " If it fails or differs here, it contests the row." * is_recorded
    )


def _command(plan: Plan, command: Value) -> str:
    words = environment.command_line(plan.procedure, "run", command, plan.values)
    return words[-1] if isinstance(command, str) else shlex.join(words)


def reproduction_reply(ledger: LocalLedger, done: Reproduction) -> Reply:
    is_in_doubt = isinstance(done.named.record, Row) and any(row.in_doubt for row in done.rows)
    code = {True: int(is_in_doubt), False: 1, None: 2}[done.agrees]
    return reply_of(code, reproduction_json(done), _lines(ledger, done))


def reproduction_json(done: Reproduction) -> ReproduceJson:
    plan = done.rebuilt.plan
    return ReproduceJson(
        agrees=done.agrees,
        subject=plan.subject_id,
        command=_command(plan, plan.procedure.run),
        warnings=[text for _, text in done.differences],
        missing=plain(done.rebuilt.missing),
        inputs=done.rebuilt.found_at,
        runs=runs.run_infos(done.runs),
        rows=rows.row_infos(done.rows),
        groups=differences.group_infos(done.groups),
        splits=[*map(SplitJson.of, done.splits)],
    )


def nothing_run(has_obstacles: bool) -> Line:
    advice = "To run it without being asked, add --yes."
    if has_obstacles:
        advice = "Mend what the warnings name, or add --anyway (and --yes, not to be asked)."
    return yellow(f"nothing was run. {advice}")


def _lines(ledger: LocalLedger, done: Reproduction) -> Iterator[Line]:
    plan, first = done.rebuilt.plan, done.named.run
    if missing := done.rebuilt.missing:
        yield yellow(f"nothing was run: {count(len(missing), 'input')} not found here")
        table = [
            [i.name, i.type, count(i.size, "byte"), i.sha256, first.sources.get(i.name, "")]
            for i in missing
        ]
        yield Grid(table, ["input", "type", "size", "sha256", "its name there"], indent=2)
        how = ", or say where they are with --search PATH"
        if plan.procedure.workdir == "in-place":
            how = " under these names, since it runs in place"
        yield f"next: get them from {first.signer} and put them in {plan.procedure.root}{how}"
        return
    if not done.runs:
        yield nothing_run(bool(done.obstacles))
        return
    yield from runs.trouble_lines(plan, done.runs)
    if done.agrees:
        yield green(f"reproduced: outcome {short(first.outcome or '')}")
    elif done.agrees is None:
        yield runs.NO_VERDICT
    else:
        yield red(f"not reproduced: the record has outcome {short(first.outcome or '')}")
    yield from differences.split_lines(done.splits)
    yield from differences.group_lines(done.groups)
    yield from rows.table_lines(done.rows)
    if (last := done.runs[-1]).run.end == "failed":
        excuse = ledger.command("set-aside", short(last.id), "--why", "the cause")
        yield f"If the fault is this host's, `{excuse}` excuses the run."
    yield from hub.sync_next(delivery(ledger), "other hosts do not count it")
