"""The commands, and click's part in calling one."""

import importlib
import keyword

import click

from ledgerd import __version__
from ledgerd.cli.options import shared_options
from ledgerd.errors import Problem, did_you_mean
from ledgerd.report.lines import Reply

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


def dispatch(words: list[str]) -> Reply:
    try:
        result = cli.main(words, "ledgerd", standalone_mode=False, obj={})
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.ClickException as error:
        raise Problem(_describe(error)) from error
    return result if isinstance(result, Reply) else Reply(result or 0, {}, [])


def _describe(error: click.ClickException) -> str:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        return f"name a command.\n\n{error.format_message()}"
    if isinstance(error, click.UsageError) and error.ctx:
        return f"{error.format_message()}\nSee `{error.ctx.command_path} --help`."
    return str(error)
