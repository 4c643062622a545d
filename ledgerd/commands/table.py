""" """

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from ledgerd.commands import options
from ledgerd.queries.survey import STANDINGS, Filter, Survey, survey
from ledgerd.render.entries import table_json
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.table import render
from ledgerd.store.blob import Blob
from ledgerd.system import disk

_BY_ENDING = {"csv": "csv", "json": "json", "tex": "latex"}
_FORMAT = click.Choice(["markdown", "csv", "json", "latex"])


@options.value("--format", "Default: by the ending of -o, or else markdown.", _FORMAT, to="form")
@options.value("-o --output", "Write here.", options.FILE)
@options.repeated(
    "--procedure NAME", "Only this one.", to="procedures", shell_complete=options.procedures
)
@options.repeated("--route ROUTE", "Only this one.", to="routes")
@options.repeated("--standing", "Only this one.", click.Choice(STANDINGS), to="standings")
@options.repeated("--host NAME", "Only what this signer or host ran.", to="hosts")
@options.at_option
@options.flag("--columns", "One line for each subject, and a column for each parameter and output.")
@options.repeated("--over COLUMN", "Give the mean and spread over this one. Implies --columns.")
def command(
    form: str | None,
    output: Path | None,
    at: str | None,
    columns: bool,
    over: tuple[str, ...],
    **wanted: Any,
) -> Reply:
    """Write the table of what is certified, and of what is not.

    It verifies first. The same ledger gives the same bytes. Each filter may be repeated.

    Example: ledgerd table --route load -o certified.md
    """
    found = survey(options.session(), at, Filter(**wanted))
    ending = output.suffix[1:].lower() if output else ""
    chosen = form or _BY_ENDING.get(ending, "markdown")
    data, text = (
        _by_columns(found, chosen, over)
        if columns or over or chosen == "latex"
        else _whole(found, chosen)
    )
    if output:
        # Without the mark, a spreadsheet reads the file in its own code page.
        encoding = "utf-8-sig" if chosen == "csv" else "utf-8"
        disk.write_output(output, text().encode(encoding))
        return reply_of(0, data, [f"wrote {output}, verified up to {found.tip}"])
    return reply_of(0, data, [], None if options.wants_json() else Blob.of(text().encode()))


def _whole(found: Survey, form: str) -> tuple[list[Json], Callable[[], str]]:
    return [table := table_json(found)], partial(render, table, form)


def _by_columns(
    found: Survey, form: str, over: Sequence[str]
) -> tuple[list[Json], Callable[[], str]]:
    from ledgerd.queries import dimensions
    from ledgerd.render import columns

    table = columns.columns_json(dimensions.cases(found), over)
    data: list[Json] = [columns.OriginJson(found.root, found.tip, found.state.commit), table]
    if form == "json":
        return data, lambda: json.dumps(reply_of(0, data, []).data, indent=2) + "\n"
    return data, partial(columns.render, table, form, found.state.commit)
