"""What ledgerd knows of each tool. The facts are all in known_tools.toml.

A name is a path from a run's folder, or from its home if it starts with `~/`.
"""

import re
import tomllib
from collections.abc import Container
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

Places = Literal[
    "stores",
    "copied",
    "caches",
    "upkeep",
    "scratch",
    "logs",
    "built",
    "sources",
    "compiled",
    "parallel",
]
Variables = Literal["steering", "heeded", "pinned", "passed", "ambient"]


class Known(NamedTuple):
    tool: str
    pattern: str
    top: str
    """The file or the folder that the pattern matched."""


@cache
def _entries(kind: Places | Variables) -> list[tuple[str, str]]:
    """Return each tool with each of its entries of this kind."""
    return [(tool, one) for tool, keys in _table().items() for one in keys.get(kind, ())]


@cache
def _table() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


@cache
def _places(kind: Places) -> re.Pattern[str]:
    def regex(pattern: str) -> str:
        text = re.escape(pattern.rstrip("/")).replace(r"\*\*/", "(?:[^/]+/){0,}?")
        start = "" if pattern.startswith("~/") else "(?!~/)"
        return start + text.replace(r"\*", "[^/]*") + ("(?![^/])" if pattern[-1] == "/" else r"\Z")

    return re.compile("|".join(f"({regex(pattern)})" for _, pattern in _entries(kind)))


def find(kind: Places, name: str) -> Known | None:
    found = _places(kind).match(name)
    return (
        Known(*_entries(kind)[found.lastindex - 1], found[0]) if found and found.lastindex else None
    )


def is_product(name: str) -> bool:
    """Whether an output file is neither a log, nor bytecode, nor a tool's scratch."""
    name = name.removeprefix("~/")
    return not (find("logs", name) or find("scratch", name))


def is_upkeep(path: str) -> bool:
    """Whether any use of a tool writes this file, wherever it is."""
    return bool(find("upkeep", path.lstrip("~/")))


def is_cache_or_store(name: str) -> bool:
    return bool(find("caches", name) or find("stores", name)) or is_upkeep(name)


def home_stores() -> list[str]:
    """Return the stores' globs from the home."""
    return [one[2:].rstrip("/") for _, one in _entries("stores") if one.startswith("~/")]


def is_source(name: str) -> bool:
    return bool(find("sources", name) or find("compiled", name))


@cache
def _variables(kind: Variables) -> re.Pattern[str]:
    return re.compile("|".join(pattern for _, pattern in _entries(kind)))


def is_heeded(name: str, programs: Container[str]) -> bool:
    return any(tool in programs and re.fullmatch(one, name) for tool, one in _entries("heeded"))


def is_variable(kind: Variables, name: str) -> bool:
    return bool(_variables(kind).fullmatch(name))
