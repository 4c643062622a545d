"""The table of columns as Markdown, CSV and LaTeX. Text from records stays text in each."""

import csv
import io
import math
from collections.abc import Iterator

from ledgerd.base.text import listed, short, visible
from ledgerd.report.publish.columns import NUMBER, ColumnsJson, LineJson, SpreadJson
from ledgerd.report.publish.table import escaped, markdown_table, no_formula

_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}
_LATEX = {sign: f"\\text{name}{{}}" for sign, name in (_NAMED | {"|": "bar"}).items()}
_LATEX |= {sign: f"\\{sign}" for sign in "#$%&_{}"}
# After a line's end, these two would be read as its options.
_LATEX |= {"[": "{[}", "*": "{*}", "\u00b1": "$\\pm$"}
_FIGURES = SpreadJson.__struct_fields__


def render(table: ColumnsJson, form: str, tip: str) -> str:
    if form == "csv":
        return _csv(table)
    header, lines = _header(table, table.outputs), [_cells(table, line) for line in table.lines]
    spread = f" Mean \u00b1 sample standard deviation over {', '.join(table.over)}." * bool(
        table.over
    )
    note = f"From the ledger at commit {tip}.{spread}"
    if form == "latex":
        return "\n".join([f"% {visible(note)}", *_latex([header, *lines]), ""])
    return "\n".join([*markdown_table(header, lines), "", escaped(note), ""])


def _header(table: ColumnsJson, outputs: list[str]) -> list[str]:
    return ["procedure", *table.dimensions, *outputs, "standing", "n" if table.over else "row"]


def _start(table: ColumnsJson, line: LineJson) -> list[str]:
    return [line.procedure, *(line.dimensions.get(name, "") for name in table.dimensions)]


def _cells(table: ColumnsJson, line: LineJson) -> list[str]:
    values = (line.outputs.get(name, "") for name in table.outputs)
    outputs = [one if isinstance(one, str) else _rounded(one) for one in values]
    made = len(line.rows)
    counted = str(made) if made == line.subjects else f"{made} of {line.subjects}"
    last = counted if table.over else listed([*map(short, line.rows)])
    return [*_start(table, line), *outputs, _standing(line), last]


def _rounded(one: SpreadJson) -> str:
    """The spread to two digits, and the mean to the same place."""
    if not one.sd:
        return f"{one.mean:.12g}" + ("" if one.sd is None else " \u00b1 0")
    places = max(0, 1 - math.floor(math.log10(one.sd)))
    if places > 8 or abs(one.mean) > 1e12:
        return f"{one.mean:.12g} \u00b1 {one.sd:.2g}"
    return f"{one.mean:.{places}f} \u00b1 {one.sd:.{places}f}"


def _latex(lines: list[list[str]]) -> Iterator[str]:
    signs = str.maketrans(_LATEX)
    head, *rest = (" & ".join(visible(c).translate(signs) for c in line) + r" \\" for line in lines)
    yield rf"\begin{{tabular}}{{{'l' * len(lines[0])}}}"
    yield from (r"\hline", head, r"\hline", *rest, r"\hline", r"\end{tabular}")


def _csv(table: ColumnsJson) -> str:
    """Each figure has a column of its own, and is not rounded."""
    every = (pair for line in table.lines for pair in line.outputs.items())
    numeric = {name for name, value in every if isinstance(value, SpreadJson)}
    columns = [(n, f) for n in table.outputs for f in (_FIGURES if n in numeric else [""])]
    text = io.StringIO()
    lines = [_header(table, [f"{name} {figure}".strip() for name, figure in columns])]
    for line in table.lines:
        cells = [_figure(line.outputs.get(name, ""), figure) for name, figure in columns]
        last = str(len(line.rows)) if table.over else "".join(line.rows)
        lines.append([*_start(table, line), *cells, _standing(line), last])
    safe = ([c if NUMBER.fullmatch(c) else no_formula(c) for c in line] for line in lines)
    csv.writer(text).writerows(safe)
    return text.getvalue()


def _figure(value: str | SpreadJson, name: str) -> str:
    if isinstance(value, str):
        return value if name in ("", "mean") else ""
    return "" if (figure := getattr(value, name)) is None else repr(figure)


def _standing(line: LineJson) -> str:
    return line.standing + " within tolerance" * (not line.exact and bool(line.rows))
