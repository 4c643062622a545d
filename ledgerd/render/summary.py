"""An answer as Markdown, for the summary of a job on a forge."""

from collections.abc import Iterator
from pathlib import Path

from ledgerd.render.lines import Grid, Line, Styled
from ledgerd.render.result import Reply, reply_of
from ledgerd.render.table import escaped, markdown_table


def with_summary(reply: Reply, file: Path | None, title: str) -> Reply:
    if not file:
        return reply
    lines = list(reply.lines)
    with file.open("a", encoding="utf-8") as out:
        out.write("\n".join([f"### {escaped(title)}", "", *_markdown(lines), "", ""]))
    return reply_of(reply.code, reply.parts, lines)


def _markdown(lines: list[Line]) -> Iterator[str]:
    for line in filter(None, lines):
        if isinstance(line, Grid):
            rows = [[c.text if isinstance(c, Styled) else c for c in row] for row in line.rows]
            yield from ("", *markdown_table(line.header or [""] * len(rows[0]), rows), "")
        elif isinstance(line, Styled):
            yield from ("", f"**{escaped(line.text.strip())}**", "")
        else:
            yield f"- {escaped(line.strip())}"
