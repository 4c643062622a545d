"""CSV and TSV, version 1: `/<row>/<column name>`.

A title, the header and blank rows are leaves of their own, so they move no row's number.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, takewhile
from typing import NamedTuple

from ledgerd.formats.decoders.text import (
    NUMBERED,
    Column,
    LineRows,
    RowReader,
    RowShape,
    Text,
    TextReading,
    line,
)
from ledgerd.formats.decoders.unicode_14 import as_in_14
from ledgerd.formats.nodes import LAYOUT, META, Child, Node, TooMuch, new_node

# On a tie the first wins, since a file with semicolons may have a decimal comma in each row.
_DELIMITERS = "\t;,|"
_SAMPLE = 100
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
_NAME = re.compile(r"\s*([^\d\s\[({<][^=:]{0,60})?")


class _CsvRecord(NamedTuple):
    raw: str
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones that a spreadsheet pads a row with."""
        return max((n + 1 for n, cell in enumerate(self.cells) if cell.strip()), default=0)


class _Dialect(NamedTuple):
    delimiter: str
    regularity: float
    rows: list[_CsvRecord]
    """From the header on, without the blank ones."""
    titles: int
    """How many records come before those."""


def read(text: Text, choice: str) -> list[TextReading]:
    """Return the readings with and without a header, the likelier first."""
    csv.field_size_limit(text.limits.CELL_BYTES)
    delimiters = "\t" if choice == "tsv" else _DELIMITERS
    dialects = [_dialect(text, delimiter) for delimiter in delimiters if delimiter in text.head]
    dialect = max(dialects, key=lambda found: found.regularity, default=None)
    if not (dialect and dialect.regularity):
        dialect = _dialect(text, "\t" if choice == "tsv" else ",")
    first = dialect.rows[0].cells if dialect.rows else []
    is_regular = len(dialect.rows) > 1 and dialect.regularity >= 0.6
    has_names = not any(map(_is_number, first))
    numbers = [_is_number(cell) for row in dialect.rows for cell in row.cells]
    said = [] if dialect.delimiter == "," else [f"split at {dialect.delimiter!r}"]
    below = [f"header on line {dialect.titles + 1}"] if dialect.titles else []
    named = TextReading(
        _tree(text, dialect, True),
        is_regular and _is_header(first) and (any(numbers) or not _is_prose(dialect.rows[0])),
        "; ".join(said + below),
    )
    bare = TextReading(
        _tree(text, dialect, False),
        named.is_convincing or (is_regular and not has_names and sum(numbers) * 2 >= len(numbers)),
        "; ".join([*said, "no header"]),
    )
    return [named, bare] if has_names else [bare, named]


def _is_header(cells: list[str]) -> bool:
    return all(map(_NAME.fullmatch, map(as_in_14, cells))) and not any(map(_is_number, cells))


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(as_in_14(cell)) is not None


def _is_prose(record: _CsvRecord) -> bool:
    return any(cell.startswith(" ") for cell in record.cells)


def _dialect(text: Text, delimiter: str) -> _Dialect:
    sample: list[_CsvRecord] = []
    with suppress(TooMuch):
        sample += islice(_records(iter(text.head_lines()), delimiter), _SAMPLE)
    filled = [record for record in sample if record.width]
    widths = Counter(record.width for record in filled if record.width > 1)
    named = [record.width for record in takewhile(lambda r: _is_header(r.cells), filled)][-1:]
    usual = max(widths, key=lambda width: (widths[width], width in named, width), default=1)
    starts = [n for n, record in enumerate(sample) if record.width >= usual]
    while len(starts) > 1 and sample[starts[0]].raw.startswith("# "):
        del starts[0]
    titles = starts[0] if starts else 0
    # Names above numbers are the header, even if the rows have more cells than it has.
    above = sample[titles - 1] if titles else None
    if above and above.width == usual - 1 > 1 and not _is_header(sample[titles].cells):
        titles -= _is_header(above.cells)
    rows = [record for record in sample[titles:] if record.width]
    full = sum(usual in (record.width, len(record.cells)) for record in rows)
    regularity = (full + sum(widths.values())) / 2 / len(filled) if widths else 0
    return _Dialect(delimiter, regularity, rows, titles)


