"""Runs, and why one did not complete."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from ledgerd.base.text import clip, count, listed, short
from ledgerd.records.ids import plain
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Run
from ledgerd.render.lines import Line, red, yellow
from ledgerd.render.result import Json
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Plan

_TAIL_LINES = 12
_SAVED = ("file", "folder", "files")
_ALWAYS_SET = ("PATH", "HOME", "LANG", "TZ")
_CURES: dict[Why | None, str] = {
    Why.INPUT: "Run it again once the inputs are still. If the command itself writes that file, "
    "make it an output, or let the command work on a copy: a fresh folder, and no link.",
    Why.EXPORT: "An export is a temporary folder, with the commit's files and the ignored ones "
    "that the procedure names. Commit what the run needs, or name it in `inputs` or `reads`. Keep "
    "the root's path out of the outputs.",
    Why.GUARDED: "Nothing was changed. A run may only read a linked input, a path in `reads`, and "
    "your checkout while it runs another commit. Have it write in its own folder, or make that "
    "path a plain input, which it gets a copy of.",
    Why.UNTRACED: "The tracer keeps a run from changing your files, if it has a linked input or "
    "`reads`, or is of another commit. `ledgerd doctor` says how to get it.",
}
NO_VERDICT = yellow("no verdict: a void run counts neither for nor against")


class SourceJson(Json):
    commit: str | None
    clean: bool
    folder: str
    ignored: list[str]


class PackageJson(Json):
    name: str
    version: str


class TraceJson(Json):
    run: str | None
    complete: bool
    gaps: list[str]
    undeclared: list[str]
    shadowed: list[str]
    wrote: list[str]
    network: list[str]
    programs: list[str]
    packages: list[PackageJson]


class RunJson(Json):
    id: str | None
    end: str
    outcome: str | None
    cause: str | None
    exit: str | None
    grade: str
    instrument: str | None
    procedure: str
    route: str
    subject: str
    masks: str
    outputs: dict[str, Any]
    written: dict[str, Any]
    source: SourceJson | None
    trace: TraceJson | None


def trace_json(run_id: str | None, run: Run) -> TraceJson | None:
    if not (trace := run.trace):
        return None
    packages = [PackageJson(*pair) for pair in trace.packages.items()]
    return TraceJson.of(trace, run=run_id, undeclared=list(trace.undeclared), packages=packages)


def run_json(run_id: str | None, run: Run) -> RunJson:
    files = {"outputs": plain(run.outputs), "written": plain(run.written)}
    used = run.instrument and run.instrument.name
    return RunJson.of(run, id=run_id, instrument=used, trace=trace_json(run_id, run), **files)


def runs_json(results: Iterable[RunResult]) -> list[RunJson]:
    return [run_json(result.id if result.spooled else None, result.run) for result in results]


def ending(run: Run) -> str:
    if not run.outcome:
        return f"{run.end}: {run.cause}"
    values = [f"{name}={clip(out.value, 40)}" for name, out in run.outputs.items() if out.value]
    return "  ".join([f"outcome {short(run.outcome)}", *values[:4]])


def run_line(run_id: str | None, run: Run) -> Line:
    text = f"run {short(run_id)}  {ending(run)}" if run_id else f"run  {ending(run)}"
    text += f"  under {run.instrument.name}" if run.instrument else ""
    if run_id and (
        saved := [
            name
            for name, out in run.written.items()
            if out.type in _SAVED and not run.definition.outputs[name].stream
        ]
    ):
        text += f"  (`ledgerd get {short(run_id)}:{saved[0]} -o PATH` has what it wrote)"
    return text if run.outcome else red(text)


def stderr_lines(tail: bytes, size: int) -> Iterator[Line]:
    if not size:
        yield "It wrote nothing to stderr."
        return
    lines = tail.decode(errors="replace").replace("\r\n", "\n").rstrip("\n").split("\n")
    is_whole = size == len(tail) and len(lines) <= _TAIL_LINES
    yield "Its stderr:" if is_whole else f"The end of its stderr, of {count(size, 'byte')}:"
    yield from (f"  | {clip(line.expandtabs(), 300)}" for line in lines[-_TAIL_LINES:])


def trouble_lines(plan: Plan, results: list[RunResult]) -> Iterator[Line]:
    """What to look at after a series that stopped early."""
    if not results or (last := results[-1]).run.end == "complete" or last.stopped:
        return
    if why_ended(last.run) is Why.AGAINST:
        if last.spooled:
            yield f"`ledgerd diff {short(last.id)} --input` lists all that changed."
        return
    if last.run.trace and last.run.trace.shadowed:
        yield from _shadow_lines(plan, last.run.trace.shadowed)
        return
    if cure := _CURES.get(why := why_ended(last.run)):
        if why is Why.EXPORT and last.stderr_size:
            yield from stderr_lines(last.stderr_tail, last.stderr_size)
        yield cure
        return
    if last.failing_line:
        yield f"The line that fail_on matched: {clip(last.failing_line, 300)}"
    if last.run.process:
        yield from stderr_lines(last.stderr_tail, last.stderr_size)
    if last.also_wrote and why_ended(last.run) is Why.OUTPUT:
        yield f"It did write: {listed(last.also_wrote)}"
    if last.denied:
        cure = "Name the project's files in `inputs`, and any others in `reads`"
        yield f"It looked for these, which its sandbox has not got: {listed(last.denied)}. {cure}."
    yield from _withheld(plan)
    if not last.run.process and isinstance(run := plan.procedure.run, list) and " " in run[0]:
        yield "The first word names the program. For a shell line, use sh -c 'LINE'."


def _shadow_lines(plan: Plan, paths: list[str]) -> Iterator[Line]:
    yield f"It ran other bytes than its inputs: {listed(paths, 3)}."
    names = (name for source in plan.sources for name in source.found)
    name = max((name for name in names if paths[0].endswith(f"/{name}")), key=len, default="")
    if plan.procedure.origin.commit_folder and not name:
        yield (
            "That is the checkout's file, and commit "
            f"{plan.procedure.origin.commit_folder.commit} has another. "
            "Make it an input, or reach it through {root}, and not by its own path or by PATH."
        )
    elif name.endswith(".py"):
        folder = "src" if name.startswith("src/") else "."
        yield (
            f'An editable install does that. Add env = {{ PYTHONPATH = "{folder}" }} to the '
            "procedure, so that it imports its own copy, or `pip install -e .` from this checkout."
        )
    else:
        yield "Make the command use the copy in its own folder, by a relative path."
    if export := plan.procedure.origin.commit_folder:
        yield f"With `--config ledgerd.toml`, {export.commit} is run by your own file."


def _withheld(plan: Plan) -> Iterator[Line]:
    procedure, withheld = plan.procedure, []
    if procedure.workdir != "in-place":
        names = [source.name for source in plan.sources]
        if "." not in names:
            but = f" but {listed(names)}" if names else ""
            how = "-i" if procedure.origin.is_typed else "inputs"
            withheld.append(f"all of the project's files{but} ({how})")
        elif procedure.origin.is_typed:
            withheld.append("ignored files and .git (--also, or --workdir in-place)")
    if procedure.origin.commit_folder:
        withheld.append("what is not committed, and .git")
    if not procedure.origin.is_typed:
        passed = {*_ALWAYS_SET, *procedure.pass_env, *procedure.env}
        variables = count(len(os.environ.keys() - passed), "environment variable")
        withheld.append(f"your HOME and {variables} (pass_env, env)")
    if not plan.stdin:
        withheld.append("standard input" + ("" if procedure.origin.is_typed else " (stdin)"))
    yield f"Withheld from the run: {'; '.join(withheld)}."
