"""The commands, and click's part in calling one."""

import keyword
from functools import cache
from importlib import import_module

import click

from ledgerd.base import __version__
from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.cli.options import shared_options
from ledgerd.report.reply import Reply

SECTIONS = {
    "Start here": ("start", "add check certify status diff init"),
    "Run and record": ("record", "run compare conform bisect outcomes reproduce begin end abort"),
    "Look and explain": ("explain", "show get suggest-masks which lineage verify"),
    "Correct the record": ("correct", "rejudge set-aside withdraw"),
    "Publish": ("publish", "gate table report export import"),
    "Share with a team": ("team", "hub clone sync cosign signer policy"),
    "Work in the background": ("background", "daemon submit queue flush service"),
    "Look after this host": ("upkeep", "doctor mend hooks store gc completion"),
}
"""Each heading of the help, with the folder of its commands and their names."""
COMMANDS = {name: folder for folder, names in SECTIONS.values() for name in names.split()}
_SETTINGS = {"help_option_names": ["-h", "--help"]}


class _Commands(click.Group):
    """Imports a command only when it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:  # The shell is only asking what could follow.
                return None
            hint = did_you_mean(cmd_name, COMMANDS, "commands")
            ctx.fail(f"there is no command {cmd_name!r}; {hint}")
        return _load(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, (_, names) in SECTIONS.items():
            with formatter.section(heading):
                listed = ((n.ljust(width), _load(n).get_short_help_str()) for n in names.split())
                formatter.write_dl(listed)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """After the commands, which are what a newcomer looks for."""
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)


@cache
def _load(name: str) -> click.Command:
    """Each file has a `command`, which is a plain function unless it needs a class of its own."""
    file = name.replace("-", "_") + ("_" if keyword.iskeyword(name) else "")
    found = import_module(f"ledgerd.cli.{COMMANDS[name]}.{file}").command
    command = found if isinstance(found, click.Command) else click.command(name)(found)
    for one in (command, *getattr(command, "commands", {}).values()):
        one.params += shared_options()
        one.short_help = (one.help or "").partition("\n")[0]  # Or click would cut it to fit.
    return command


@click.group("ledgerd", _Commands, params=shared_options(), context_settings=_SETTINGS)
@click.version_option(__version__, message="ledgerd %(version)s")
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
    return result if isinstance(result, Reply) else Reply(result or 0, [], [])


def _describe(error: click.ClickException) -> str:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        return f"name a command.\n\n{error.format_message()}"
    if isinstance(error, click.UsageError) and error.ctx:
        return f"{error.format_message()}\nSee `{error.ctx.command_path} --help`."
    return str(error)
