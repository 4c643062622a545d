"""Lines for people, on a terminal or as Markdown. In both, text from records stays text.

Nothing reaches a terminal except through `emit`.
"""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple, TextIO

import click

from ledgerd.base.text import listed, visible
from ledgerd.store.blob import Blob


class Styled(NamedTuple):
    text: str
    colour: str


class Grid(NamedTuple):
    """Aligned columns."""

    rows: Sequence[Sequence[str | Styled]]
    header: Sequence[str] = ()
    indent: int = 0


Line = str | Styled | Grid
red, yellow, green = (partial(Styled, colour=name) for name in ("red", "yellow", "green"))
Cells = Sequence[str | list[str]]

# Whatever could start emphasis, code, a link, HTML, an entity, maths or a new cell.
_MARKUP = re.compile(r"[][\\`*_<>|&~$!#@]|(?<=www)\.|:(?=//)", re.IGNORECASE)


def indented(texts: Iterable[str], by: str = "  ") -> list[str]:
    return [by + text for text in texts]


def wrapped(texts: Iterable[str], width: int = 80) -> Iterator[str]:
    """Yield a list with commas, in lines of about this width. No text is cut, so grep finds it."""
    line = ""
    for text in texts:
        if line and len(line) + len(text) > width:
            yield f"{line},"
            line = ""
        line = f"{line}, {text}" if line else text
    if line:
        yield line


def paragraph(*lines: Line) -> list[Line]:
    """Return the lines after an empty one, or nothing if there are none."""
    return ["", *lines] if lines else []


def warning_lines(texts: Iterable[str]) -> list[Line]:
    return [yellow(f"warning: {text}") for text in texts]


def tally_text(counts: Mapping[Any, int]) -> str:
    """Return a text such as '2 certified, 1 contested'."""
    return ", ".join(f"{number} {name}" for name, number in counts.items() if number)


def emit_raw(blob: Blob) -> None:
    """Write the bytes to stdout: exactly, except to a terminal, which would obey control codes."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.writelines(blob.chunks())
    elif b"\0" in blob.read(0, 8192):
        emit(["These bytes are not text. Add -o PATH, or redirect them."], err=True)
    else:
        emit(line.decode(errors="replace").rstrip("\r\n").expandtabs() for line in blob.open())


def emit(lines: Iterable[Line], err: bool = False) -> None:
    """Print the lines to stdout or stderr, with each control character as its escape."""
    stream = sys.stderr if err else sys.stdout
    for line in lines:
        stream.write(_rendered(line, stream) + "\n")
    stream.flush()


def as_text(lines: Iterable[Line]) -> str:
    """Return what `emit` would print, without colour."""
    return "\n".join(_rendered(line, io.StringIO()) for line in lines)


def _rendered(line: Line, stream: TextIO) -> str:
    if isinstance(line, str):
        return visible(line)
    if isinstance(line, Grid):
        return "\n".join(_grid_lines(line, stream))
    if not line.colour or os.environ.get("NO_COLOR") or not stream.isatty():
        return visible(line.text)
    return click.style(visible(line.text), fg=line.colour, bold=True)


def _grid_lines(grid: Grid, stream: TextIO) -> Iterator[str]:
    """Yield lines that are never cut or folded: an ID or a path must survive a copy and a grep."""
    header = [[Styled(name, "reset") for name in grid.header]] if grid.header else []
    rows = [*header, *grid.rows]
    columns = (_padded(column, stream) for column in zip_longest(*rows, fillvalue=""))
    return ((" " * grid.indent + "  ".join(row)).rstrip() for row in zip(*columns, strict=True))


def _padded(column: Sequence[str | Styled], stream: TextIO) -> list[str]:
    """Return the cells at one width. Each is measured once, since a long column repeats them."""
    sizes = {cell: _width(cell if isinstance(cell, str) else cell.text) for cell in set(column)}
    width = max(sizes.values())
    padded = {cell: _rendered(cell, stream) + " " * (width - size) for cell, size in sizes.items()}
    return [*map(padded.__getitem__, column)]


def _width(text: str) -> int:
    shown = visible(text)
    if shown.isascii():
        return len(shown)
    from rich.cells import cell_len

    return cell_len(shown)


def escaped(text: str) -> str:
    """Return Markdown that shows this text as it is."""
    return _MARKUP.sub(r"\\\g<0>", visible(text))


def markdown_table(header: Sequence[str], lines: Sequence[Cells]) -> Iterator[str]:
    """Yield the lines of a table. A cell that is a list shows its first few items."""
    for cells in (header, ["---"] * len(header), *lines):
        texts = (cell if isinstance(cell, str) else listed(cell) for cell in cells)
        yield f"| {' | '.join(map(escaped, texts))} |"


def as_markdown(lines: Sequence[Line]) -> Iterator[str]:
    """Yield the lines as Markdown: a list, with its grids as tables and its colours in bold."""
    for line in filter(None, lines):
        if isinstance(line, Grid):
            rows = [[c.text if isinstance(c, Styled) else c for c in row] for row in line.rows]
            yield from ("", *markdown_table(line.header or [""] * len(rows[0]), rows), "")
        elif isinstance(line, Styled):
            yield from ("", f"**{escaped(line.text.strip())}**", "")
        else:
            yield f"- {escaped(line.strip())}"
