"""`check`: says whether a command repeats. It needs no ledger."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import click
from msgspec import field, structs

from ledgerd.actions.runs import Request
from ledgerd.actions.typed import (
    MaskOptions,
    comparing_written,
    expecting,
    trusting,
    typed_procedure,
)
from ledgerd.base.errors import Problem, Reason
from ledgerd.base.text import count, listed
from ledgerd.commands import options
from ledgerd.commands.check import varied
from ledgerd.commands.check.runs import Again, Checked, check
from ledgerd.project.config import WORKDIRS
from ledgerd.project.procedure import WRITTEN, Procedure
from ledgerd.project.project import Project
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import EXIT_OUTPUT, MAX_EXIT, Workdir, as_list
from ledgerd.render import toolchain
from ledgerd.render.differences import GroupInfo, group_infos, group_lines
from ledgerd.render.lines import Line, green, red, warning_lines, yellow
from ledgerd.render.masks import summary as mask_summary
from ledgerd.render.masks import warnings as mask_warnings
from ledgerd.render.paste import paste_lines
from ledgerd.render.result import INLINE, RefusalInfo, Result, exit_code, refusal_info
from ledgerd.render.runs import (
    RunInfo,
    TraceInfo,
    run_infos,
    trace_info,
    trouble_lines,
)
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.runner.freshness import WHY
from ledgerd.runner.vary import FACTORS, Asked, asked_for
from ledgerd.system import CAN_TRACE, NO_TRACER, files

_ABOUT_INPUT = "An input. Default: this folder's unignored files."
_ABOUT_FACTOR = "Vary only this. Repeat it for several. Implies --vary."
_ABOUT_EXIT = "The status to expect, or any to compare it. Default: 0."


class Check(Result, kw_only=True):
    """The result of `check`."""

    repeats: bool | None
    """None if the runs could not tell."""
    fails: bool
    exact: bool
    compared: list[str]
    not_compared: list[str]
    not_compared_differ: list[str]
    groups: list[GroupInfo]
    recorded: bool
    runs: tuple[RunInfo, ...]
    refusal: RefusalInfo | None
    trace: TraceInfo | None
    why_not: list[Reason]
    """How a traced run was not fresh."""
    warnings: list[str]
    variation: varied.VariedInfo = field(name=INLINE)

    @property
    def sensitive_to(self) -> tuple[str, ...]:
        """The factors that `vary` found."""
        return tuple(self.variation.sensitive_to)

    @property
    def sites(self) -> tuple[tuple[str, str | None, int | None], ...]:
        """What `locate` found: each factor, file and line."""
        return tuple((site.factor, site.file, site.line) for site in self.variation.sites)


def _status(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text.lower() == "any":
        return text and "any"
    if not (text.isascii() and text.isdigit() and len(text) <= 10 and int(text) <= MAX_EXIT):
        raise click.BadParameter(f"give a status from 0 to {MAX_EXIT}, or any")
    return int(text)


class _Check(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Click drops the `--`, which alone tells a command from a procedure's name.
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["halves"] = args[:cut], args[cut:]
        return rest


@click.command("check", _Check)
@options.words("words", "(PROCEDURE [NAME=VALUE]... | -- COMMAND...)", options.procedures)
@options.repeated("-i --input PATH", _ABOUT_INPUT, to="inputs")
@options.repeated("--also PATH", "An input beside the default ones, such as an ignored folder.")
@options.repeated(
    "-o --output PATH", "Compare only this. Default: all that it prints and writes.", to="outputs"
)
@options.flag("--written", "With -o or a procedure, compare its other files too. Records nothing.")
@options.value("--exit N|any", _ABOUT_EXIT, to="status", callback=_status)
@options.flag("--trace", "Also say what it uses, and exit 2 if a run is not fresh.")
@options.repeated("--trust WHAT=WHY", "Accept a cache's path, a server or network, with a reason.")
@options.mask_options
@options.value("--workdir", "Where it runs. Default: fresh.", click.Choice(WORKDIRS))
@options.number(2, "How many runs.", 2)
@options.flag("--vary", "Also vary the conditions, and name those that matter.")
@options.flag("--locate", "Also say where it reads what matters. Implies --vary.")
@options.repeated("--factor", _ABOUT_FACTOR, click.Choice(FACTORS), to="factors")
@options.gap_option(DEFAULT_GAP)
@options.rev_option
def command(
    *,
    words: tuple[str, ...],
    halves: tuple[list[str], list[str]],
    inputs: tuple[str, ...],
    also: tuple[str, ...],
    outputs: tuple[str, ...],
    written: bool,
    trace: bool,
    trust: tuple[str, ...],
    status: int | Literal["any"] | None,
    workdir: Workdir | None,
    number: int,
    vary: bool,
    locate: bool,
    factors: tuple[str, ...],
    gap: float,
    **masks: Any,
) -> Result:
    """Say whether a command repeats. Needs no ledger.

    The runs of a named procedure are recorded if there is a ledger. With --vary, it also exits 1
    if a factor changes the outcome, and 2 if one that applies could not be tested.

    Example: ledgerd check -o site.tgz -- tar czf site.tgz docs
    """
    before, after = halves
    typed = after[1:]
    if bool(words) == bool(typed):
        raise click.UsageError("give either a procedure's name, or -- and a command.")
    if words and (inputs or also or outputs):
        raise click.UsageError(
            "-i, --also and -o go with `-- COMMAND`; a procedure declares its own."
        )
    planner = options.planner()
    project, paths = planner.project, planner.ledger.paths
    base = project.procedure(words[0]) if words else _typed(project, typed, inputs, outputs, also)
    if written or (typed and not outputs):
        base = comparing_written(base)
    if status is not None:
        base = expecting(base, status)
    base = trusting(
        structs.replace(base, workdir=workdir or base.workdir), options.trusts_of(trust)
    )
    procedure, asked = MaskOptions(**masks).added_to(base), asked_for(vary, factors, locate)
    done = check(planner, procedure, Request(words, number, gap=gap, trace=trace), asked)
    # More options win by coming last.
    result = result_of(done, asked, lambda *more: paths.command("check", *before, *more, *after))
    if done.recorded or typed or procedure.compares_written:
        return result
    said = "There is no ledger, so these runs are not recorded. `ledgerd init` makes one."
    return structs.replace(result, lines=[*result.lines, said])


def _typed(
    project: Project,
    words: list[str],
    inputs: Sequence[str],
    outputs: Sequence[str],
    also: Sequence[str],
) -> Procedure:
    there = project.commit_folder
    if not there:
        return typed_procedure(words, inputs, outputs, None, also)
    folder = there.top / (there.name_of(Path.cwd()) or "")
    if not folder.is_dir():
        raise Problem(f"commit {there.commit} has not got this folder")
    # With no -i, its inputs are the commit's files, and nothing that Git ignores.
    made = typed_procedure(words, inputs, outputs, folder, also)
    return made.with_origin(commit_folder=there, left_out=frozenset())


def _only_options(*more: str) -> str:
    return " ".join(["ledgerd check", *more, "..."])


def result_of(done: Checked, asked: Asked, again: Again = _only_options) -> Check:
    """Return what `check` says of these runs, for which `asked` was to be varied."""
    traced, others, code = done.traced, done.not_compared, exit_code(done.repeats)
    warnings = [*mask_warnings([one.run for one in done.runs], done.hints), *_trace_warnings(done)]
    variation = varied.varied_info(done, asked)
    if done.varied:
        warnings += done.varied.warnings
        code = code or varied.exit_status(done.varied)
    lines = list(_check_lines(done, warnings, again))
    lines += varied.varied_lines(done, variation, asked, again)
    return Check(
        code=code,
        lines=lines,
        repeats=done.repeats,
        fails=done.fails,
        exact=not done.plan.mask_set.tolerances,
        compared=list(done.runs[0].run.outputs),
        not_compared=list(others),
        not_compared_differ=[name for name, differs in others.items() if differs],
        groups=group_infos(done.groups),
        recorded=done.recorded,
        runs=tuple(run_infos(done.runs)),
        refusal=refusal_info(done.refusal),
        trace=trace_info(traced.id if traced.spooled else None, traced.run) if traced else None,
        why_not=[one.reason for one in done.lapses],
        warnings=warnings,
        variation=variation,
    )


def _trace_warnings(done: Checked) -> Iterator[str]:
    run = done.traced and done.traced.run
    if not (run and run.trace):
        return
    if run.trace.gaps:
        yield f"the trace is not complete: {listed(run.trace.gaps, 3)}"
    outcome = done.traced_outcome or run.outcome
    if done.repeats and run.end != "void" and outcome != done.runs[0].run.outcome:
        yield "the traced run does not agree: the tracer is not neutral here, or it does not repeat"


def _verdict(done: Checked) -> Line:
    made, last = count(len(done.runs), "run"), done.runs[-1].run
    if done.repeats and any(done.not_compared.values()):
        return yellow(f"repeats: {made} in fresh processes agree, but only in what was compared")
    if done.repeats:
        how = " within tolerance" if done.plan.mask_set.tolerances else ""
        return green(f"repeats{how}: {made} in fresh processes gave one outcome")
    if done.lapses and done.repeats is None and last.outcome and not done.refusal:
        return yellow(f"cannot tell: {made} agree, but they may not each have done the work")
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
    names = list(done.runs[0].run.outputs)
    if done.plan.procedure.compares_all:
        names = ["stdout", "stderr", "every file that it wrote", *{EXIT_OUTPUT}.intersection(names)]
    elif done.plan.procedure.compares_written:
        names = ["every other file that it wrote" if name == WRITTEN else name for name in names]
    yield f"  compared: {listed(names)}"
    if not CAN_TRACE:
        yield f"  not traced, since {NO_TRACER}: what it reads or writes elsewhere is not seen"
    if done.plan.procedure.compares_all:
        yield from (f"  {text}" for text in mask_summary(done.runs[0].run))
    others = done.not_compared
    differing = [name for name in others if others[name]]
    if differing:
        yield red(f"  it also wrote, and these DIFFER between the runs: {listed(differing)}")
    same = [name for name in others if not others[name]]
    if same:
        yield f"  it also wrote, the same each time: {listed(same)}"
    if others and (differing or done.refusal):
        yield f"  `{again('--written')}` compares them all"


def _missed_files(done: Checked) -> list[str]:
    """Return the files of the project that the command or its error names, and it lacked."""
    procedure, missed = done.plan.procedure, set()
    texts = [done.runs[-1].stderr_tail.decode(errors="replace"), *as_list(procedure.run)]
    copied = {name for source in done.plan.sources for name in source.found}
    for word in (word for text in texts for word in re.findall(r"[^\s'\":=]+", text)):
        path = PurePosixPath(re.sub(r".*/ledgerd-\w+/work/", "", word))
        if path.parts and not path.is_absolute() and ".." not in path.parts:
            absent = (str(p) for p in (*path.parents[-2::-1], path) if str(p) not in copied)
            name = next(absent, None)
            if name and os.path.exists(procedure.root / path):
                missed.add(name)
    written = [path for spec in done.plan.outputs.values() for path in (spec.path, *spec.globs)]
    wanted = (name for name in missed if not any(files.matches(name, one) for one in written))
    return [] if procedure.workdir == "in-place" else sorted(wanted)


def _failure_lines(done: Checked, again: Again) -> Iterator[Line]:
    is_typed, last = done.plan.procedure.origin.is_typed, done.runs[-1]
    if last.run.end != "failed":
        return
    missed = _missed_files(done)
    if missed:
        more = [word for name in missed for word in ("--also", name)]
        cure = f"`{again(*more)}` gives it" if is_typed else "belongs in `inputs`"
        yield f"next: it had no copy of {listed(missed)}, which {cure}"
    elif why_ended(last.run) in (Why.EXIT, Why.KILLED) and last.run.exit not in ("126", "127"):
        lasting = "" if is_typed else ', as exit = "any" does in ledgerd.toml'
        command = again("--exit", "any")
        yield f"next: if it is meant to end so, `{command}` compares its status{lasting}"


def _check_lines(done: Checked, warnings: list[str], again: Again) -> Iterator[Line]:
    first, *others = (one.run for one in done.runs)
    differing = [run for run in others if run.outcome != first.outcome]
    yield from trouble_lines(done.plan, done.runs)
    yield from warning_lines(warnings)
    yield from toolchain.contrast_lines(first, differing)
    yield _verdict(done)
    yield from _scope_lines(done, again)
    if done.traced and done.traced not in done.runs and done.traced.run.end != "void":
        yield f"  traced: {toolchain.summary(done.traced.run)}"
    keys = (key for one in done.lapses for key in one.keys)
    flags = [word for key in keys for word in ("--trust", f"{key}={WHY}")]
    for lapse in done.lapses:
        typed = lapse._replace(accept=f"to accept that, run `{again(*flags)}`")
        yield yellow(lapse.reason.message)
        yield f"next: {typed.cure if done.plan.procedure.origin.is_typed else lapse.cure}"
    yield from _failure_lines(done, again)
    yield from group_lines(done.groups)
    yield from paste_lines(done.groups, done.plan.procedure, done.plan.outputs)
    if done.refusal:
        yield f"next: {done.refusal.advice}"
