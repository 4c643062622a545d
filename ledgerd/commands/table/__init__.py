"""`table`: what is certified and what is not, as a file that is the same from every clone."""

from pathlib import Path
from typing import Any

import click
from msgspec import field, structs

from ledgerd.commands import options
from ledgerd.commands.table import forms
from ledgerd.commands.table.columns import ColumnsInfo, columns_info
from ledgerd.commands.table.entries import TableInfo, table_info
from ledgerd.commands.table.leaf_columns import LeafColumns
from ledgerd.queries.current import current_subjects
from ledgerd.queries.planner import Planner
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
@options.repeated(
    "--column NAME=OUTPUT:/PATH", "Only this leaf, under this name. Implies --columns.", to="leaves"
)
@options.flag("--current", "Only the subjects of today's checkout.")
def command(
    form: str | None,
    output: Path | None,
    at: str | None,
    columns: bool,
    over: tuple[str, ...],
    leaves: tuple[str, ...],
    current: bool,
    **wanted: Any,
) -> TableResult:
    """Write the table of what is certified, and of what is not.

    It verifies first. The same ledger gives the same bytes. Each filter may be repeated.

    Example: ledgerd table --route load -o certified.md
    """
    ledger = options.ledger()
    picked = LeafColumns(leaves, ledger.kept) if leaves else None
    found = survey(ledger, at, Filter(**wanted))
    if current:
        subjects = current_subjects(Planner(ledger), (one.record for one in found.items))
        found = structs.replace(found, subjects=subjects)
    form = form or _BY_ENDING.get(output.suffix[1:].lower() if output else "", "markdown")
    has_columns = columns or over or picked or form == "latex"
    table = columns_info(found, over, picked) if has_columns else table_info(found)
    if options.wants_json() and not output:
        return TableResult(table)
    text = forms.table_text(table, form)
    if not output:
        return TableResult(table, raw=Blob.of(text.encode()))
    # Without the mark, a spreadsheet reads the file in its own code page.
    disk.write_output(output, text.encode("utf-8-sig" if form == "csv" else "utf-8"))
    return TableResult(table, lines=[f"wrote {output}, verified up to {found.tip}"])
