""" """

import click
from click.shell_completion import get_completion_class

from ledgerd.render.result import Json, Reply, reply_of


class CompletionJson(Json):
    shell: str
    script: str


@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> Reply:
    """Print a script that completes commands, options, procedures and IDs.

    Example: ledgerd completion bash > ~/.local/share/bash-completion/completions/ledgerd
    """
    kind = get_completion_class(shell)
    assert kind is not None
    script = kind(context.find_root().command, {}, "ledgerd", "_LEDGERD_COMPLETE").source()
    return reply_of(0, CompletionJson(shell, script), script.splitlines())
