"""The fields of a line, and patterns for those that differ. None may hide a field that agreed.

A moment is a time of day with the date and the zone beside it, which all move together. Names that
come from the host are its own, its user's, and those of temporary files.
"""

import getpass
import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from ledgerd.formats.patterns import expand
from ledgerd.formats.sets import NAMED
from ledgerd.records.model import is_unicode
from ledgerd.system import machine

_DAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b"
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_DATE = (
    rf"(?:{_DAY},? )?(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}"
    rf"|{_MONTH} +\d\d?(?:,? \d{{4}})?|\d\d?[- /]{_MONTH}[- /]\d{{2,4}})"
)
_CLOCK = r"\d\d?:\d\d:\d\d(?:\.\d+)?"
_ZONE = r"(?:(?:UTC|GMT)(?:[+-]\d{4})?|(?:[CEMP][SD]|A[CEW][SD]|[CEW]ES?|[BIJKH]S|NZ[SD])T)\b"
_OFFSET = r"[+-][01]\d:?[034][05]\b"
_AFTER = rf"(?: ?[AP]M\b)?(?: {_ZONE}| {_OFFSET}){{0,2}}"
_MOMENT = (
    rf"(?=[\dADFJMNOSTW])(?:{_DATE}(?:,? | at |_){_CLOCK}(?![,.]\d|[-+Z:\d]){_AFTER}(?: 20\d\d\b)?"
    rf"|{_CLOCK}{_AFTER}(?:,? | on ){_DATE}\b|(?:{NAMED['time']}){_AFTER})"
)

_SHAPES = {
    rf"{_DAY}|{_MONTH}": "[A-Z][a-z]+",
    rf"{_ZONE}|(?<= ){_OFFSET}": r"[A-Z+-][A-Z\d:+-]+",
    "[AP]M": "[AP]M",
    r"(?<=:)\d\d(?:\.\d+)?(?!:)": r"\d\d(?:\.\d+)?",
    r"\d+": r"\d+",
    " +": " +",
}
_PART = re.compile("|".join(f"({part})" for part in _SHAPES) + r"|(\W)")

HOST_OR_USER = re.compile(r"([A-Za-z_][\w.-]{0,63}@)?(?!\d+$)\w[\w.-]{0,252}")
BEFORE_USER = re.compile(r"(?i)(by|user|owner|author|builder|login|name|as)$")
_HOME = re.compile(r"^(/home/[^/]+|/Users/[^/]+|/root)(?=/|$)")
# Python's tempfile, mktemp, gcc, pytest, Go, and then anything random in a temporary folder.
_TEMPORARY = re.compile(
    r"(?:^|(?<=/))(?:tmp(?P<a>[a-z0-9_]{8})|tmp\.(?P<b>\w{10})|cc(?P<c>[A-Za-z0-9]{6})(?=\.\w)"
    r"|pytest-(?P<d>\d+)|go-build(?P<e>\d+)|(?:pip|build)-[a-z-]+-(?P<f>[a-z0-9_]{8}))\b"
)
_IN_TEMPORARY = re.compile(r"(?:/var)?/tmp/(?:[^/]*?[-._])??([A-Za-z0-9_]{6,19})(?=/|$|\.\w{1,4}$)")

_LONGEST = 20_000
# A date with its time is one field, since the day that agreed today will not tomorrow.
_WORD = r"""[^\s,;=|"'(){}\[\]<>:]+"""
# A moment may be joined to a mark, as in `#Sat Dec 26 10:00:01` or `v1-2026-12-26 10:00:01`.
_BEFORE_MOMENT = rf"(?=[^:]{{0,80}}\d:\d){_WORD}?(?<=[^\w:])(?={_MOMENT})"
_FIELD = re.compile(rf"({_MOMENT}|{_BEFORE_MOMENT}|{_WORD}(?:(?<=\d):(?=\d){_WORD})*)")
_NUMBER, _DURATION = r"\d[\d.]*(?:e-?\d+)?", r"(?:\d[\d.]*[nuµm]?[smh])+"
_SAFE_ALONE = ("uuid", "address")
"""Shapes that say what they are, and need no word before them."""
COMPILED = {name: re.compile(text) for name, text in {**NAMED, "moment": _MOMENT}.items()}


def are(shape: str, *texts: str) -> bool:
    """Return whether each text has this shape of `COMPILED`, all of it, as before a space."""
    matches = (COMPILED[shape].match(text + " ") for text in texts)
    return all(match and match.end() == match.endpos - 1 for match in matches)


def _moment_shape(moment: str) -> str:
    """Return a pattern for the same form at any other moment."""
    shapes = [*_SHAPES.values()]

    def general(part: re.Match[str]) -> str:
        number = (part.lastindex or 0) - 1
        return shapes[number] if number < len(shapes) else part[0].replace(".", r"\.")

    # `{time}` knows some forms only as far as the zone, which summer changes.
    known = COMPILED["time"].match(moment + " ")
    start, rest = ("{time}", moment[known.end() :]) if known else ("", moment)
    return start + _PART.sub(general, rest)


@cache
def hosts() -> set[str]:
    name = machine.host_name()
    return {name, name.partition(".")[0]}


@cache
def users() -> set[str]:
    with suppress(KeyError, OSError):  # A container may have no account for it.
        return {getpass.getuser()}
    return set()


def differ_in_home(a: str, b: str) -> bool:
    return a != b and _HOME.sub("~", a) == _HOME.sub("~", b)


