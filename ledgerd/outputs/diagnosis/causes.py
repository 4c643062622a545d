"""Guesses why a leaf differs. When in doubt it looks like real state, the safer mistake."""

import re
from enum import StrEnum
from functools import lru_cache

from ledgerd.outputs.decoders.binary.elf import BUILD_ID
from ledgerd.outputs.diagnosis import fields
from ledgerd.outputs.diff import ranges
from ledgerd.outputs.diff.difference import Difference
from ledgerd.outputs.node import LAYOUT
from ledgerd.outputs.numbers import number


class Cause(StrEnum):
    """From the one that most needs a look."""

    REAL = "looks like real state"
    FLOAT = "float noise"
    IDS = "IDs only"
    ORDER = "order only"
    FOLDER = "folder"
    ADDRESS = "address"
    PID = "PID"
    CLOCK = "clock"
    LAYOUT = "layout"


_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_HINTS = {
    Cause.CLOCK: "time timestamp date datetime mtime atime ctime elapsed duration took runtime "
    "walltime seconds secs ms created modified started finished ts",
    Cause.PID: "pid ppid tid getpid",
    Cause.ADDRESS: "addr address ptr pointer",
    Cause.IDS: "id ids uuid guid href",
    Cause.FOLDER: "cwd pwd tmpdir workdir",
}
_BY_WORD = {word: cause for cause, words in _HINTS.items() for word in words.split()}
_TIME, _EPOCH = fields.COMPILED["time"], fields.COMPILED["epoch"]
_TEMPORARY = re.compile(r"/(tmp[a-z0-9_]{8}|tmp\.\w{10}|pytest-\d+)\b")
_REFERENCE = re.compile(r"url\(#[\w-]+\)|#[a-z][0-9a-f]{10}")
_PATH = re.compile(r"(/[\w.+@-]+){2,}")
_HEX = re.compile(r"(0x)?[0-9a-fA-F]+")


def causes_of(found: Difference) -> set[Cause]:
    if found.form in ("order", "layout"):
        return {Cause.ORDER if found.form == "order" else Cause.LAYOUT}
    if (spread := found.spread) and (spread.element.is_float or found.leaves > 1):
        if spread.is_noise:
            return {Cause.FLOAT}
        return {Cause.CLOCK if _hint(key_of(found)) is Cause.CLOCK else Cause.REAL}
    if all(side is None or side.base == LAYOUT for side in (found.a, found.b)):
        return {Cause.LAYOUT}
    if not found.texts and found.values and _is_float_noise(*found.values):
        return {Cause.FLOAT}
    if not (found.texts and found.a and found.b) or found.a.base != found.b.base:
        return {Cause.REAL}
    (a, b), key = found.texts, key_of(found)
    if a == b:
        return {Cause.LAYOUT if found.a.base == "line" else Cause.REAL}
    if found.a.base == "hex":
        by_note = {ranges.BUILD_ID: Cause.IDS, ranges.MOVED: Cause.FOLDER}
        return {Cause.IDS if key == BUILD_ID else by_note.get(found.note, Cause.REAL)}
    if (whole := _of_values(key, a, b)) is not Cause.REAL:
        return {whole}
    if found.form == "bytes" and _PATH.fullmatch(a) and _PATH.fullmatch(b):
        return {Cause.FOLDER}
    if sorted(ours := fields.words(a)) == sorted(theirs := fields.words(b)) and ours != theirs:
        return {Cause.ORDER}
    return set(map(cause_of_field, fields.changed(a, b) or ())) or {Cause.REAL}


@lru_cache(4096)
def cause_of_field(field: fields.Field) -> Cause:
    return _of_values(field.label, field.a, field.b, field.unit)


def key_of(found: Difference) -> str:
    """The last part of its path that is a name."""
    named = (s.key for s in reversed(found.path) if s.wild != "*" and s.key[:5] != "#text")
    return next(named, "").partition("[")[0] if found.a and found.a.base != "line" else ""


def is_like(cause: Cause, key: str, text: str) -> bool:
    """Whether a value that has not varied yet is of the kind that does."""
    # A whole number too short for a Unix time is told by its key alone.
    is_count = len(text) < 10 and text.isascii() and text.isdigit()
    return (_of_count(key) if is_count else _of_values(key, text, text)) is cause


@lru_cache(4096)
def _of_count(key: str) -> Cause:
    return _of_values(key, "0", "0")


def _of_values(key: str, a: str, b: str, unit: str = "") -> Cause:
    def both(name: str) -> bool:
        return fields.is_named(name, a + unit) and fields.is_named(name, b + unit)

    hint = _hint(key)
    if _is_folder(a, b) or (hint is Cause.FOLDER and a[:1] == b[:1] == "/"):
        return Cause.FOLDER
    if _is_time(a, b, hint is Cause.CLOCK) or both("duration"):
        return Cause.CLOCK
    if both("uuid") or (_REFERENCE.fullmatch(a) and _REFERENCE.fullmatch(b)):
        return Cause.IDS
    if both("address") or (hint is Cause.ADDRESS and _HEX.fullmatch(a) and _HEX.fullmatch(b)):
        return Cause.ADDRESS
    if hint is Cause.PID and (a + b).isdigit():
        return Cause.PID
    if hint is Cause.IDS and re.fullmatch(r"[\w#-]+", a + b):
        return Cause.IDS
    return Cause.FLOAT if _is_float_noise(a, b) else Cause.REAL


@lru_cache(4096)
def _hint(key: str) -> Cause | None:
    words = _WORDS.findall(key)[-2:]
    # `start_time` and `time_ns` are clocks, and `time_steps` is not.
    words = words[:-1] if words[-1:] in (["s"], ["ns"], ["us"], ["at"], ["sec"], ["utc"]) else words
    return _BY_WORD.get(words[-1].lower()) if words else None


def _is_folder(a: str, b: str) -> bool:
    if "/" not in a:
        return False
    left, right = (_TEMPORARY.sub("", fields.COMPILED["folder"].sub("", text)) for text in (a, b))
    return left == right and left != a and len(fields.words(a)) == 1


def _is_time(a: str, b: str, is_hinted: bool) -> bool:
    if fields.is_named("time", a) and (a == b or fields.is_named("time", b)):
        return True
    x, y = number(a), number(b)
    if x is None or y is None:
        return is_hinted and bool(_TIME.match(a) and _TIME.match(b))
    if is_hinted or not (_EPOCH.fullmatch(a) and _EPOCH.fullmatch(b)):
        return is_hinted
    # A random 32-bit number is often of this size too, but hardly this near to another.
    return abs(x - y) * 1_500_000_000 < 86400 * x


def _is_float_noise(a: str, b: str) -> bool:
    x, y = number(a), number(b)
    if x is None or y is None or x == y or not re.search("[.,eE]", a + b):
        return False
    digits = max(len(re.sub(r"[eE].*|\D", "", text).strip("0")) for text in (a, b))
    gap = abs(x - y)
    # Money has few places, however large the sum.
    is_money = all(re.fullmatch(r"-?\d+[.,]\d\d?", text) for text in (a, b))
    return digits >= 6 and not is_money and (gap * 10**5 <= abs(x) or gap * 10**7 <= 1)
