"""INI with Freeciv's tables, version 1.

A value is `/<section>/<key>`, a table's cell `/<section>/<key>/<row>/<column>`, and a comment
`/<section>/#/<number>`. configparser knows no tables, and merges or refuses repeated keys.
"""

import re

from ledgerd.formats.decoders.text import Text, TextReading
from ledgerd.formats.nodes import Child, Node, Undecodable, indexed, notes

_END = r"[ \t]*(?:\r?\n|\Z)"
_CELL = r'"(?:[^"\\]|\\[\s\S])*+"|\$[^$]*+\$|[^ \t\r\n,"${}]++'
_CELLS = rf"(?:{_CELL})(?:[ \t]*,[ \t]*(?:{_CELL}))*+"

_SPACE = re.compile(r"[ \t\r\n]*")
_COMMENT = re.compile(r"[;#][^\n]*")
_SECTION = re.compile(rf"\[([^\]\n]+)\]{_END}")
_KEY = re.compile(r"([^=\[\n][^=\n]*)=[ \t]*")
_HEADER = re.compile(rf"\{{[ \t\r\n]*({_CELLS}){_END}")
_ROW = re.compile(rf"({_CELLS}){_END}")
_CLOSE = re.compile(rf"\}}{_END}")
_REST = re.compile(r"[^\n]*")
_ONE_CELL = re.compile(_CELL)
_FREECIV = re.compile(r"^\[(savefile|datafile)\]", re.MULTILINE)
_START = re.compile(rf"(\s*+[;#].*)*+\s*+\[[^]\n]+\]{_END}(\s*+[;#].*)*+\s*+(\[|.*=|\Z)")


class _Scanner:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.is_freeciv = _FREECIV.search(text) is not None

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.at)
        if match:
            self.at = match.end()
        return match

    def need(self, pattern: re.Pattern[str]) -> re.Match[str]:
        match = self.take(pattern)
        if match:
            return match
        line = self.text.count("\n", 0, self.at) + 1
        raise Undecodable(f"it is not INI at line {line}")

    def more(self) -> bool:
        self.take(_SPACE)
        return self.at < len(self.text)


def read(text: Text, choice: str) -> list[TextReading]:
    if choice == "auto" and not _START.match(text.head):
        return []
    return [TextReading(parse(text.whole("INI", b",\n")))]


def read_3(text: Text, choice: str) -> list[TextReading]:
    """Read as set 3 does: lines in brackets with no key, as NumPy prints arrays, are no INI."""
    return read(text, choice) if choice != "auto" or "=" in text.head else []


def parse(text: str) -> Node:
    """Return the tree of an INI file, or raise Undecodable with the line at which it is not one."""
    scanner = _Scanner(text)
    sections = list(_section(scanner, keys=False))
    while True:
        name = scanner.need(_SECTION)[1]
        sections.append((name, Node("section", "", _section(scanner, keys=True))))
        if not scanner.more():
            return Node("ini", "", tuple(sections))


def _section(scanner: _Scanner, keys: bool) -> tuple[Child, ...]:
    entries: list[Child] = []
    comments: list[Node] = []
    indent = None
    while scanner.more():
        column = scanner.at - scanner.text.rfind("\n", 0, scanner.at)
        comment = scanner.take(_COMMENT)
        if comment:
            comments.append(Node(f"comment after {len(entries)}", comment[0].removesuffix("\r")))
            continue
        # Some dialects read a deeper line as part of the value above, so that is left to text.
        key = scanner.take(_KEY) if keys and column <= (indent or column) else None
        if not key:
            break
        indent = column
        entries.append((key[1].rstrip(" \t"), _value(scanner)))
    return (*entries, *notes("#", comments))


def _value(scanner: _Scanner) -> Node:
    start = scanner.at
    header = scanner.take(_HEADER)
    if header:
        return _table(scanner, header[1])
    row = scanner.take(_ROW)
    # Elsewhere `tmp=$TMP` is far likelier than a value that swallows the lines below it.
    if row and (scanner.is_freeciv or "\n" not in row[1]):
        cells = _ONE_CELL.findall(row[1])
        return _cell(cells[0]) if len(cells) == 1 else Node("value", row[1])
    scanner.at = start
    return Node("value", scanner.need(_REST)[0].rstrip(" \t\r"))


def _table(scanner: _Scanner, header: str) -> Node:
    columns = [_cell(name).text for name in _ONE_CELL.findall(header)]
    rows = []
    while not (scanner.more() and scanner.take(_CLOSE)):
        cells = _ONE_CELL.findall(scanner.need(_ROW)[1])
        # Freeciv lets the last column hold a vector.
        extra = [f"{columns[-1]},{n + 1}" for n in range(len(cells) - len(columns))]
        rows.append(Node("row", "", tuple(zip(columns + extra, map(_cell, cells), strict=False))))
    return Node("table", header, indexed(rows))


def _cell(token: str) -> Node:
    kind = {'"': "string", "$": "raw"}.get(token[0])
    return Node(kind, token[1:-1]) if kind else Node("value", token)
