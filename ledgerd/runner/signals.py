"""Signals: single values that a pattern reads from a stream or a file."""

import json
import re
from pathlib import Path

from ledgerd.outputs.manifest import Member
from ledgerd.records.ids import sha256


def read_text(path: Path, before: Member | None = None) -> str:
    """If the file still starts with what it held `before` the run, only what was added to it."""
    data = path.read_bytes()
    if before and len(data) > before.size and sha256(data[: before.size]) == before.sha256:
        data = data[before.size :]
    return data.decode("utf-8", "surrogateescape")


def last_match(pattern: str, text: str) -> str | None:
    """The whole match, its one group, or all of its groups in their places as a JSON list."""
    last = None
    for match in re.finditer(pattern, text, re.MULTILINE):
        last = match
    if last is None or last.re.groups < 2:
        return last and (last[last.re.groups] or "")
    return json.dumps(last.groups(), ensure_ascii=False)
