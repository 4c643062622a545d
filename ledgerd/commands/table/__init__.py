"""`table`: what is certified and what is not, as a file that is the same from every clone."""

from pathlib import Path
from typing import Any

import click
from msgspec import field

from ledgerd.commands import options
from ledgerd.commands.table import forms
from ledgerd.commands.table.columns import ColumnsInfo, columns_info
from ledgerd.commands.table.entries import TableInfo, table_info
from ledgerd.queries.survey import STANDINGS, Filter, survey
from ledgerd.render.result import INLINE, Result
from ledgerd.store.blob import Blob
from ledgerd.system import disk

_BY_ENDING = {"csv": "csv", "json": "json", "tex": "latex"}
_FORMAT = click.Choice(["markdown", "csv", "json", "latex"])


class TableResult(Result):
    table: TableInfo | ColumnsInfo = field(name=INLINE)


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
) -> TableResult:
    """Write the table of what is certified, and of what is not.

    It verifies first. The same ledger gives the same bytes. Each filter may be repeated.

    Example: ledgerd table --route load -o certified.md
    """
    found = survey(options.ledger(), at, Filter(**wanted))
    form = form or _BY_ENDING.get(output.suffix[1:].lower() if output else "", "markdown")
    table = columns_info(found, over) if columns or over or form == "latex" else table_info(found)
    if options.wants_json() and not output:
        return TableResult(table)
    text = forms.table_text(table, form)
    if not output:
        return TableResult(table, raw=Blob.of(text.encode()))
    # Without the mark, a spreadsheet reads the file in its own code page.
    disk.write_output(output, text.encode("utf-8-sig" if form == "csv" else "utf-8"))
    return TableResult(table, lines=[f"wrote {output}, verified up to {found.tip}"])
