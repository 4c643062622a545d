"""Runs, as text and as JSON: what one is called, how it ended, what it used, and why it failed."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from ledgerd.base.text import clip, count, listed, short
from ledgerd.queries.instruments import is_own_run
from ledgerd.records.ids import plain, sha256
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Claim, End, Revision, Run, as_list
from ledgerd.render import toolchain
from ledgerd.render.lines import Line, red, yellow
from ledgerd.rules import toolchains
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_source.advice import lines_to_add
from ledgerd.store.kept import Kept, NotKept

_LONGEST_IN_A_NAME = 24
_TAIL_LINES = 12
_ALWAYS_SET = ("PATH", "HOME", "LANG", "TZ")
_CURES: dict[Why | None, str] = {
    Why.INPUT: "Run it again once the inputs are still. If the command itself writes that file, "
    "make it an output, or let the command work on a copy: a fresh folder, and no link.",
    Why.EXPORT: "An export is a temporary folder, with the commit's files and the ignored ones "
    "that the procedure names. Commit what the run needs, or name it in `inputs` or `reads`. Keep "
    "the root's path out of the outputs.",
    Why.UNLISTED: "A row covers only the files in `inputs`, so a traced run is held against all "
    "that Git tracks. Make that change, and run the command again.",
    Why.GUARDED: "Nothing was changed. A run may only read a linked input, a path in `reads`, and "
    "the checkout that it has a copy of. Have it write in its own folder, by a relative path, or "
    "make that path a plain input, which it gets a copy of.",
    Why.UNTRACED: "The tracer keeps a run from changing your files, if it has a linked input or "
    "`reads`, or is of another commit. `ledgerd doctor` says how to get it.",
}
NO_VERDICT = yellow("no verdict: a void run counts neither for nor against")


class TraceInfo(Struct):
    run: str | None
    complete: bool
    gaps: list[str]
    undeclared: list[str]
    shadowed: list[str]
    wrote: list[str]
    network: list[str]
    programs: list[str]
    packages: list[dict[str, str]]
    """Each has a `name` and a `version`."""
    source_paths: dict[str, str]
    given: int
    unlisted: list[str]
    left: list[str]
    reused: list[str]
    servers: list[str]


class RunInfo(Struct):
    """One process: how it ended, and the ID of what it made or the cause of its failure."""

    id: str | None
    """None for a run that was not recorded."""
    end: End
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
    source: Revision | None
    trace: TraceInfo | None
    toolchain: dict[str, str]


def run_info(run_id: str | None, run: Run) -> RunInfo:
    return RunInfo(
        id=run_id,
        end=run.end,
        outcome=run.outcome,
        cause=run.cause,
        exit=run.exit,
        grade=run.grade,
        instrument=run.instrument.name if run.instrument else None,
        procedure=run.procedure,
        route=run.route,
        subject=run.subject,
        masks=run.masks,
        outputs=plain(run.outputs),
        written=plain(run.written),
        source=run.source,
        trace=trace_info(run_id, run),
        toolchain=dict(toolchains.of_run(run)),
    )


def run_infos(results: Iterable[RunResult]) -> list[RunInfo]:
    return [run_info(result.id if result.spooled else None, result.run) for result in results]


def trace_info(run_id: str | None, run: Run) -> TraceInfo | None:
    """Return the run's trace, or None if it was not traced."""
    trace = run.trace
    if not trace:
        return None
    packages = toolchain.packages(run)
    return TraceInfo(
        run=run_id,
        complete=trace.complete,
        gaps=trace.gaps,
        undeclared=list(trace.undeclared),
        shadowed=trace.shadowed,
        wrote=trace.wrote,
        network=trace.network,
        programs=trace.programs,
        packages=[{"name": name, "version": version} for name, version in packages.items()],
        source_paths=trace.source_paths,
        given=trace.given,
        unlisted=trace.unlisted,
        left=trace.left,
        reused=trace.reused,
        servers=trace.servers,
    )


def claim_of(record: Run | Claim) -> str:
    """Return a name such as 'one-turn save=#1a2b3c4d via load'.

    It is for the screen. Signed summaries have their own, frozen, wording.
    """
    return f"{clip(record.procedure, 60)}{_params(record)} via {clip(record.route, 40)}"


def call_of(record: Run | Claim) -> str:
    """Return the same name without the route, such as 'one-turn save=#1a2b3c4d'."""
    return record.procedure + _params(record)


def _params(record: Run | Claim) -> str:
    files = {item.name: item.sha256 for item in record.definition.inputs}

    def shown(value: str) -> str:
        if value in files or len(value) > _LONGEST_IN_A_NAME or not value.isprintable():
            return "#" + files.get(value, sha256(value.encode()))[:8]
        return value if re.fullmatch(r"[\w.+/-]+", value) else shlex.quote(value)

    params = sorted(record.definition.params.items())
    return clip("".join(f" {name}={','.join(map(shown, as_list(v)))}" for name, v in params), 81)


def ending(run: Run) -> str:
    """Return the run's outcome with its first few values, or why it has none."""
    if not run.outcome:
        return f"{run.end}: {run.cause}"
    values = [f"{name}={clip(out.value, 40)}" for name, out in run.outputs.items() if out.value]
    return "  ".join([f"outcome {short(run.outcome)}", *values[:4]])


def instrument_text(run: Run) -> str:
    """Return 'traced', a text such as 'under asan', or '' for a control."""
    if not run.instrument:
        return ""
    if is_own_run(run):
        return "here, traced" if run.trace else "here"
    return "traced" if run.trace else f"under {run.instrument.name}"


def trace_word(run: Run) -> str:
    """Return how much a traced run's trace saw. One of format 2 did not look at everything."""
    if run.trace and run.trace.complete:
        return "complete" if run.format >= 3 else "format 2"
    return "partial"


