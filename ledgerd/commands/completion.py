"""`completion`: the script that a shell needs to complete a command line."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from ledgerd.render.result import Result

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


class CompletionResult(Result):
    shell: str
    script: str


@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def command(context: click.Context, shell: str) -> CompletionResult:
    """Print a script that completes commands, options, procedures and IDs.

    Example: ledgerd completion bash > ~/.local/share/bash-completion/completions/ledgerd
    """
    completer = _SHELLS[shell](context.find_root().command, {}, "ledgerd", "_LEDGERD_COMPLETE")
    script = completer.source()
    return CompletionResult(shell, script, lines=script.splitlines())
