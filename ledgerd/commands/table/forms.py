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
from ledgerd.commands.table import entries
from ledgerd.commands.table.columns import NUMBER, ColumnsInfo, LineInfo, SpreadInfo
from ledgerd.render import masks
from ledgerd.render.markdown import Cells, escaped, markdown_table

_WIDTH = 12
_FORMULA = re.compile(r"""\s*[=+\-@\uff1d\uff0b\uff0d\uff20]""")
_CSV_COLUMNS = (
    *("id", "kind", "standing", "input", "procedure", "route", "outputs", "processes"),
    *("evidence", "signers", "masks", "facts", "notes", "cause", "subject", "at_commit", "tip"),
    *("ran", "judged_by"),
)
_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}
_LATEX = {sign: f"\\text{name}{{}}" for sign, name in (_NAMED | {"|": "bar"}).items()}
_LATEX |= {sign: f"\\{sign}" for sign in "#$%&_{}"}
# After a line's end, these two would be read as its options.
_LATEX |= {"[": "{[}", "*": "{*}", "\u00b1": "$\\pm$"}
_FIGURES = SpreadInfo.__struct_fields__


def table_text(table: entries.TableInfo | ColumnsInfo, form: str) -> str:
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


def _csv_line(one: entries.TableEntry, table: entries.TableInfo) -> list[str]:
    lists = {
        "input": entries.input_texts(one, 64),
        "outputs": entries.output_texts(one, 64),
        "evidence": one.evidence,
        "signers": entries.signer_texts(one),
        "masks": map(masks.account_line, one.masks),
        "facts": entries.fact_texts(one),
        "notes": one.notes,
        "ran": _ran(one),
        "judged_by": entries.judging_texts(one),
    }
    cells = structs.asdict(one) | {key: "; ".join(texts) for key, texts in lists.items()}
    cells |= {"procedure": entries.procedure_text(one), "processes": one.counted}
    cells |= {"at_commit": table.at, "tip": table.tip}
    return [_no_formula(cells[key] or "") for key in _CSV_COLUMNS]


def _ran(one: entries.TableEntry) -> list[str]:
    return [*one.ran, "in a sandbox"] if one.sandbox else one.ran


def _no_formula(text: str) -> str:
    """Return a cell that a spreadsheet will not run, as it would a formula, quoted or not."""
    shown = visible(text)
    return f"'{shown}" if _FORMULA.match(shown) else shown


def _section(
    title: str, header: Sequence[str], lines: Sequence[Cells], empty: str = ""
) -> Iterator[str]:
    if lines or empty:
        yield from ("", f"## {title}", "", *(markdown_table(header, lines) if lines else [empty]))


def _shared_cells(one: entries.TableEntry) -> list[str | list[str]]:
    inputs, outputs = entries.input_texts(one, _WIDTH), entries.output_texts(one, _WIDTH)
    return [short(one.id), inputs, entries.procedure_text(one), one.route, outputs, one.counted]


def _evidence(one: entries.TableEntry) -> str:
    return f"{', '.join(entries.signer_texts(one))}: {listed([*map(short, one.evidence)], 3)}"


