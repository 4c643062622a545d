"""Records to bytes and back. `parse` is the only reader, and it is strict."""

import json
import re
import tomllib
from typing import Any

import msgspec
import tomli_w

from ledgerd.records import plain_toml
from ledgerd.records.ids import plain
from ledgerd.records.model import FORMAT, Record
from ledgerd.records.text import CONTROL, clip

MAX_RECORD = 1 << 20
MAX_EXTRA = 4096

# tomli-w escapes ASCII controls only, and `git show` would hand the others to the terminal.
_UNESCAPED = re.compile(rf"(?![\t\n])[{CONTROL}]")
_TOKEN = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}|"(?:[^"\\]|\\.)*+"'
    r"|'''.*?'{3,5}|'[^']*'|#[^\n]*|,[ \t]*\}|[][{}\n]",
    re.DOTALL,
)


class Malformed(Exception):
    """The bytes are not a valid record, commit, tree, key or signature."""


class TooNew(Malformed):
    """The record is of a format that this version does not know."""


def to_toml(table: dict[str, object]) -> str:
    return _UNESCAPED.sub(lambda m: f"\\u{ord(m[0]):04x}", tomli_w.dumps(table))


def dump(record: Record) -> bytes:
    return to_toml(plain(record)).encode()


def parse(data: bytes) -> Record:
    if len(data) > MAX_RECORD:
        raise Malformed(f"it has {len(data)} bytes, and the limit is {MAX_RECORD}")
    table = _table_in(data)
    if type(version := table.get("format")) is int and version > FORMAT:
        raise TooNew(f"it is of format {version}, and this ledgerd reads format {FORMAT}")
    try:
        record: Record = msgspec.convert(table, Record)
    except msgspec.ValidationError as error:
        raise Malformed(clip(str(error), 300)) from error
    if record.extra and len(json.dumps(record.extra)) > MAX_EXTRA:
        raise Malformed(f"its [extra] table is over {MAX_EXTRA} bytes")
    return record


def _table_in(data: bytes) -> dict[str, Any]:
    try:
        if table := plain_toml.loads(text := data.decode()):
            return table
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"it is not TOML: {clip(str(error), 200)}") from error
    if uses_toml_1_1(text):
        raise Malformed("it uses TOML 1.1 syntax, and records are TOML 1.0")
    return table


def uses_toml_1_1(text: str) -> bool:
    """Whether parsed text needs TOML 1.1, which some Pythons accept and others refuse.

    Times without seconds need no check, since no field of a record takes a TOML time.
    """
    brackets: list[str] = []
    for token in _TOKEN.findall(text):
        if token in ("[", "{"):
            brackets.append(token)
        elif token in ("]", "}"):
            brackets.pop()
        new_table_form = token[0] == "," or (token == "\n" and brackets[-1:] == ["{"])
        new_escape = token[0] == '"' and re.search(r"\\[ex]", token.replace("\\\\", ""))
        if new_table_form or new_escape:
            return True
    return False
