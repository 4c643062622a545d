"""The entry point, and the one place where an exception becomes an exit code."""

import gc
import importlib
import io
import json
import keyword
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import click

from ledgerd import __version__, disk
from ledgerd.cli.options import shared_options
from ledgerd.errors import Problem, Refusal, did_you_mean
from ledgerd.report.lines import Reply, Styled, emit, emit_raw
from ledgerd.report.refusals import refusal_json, refusal_lines

COMMANDS = (
    *("init", "check", "run", "certify", "status", "show", "verify"),
    *("compare", "outcomes", "lineage"),
    *("diff", "suggest-masks", "get", "gc", "store"),
    *("set-aside", "withdraw", "rejudge", "begin", "end", "abort"),
    *("hub", "clone", "sync", "signer", "policy", "reproduce"),
    *("table", "report", "which", "import", "export"),
    *("daemon", "submit", "queue", "service", "flush", "hooks", "doctor", "completion"),
)


class _Commands(click.Group):
    """Imports a command only when it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:  # The shell is only asking what could follow.
                return None
            ctx.fail(
                f"there is no command {cmd_name!r}; {did_you_mean(cmd_name, COMMANDS, 'commands')}"
            )
        name = cmd_name.replace("-", "_") + "_" * keyword.iskeyword(cmd_name)
        module = importlib.import_module(f"ledgerd.cli.{name}")
        command: click.Command = module.command
        return command


@click.group("ledgerd", _Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="ledgerd %(version)s")
@shared_options
def cli() -> None:
    """Certify that a run repeats, in a ledger that stock Git can audit.

    Exit 0 means yes, 1 means no, and 2 means that ledgerd could not tell.

    Example: ledgerd check -- make
    """


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # Ends as Ctrl-C does, with an answer.
            signal.signal(number, signal.default_int_handler)
    # A decoded output is millions of objects with no cycles, which the default rescans often.
    gc.set_threshold(50_000, 100, 100)
    words = sys.argv[1:]
    as_json = "--json" in (words[: words.index("--")] if "--" in words else words)
    reply, is_error = _answer(words)
    try:
        if is_error or not as_json:
            emit(reply.lines, err=is_error)
        if reply.raw:
            emit_raw(reply.raw)
        if as_json and reply.data:
            click.echo(json.dumps(reply.data, indent=2))
        sys.stdout.flush()
    except OSError as error:
        # Python would fail again as it exits, and replace the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            with suppress(OSError):
                emit([f"ledgerd: cannot write the answer: {error.strerror}"], err=True)
            sys.exit(2)
    sys.exit(reply.code)


def _answer(words: list[str]) -> tuple[Reply, bool]:
    if sorted(words) == ["--json", "--version"]:
        return Reply(0, {"version": __version__}, []), False
    try:
        result = cli.main(words, "ledgerd", standalone_mode=False, obj={})
        if isinstance(result, Reply):
            return Reply(result.code, result.data, list(result.lines), result.raw), False
        return Reply(result or 0, {}, []), False
    except Refusal as refusal:
        first, *rest = refusal_lines(refusal)
        data = {"ok": False, "refusal": refusal_json(refusal)}
        return Reply(1, data, [Styled(first, "red"), *rest]), True
    except Exception as error:
        message = _describe(error)
        data = {"ok": False, "error": {"message": message}}
        return Reply(2, data, f"ledgerd: {message}".split("\n")), True


def _describe(error: Exception) -> str:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        return f"name a command.\n\n{error.format_message()}"
    if isinstance(error, click.UsageError) and error.ctx:
        return f"{error.format_message()}\nSee `{error.ctx.command_path} --help`."
    if isinstance(error, click.Abort):
        return "stopped. Every run that had started is recorded, or waits in the spool."
    if isinstance(error, Problem | click.ClickException):
        return str(error)
    if isinstance(error, OSError):
        place = error.filename2 or error.filename
        full = ". Free some space and run the command again" * disk.is_full(error)
        return (f"{place}: " if place else "") + f"{error.strerror or error}{full}"
    # Python's own exit code for a bug is 1, which here would read as a verdict.
    return "this is a bug in ledgerd:\n" + "".join(traceback.format_exception(error))
