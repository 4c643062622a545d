""" """

import click

from ledgerd.commands import options
from ledgerd.commands.status.overview import overview_reply
from ledgerd.commands.status.text import status_reply
from ledgerd.queries import steps
from ledgerd.queries.status import names_procedure, status
from ledgerd.queries.upstream import NotReady
from ledgerd.render.result import Reply
from ledgerd.render.steps import status_all_reply


@options.words("words", "[ROW | PROCEDURE [NAME=VALUE]...]", options.either)
@options.sweep_options
@options.rev_option
def command(words: tuple[str, ...], every: bool, each: dict[str, list[str]]) -> Reply:
    """List rows and their standing.

    Exits 1 if a row, outcome set or finding is contested, unsupported or unresolved. With a
    procedure, exits 0 only if it is certified for today's inputs, route and masks.

    Example: ledgerd status one-turn save=t20.sav.xz
    """
    session = options.session()
    if not (every or (words and names_procedure(session, words))):
        if each or session.export:
            raise click.UsageError("--rev and --each go with a procedure, or with --all.")
    elif selection := steps.select(session, words, each, every):
        return status_all_reply(session, selection, words)
    if not words:
        return overview_reply(session, options.wants_json())
    try:
        return status_reply(session, status(session, list(words)), words)
    except NotReady:
        selection = steps.select(session, words, each, every=True)
        assert selection
        return status_all_reply(session, selection, words)
