"""Both tables as Markdown, CSV, JSON and LaTeX. Text from records stays text in each."""

import csv
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import structs

from ledgerd.base.text import count, listed, short, visible
from ledgerd.commands.table.columns import NUMBER, ColumnsInfo, LineInfo, SpreadInfo
from ledgerd.commands.table.entries import TableEntry, TableInfo
from ledgerd.queries.subjects import ONCE
from ledgerd.render import masks
from ledgerd.render.lines import Cells, escaped, markdown_table

_FORMULA = re.compile(r"""\s*[=+\-@\uff1d\uff0b\uff0d\uff20]""")
_CSV_COLUMNS = (
    *("id", "kind", "standing", "input", "procedure", "route", "outputs", "processes"),
    *("evidence", "signers", "masks", "facts", "notes", "cause", "subject", "at_commit", "tip"),
    *("ran", "judged_by"),
)
_IF_EMPTY = {
    "Certified": "Nothing is certified.",
    "Not certified": "Nothing else has failed to repeat.",
}
_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}
_LATEX = {sign: f"\\text{name}{{}}" for sign, name in (_NAMED | {"|": "bar"}).items()}
_LATEX |= {sign: f"\\{sign}" for sign in "#$%&_{}"}
# After a line's end, these two would be read as its options.
_LATEX |= {"[": "{[}", "*": "{*}", "\u00b1": "$\\pm$", "\u2192": "$\\to$"}
_FIGURES = SpreadInfo.__struct_fields__


def table_text(table: TableInfo | ColumnsInfo, form: str) -> str:
    """Return a table as "markdown", "csv" or "json", or one of columns also as "latex"."""
    if form == "json":
        return json.dumps(msgspec.to_builtins(table), indent=2) + "\n"
    if isinstance(table, ColumnsInfo):
        return _columns_csv(table) if form == "csv" else _columns_text(table, form)
    if form == "csv":
        lines = [_csv_line(one, table) for one in table.rows + table.not_certified]
        return _as_csv([_CSV_COLUMNS, *lines], quote_all=True)
    return "\n".join([*_markdown(table), ""])


def _as_csv(lines: Iterable[Sequence[str]], quote_all: bool = False) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL).writerows(lines)
    return text.getvalue()


def _csv_line(one: TableEntry, table: TableInfo) -> list[str]:
    lists = {
        "input": one.input_texts(64),
        "outputs": one.output_texts(64),
        "evidence": one.evidence,
        "signers": one.signer_texts(),
        "masks": map(masks.account_line, one.masks),
        "facts": one.fact_texts(),
        "notes": one.notes,
        "ran": _ran(one),
        "judged_by": one.judging_texts(),
    }
    cells = structs.asdict(one) | {key: "; ".join(texts) for key, texts in lists.items()}
    cells |= {"procedure": one.procedure_text(), "processes": one.counted}
    cells |= {"at_commit": table.at, "tip": table.tip}
    return [_no_formula(cells[key] or "") for key in _CSV_COLUMNS]


def _ran(one: TableEntry) -> list[str]:
    return [*one.ran, "in a sandbox"] if one.sandbox else one.ran


def _no_formula(text: str) -> str:
    """Return a cell that a spreadsheet will not run, as it would a formula, quoted or not."""
    shown = visible(text)
    return f"'{shown}" if _FORMULA.match(shown) else shown


def _markdown(table: TableInfo) -> Iterator[str]:
    yield from ("# Certified runs", "")
    yield f"Verified up to commit `{table.tip}`, in the ledger with root `{table.root}`."
    if table.at != table.tip:
        yield f"**This is the past**, at `{table.at}`. Later records may overturn any of it."
    if table.filters:
        chosen = (f"{key} {', '.join(values)}" for key, values in table.filters.items())
        yield f"Only {escaped('; '.join(chosen))}."
    yield from ("", "A row says that its runs agreed, and that no recorded run says otherwise.")
    for title, header, lines in _sections(table):
        if lines:
            yield from ("", f"## {title}", "", *markdown_table(header, lines))
        elif title in _IF_EMPTY:
            why = "None match the filter." if table.filters else _IF_EMPTY[title]
            yield from ("", f"## {title}", "", why)


