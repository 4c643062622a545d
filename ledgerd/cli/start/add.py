from pathlib import Path

import click

from ledgerd.cli import options
from ledgerd.report.reply import Reply
from ledgerd.report.start.add import added_reply
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.workflows.running.add import add


@click.argument("name")
@options.words("words", "-- COMMAND...", required=True)
@options.gap_option(DEFAULT_GAP)
@options.repeated("--not-secret NAME", "This flag or variable only looks like a secret.")
def command(name: str, words: tuple[str, ...], gap: float, not_secret: tuple[str, ...]) -> Reply:
    """Learn a procedure by watching a command, and certify it.

    It writes ledgerd.toml, and makes a ledger if there is none. The command runs several times,
    in copies of this folder. Exits 1 if it fails or does not repeat.

    Example: ledgerd add train -- python train.py
    """
    return added_reply(add(options.session(), name, words, gap, Path.cwd(), not_secret))
