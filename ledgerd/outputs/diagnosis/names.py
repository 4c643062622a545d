"""Names that come from the host: its own, its user's, and those of temporary files."""

import getpass
import os
import re
from contextlib import suppress
from functools import cache

NAME = re.compile(r"([A-Za-z_][\w.-]{0,63}@)?(?!\d+$)\w[\w.-]{0,252}")
BEFORE_USER = re.compile(r"(?i)(by|user|owner|author|builder|login|name|as)$")

_HOME = re.compile(r"^(/home/[^/]+|/Users/[^/]+|/root)(?=/|$)")
# Python's tempfile, mktemp, gcc, pytest, Go, and then anything random in a temporary folder.
_TEMPORARY = re.compile(
    r"(?:^|(?<=/))(?:tmp(?P<a>[a-z0-9_]{8})|tmp\.(?P<b>\w{10})|cc(?P<c>[A-Za-z0-9]{6})(?=\.\w)"
    r"|pytest-(?P<d>\d+)|go-build(?P<e>\d+)|(?:pip|build)-[a-z-]+-(?P<f>[a-z0-9_]{8}))\b"
)
_IN_TEMPORARY = re.compile(r"(?:/var)?/tmp/(?:[^/]*?[-._])??([A-Za-z0-9_]{6,19})(?=/|$|\.\w{1,4}$)")


@cache
def hosts() -> set[str]:
    name = os.uname().nodename
    return {name, name.partition(".")[0]}


@cache
def users() -> set[str]:
    with suppress(KeyError, OSError):  # A container may have no account for it.
        return {getpass.getuser()}
    return set()


def differ_in_home(a: str, b: str) -> bool:
    return a != b and _HOME.sub("~", a) == _HOME.sub("~", b)


def around_temporary(a: str, b: str) -> tuple[str, str] | None:
    """What comes before and after the random part of a temporary name, if only that differs."""
    for pattern in (_TEMPORARY, _IN_TEMPORARY):
        ours, theirs = pattern.search(a), pattern.search(b)
        if not (ours and theirs and _around(ours) == _around(theirs)):
            continue
        x, y = (match[match.lastindex or 0] for match in (ours, theirs))
        if pattern is _TEMPORARY or (_is_random(x) and _is_random(y) and _are_unlike(x, y)):
            return _around(ours)
    return None


def _around(match: re.Match[str]) -> tuple[str, str]:
    start, end = match.span(match.lastindex or 0)
    return match.string[:start], match.string[end:]


def _is_random(text: str) -> bool:
    """Not a word, with or without a number after it."""
    return not re.fullmatch(r"[A-Z]?(?:[^\W\daeiouyA-Z]{0,3}[aeiouy]{1,2})+[a-z]{0,3}\d{0,2}", text)


def _are_unlike(a: str, b: str) -> bool:
    return abs(len(a) - len(b)) < 3 and 2 * sum(map(str.__ne__, a, b)) > len(a)
