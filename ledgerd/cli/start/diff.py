from typing import Any

import click

from ledgerd.cli import options
from ledgerd.formats.sets import SETS
from ledgerd.report.reply import Reply
from ledgerd.report.start.diff import diff_reply
from ledgerd.workflows.inspecting.diff import Request, diff

_FORMATS = SETS[-1].choices


@options.words("operands", "(A B | RUN --input)")
@options.flag("--input", "Compare a run's output with its input.", to="to_input")
@options.value("--from NAME", "Which input, where there are several.", to="input_name")
@options.value("--output NAME", "Only this output, or the one that a file stands for.")
@options.value("--procedure NAME", "Use its masks as they are today. Default: A's.")
@options.mask_options
@options.flag("--no-masks", "Show what the declared masks hide, too.")
@options.value("--decode FORMAT", ", ".join(_FORMATS), click.Choice(_FORMATS))
@options.flag("--relabel", "Look for one renaming of IDs that makes them equal.")
@options.repeated("--id PATH", "For --relabel: these leaves are IDs.", to="ids")
def command(**given: Any) -> Reply:
    """Say where and why two runs, rows, files or folders differ.

    A and B are paths, IDs, or ID:OUTPUT. Paths need no ledger. Exits 1 if they differ.

    Example: ledgerd diff dist-1/app.whl dist-2/app.whl
    """
    request = Request(**given)
    if len(request.operands) != (1 if request.to_input else 2):
        raise click.UsageError("name two runs, rows or files, or one run and --input.")
    if request.input_name and not request.to_input:
        raise click.UsageError("--from goes with --input.")
    return diff_reply(diff(options.session(), request))
