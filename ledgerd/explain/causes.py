"""Guesses why a leaf differs.

When in doubt it looks like real state, the safer mistake. Of bytes that were not read, or that mean
nothing to ledgerd, it makes no guess.
"""

import re
from datetime import date
from enum import StrEnum
from functools import lru_cache
from itertools import chain
from unicodedata import normalize

from ledgerd.explain import fields, ranges
from ledgerd.explain.changes import exact_number
from ledgerd.explain.difference import ID_IN_NAME, TIME_IN_NAME, LeafDifference
from ledgerd.formats.arrays import DECIMAL
from ledgerd.formats.decoders.elf import BUILD_ID
from ledgerd.formats.nodes import ARCHIVES, LAYOUT


class Cause(StrEnum):
    """Why a leaf may differ, in order from the cause that most needs a look."""

    REAL = "looks like real state"
    UNKNOWN = "unknown"
    FLOAT = "float noise"
    IDS = "IDs only"
    ORDER = "order only"
    UNICODE = "Unicode form"
    HOST = "host name"
    USER = "user name"
    MODE = "file mode"
    TEMPORARY = "temporary name"
    FOLDER = "folder"
    ADDRESS = "address"
    PID = "PID"
    CLOCK = "clock"
    LAYOUT = "layout"

    @property
    def may_be_state(self) -> bool:
        return self in (Cause.REAL, Cause.UNKNOWN)


FACTORS_OF = {
    Cause.REAL: ("entropy",),
    Cause.FLOAT: ("cpus", "hash-seed"),
    Cause.UNKNOWN: ("heap",),
    Cause.IDS: ("entropy",),
    Cause.ORDER: ("hash-seed", "entropy", "readdir", "file-order", "aslr", "cpus", "locale"),
    Cause.HOST: ("hostname",),
    Cause.USER: ("user",),
    Cause.MODE: ("umask", "file-modes"),
    Cause.TEMPORARY: ("entropy", "clock", "aslr"),
    Cause.FOLDER: ("folder",),
    Cause.ADDRESS: ("aslr",),
    Cause.CLOCK: ("clock", "file-times", "timezone"),
}
"""The factors of `check --vary` that are apt to be behind each."""


_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_HINTS = {
    Cause.CLOCK: "time timestamp date datetime mtime atime ctime elapsed duration took runtime "
    "walltime seconds secs ms created modified started finished ts",
    Cause.PID: "pid ppid tid getpid",
    Cause.ADDRESS: "addr address ptr pointer",
    Cause.IDS: "id ids uuid guid href",
    Cause.FOLDER: "cwd pwd tmpdir workdir",
    Cause.HOST: "host hostname nodename buildhost fqdn",
    Cause.USER: "username logname whoami",
}
_BY_WORD = {word: cause for cause, words in _HINTS.items() for word in words.split()}
_TIME, _EPOCH = fields.COMPILED["time"], fields.COMPILED["epoch"]

_REFERENCE = re.compile(r"url\(#[\w-]+\)|#[a-z][0-9a-f]{10}")
_PATH = re.compile(r"(?:(?<![\w./])|(?<=-[IL]))(?:[A-Z]:)?(?:[/\\][\w.+@~-]+){2,}")
_SYSTEM = re.compile(r"/(usr/(?!src)|lib|bin/|etc/)")
_UNREAD_BYTES = re.compile(r"\d+ bytes [0-9a-f]{64}")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?Z?", re.ASCII)
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_HEX = re.compile(r"(0x)?[0-9a-fA-F]+")
_OWNERS = ("uid", "gid", "uname", "gname")


