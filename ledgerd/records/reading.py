"""A record's bytes as a table. Only TOML 1.0 is read, whatever Python this is."""

import re
import tomllib
from typing import Any

from ledgerd.records import plain_toml
from ledgerd.records.text import clip

_TOKEN = (
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}|"(?:[^"\\]|\\.)*+"'
    r"|'''.*?'{3,5}|'[^']*'|#[^\n]*|,[ \t]*\}|[][{}\n]"
)


def table_in(data: bytes) -> dict[str, Any]:
    """Raises ValueError."""
    try:
        if table := plain_toml.loads(text := data.decode()):
            return table
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not TOML: {clip(str(error), 200)}") from error
    if uses_toml_1_1(text):
        raise ValueError("it uses TOML 1.1 syntax, and records are TOML 1.0")
    return table


def uses_toml_1_1(text: str) -> bool:
    """Whether parsed text needs TOML 1.1, which some Pythons accept and others refuse.

    Times without seconds need no check, since no field of a record takes a TOML time.
    """
    brackets: list[str] = []
    for token in re.findall(_TOKEN, text, re.DOTALL):
        if token in ("[", "{"):
            brackets.append(token)
        elif token in ("]", "}"):
            brackets.pop()
        new_table_form = token[0] == "," or (token == "\n" and brackets[-1:] == ["{"])
        new_escape = token[0] == '"' and re.search(r"\\[ex]", token.replace("\\\\", ""))
        if new_table_form or new_escape:
            return True
    return False