def run_line(run_id: str | None, run: Run) -> Line:
    """Return the line that is printed when a run ends."""
    text = f"run {short(run_id)}  {ending(run)}" if run_id else f"run  {ending(run)}"
    why = why_ended(run)
    if run.instrument and why is not Why.UNLISTED:
        text += f"  {instrument_text(run)}"
    saved = [
        name
        for name, out in run.written.items()
        if out.type in ("file", "folder", "files") and not run.definition.outputs[name].stream
    ]
    if run_id and saved and why is not Why.UNLISTED and not is_own_run(run):
        text += f"  (`ledgerd get {short(run_id)}:{saved[0]} -o PATH` has what it wrote)"
    return text if run.outcome else red(text)


def source_text(source: Revision | None, width: int = 12) -> str:
    if source is None:
        return ""
    if not source.commit:
        return "a checkout with no commit"
    changes = "" if source.clean else " with uncommitted changes or missing files"
    return source.commit[:width] + changes


def what_ran(run: Run) -> str:
    """Return one line with its source and its toolchain."""
    source = f"source {source_text(run.source)}" if run.source else ""
    used = f"toolchain {toolchain.summary(run)}" if toolchains.of_run(run) else ""
    return "; ".join(filter(None, (source, used)))


def stderr_lines(tail: bytes, size: int) -> Iterator[Line]:
    """Yield the last lines of a run's stderr, given its tail and its whole size."""
    if not size:
        yield "It wrote nothing to stderr."
        return
    lines = tail.decode(errors="replace").replace("\r\n", "\n").rstrip("\n").split("\n")
    is_whole = size == len(tail) and len(lines) <= _TAIL_LINES
    yield "Its stderr:" if is_whole else f"The end of its stderr, of {count(size, 'byte')}:"
    yield from (f"  | {clip(line.expandtabs(), 300)}" for line in lines[-_TAIL_LINES:])


def kept_stderr_lines(run: Run, kept: Kept) -> Iterator[Line]:
    """Yield the last lines of a recorded run's stderr, if it wrote any and that is kept."""
    with suppress(NotKept):
        log = kept.fetch(run.logs["stderr"]) if "stderr" in run.logs else None
        if log and log.size:
            yield from stderr_lines(log.read(max(0, log.size - 8192)), log.size)


def trouble_lines(plan: Plan, results: list[RunResult]) -> Iterator[Line]:
    """Yield what to look at after a series that stopped early, and otherwise nothing."""
    if not results or results[-1].run.end == "complete" or results[-1].stopped:
        return
    last = results[-1]
    why = why_ended(last.run)
    if why is Why.AGAINST:
        if last.spooled:
            yield f"`ledgerd diff {short(last.id)} --input` lists all that changed."
    elif last.run.trace and last.run.trace.shadowed:
        yield from _shadow_lines(plan, last.run.trace.shadowed)
    elif why in _CURES:
        if why is Why.EXPORT and last.stderr_size:
            yield from stderr_lines(last.stderr_tail, last.stderr_size)
        if last.run.trace and last.run.trace.unlisted and " more to " in (last.run.cause or ""):
            yield f"In full: {lines_to_add(last.run.trace.unlisted)}."
        yield _CURES[why]
    else:
        yield from _failure_lines(plan, last)


def _failure_lines(plan: Plan, last: RunResult) -> Iterator[Line]:
    if last.failing_line:
        yield f"The line that fail_on matched: {clip(last.failing_line, 300)}"
    if last.run.process:
        yield from stderr_lines(last.stderr_tail, last.stderr_size)
    if last.also_wrote and why_ended(last.run) is Why.OUTPUT:
        yield f"It did write: {listed(last.also_wrote)}"
    if last.denied:
        cure = "Name the project's files in `inputs`, and any others in `reads`"
        yield f"It looked for these, which its sandbox has not got: {listed(last.denied)}. {cure}."
    yield f"Withheld from the run: {'; '.join(_withheld(plan, last.run))}."
    command = plan.procedure.run
    if not last.run.process and isinstance(command, list) and " " in command[0]:
        yield "The first word names the program. For a shell line, use sh -c 'LINE'."


def _shadow_lines(plan: Plan, paths: list[str]) -> Iterator[Line]:
    yield f"It ran other bytes than its inputs: {listed(paths, 3)}."
    names = (name for source in plan.sources for name in source.found)
    name = max((name for name in names if paths[0].endswith(f"/{name}")), key=len, default="")
    export = plan.procedure.origin.commit_folder
    if export and not name:
        yield (
            f"That is the checkout's file, and commit {export.commit} has another. "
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
    if export:
        yield f"With `--config ledgerd.toml`, {export.commit} is run by your own file."


def _withheld(plan: Plan, run: Run) -> Iterator[str]:
    procedure, is_typed = plan.procedure, plan.procedure.origin.is_typed
    if procedure.workdir != "in-place":
        names = [source.name for source in plan.sources]
        if procedure.checkout or (run.trace and run.trace.given):
            yield "the project's files that Git does not track (inputs)"
        elif "." not in names:
            but = f" but {listed(names)}" if names else ""
            yield f"all of the project's files{but} ({'-i' if is_typed else 'inputs'})"
        elif is_typed:
            yield "ignored files and .git (--also, or --workdir in-place)"
    if procedure.origin.commit_folder:
        yield "what is not committed, and .git"
    if not is_typed:
        passed = {*_ALWAYS_SET, *procedure.pass_env, *procedure.env}
        variables = count(len(os.environ.keys() - passed), "environment variable")
        yield f"your HOME and {variables} (pass_env, env)"
    if not plan.stdin:
        yield "standard input" if is_typed else "standard input (stdin)"
