""" """

import click

from ledgerd.actions import policy
from ledgerd.commands import options
from ledgerd.render.policy import amended_reply, listing_reply
from ledgerd.render.result import Reply


@click.group("policy", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> Reply | None:
    """Show the thresholds, or set them.

    Example: ledgerd policy set min_signers=2
    """
    return None if context.invoked_subcommand else listing_reply(options.session())


@command.command("set")
@options.words("words", "NAME=VALUE...", required=True)
@options.optional_why
def set_thresholds(words: tuple[str, ...], why: str | None) -> Reply:
    """Set min_processes, min_signers, max_masked_percent, require or format.

    require is none, or any of traced,sandboxed,committed,exact.

    Example: ledgerd policy set min_signers=2
    """
    session = options.session()
    done = policy.set_thresholds(session, words, why)
    return amended_reply(session, done, "  earlier rows keep the thresholds that admitted them")
