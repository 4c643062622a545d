"""What ledgerd knows of each tool. The facts are all in known_tools.toml.

A name is a path from a run's folder, or from its home if it starts with `~/`.
"""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Literal

Places = Literal["stores", "caches", "scratch", "logs"]
Variables = Literal["steering", "pinned", "passed"]


@cache
def table() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads((files("ledgerd.project") / "known_tools.toml").read_text("utf-8"))


@cache
def _places(kind: Places) -> list[tuple[str, str, re.Pattern[str]]]:
    every = ((tool, one) for tool, keys in table().items() for one in keys.get(kind, ()))
    return [(tool, pattern, _regex(pattern)) for tool, pattern in every]


def _regex(pattern: str) -> re.Pattern[str]:
    """Match the start of a name. Only a pattern that starts with `~/` is for the home."""
    text = re.escape(pattern).replace(r"\*\*/", "(?:[^/]+/){0,}?").replace(r"\*", "[^/]*")
    return re.compile(("" if pattern.startswith("~/") else "(?!~/)") + text + r"(?=/|\Z)")


def find(kind: Places, name: str) -> tuple[str, str, str] | None:
    """Return the tool and the pattern that cover a name, and the start of it that they match."""
    for tool, pattern, regex in _places(kind):
        found = regex.match(name)
        if found:
            return tool, pattern, found[0]
    return None


def is_product(name: str) -> bool:
    """Whether an output file is neither a log, nor bytecode, nor a tool's scratch."""
    name = name.removeprefix("~/")
    return not (find("logs", name) or find("scratch", name))


@cache
def _variables(kind: Variables) -> re.Pattern[str]:
    return re.compile("|".join(one for keys in table().values() for one in keys.get(kind, ())))


def is_variable(kind: Variables, name: str) -> bool:
    return bool(_variables(kind).fullmatch(name))