def causes_of(found: LeafDifference) -> set[Cause]:
    """Return the likely causes: one, or one for each field of a line that differs."""
    if found.note in (TIME_IN_NAME, ID_IN_NAME):
        return {Cause.CLOCK if found.note == TIME_IN_NAME else Cause.IDS}
    if found.form in ("order", "layout"):
        return {Cause.ORDER if found.form == "order" else Cause.LAYOUT}
    if found.spread and (found.spread.element.is_float or found.leaves > 1):
        if found.spread.is_noise:
            return {Cause.FLOAT}
        return {Cause.CLOCK if _hint(key_of(found)) is Cause.CLOCK else Cause.REAL}
    sides = [side for side in (found.a, found.b) if side]
    if all(side.base == LAYOUT for side in sides):
        return {Cause.UNKNOWN if _UNREAD_BYTES.fullmatch(sides[0].text) else Cause.LAYOUT}
    if any(side.base == DECIMAL for side in sides):
        return {Cause.REAL}
    if found.is_opaque:
        by_note = {ranges.BUILD_ID: Cause.IDS, ranges.MOVED: Cause.FOLDER, ranges.TIME: Cause.CLOCK}
        return {Cause.IDS if key_of(found) == BUILD_ID else by_note.get(found.note, Cause.UNKNOWN)}
    if not found.texts and found.values and _is_float_noise(*found.values):
        return {Cause.FLOAT}
    if not (found.texts and found.a and found.b) or found.a.base != found.b.base:
        return {Cause.REAL}
    if found.texts[0] == found.texts[1]:
        return {Cause.LAYOUT if found.is_line else Cause.REAL}
    return _of_texts(found, *found.texts)


def _of_texts(found: LeafDifference, a: str, b: str) -> set[Cause]:
    key = key_of(found)
    if normalize("NFC", a) == normalize("NFC", b):
        return {Cause.UNICODE}
    if key in _OWNERS and found.origin and found.origin.format in ARCHIVES:
        return {Cause.USER}
    if key == "mode" and found.origin and found.origin.format in ARCHIVES and _is_umask(a, b):
        return {Cause.MODE}
    whole = _of_values(key, a, b)
    if whole is not Cause.REAL:
        return {whole}
    if _is_build_path(found, a, b):
        return {Cause.FOLDER}
    ours, theirs = fields.words(a), fields.words(b)
    if ours != theirs and sorted(ours) == sorted(theirs):
        return {Cause.ORDER}
    unread = Cause.UNKNOWN if found.form == "bytes" else Cause.REAL
    of_fields = set(map(cause_of_field, fields.changed(a, b))) or {Cause.REAL}
    return {unread if cause is Cause.REAL else cause for cause in of_fields}


def _is_build_path(found: LeafDifference, a: str, b: str) -> bool:
    """Return whether two strings of a binary file differ only in paths, none the system's."""
    formats = {one.format for one in found.origin.around[:2]} if found.origin else set()
    if not (found.form == "bytes" or formats & {"elf", "PE", "pyc", "Java"}):
        return False
    (ours, x), (theirs, y) = ((_PATH.sub("", text), _PATH.findall(text)) for text in (a, b))
    pairs = [pair for pair in zip(x, y, strict=False) if pair[0] != pair[1]]
    return ours == theirs and bool(pairs) and not any(map(_SYSTEM.match, chain(*pairs)))


def _is_umask(a: str, b: str) -> bool:
    """Whether two octal modes differ only in what the group and others may do."""
    return len(a) == len(b) > 2 and a[:-2] == b[:-2] and (a + b).isdigit()


@lru_cache(4096)
def cause_of_field(field: fields.Field) -> Cause:
    return _of_values(field.label, field.a, field.b, field.unit)


def key_of(found: LeafDifference) -> str:
    """Return the last part of its path that is a name, or nothing for a line of text."""
    named = (s.key for s in reversed(found.path) if s.wild != "*" and s.key[:5] != "#text")
    return next(named, "").partition("[")[0] if found.a and not found.is_line else ""


def is_like(cause: Cause, key: str, text: str) -> bool:
    """Return whether a value that has not varied yet is of the kind that does."""
    # These two are told by their key alone: a whole number too short for a Unix time, and a moment.
    if len(text) < 10 and text.isascii() and text.isdigit():
        text = "0"
    elif _ISO.fullmatch(text):
        text = "2000-01-01T00:00:00Z"
    return _of_one(key, text) is cause