def around_temporary(a: str, b: str) -> tuple[str, str] | None:
    """Return what is before and after a temporary name's random part, if only that differs."""
    for pattern in (_TEMPORARY, _IN_TEMPORARY):
        ours, theirs = pattern.search(a), pattern.search(b)
        if not (ours and theirs and _around(ours) == _around(theirs)):
            continue
        x, y = (match[match.lastindex or 0] for match in (ours, theirs))
        if pattern is _TEMPORARY or _are_random(x, y):
            return _around(ours)
    return None


def _around(match: re.Match[str]) -> tuple[str, str]:
    start, end = match.span(match.lastindex or 0)
    return match.string[:start], match.string[end:]


def _are_random(a: str, b: str) -> bool:
    """Return whether two texts are of a length, mostly differ, and are not words or word12."""
    word = r"[A-Z]?(?:[^\W\daeiouyA-Z]{0,3}[aeiouy]{1,2})+[a-z]{0,3}\d{0,2}"
    are_unlike = abs(len(a) - len(b)) < 3 and 2 * sum(map(str.__ne__, a, b)) > len(a)
    return are_unlike and not (re.fullmatch(word, a) or re.fullmatch(word, b))


class Field(NamedTuple):
    label: str
    a: str
    b: str
    unit: str


def words(text: str) -> list[str]:
    return _FIELD.findall(text[:_LONGEST])


def changed(a: str, b: str) -> list[Field]:
    """Return the fields that differ, or none if the lines are not alike."""
    ours, theirs = _split(a, b)
    places = [at for at in range(1, len(ours), 2) if ours[at] != theirs[at]]
    return [Field(_label(ours, at), ours[at], theirs[at], _unit(ours, at)) for at in places]


def patterns_for(a: str, b: str) -> list[str] | None:
    """Return a pattern for each field that differs, tied to the word before it or to the start.

    Return None if the lines are not alike, and no patterns if a field has no tie, as in CSV.
    """
    ours, theirs = _split(a, b)
    if not (ours and is_unicode(a + b)):
        return None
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
        elif shape[1:-1] in _SAFE_ALONE or are("moment", ours[at]):
            patterns.append(shape)
        else:
            return []
    joined = expand("|".join(patterns), NAMED)
    fits = patterns and "…" not in joined and re.sub(joined, "\0", a) == re.sub(joined, "\0", b)
    return list(dict.fromkeys(patterns)) if fits else None


def _split(a: str, b: str) -> tuple[list[str], list[str]]:
    """Return each line's gaps and fields in turn, or nothing unless their gaps are alike."""
    if max(len(a), len(b)) <= _LONGEST:
        ours, theirs = _FIELD.split(a), _FIELD.split(b)
        gaps = [[re.sub(r"\s+", " ", gap) for gap in side[::2]] for side in (ours, theirs)]
        if gaps[0] == gaps[1]:
            return ours, theirs
    return [], []


def _label(parts: list[str], at: int) -> str:
    """Return the word before a field, or "pid" for `name[PID]:` or `[PID]` after the time."""
    if at == 1:
        return ""
    is_syslog = parts[at - 1] == "[" and parts[at + 1].startswith("]:")
    is_bracketed = parts[at - 1].endswith("[") and parts[at + 1].startswith("]")
    follows_time = len(parts[at]) > 2 and are("moment", parts[at - 2])
    return "pid" if is_syslog or (is_bracketed and follows_time) else parts[at - 2]


def _unit(parts: list[str], at: int) -> str:
    after = "".join(parts[at + 1 : at + 3])
    return after if re.fullmatch(r" ([nuµm]?s|secs?|seconds?)", after) else ""


def _literal(text: str) -> str:
    return re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", text)


def _anchor(word: str) -> str:
    """Return a pattern for the word before a field, as it will be on another day or host."""
    if are("moment", word):
        return _moment_shape(word)
    return r"[\w.-]+" if word in hosts() else _literal(word)


def _spaced(gap: str) -> str:
    return r"\s+".join(map(_literal, re.split(r"\s+", gap)))


def _shape(a: str, b: str) -> str:
    """Return a pattern for both fields, and for what they will be on another day or host."""
    if are("moment", a, b):
        return _moment_shape(a)
    # A duration gains or loses digits, and changes its unit, on another host.
    for lasting in (_DURATION, _NUMBER) if "." in a + b else (_DURATION,):
        if re.fullmatch(lasting, a) and re.fullmatch(lasting, b):
            return lasting
    for name in _SAFE_ALONE:
        if are(name, a, b):
            return f"{{{name}}}"
    if COMPILED["folder"].sub("\0", a) == COMPILED["folder"].sub("\0", b):
        return "{folder}"
    around = around_temporary(a, b)
    if around:
        _, slash, start = around[0].rpartition("/")
        folders = r"[\w./+@~-]*/" if slash else ""
        return rf"{folders}{_literal(start)}\w+{_literal(around[1])}"
    if HOST_OR_USER.fullmatch(a) and {a, b} & (hosts() | users()):
        return _WORD
    return _shape_of_tokens(a, b)


def _shape_of_tokens(a: str, b: str) -> str:
    """Return a pattern that lets every number go: a minute that agreed today will not later."""
    ours, theirs = (re.findall(r"\w+|\W", field) for field in (a, b))
    if len(ours) != len(theirs):
        return _WORD
    shape = ""
    for left, right in zip(ours, theirs, strict=True):
        literals = [r"\d+".join(map(_literal, re.split(r"\d+", token))) for token in (left, right)]
        is_hash = not left.isdigit() and re.fullmatch(r"(0x)?[0-9a-f]{6,}", left)
        if literals[0] == literals[1] and (left == right or not is_hash):
            shape += literals[0]
        elif re.fullmatch(r"\w+", left + right):
            shape += r"\w+"
        else:
            return _WORD
    return shape
