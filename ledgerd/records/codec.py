"""Records to bytes and back. `parse` is the only reader, and it is strict."""

import json
import re
from functools import lru_cache
from typing import Any

import msgspec
import tomli_w

from ledgerd.records.ids import plain
from ledgerd.records.model import FORMAT, KINDS, Record
from ledgerd.records.text import CONTROL, clip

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
    return to_toml(plain(record)).encode()


@lru_cache(2)  # On its way in, a record is read by the spool, the batch and the rules in turn.
def parse(data: bytes) -> Record:
    if len(data) > MAX_RECORD:
        raise Malformed(f"it has {len(data)} bytes, and the limit is {MAX_RECORD}")
    from ledgerd.records.reading import table_in  # A run that a daemon commits only writes.

    try:
        table = table_in(data)
    except ValueError as error:
        raise Malformed(str(error)) from error
    if type(version := table.get("format")) is int and version > FORMAT:
        raise TooNew(f"it is of format {version}, and this ledgerd reads format {FORMAT}")
    try:
        # Given the union, msgspec would work it out anew for each record.
        record: Record = msgspec.convert(table, _BY_KIND.get(str(table.get("kind")), Record))
    except msgspec.ValidationError as error:
        raise Malformed(clip(str(error), 300)) from error
    if record.extra and len(json.dumps(record.extra)) > MAX_EXTRA:
        raise Malformed(f"its [extra] table is over {MAX_EXTRA} bytes")
    return record