def _markdown(table: entries.TableInfo) -> Iterator[str]:
    certified, others = table.rows, table.not_certified
    every = certified + others
    yield from ("# Certified runs", "")
    yield f"Verified up to commit `{table.tip}`, in the ledger with root `{table.root}`."
    if table.at != table.tip:
        yield f"**This is the past**, at `{table.at}`. Later records may overturn any of it."
    if table.filters:
        chosen = (f"{key} {', '.join(values)}" for key, values in table.filters.items())
        yield f"Only {escaped('; '.join(chosen))}."
    yield from ("", "A row says that its runs agreed, and that no recorded run says otherwise.")
    none = "None match the filter." if table.filters else ""
    shared = ("input", "procedure", "route", "outputs", "processes")
    lines = [[*_shared_cells(one), _evidence(one)] for one in certified]
    header: Sequence[str] = ("row", *shared, "evidence")
    yield from _section("Certified", header, lines, none or "Nothing is certified.")
    ran = [[short(one.id), "; ".join(_ran(one))] for one in certified]
    yield from _section("What ran", ("row", "source and trace"), ran)
    notes = [[short(one.id), note] for one in certified for note in one.notes]
    yield from _section("Notes", ("row", "note"), notes)
    yield from _section("Masks", ("mask", "rows"), _mask_lines(every))
    judging = [[short(one.id), text] for one in every for text in entries.judging_texts(one)]
    yield from _section("Decoders and checks", ("row", "setting"), judging)
    facts = [[short(one.id), text] for one in every for text in entries.fact_texts(one)]
    yield from _section("Facts", ("row", "fact"), facts)
    lines = [[*_shared_cells(one), _standing(one), one.cause or ""] for one in others]
    header, empty = ("id", *shared, "standing", "cause"), "Nothing else has failed to repeat."
    yield from _section("Not certified", header, lines, none or empty)
    lines = [[short(f.id), f.verdict, *f.sides, f.differing, f.standing] for f in table.findings]
    header = ("finding", "verdict", "from", "to", "differing", "standing")
    yield from _section("Findings", header, lines)


def _standing(one: entries.TableEntry) -> str:
    return f"outcome set, {one.standing}" if one.kind == "outcome-set" else one.standing


def _mask_lines(every: list[entries.TableEntry]) -> list[list[str]]:
    """Return each mask once, with its reason, and every row that it is on."""
    users = defaultdict(list)
    for one in every:
        for account in one.masks:
            met = "" if account.leaves is None else f" ({count(account.leaves, 'leaf')})"
            mask = masks.account_line(structs.replace(account, leaves=None))
            users[mask].append(short(one.id) + met)
    return [[mask, ", ".join(rows)] for mask, rows in users.items()]


def _columns_text(table: ColumnsInfo, form: str) -> str:
    header, lines = _header(table, table.outputs), [_cells(table, line) for line in table.lines]
    note = f"From the ledger at commit {table.at}."
    if table.over:
        note += f" Mean \u00b1 sample standard deviation over {', '.join(table.over)}."
    if form == "latex":
        return "\n".join([f"% {visible(note)}", *_latex([header, *lines]), ""])
    return "\n".join([*markdown_table(header, lines), "", escaped(note), ""])


def _header(table: ColumnsInfo, outputs: list[str]) -> list[str]:
    return ["procedure", *table.dimensions, *outputs, "standing", "n" if table.over else "row"]


def _start(table: ColumnsInfo, line: LineInfo) -> list[str]:
    return [line.procedure, *(line.dimensions.get(name, "") for name in table.dimensions)]


def _cells(table: ColumnsInfo, line: LineInfo) -> list[str]:
    values = (line.outputs.get(name, "") for name in table.outputs)
    outputs = [one if isinstance(one, str) else _rounded(one) for one in values]
    made = len(line.rows)
    counted = str(made) if made == line.subjects else f"{made} of {line.subjects}"
    last = counted if table.over else listed([*map(short, line.rows)])
    return [*_start(table, line), *outputs, _line_standing(line), last]


def _rounded(one: SpreadInfo) -> str:
    """Return the spread to two digits, and the mean to the same place."""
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
        last = str(len(line.rows)) if table.over else "".join(line.rows)
        lines.append([*_start(table, line), *cells, _line_standing(line), last])
    return _as_csv([c if NUMBER.fullmatch(c) else _no_formula(c) for c in line] for line in lines)


def _figure(value: str | SpreadInfo, name: str) -> str:
    if isinstance(value, str):
        return value if name in ("", "mean") else ""
    figure = getattr(value, name)
    return "" if figure is None else repr(figure)


def _line_standing(line: LineInfo) -> str:
    return f"{line.standing} within tolerance" if line.rows and not line.exact else line.standing
