from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click
from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.cli import completing, options
from ledgerd.project.config import WORKDIRS
from ledgerd.project.procedure import Procedure
from ledgerd.report.reply import Reply
from ledgerd.report.start.check import check_reply
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.runner.vary import FACTORS, asked_for
from ledgerd.workflows.running.check import check
from ledgerd.workflows.running.typed import adjusted, comparing_written, expecting, typed_procedure
from ledgerd.workflows.session import Session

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
@options.words("words", "(PROCEDURE [NAME=VALUE]... | -- COMMAND...)", completing.procedures)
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


def _again(session: Session, words: list[str], *more: str) -> str:
    """The same command line with more options, which win by coming last."""
    cut = words.index("--") if "--" in words else len(words)
    return structs.replace(session, export=None).command("check", *words[:cut], *more, *words[cut:])
