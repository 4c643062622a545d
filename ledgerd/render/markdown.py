"""Markdown in which text from records stays text: tables, and an answer as a job's summary."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ledgerd.base.text import listed, visible
from ledgerd.render.lines import Grid, Line, Styled
from ledgerd.render.result import Result

Cells = Sequence[str | list[str]]
_R = TypeVar("_R", bound=Result)

# Whatever could start emphasis, code, a link, HTML, an entity, maths or a new cell.
_MARKUP = re.compile(r"[][\\`*_<>|&~$!#@]|(?<=www)\.|:(?=//)", re.IGNORECASE)


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(text))


def markdown_table(header: Sequence[str], lines: Sequence[Cells]) -> Iterator[str]:
    """Yield the lines of a table. A cell that is a list shows its first few items."""
    for cells in (header, ["---"] * len(header), *lines):
        texts = (cell if isinstance(cell, str) else listed(cell) for cell in cells)
        yield f"| {' | '.join(map(escaped, texts))} |"


def with_summary(result: _R, file: Path | None, title: str) -> _R:
    """Append the result's text to the file, if there is one, and return the result."""
    if file:
        with file.open("a", encoding="utf-8") as out:
            out.write("\n".join([f"### {escaped(title)}", "", *_markdown(result.lines), "", ""]))
    return result


def _markdown(lines: Sequence[Line]) -> Iterator[str]:
    for line in filter(None, lines):
        if isinstance(line, Grid):
            rows = [[c.text if isinstance(c, Styled) else c for c in row] for row in line.rows]
            yield from ("", *markdown_table(line.header or [""] * len(rows[0]), rows), "")
        elif isinstance(line, Styled):
            yield from ("", f"**{escaped(line.text.strip())}**", "")
        else:
            yield f"- {escaped(line.strip())}"
