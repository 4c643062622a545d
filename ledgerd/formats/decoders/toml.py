"""TOML 1.0 in set 1 and 1.1 in set 2. Values keep their spelling, and comments are at `/#`."""

import re
import tomllib
from functools import partial
from types import ModuleType
from typing import Any

import tomli

from ledgerd.formats.decoders.text import Text, TextReading
from ledgerd.formats.decoders.unicode_14 import as_in_14
from ledgerd.formats.nodes import Node, Undecodable, extended, indexed, notes
from ledgerd.formats.sets import MIB, Limits

GUESSED_BYTES = 16 * MIB

_START = re.compile(r"""(\s*+#.*)*+\s*+(\[.*\]\s*?(#.*)?$|[-\w."' ]+=)""", re.MULTILINE)
# What INI would not have. A file without any of it reads the same either way.
_OWN_SYNTAX = re.compile(r"""=\s*(\[|\{\s*[\w-]+\s*=|"{3}|'{3})|^\[(\[|[\w-]+\.)""", re.MULTILINE)
_SPACED = re.compile(r"(\s*+#.*)*+\s*+[^\s[]\S* = ")
_KEY = re.compile(r"""^[ \t[]*+[-\w."' ]++[]=]""", re.MULTILINE)
_NO_SECONDS = re.compile(r"([-0-9]{10}[Tt ])?[0-9]{2}:[0-9]{2}(?!:)")
_TOKEN = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}|"(?:[^"\\]|\\.)*+"'
    r"|'{3}.*?'{3,5}|'[^']*'|#[^\r\n]*|[][{}=,\n]|\d{4}-\d\d-\d\d \d\d:[-+:.\w]*|[-+:.\w]+",
    re.DOTALL,
)
_VERSION_TOKEN = (
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}|"(?:[^"\\]|\\.)*+"'
    r"|'''.*?'{3,5}|'[^']*'|#[^\n]*|,[ \t]*\}|[][{}\n]"
)


def read(text: Text, choice: str, parser: ModuleType = tomllib) -> list[TextReading]:
    may_guess = text.blob.size <= GUESSED_BYTES and _START.match(as_in_14(text.head))
    if choice == "auto" and not may_guess:
        return []
    whole = text.whole("TOML", b",=")
    # `a=1` is as likely a line that a script printed, and the next run's may not be TOML.
    is_likely = bool(_SPACED.match(whole) or _OWN_SYNTAX.search(as_in_14(whole)))
    try:
        return [TextReading(_parse(whole, text.limits, parser), is_likely)]
    except ValueError as error:
        if choice == "auto" and not is_likely:
            return []
        line = re.search(r"line \d+", str(error))
        raise Undecodable("it is not TOML" + (f" at {line[0]}" if line else "")) from error


def _parse(text: str, limits: Limits, parser: ModuleType) -> Node:
    """Return the tree. Parsers forget spelling, so a float stands in for each bare value."""
    spelled: list[str] = []
    comments: list[Node] = []
    brackets: list[str] = []
    wants_value, marks = False, 0

    def swap(match: re.Match[str]) -> str:
        nonlocal wants_value, marks
        token = match[0]
        marks += token in ("=", ",", "[", "]")
        if token[0] == "#":
            comments.append(Node(f"comment after {marks}", token))
        elif token in ("[", "{"):
            brackets.append(token if wants_value else "header")
            wants_value = brackets[-1] == "["
        elif token in ("]", "}"):
            del brackets[-1:]
            wants_value = False
        elif token in ("=", ",", "\n"):
            wants_value = token == "=" or brackets[-1:] == ["["]
        elif wants_value and token[0] not in "\"'":
            spelled.append(token)
            return f"{len(spelled) - 1}.0"
        limits.check_depth(len(brackets))
        return token

    # In this order: tomllib is quadratic in a dotted key, and `_TOKEN` in text that is not TOML.
    limits.check_depth(max((key.count(".") for key in _KEY.findall(as_in_14(text))), default=0))
    try:
        parser.loads(text)
    except RecursionError:
        limits.check_depth(limits.DEPTH + 1)
    swapped = _TOKEN.sub(swap, text)
    if parser is tomllib and (_needs_1_1(text) or any(map(_NO_SECONDS.match, spelled))):
        raise ValueError
    table = parser.loads(swapped, parse_float=lambda mark: Node("value", spelled[int(mark[:-2])]))
    return extended(_node(table, 0, limits), notes("#", comments))


def _needs_1_1(text: str) -> bool:
    """Return whether valid TOML has a table or an escape that only some Pythons' tomllib takes.

    Records have a check like it. Set 1's digests rest on this one, so the two are kept apart.
    """
    brackets: list[str] = []
    for token in re.findall(_VERSION_TOKEN, text, re.DOTALL):
        if token in ("[", "{"):
            brackets.append(token)
        elif token in ("]", "}"):
            brackets.pop()
        if token[0] == "," or (token == "\n" and brackets[-1:] == ["{"]):
            return True
        if token[0] == '"' and re.search(r"\\[ex]", token.replace("\\\\", "")):
            return True
    return False


def _node(value: Any, depth: int, limits: Limits) -> Node:
    limits.check_depth(depth)
    if isinstance(value, dict):
        return Node("object", "", tuple((k, _node(v, depth + 1, limits)) for k, v in value.items()))
    if isinstance(value, list):
        return Node("array", "", indexed(_node(item, depth + 1, limits) for item in value))
    return value if isinstance(value, Node) else Node("string", value)


read_2 = partial(read, parser=tomli)