def _sections(table: TableInfo) -> Iterator[tuple[str, Sequence[str], Sequence[Cells]]]:
    good, every = table.rows, table.rows + table.not_certified
    shared = ("input", "procedure", "route", "outputs", "processes")
    yield "Certified", ("row", *shared, "evidence"), [_markdown_line(one) for one in good]
    yield (
        "What ran",
        ("row", "source and toolchain"),
        [[short(o.id), "; ".join(_ran(o))] for o in good],
    )
    yield "Notes", ("row", "note"), [[short(one.id), note] for one in good for note in one.notes]
    yield "Masks", ("mask", "rows"), _mask_lines(every)
    judging = [[short(one.id), text] for one in every for text in one.judging_texts()]
    yield "Decoders and checks", ("row", "setting"), judging
    yield "Facts", ("row", "fact"), [[short(o.id), text] for o in every for text in o.fact_texts()]
    others = [_markdown_line(one) for one in table.not_certified]
    yield "Not certified", ("id", *shared, "standing", "cause"), others
    findings: list[Cells]
    findings = [[short(f.id), f.verdict, *f.sides, f.differing, f.standing] for f in table.findings]
    yield "Findings", ("finding", "verdict", "from", "to", "differing", "standing"), findings


def _markdown_line(one: TableEntry) -> Cells:
    """Return the entry's cells, which end with its cause if it has one, or else its evidence."""
    inputs, outputs = one.input_texts(), one.output_texts()
    cells: Cells = [short(one.id), inputs, one.procedure_text(), one.route, outputs, one.counted]
    if one.cause is None:
        runs = listed([short(key) for key in one.evidence], 3)
        return [*cells, f"{', '.join(one.signer_texts())}: {runs}"]
    standing = f"outcome set, {one.standing}" if one.kind == "outcome-set" else one.standing
    return [*cells, standing, one.cause]


def _mask_lines(every: list[TableEntry]) -> list[list[str]]:
    """Return each mask once, with its reason, and every row that it is on."""
    users = defaultdict(list)
    for one in every:
        for account in one.masks:
            met = "" if account.leaves is None else f" ({count(account.leaves, 'leaf')})"
            mask = masks.account_line(structs.replace(account, leaves=None))
            users[mask].append(short(one.id) + met)
    return [[mask, ", ".join(rows)] for mask, rows in users.items()]


def _columns_text(table: ColumnsInfo, form: str) -> str:
    header, lines = _header(table, table.outputs), []
    for line in table.lines:
        outputs = [_rounded(line.outputs.get(n, "")) for n in table.outputs]
        made = len(line.rows) + len(line.runs)
        counted = str(made) if made == line.subjects else f"{made} of {line.subjects}"
        last = counted if table.over else listed([short(key) for key in line.rows + line.runs])
        lines.append(_cells(table, line, outputs, last))
    note = f"From the ledger at commit {table.at}."
    if table.over:
        note += f" Mean \u00b1 sample standard deviation over {', '.join(table.over)}."
    if form == "latex":
        return "\n".join([f"% {visible(note)}", *_latex([header, *lines]), ""])
    return "\n".join([*markdown_table(header, lines), "", escaped(note), ""])


def _header(table: ColumnsInfo, outputs: list[str]) -> list[str]:
    said = ["standing", "differs elsewhere"] if table.has_elsewhere else ["standing"]
    last = ["n"] if table.over else [] if table.is_picked else ["row"]
    return ["procedure", *table.dimensions, *outputs, *said, *last]


def _cells(table: ColumnsInfo, line: LineInfo, outputs: list[str], last: str) -> list[str]:
    dimensions = [line.dimensions.get(name, "") for name in table.dimensions]
    standing = line.standing + (" within tolerance" if line.rows and line.within_tolerance else "")
    said = ["; ".join([standing.replace(ONCE, "not repeated"), *line.stretches])]
    said += ["; ".join(line.elsewhere)] if table.has_elsewhere else []
    said += [last] if table.over or not table.is_picked else []
    return [line.procedure, *dimensions, *outputs, *said]


def _rounded(one: str | SpreadInfo) -> str:
    """Return a text as it is, or else the spread to two digits, and the mean to the same place."""
    if isinstance(one, str):
        return one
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


def _columns_csv(table: ColumnsInfo) -> str:
    """Return CSV in which each figure has a column of its own, and is not rounded."""
    every = (pair for line in table.lines for pair in line.outputs.items())
    numeric = {name for name, value in every if isinstance(value, SpreadInfo)}
    columns = [(n, f) for n in table.outputs for f in (_FIGURES if n in numeric else [""])]
    lines = [_header(table, [f"{name} {figure}".strip() for name, figure in columns])]
    for line in table.lines:
        cells = [_figure(line.outputs.get(name, ""), figure) for name, figure in columns]
        keys = line.rows + line.runs
        last = str(len(keys)) if table.over else "".join(keys)
        lines.append(_cells(table, line, cells, last))
    return _as_csv([c if NUMBER.fullmatch(c) else _no_formula(c) for c in line] for line in lines)


def _figure(value: str | SpreadInfo, name: str) -> str:
    if isinstance(value, str):
        return value if name in ("", "mean") else ""
    figure = getattr(value, name)
    return "" if figure is None else repr(figure)
