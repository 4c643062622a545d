"""The fields of a line, and patterns for those that differ. None may hide a field that agreed."""

import re
from typing import NamedTuple

from ledgerd.outputs.decoders.named_patterns import NAMED
from ledgerd.outputs.diagnosis import moments, names
from ledgerd.outputs.masks.patterns import expand
from ledgerd.records.model import is_unicode

LONGEST = 20_000

# A date with its time is one field, since the day that agreed today will not tomorrow.
_WORD = r"""[^\s,;=|"'(){}\[\]<>:]+"""
_FIELD = re.compile(rf"({moments.MOMENT}|{_WORD}(?:(?<=\d):(?=\d){_WORD})*)")
_NUMBER, _DURATION = r"\d[\d.]*(?:e-?\d+)?", r"(?:\d[\d.]*[nuµm]?[smh])+"
_SAFE_ALONE = ("uuid", "address")
"""Shapes that say what they are, and need no word before them."""
COMPILED = {name: re.compile(text) for name, text in NAMED.items()}


class Field(NamedTuple):
    label: str
    a: str
    b: str
    unit: str


def is_named(name: str, field: str) -> bool:
    """Whether a named pattern matches all of it, as it would before a space."""
    match = COMPILED[name].match(field + " ")
    return match is not None and match.end() == len(field)


def words(text: str) -> list[str]:
    return _FIELD.findall(text[:LONGEST])


def changed(a: str, b: str) -> list[Field] | None:
    """None if the lines are not alike."""
    if not (sides := _split(a, b)):
        return None
    ours, theirs = sides
    places = [at for at in range(1, len(ours), 2) if ours[at] != theirs[at]]
    return [Field(_label(ours, at), ours[at], theirs[at], _unit(ours, at)) for at in places]


def patterns_for(a: str, b: str) -> list[str] | None:
    """A pattern for each field that differs, tied to the word before it or to the line's start.

    None if the lines are not alike. Empty if a field has nothing to tie it to, as in CSV.
    """
    if not (is_unicode(a + b) and (sides := _split(a, b))):
        return None
    ours, theirs = sides
    patterns: list[str] = []
    for at in range(1, len(ours), 2):
        if ours[at] == theirs[at]:
            continue
        shape = _shape(ours[at], theirs[at])
        field = _spaced(ours[at - 1]) + shape
        if shape == "{folder}":
            patterns.append(shape)
        elif at == 1:
            patterns.append("^" + field)
        elif ours[at - 2] != theirs[at - 2] and patterns[-1] != "{folder}":
            patterns[-1] += field
        elif ours[at - 2] == theirs[at - 2] and re.search(r"[^\W\d]", ours[at - 2]):
            patterns.append(_anchor(ours[at - 2]) + field)
        elif shape[1:-1] in _SAFE_ALONE or moments.is_moment(ours[at]):
            patterns.append(shape)
        else:
            return []
    joined = expand("|".join(patterns), NAMED)
    fits = patterns and "…" not in joined and re.sub(joined, "\0", a) == re.sub(joined, "\0", b)
    return list(dict.fromkeys(patterns)) if fits else None


def _split(a: str, b: str) -> tuple[list[str], list[str]] | None:
    if max(len(a), len(b)) > LONGEST:
        return None
    ours, theirs = _FIELD.split(a), _FIELD.split(b)
    gaps = [[re.sub(r"\s+", " ", gap) for gap in side[::2]] for side in (ours, theirs)]
    return (ours, theirs) if ours[::2] == theirs[::2] or gaps[0] == gaps[1] else None


def _label(parts: list[str], at: int) -> str:
    """Logs write `name[PID]:`, or `[PID]` after the time."""
    if at == 1:
        return ""
    is_syslog = parts[at - 1] == "[" and parts[at + 1].startswith("]:")
    is_bracketed = parts[at - 1].endswith("[") and parts[at + 1].startswith("]")
    follows_time = len(parts[at]) > 2 and moments.is_moment(parts[at - 2])
    return "pid" if is_syslog or (is_bracketed and follows_time) else parts[at - 2]


def _unit(parts: list[str], at: int) -> str:
    after = "".join(parts[at + 1 : at + 3])
    return after if re.fullmatch(r" ([nuµm]?s|secs?|seconds?)", after) else ""


def _literal(text: str) -> str:
    return re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", text)


def _anchor(word: str) -> str:
    """The word before a field, as it will be on another day or host."""
    if moments.is_moment(word):
        return moments.shape(word)
    return r"[\w.-]+" if word in names.hosts() else _literal(word)


def _spaced(gap: str) -> str:
    return r"\s+".join(map(_literal, re.split(r"\s+", gap)))


def _shape(a: str, b: str) -> str:
    """Matches both fields, and what they will be on another day or host."""
    if moments.is_moment(a) and moments.is_moment(b):
        return moments.shape(a)
    # A duration gains or loses digits, and changes its unit, on another host.
    for lasting in (_DURATION, _NUMBER)[: 1 + ("." in a + b)]:
        if re.fullmatch(lasting, a) and re.fullmatch(lasting, b):
            return lasting
    for name in _SAFE_ALONE:
        if is_named(name, a) and is_named(name, b):
            return f"{{{name}}}"
    if COMPILED["folder"].sub("\0", a) == COMPILED["folder"].sub("\0", b):
        return "{folder}"
    if around := names.around_temporary(a, b):
        start = _literal(around[0].rpartition("/")[2])
        return r"[\w./+@~-]*/" * ("/" in around[0]) + rf"{start}\w+{_literal(around[1])}"
    if names.NAME.fullmatch(a) and {a, b} & (names.hosts() | names.users()):
        return _WORD
    return _shape_of_tokens(a, b)


def _shape_of_tokens(a: str, b: str) -> str:
    """Every number is let go: a minute that agreed today will not later."""
    ours, theirs = (re.findall(r"\w+|\W", field) for field in (a, b))
    if len(ours) != len(theirs):
        return _WORD
    shape = ""
    for left, right in zip(ours, theirs, strict=True):
        literals = [r"\d+".join(map(_literal, re.split(r"\d+", token))) for token in (left, right)]
        if literals[0] == literals[1] and (left == right or not _looks_random(left)):
            shape += literals[0]
        elif re.fullmatch(r"\w+", left + right):
            shape += r"\w+"
        else:
            return _WORD
    return shape


def _looks_random(token: str) -> bool:
    return not token.isdigit() and re.fullmatch(r"(0x)?[0-9a-f]{6,}", token) is not None
