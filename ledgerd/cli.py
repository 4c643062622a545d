"""The entry point: the list of commands, and the one place where an error becomes an exit code."""

import gc
import io
import keyword
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import NoReturn

import click

from ledgerd.base import __version__
from ledgerd.base.errors import Problem, Reason, ReasonKind, Refusal, did_you_mean
from ledgerd.commands.options import shared_options
from ledgerd.render.lines import emit, emit_raw
from ledgerd.render.result import ErrorInfo, RefusalInfo, Result, coloured_refusal, refusal_info
from ledgerd.system import disk, files, process_control

SECTIONS = {
    "Start here": "add check certify status diff init",
    "Run and record": "run compare conform bisect outcomes reproduce begin end abort",
    "Look and explain": "show get suggest-masks which lineage verify",
    "Correct the record": "rejudge set-aside withdraw",
    "Publish": "gate table report export import",
    "Share with a team": "hub clone sync cosign signer policy",
    "Work in the background": "daemon submit queue flush service",
    "Look after this host": "doctor mend hooks store gc completion",
}
"""Each heading of the help, with its commands."""
COMMANDS = [name for names in SECTIONS.values() for name in names.split()]


class VersionResult(Result):
    version: str


class RefusalResult(Result):
    refusal: RefusalInfo | None
    why_not: Sequence[Reason]


class ErrorResult(Result):
    error: ErrorInfo
    why_not: Sequence[Reason]


class _Commands(click.Group):
    """Imports a command only when it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:  # The shell is only asking what could follow.
                return None
            hint = did_you_mean(cmd_name, COMMANDS, "commands")
            ctx.fail(f"there is no command {cmd_name!r}; {hint}")
        return _load(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, names in SECTIONS.items():
            with formatter.section(heading):
                listed = ((n.ljust(width), _load(n).get_short_help_str()) for n in names.split())
                formatter.write_dl(listed)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the options after the commands, which are what a newcomer looks for."""
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)


@cache
def _load(name: str) -> click.Command:
    """Return the `command` of the module with this name, which may be a plain function."""
    module = name.replace("-", "_") + ("_" if keyword.iskeyword(name) else "")
    found = import_module(f"ledgerd.commands.{module}").command
    command = found if isinstance(found, click.Command) else click.command(name)(found)
    for one in (command, *getattr(command, "commands", {}).values()):
        one.params += shared_options()
        one.short_help = (one.help or "").partition("\n")[0]  # Or click would cut it to fit.
    return command


@click.group(
    "ledgerd",
    _Commands,
    params=shared_options(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="ledgerd %(version)s")
def cli() -> None:
    """Certify that a run repeats, in a ledger that stock Git can audit.

    Exit 0 means yes, 1 means no, and 2 means that ledgerd could not tell.

    Example: ledgerd check -- make
    """


def main() -> NoReturn:
    """Run the command that `sys.argv` names, print its result, and exit with its code."""
    # A decoded file is millions of objects with no cycles. At the default, Python rescans them
    # so often that `diff` of a large XML file takes over twice as long.
    gc.set_threshold(50_000, 100, 100)
    files.ensure_utf8()
    _prepare_streams()
    for number in process_control.heeded_stops():  # Each ends as Ctrl-C does, with an answer.
        signal.signal(number, signal.default_int_handler)
    process_control.never_drop_interrupts()
    words = sys.argv[1:]
    as_json = "--json" in (words[: words.index("--")] if "--" in words else words)
    result = _answer(words)
    if isinstance(result, int):
        sys.exit(result)
    is_error = isinstance(result, RefusalResult | ErrorResult)
    try:
        if is_error or not as_json:
            emit(result.lines, err=is_error)
        if result.raw:
            emit_raw(result.raw)
        if as_json:
            print(result.as_json())
        sys.stdout.flush()
    except OSError as error:
        # Python would fail again as it exits, and replace the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            with suppress(OSError):
                emit([f"ledgerd: cannot write the answer: {error.strerror}"], err=True)
            sys.exit(2)
    sys.exit(result.code)


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # It was closed, which is no verdict.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=files.terminal_encoding(stream), errors="backslashreplace")


def _answer(words: list[str]) -> Result | int:
    """Return the command's result, or only an exit code if it has printed all, as --help does."""
    if sorted(words) == ["--json", "--version"]:
        return VersionResult(__version__)
    try:
        result: Result | int | None = cli.main(words, "ledgerd", standalone_mode=False, obj={})
    except Refusal as refusal:
        why_not = _why_not(refusal, refusal.message, refusal.advice)
        return RefusalResult(
            refusal_info(refusal), why_not, code=1, lines=coloured_refusal(refusal)
        )
    except (Exception, KeyboardInterrupt) as error:
        message = _describe(error)
        why_not = _why_not(error, message, "mend that, and ask again")
        lines = f"ledgerd: {message}".split("\n")
        return ErrorResult(ErrorInfo(message), why_not, code=2, lines=lines)
    return 0 if result is None else result


def _why_not(error: BaseException, message: str, step: str) -> Sequence[Reason]:
    """Return at least one reason, since a script may take none for a yes."""
    return getattr(error, "why_not", None) or [Reason(ReasonKind.UNKNOWN, message, step)]


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt | click.Abort):
        return "stopped. Every run that had started is recorded, or waits in the spool."
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        return f"name a command.\n\n{error.format_message()}"
    if isinstance(error, click.UsageError) and error.ctx:
        return f"{error.format_message()}\nSee `{error.ctx.command_path} --help`."
    if isinstance(error, Problem | click.ClickException):
        return str(error)
    if isinstance(error, MemoryError):
        return "it ran out of memory. Free some, or raise its limit, and run the command again"
    if isinstance(error, OSError):
        place = error.filename2 or error.filename
        full = ". Free some space and run the command again" if disk.is_full(error) else ""
        return (f"{place}: " if place else "") + f"{error.strerror or error}{full}"
    # Python's own exit code for a bug is 1, which here would read as a verdict.
    return "this is a bug in ledgerd:\n" + "".join(traceback.format_exception(error))