@lru_cache(4096)
def _of_one(key: str, text: str) -> Cause:
    return _of_values(key, text, text)


def _of_values(key: str, a: str, b: str, unit: str = "") -> Cause:
    hint, both = _hint(key), (a + unit, b + unit)
    moved = _of_paths(a, b)
    if moved:
        return moved
    if hint is Cause.FOLDER and a[:1] == b[:1] == "/":
        return Cause.FOLDER
    name = _of_names(key, hint, a, b)
    if name:
        return name
    if _is_time(a, b, hint is Cause.CLOCK) or fields.are("duration", *both):
        return Cause.CLOCK
    if fields.are("uuid", *both) or (_REFERENCE.fullmatch(a) and _REFERENCE.fullmatch(b)):
        return Cause.IDS
    is_pointer = hint is Cause.ADDRESS and _HEX.fullmatch(a) and _HEX.fullmatch(b)
    if is_pointer or fields.are("address", *both):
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


def _of_paths(a: str, b: str) -> Cause | None:
    if len(a) < 8 or len(fields.words(a[:300])) != 1:
        return None
    left, right = (fields.COMPILED["folder"].sub("", text) for text in (a, b))
    if left == right and left != a:
        return Cause.FOLDER
    parts = fields.around_temporary(left, right)
    if not parts:
        return None
    is_file = "/" not in left or ("." in parts[1] and "/" not in parts[1])
    return Cause.TEMPORARY if is_file else Cause.FOLDER


def _of_names(key: str, hint: Cause | None, a: str, b: str) -> Cause | None:
    if not (fields.HOST_OR_USER.fullmatch(a) and fields.HOST_OR_USER.fullmatch(b)):
        return Cause.USER if fields.differ_in_home(a, b) else None
    if hint in (Cause.HOST, Cause.USER):
        return hint
    (user, _, host), (other_user, _, other_host) = (text.rpartition("@") for text in (a, b))
    if host != other_host and fields.hosts() & {host, other_host}:
        return Cause.HOST
    if user != other_user and fields.users() & {user, other_user}:
        return Cause.USER
    # Many users are named for a common word, such as root.
    is_person = fields.BEFORE_USER.search(key) and fields.users() & {a, b}
    return Cause.USER if is_person else None


def _is_time(a: str, b: str, is_hinted: bool) -> bool:
    if fields.are("moment", a, b):
        return True
    if _DAY.fullmatch(a) and _DAY.fullmatch(b):  # Any other two dates may well be data.
        return date.today().isoformat() in (a, b)
    x, y = exact_number(a), exact_number(b)
    if x is None or y is None:
        return is_hinted and bool(_TIME.match(a) and _TIME.match(b))
    if is_hinted or not (_EPOCH.fullmatch(a) and _EPOCH.fullmatch(b)):
        return is_hinted
    # A random 32-bit number is often of this size too, but hardly this near to another.
    return abs(x - y) * 1_500_000_000 < 86400 * x


def _is_float_noise(a: str, b: str) -> bool:
    x, y = exact_number(a), exact_number(b)
    if x is None or y is None or x == y or not re.search("[.,eE]", a + b):
        return False
    digits = max(len(re.sub(r"[eE].*|\D", "", text).strip("0")) for text in (a, b))
    gap = abs(x - y)
    # Money has few places, however large the sum.
    is_money = all(re.fullmatch(r"-?\d+[.,]\d\d?", text) for text in (a, b))
    # Near zero, noise is a larger share of a value. But no rounding turns 1e-12 into 1e-8.
    least, most = sorted((abs(x), abs(y)))
    is_residue = most * 10**15 <= 1 and most <= 100 * least
    is_small = gap * 10**7 <= 1 and (gap * 100 <= most or is_residue)
    return digits >= 6 and not is_money and (gap * 10**5 <= abs(x) or is_small)
