"""The answer of `check`."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import click
from msgspec import structs

from ledgerd.actions.session import Session
from ledgerd.actions.typed import adjusted, comparing_written, expecting, typed_procedure
from ledgerd.base.errors import Problem
from ledgerd.base.text import count, listed
from ledgerd.commands import options
from ledgerd.commands.check import varied
from ledgerd.commands.check.runs import Checked, check
from ledgerd.ledger import LocalLedger
from ledgerd.project.config import WORKDIRS
from ledgerd.project.procedure import WRITTEN, Procedure
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import as_list
from ledgerd.render import differences, masks, paste, runs
from ledgerd.render.lines import Line, green, red, warning_lines, yellow
from ledgerd.render.result import Json, RefusalJson, Reply, reply_of
from ledgerd.render.runs import RunInfo, TraceInfo
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.runner.vary import FACTORS, Asked, asked_for
from ledgerd.system import files

Again = Callable[..., str]
"""More options, to the command line that was typed with those added."""


class CheckJson(Json):
    repeats: bool | None
    fails: bool
    exact: bool
    compared: list[str]
    not_compared: list[str]
    not_compared_differ: list[str]
    groups: list[differences.GroupInfo]
    recorded: bool
    runs: list[RunInfo]
    refusal: RefusalJson | None
    trace: TraceInfo | None
    warnings: list[str]


def check_reply(
    done: Checked, asked: Asked, again: Again | None = None, is_trial: bool = False
) -> Reply:
    warnings = list(masks.warnings([result.run for result in done.runs], done.hints))
    traced = done.traced
    warnings += _trace_warnings(done)
    warnings += done.varied.warnings if done.varied else []
    others = done.not_compared
    groups = differences.group_infos(done.groups)
    data = CheckJson.of(
        done,
        compared=list(done.runs[0].run.outputs),
        trace=traced and runs.trace_info(traced.id if traced.spooled else None, traced.run),
        not_compared=list(others),
        not_compared_differ=[name for name, differs in others.items() if differs],
        exact=not done.plan.mask_set.tolerances,
        groups=groups,
        runs=runs.run_infos(done.runs),
        warnings=warnings,
    )
    code = {True: 0, False: 1, None: 2}[done.repeats]
    if done.repeats and (found := done.varied):
        code = varied.exit_status(found)
    again = again or _only_options
    lines = [*_check_lines(done, warnings, again), *varied.varied_lines(done, asked, again)]
    procedure = done.plan.procedure
    if not (done.recorded or is_trial or procedure.origin.is_typed or procedure.compares_written):
        lines += ["There is no ledger, so these runs are not recorded. `ledgerd init` makes one."]
    return reply_of(code, [data, varied.varied_json(done, asked)], lines)


def _trace_warnings(done: Checked) -> Iterator[str]:
    if not (done.traced and (run := done.traced.run).trace):
        return
    yield from runs.trace_warnings(run.trace)
    outcome = done.traced_outcome or run.outcome
    if done.repeats and run.end != "void" and outcome != done.runs[0].run.outcome:
        yield "the traced run does not agree: the tracer is not neutral here, or it does not repeat"


def _only_options(*more: str) -> str:
    return " ".join(["ledgerd check", *more, "..."])


def _verdict(done: Checked) -> Line:
    made, last = count(len(done.runs), "run"), done.runs[-1].run
    if done.repeats and any(done.not_compared.values()):
        return yellow(f"repeats: {made} in fresh processes agree, but only in what was compared")
    if done.repeats:
        how = " within tolerance" * bool(done.plan.mask_set.tolerances)
        return green(f"repeats{how}: {made} in fresh processes gave one outcome")
    if done.fails:
        return red(f"fails: {last.cause}, so no two runs were compared")
    why = f"{made} gave {len({result.run.outcome for result in done.runs})} outcomes"
    if not last.outcome:
        why = "a run is void" if last.end == "void" else "one run completed, and another failed"
    verdict = "cannot tell" if done.repeats is None else "does not repeat"
    return red(f"{verdict}: {done.refusal.message if done.refusal else why}")


def _scope_lines(done: Checked, again: Again) -> Iterator[Line]:
    if sum(bool(result.run.outcome) for result in done.runs) < 2:
        return
    names = (
        {WRITTEN: "every other file that it wrote"} if done.plan.procedure.compares_written else {}
    )
    yield f"  compared: {listed([names.get(name, name) for name in done.runs[0].run.outputs])}"
    others = done.not_compared
    if differing := [name for name in others if others[name]]:
        yield red(f"  it also wrote, and these DIFFER between the runs: {listed(differing)}")
    if same := [name for name in others if not others[name]]:
        yield f"  it also wrote, the same each time: {listed(same)}"
    if others and (differing or done.refusal):
        yield f"  `{again('--written')}` compares them all"


def _missed_files(done: Checked) -> list[str]:
    """What the command or its error message names, and is in the project but was not copied."""
    procedure, missed = done.plan.procedure, set()
    texts = [done.runs[-1].stderr_tail.decode(errors="replace"), *as_list(procedure.run)]
    copied = {name for source in done.plan.sources for name in source.found}
    for word in (word for text in texts for word in re.findall(r"[^\s'\":=]+", text)):
        path = PurePosixPath(re.sub(r".*/ledgerd-\w+/work/", "", word))
        if path.parts and not path.is_absolute() and ".." not in path.parts:
            absent = (str(p) for p in (*path.parents[-2::-1], path) if str(p) not in copied)
            if (name := next(absent, None)) and os.path.exists(procedure.root / path):
                missed.add(name)
    written = [path for spec in done.plan.outputs.values() for path in (spec.path, *spec.globs)]
    wanted = (name for name in missed if not any(files.matches(name, one) for one in written))
    return [] if procedure.workdir == "in-place" else sorted(wanted)


def _failure_lines(done: Checked, again: Again) -> Iterator[Line]:
    procedure, last = done.plan.procedure, done.runs[-1]
    if last.run.end != "failed":
        return
    if missed := _missed_files(done):
        options = [word for name in missed for word in ("--also", name)]
        cure = (
            f"`{again(*options)}` gives it" if procedure.origin.is_typed else "belongs in `inputs`"
        )
        yield f"next: it had no copy of {listed(missed)}, which {cure}"
    elif why_ended(last.run) in (Why.EXIT, Why.KILLED) and last.run.exit not in ("126", "127"):
        lasting = "" if procedure.origin.is_typed else ', as exit = "any" does in ledgerd.toml'
        command = again("--exit", "any")
        yield f"next: if it is meant to end so, `{command}` compares its status{lasting}"


def _check_lines(done: Checked, warnings: list[str], again: Again) -> Iterator[Line]:
    yield from runs.trouble_lines(done.plan, done.runs)
    yield from warning_lines(warnings)
    yield _verdict(done)
    yield from _scope_lines(done, again)
    if done.traced and done.traced.run.end != "void" and (trace := done.traced.run.trace):
        yield f"  traced: {runs.trace_text(trace)}"
    yield from _failure_lines(done, again)
    yield from differences.group_lines(done.groups)
    yield from paste.paste_lines(done.groups, done.plan.procedure, done.plan.outputs)
    if done.refusal:
        yield f"next: {done.refusal.advice}"


_WORDS = "ledgerd.check"
_ABOUT_INPUT = "An input. Default: this folder's unignored files."
_ABOUT_FACTOR = "Vary only this. Repeat it for several. Implies --vary."


_ABOUT_EXIT = "The status to expect, or any to compare it. Default: 0."


def _status(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text.lower() == "any":
        return text and "any"
    if not (text.isascii() and text.isdigit() and len(text) <= 3 and int(text) <= 255):
        raise click.BadParameter("give a status from 0 to 255, or any")
    return int(text)


class _Check(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Click drops the `--`, which alone tells a command from a procedure's name.
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.meta[_WORDS] = args
        ctx.params["typed"] = args[cut + 1 :]
        return rest


@click.command("check", _Check)
@options.words("words", "(PROCEDURE [NAME=VALUE]... | -- COMMAND...)", options.procedures)
@options.repeated("-i --input PATH", _ABOUT_INPUT, to="inputs")
@options.repeated("--also PATH", "An input beside the default ones, such as an ignored folder.")
@options.repeated(
    "-o --output PATH", "Compare only this. Default: stdout, and all that it writes.", to="outputs"
)
@options.flag("--written", "With -o or a procedure, compare its other files too. Records nothing.")
@options.value("--exit N|any", _ABOUT_EXIT, to="status", callback=_status)
@options.flag("--trace", "Also say what it reads, writes and runs outside its folder.")
@options.mask_options
@options.value("--workdir", "Where it runs. Default: fresh.", click.Choice(WORKDIRS))
@options.number(2, "How many runs.", 2)
@options.flag("--vary", "Also vary the conditions, and name those that matter.")
@options.flag("--locate", "Also say where it reads what matters. Implies --vary.")
@options.repeated("--factor", _ABOUT_FACTOR, click.Choice(FACTORS), to="factors")
@options.gap_option(DEFAULT_GAP)
@options.rev_option
def command(
    words: tuple[str, ...],
    typed: list[str],
    inputs: tuple[str, ...],
    also: tuple[str, ...],
    outputs: tuple[str, ...],
    written: bool,
    trace: bool,
    status: int | Literal["any"] | None,
    number: int,
    vary: bool,
    locate: bool,
    factors: tuple[str, ...],
    gap: float,
    **changes: Any,
) -> Reply:
    """Say whether a command repeats. Needs no ledger.

    The runs of a named procedure are recorded if there is a ledger. With --vary, it also exits 1
    if a factor changes the outcome, and 2 if one that applies could not be tested.

    Example: ledgerd check -o site.tgz -- tar czf site.tgz docs
    """
    if bool(words) == bool(typed):
        raise click.UsageError("give either a procedure's name, or -- and a command.")
    if words and (inputs or also or outputs):
        raise click.UsageError(
            "-i, --also and -o go with `-- COMMAND`; a procedure declares its own."
        )
    session = options.session()
    base = session.procedure(words[0]) if words else _typed(session, typed, inputs, outputs, also)
    base = comparing_written(base) if written or (typed and not outputs) else base
    base = base if status is None else expecting(base, status)
    procedure = adjusted(structs.replace(base, trace=base.trace or trace), **changes)
    chosen = asked_for(vary, factors, locate)
    done = check(session, procedure, list(words[1:]), number, gap, chosen)
    return check_reply(
        done, chosen, partial(_again, session, click.get_current_context().meta[_WORDS])
    )


def _typed(
    session: Session,
    words: list[str],
    inputs: Sequence[str],
    outputs: Sequence[str],
    also: Sequence[str],
) -> Procedure:
    if not (export := session.export):
        return typed_procedure(words, inputs, outputs, None, also)
    if not (folder := export.top / (export.name_of(Path.cwd()) or "")).is_dir():
        raise Problem(f"commit {export.commit} has not got this folder")
    # With no -i, its inputs are the commit's files, and nothing that Git ignores.
    made = typed_procedure(words, inputs, outputs, folder, also)
    return made.with_origin(commit_folder=export, left_out=frozenset())


def _again(ledger: LocalLedger, words: list[str], *more: str) -> str:
    """The same command line with more options, which win by coming last."""
    cut = words.index("--") if "--" in words else len(words)
    return ledger.paths.command("check", *words[:cut], *more, *words[cut:])
