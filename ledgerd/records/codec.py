"""Records to bytes and back. `parse` is the only reader, and it is strict."""

import json
import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import tomli_w

from ledgerd.base.text import clip
from ledgerd.records.ids import plain
from ledgerd.records.model import FORMAT, KINDS, Record
from ledgerd.records.text import CONTROL

MAX_RECORD = 1 << 20
MAX_EXTRA = 4096

_BY_KIND: dict[object, Any] = {kind.__struct_config__.tag: kind for kind in KINDS}
# tomli-w escapes ASCII controls only, and `git show` would hand the others to the terminal.
_UNESCAPED = rf"(?![\t\n])[{CONTROL}]"


class Malformed(Exception):
    """The bytes are not a valid record, commit, tree, key or signature."""


class TooNew(Malformed):
    """The record is of a format that this version does not know."""


def to_toml(table: dict[str, object]) -> str:
    if (text := tomli_w.dumps(table)).isascii():
        return text
    return re.sub(_UNESCAPED, lambda m: f"\\u{ord(m[0]):04x}", text)


def dump(record: Record) -> bytes:
    """The bytes that are committed. Their SHA-256 is the record's ID."""
    return to_toml(plain(record)).encode()


@lru_cache(2)  # On its way in, a record is read by the spool, the batch and the rules in turn.
def parse(data: bytes) -> Record:
    """The record in these bytes. Raises Malformed, or TooNew for a later format."""
    if len(data) > MAX_RECORD:
        raise Malformed(f"it has {len(data)} bytes, and the limit is {MAX_RECORD}")

    table = _table_in(data)
    if type(version := table.get("format")) is int and version > FORMAT:
        raise TooNew(f"it is of format {version}, and this ledgerd reads up to format {FORMAT}")
    try:
        # Given the union, msgspec would work it out anew for each record.
        record: Record = msgspec.convert(table, _BY_KIND.get(str(table.get("kind")), Record))
    except msgspec.ValidationError as error:
        raise Malformed(clip(str(error), 300)) from error
    if record.format == 1 and (key := next(_keys_of_format_2(table), None)):
        raise Malformed(f"format 1 has no key {key!r}")
    if record.extra and len(json.dumps(record.extra)) > MAX_EXTRA:
        raise Malformed(f"its [extra] table is over {MAX_EXTRA} bytes")
    return record


def _keys_of_format_2(table: dict[str, Any]) -> Iterator[str]:
    """Even at its default, such a key stops a ledgerd that knows only format 1."""
    yield from table.keys() & {"require", "trace", *(("source",) * (table["kind"] == "run"))}
    yield from table.get("definition", {}).keys() & {"sandbox", "reads", "packages"}
    for output in (*table.get("outputs", {}).values(), *table.get("written", {}).values()):
        yield from output.keys() & {"members", "absolute", "relative"}
    yield from table.keys() & {"rejudgements"}
    yield from (mask_set := table.get("mask_set", {})).keys() & {"reference"}
    for mask in mask_set.get("masks", {}).values():
        yield from {*mask, mask["action"]} & {"rtol", "atol", "tolerance"}


def _table_in(data: bytes) -> dict[str, Any]:
    from ledgerd.records import plain_toml, toml_version  # A run that a daemon commits only writes.

    try:
        if table := plain_toml.loads(text := data.decode()):
            return table
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"it is not TOML: {clip(str(error), 200)}") from error
    if toml_version.uses_toml_1_1(text):
        raise Malformed("it uses TOML 1.1 syntax, and records are TOML 1.0")
    return table