def _records(lines: Iterator[str], delimiter: str) -> Iterator[_CsvRecord]:
    for first in lines:
        if '"' not in first:
            yield _CsvRecord(first, first.removesuffix("\r").split(delimiter))
            continue
        taken: list[str] = []
        try:
            cells = next(csv.reader(_noting(chain([first], lines), taken), delimiter=delimiter))
        except csv.Error as error:
            if "field limit" in str(error):
                most = csv.field_size_limit() >> 20
                raise TooMuch(f"it has a quoted cell of over {most} MiB") from error
            cells = ["\n".join(taken)]
        yield _CsvRecord("\n".join(taken), cells)


def _noting(lines: Iterator[str], taken: list[str]) -> Iterator[str]:
    for text in lines:
        taken.append(text)
        yield text + "\n"


def _tree(text: Text, dialect: _Dialect, has_header: bool) -> Node:
    return Node("csv", dialect.delimiter, LineRows(text, partial(_CsvReader, dialect, has_header)))


class _CsvReader(RowReader):
    def __init__(self, dialect: _Dialect, has_header: bool) -> None:
        self._delimiter, self._titles = dialect.delimiter, dialect.titles
        self._has_header = has_header
        self._names: list[str] = []

    def children(self, lines: Iterator[str]) -> Iterator[Child]:
        records = _records(lines, self._delimiter)
        for title in islice(records, self._titles):
            yield "#title", line(title.raw)
        for header in islice(records, int(self._has_header)):
            self._names = _names(header.cells)
            yield "#header", Node(META, header.raw)
        for key, node in map(self._child, records):
            yield self.numbered(node) if key == NUMBERED else (key, node)

    @property
    def is_steady(self) -> bool:
        return self.number > 0 and len(self._names) > 1

    def child(self, text: str) -> Child | None:
        record = next(_records(iter([text, ""]), self._delimiter))
        return self._child(record) if record.raw == text else None

    def _child(self, record: _CsvRecord) -> Child:
        if not record.raw.strip(f" \r{self._delimiter}"):
            return "#blank", Node(LAYOUT, record.raw)
        self._names += map(str, range(len(self._names), len(record.cells)))
        return NUMBERED, _row(record, self._names, self._delimiter)

    def shape(self, text: str, row: Node) -> RowShape | None:
        if row.base == "line":
            return None
        mark = re.escape(self._delimiter)
        forms = {"value": rf'([^{mark}"\r\n]*)', "string": r'"([^"\r\n]*(?:""[^"\r\n]*)*)"'}
        cells = mark.join(forms[cell.kind] for _, cell in row.children)
        end = r"\r" if text.endswith("\r") else ""
        return RowShape(rf"(?![ \r{mark}]*(?![^\n])){cells}{end}", _unescaped)

    def columns(self, block: str) -> list[Column] | None:
        mark = self._delimiter
        others = bytes({*range(256)} - {*f'{mark}\n"'.encode()})
        marks = block.encode(errors="surrogateescape").translate(None, others).decode() + "\n"
        width = marks.index("\n") + 1
        if width == 1 or marks != (mark * (width - 1) + "\n") * (len(marks) // width):
            return None
        cells = block.replace("\n", mark).split(mark)
        columns: list[Column] = [cells[at::width] for at in range(width)]
        # A column in which no cell is blank shows that no row is.
        return columns if any(all(map(str.strip, column)) for column in columns) else None


def _unescaped(column: Column) -> Column:
    return [cell.replace('""', '"') for cell in column] if '"' in "".join(column) else column


def _names(cells: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for number, cell in enumerate(cells):
        name = cell.strip() or str(number)
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names


def _row(record: _CsvRecord, names: list[str], delimiter: str) -> Node:
    raw, cells = record
    if len(cells) == 1 < len(names):  # A footer or a message is not the first column.
        return line(raw)
    kind = "row cr" if raw.endswith("\r") else "row"
    if '"' not in raw:
        values = [new_node(("value", cell, ())) for cell in cells]
        return new_node((kind, "", tuple(zip(names, values, strict=False))))
    # The csv module does not say which cells were quoted, so the row is written out again.
    leaves, written, at = [], [], 0
    for cell in cells:
        is_quoted = raw.startswith('"', at)
        leaves.append(Node("string" if is_quoted else "value", cell))
        written.append('"' + cell.replace('"', '""') + '"' if is_quoted else cell)
        at += len(written[-1]) + 1
    if delimiter.join(written) != raw.removesuffix("\r"):
        return line(raw)
    return Node(kind, "", tuple(zip(names, leaves, strict=False)))
