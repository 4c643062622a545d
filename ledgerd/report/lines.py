"""What a command has to say. Nothing reaches a terminal except through `emit`."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import click

from ledgerd.outputs.blob import Blob
from ledgerd.records.text import visible


class Styled(NamedTuple):
    text: str
    colour: str


class Grid(NamedTuple):
    """Aligned columns."""

    rows: Sequence[Sequence[str | Styled]]
    header: Sequence[str] = ()
    indent: int = 0


Line = str | Styled | Grid


@dataclass(frozen=True)
class Reply:
    code: int
    data: dict[str, Any]
    lines: Iterable[Line]
    raw: Blob | None = None
    """Bytes for standard output."""


def emit_raw(blob: Blob) -> None:
    """Exactly, except to a terminal, which would obey the control codes in them."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.writelines(blob.chunks())
    elif b"\0" in blob.read(0, 8192):
        emit(["These bytes are not text. Add -o PATH, or redirect them."], err=True)
    else:
        emit(line.decode(errors="replace").rstrip("\r\n").expandtabs() for line in blob.open())


def emit(lines: Iterable[Line], err: bool = False) -> None:
    for line in lines:
        if isinstance(line, Grid):
            _emit_grid(line, err)
        elif isinstance(line, Styled) and not os.environ.get("NO_COLOR"):
            click.secho(visible(line.text), fg=line.colour, bold=True, err=err)
        else:
            click.echo(visible(line if isinstance(line, str) else line.text), err=err)


def _emit_grid(grid: Grid, err: bool) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*grid.header, box=None, show_header=bool(grid.header), pad_edge=False)
    for row in grid.rows:
        cells = (cell if isinstance(cell, Styled) else Styled(cell, "") for cell in row)
        table.add_row(*(Text(visible(cell.text), cell.colour) for cell in cells))
    # Never cut or folded to the window: an ID or a path must survive a copy and a grep.
    console = Console(file=sys.stderr if err else sys.stdout, width=100_000)
    with console.capture() as captured:
        console.print(table)
    for text in captured.get().splitlines():
        click.echo(" " * grid.indent + text.rstrip(), err=err)
