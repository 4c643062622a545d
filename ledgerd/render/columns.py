"""The table with a column for each parameter and output, and its means over a sweep.

MEND_ The table of columns as Markdown, CSV and LaTeX. Text from records stays text in each.
"""

import csv
import io
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import count, listed, short, visible
from ledgerd.queries.dimensions import Case
from ledgerd.queries.survey import Item
from ledgerd.render.result import Json
from ledgerd.render.table import escaped, markdown_table, no_formula
from ledgerd.rules.standing import Standing

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class SpreadJson(Json):
    mean: float
    sd: float | None
    """Of the sample. One value has none."""
    min: float
    max: float


class LineJson(Json):
    procedure: str
    dimensions: dict[str, str]
    outputs: dict[str, str | SpreadJson]
    rows: list[str]
    """The certified rows that its outputs are from."""
    subjects: int
    standing: str
    exact: bool


class OriginJson(Json):
    root: str
    tip: str
    at: str


class ColumnsJson(Json):
    dimensions: list[str]
    outputs: list[str]
    over: list[str]
    lines: list[LineJson]


def columns_json(every: list[Case], over: Sequence[str]) -> ColumnsJson:
    by_procedure = defaultdict(list)
    for case in every:
        by_procedure[case.item.record.procedure].append(case)
    lines = [line for name, cases in by_procedure.items() for line, _ in lines_of(name, cases)]
    known = {name for line in lines for name in line.dimensions}
    for name in (name for name in over if name not in known):
        raise Problem(f"--over {name!r} is not a column; {did_you_mean(name, known, 'columns')}")
    if over:
        lines = _gathered([one for one in lines if one.dimensions.keys() & {*over}], over)
    dimensions = list(dict.fromkeys(name for line in lines for name in line.dimensions))
    outputs = list(dict.fromkeys(name for line in lines for name in line.outputs))
    return ColumnsJson(dimensions, outputs, list(over), lines)


def lines_of(procedure: str, cases: list[Case]) -> list[tuple[LineJson, Item]]:
    """Its own parameters are always shown, and anything else if it varies."""
    seen = defaultdict(list)
    for name, value in (pair for case in cases for pair in case.values.items()):
        seen[name].append(value)
    own = {name for case in cases for name in case.own}
    shown = [n for n, values in seen.items() if n in own or len({*values}) > 1]
    shown.sort(key=lambda name: not seen[name][0].is_param)
    unclear = {n for n in shown if len({*seen[n]}) > len({value.text for value in seen[n]})}
    lines = []
    for item, values, _ in cases:
        texts = {n: f"{v.text} {v.digest}" if n in unclear else v.text for n, v in values.items()}
        is_certified = item.standing == Standing.CERTIFIED
        outputs = item.dossier.runs[item.runs[0]].outputs if is_certified else {}
        said: dict[str, str | SpreadJson] = {
            name: out.value or ("absent" if out.type == "absent" else f"#{short(out.digest)}")
            for name, out in outputs.items()
        }
        dimensions = {name: texts[name] for name in shown if name in texts}
        rows, exact = [item.id] * is_certified, not item.record.mask_set.tolerances
        lines.append((LineJson(procedure, dimensions, said, rows, 1, item.standing, exact), item))
    return sorted(lines, key=lambda pair: [_order(pair[0].dimensions.get(n, "")) for n in shown])


def _order(text: str) -> tuple[float, list[str]]:
    """Numbers by their values, and 1.9 before 1.10 in any other text."""
    parts = [part.zfill(20) if part.isdigit() else part for part in re.split("([0-9]+)", text)]
    return (float(text) if NUMBER.fullmatch(text) else math.inf), parts


def _gathered(lines: list[LineJson], over: Sequence[str]) -> list[LineJson]:
    groups = defaultdict(list)
    for line in lines:
        kept = tuple(pair for pair in line.dimensions.items() if pair[0] not in over)
        groups[line.procedure, kept].append(line)
    found = []
    for (procedure, kept), group in groups.items():
        # One seed must not count twice because some input of its own has changed.
        if len({tuple(map(one.dimensions.get, over)) for one in group}) < len(group):
            raise Problem(
                f"{procedure} has two subjects with the same {', '.join(over)}, and no column "
                "tells them apart. Withdraw the row that is out of date, or add --route."
            )
        good = [one for one in group if one.rows]
        names = dict.fromkeys(name for one in good for name in one.outputs)
        outputs = {
            n: _summed_up([str(one.outputs.get(n, "absent")) for one in good]) for n in names
        }
        standing = "certified" if good == group else f"{len(group) - len(good)} not certified"
        rows = [key for one in good for key in one.rows]
        found.append(
            LineJson(
                procedure,
                dict(kept),
                outputs,
                rows,
                len(group),
                standing,
                all(one.exact for one in group),
            )
        )
    return found


def _summed_up(texts: list[str]) -> str | SpreadJson:
    values = [float(text) for text in texts if NUMBER.fullmatch(text)]
    if len(values) == len(texts) and all(abs(value) < 1e150 for value in values):
        spread = statistics.stdev(values) if values[1:] else None
        return SpreadJson(statistics.mean(values), spread, min(values), max(values))
    return texts[0] if len({*texts}) == 1 else count(len({*texts}), "value")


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
