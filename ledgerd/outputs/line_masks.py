"""Drafts masks for lines of text. A draft must not hide a field that agreed."""

import re
from collections.abc import Sequence

from ledgerd.records.text import is_unicode

# A date with its time is one field, since the day that agreed today will not tomorrow.
_ISO_TIME = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
_C_TIME = r"[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d(?: [A-Z]+)? \d{4}"
_WORD = r"""[^\s,;=|"'(){}\[\]<>:]+"""
_FIELD = re.compile(rf"({_ISO_TIME}|{_C_TIME}|{_WORD}(?:(?<=\d):(?=\d){_WORD})*)")


def line_patterns(a: str | None, b: str | None) -> list[str] | None:
    """A pattern for each field that differs, tied to the word before it or to the line's start.

    None if the lines are not alike. Empty if a field has nothing to tie it to, as in CSV.
    """
    if a is None or b is None or not is_unicode(a + b):
        return None
    ours, theirs = _FIELD.split(a), _FIELD.split(b)
    if [_spaced(gap) for gap in ours[::2]] != [_spaced(gap) for gap in theirs[::2]]:
        return None
    patterns: list[str] = []
    for at in range(1, len(ours), 2):
        if ours[at] == theirs[at]:
            continue
        field = _spaced(ours[at - 1]) + _shape(ours[at], theirs[at])
        if at == 1:
            patterns.append("^" + field)
        elif ours[at - 2] != theirs[at - 2]:
            patterns[-1] += field
        elif re.search(r"[^\W\d]", ours[at - 2]):
            patterns.append(re.escape(ours[at - 2]) + field)
        else:
            return []
    joined = "|".join(patterns)
    fits = patterns and "…" not in joined and re.sub(joined, "\0", a) == re.sub(joined, "\0", b)
    return patterns if fits else None


def hides_any(pattern: str, lines: Sequence[str]) -> bool:
    return any(map(re.compile(pattern).search, lines))


def _spaced(gap: str) -> str:
    return r"\s+".join(map(re.escape, re.split(r"\s+", gap)))


def _shape(a: str, b: str) -> str:
    """Matches both fields. Every number is let go: a minute that agreed today will not later."""
    for time in (_ISO_TIME, _C_TIME):
        if re.fullmatch(time, a) and re.fullmatch(time, b):
            return time
    ours, theirs = (re.findall(r"\w+|\W", field) for field in (a, b))
    if len(ours) != len(theirs):
        return _WORD
    shape = ""
    for left, right in zip(ours, theirs, strict=True):
        literals = [r"\d+".join(map(re.escape, re.split(r"\d+", token))) for token in (left, right)]
        if literals[0] == literals[1] and (left == right or not _looks_random(left)):
            shape += literals[0]
        elif re.fullmatch(r"\w+", left + right):
            shape += r"\w+"
        else:
            return _WORD
    return shape


def _looks_random(token: str) -> bool:
    return not token.isdigit() and re.fullmatch(r"(0x)?[0-9a-f]{6,}", token) is not None
