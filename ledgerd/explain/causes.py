"""Guesses why a leaf differs, and says what would cure that at the source.

When in doubt it looks like real state, the safer mistake. Of bytes that were not read, or that mean
nothing to ledgerd, it makes no guess. A cure makes a stronger row than a mask does.
"""

import re
from collections.abc import Iterable
from datetime import date
from enum import StrEnum
from functools import lru_cache
from unicodedata import normalize

from ledgerd.explain import fields, ranges
from ledgerd.explain.changes import exact_number
from ledgerd.explain.difference import TIME_IN_NAME, LeafDifference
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
_PATH = re.compile(r"(/[\w.+@-]+){2,}")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?Z?", re.ASCII)
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_HEX = re.compile(r"(0x)?[0-9a-fA-F]+")
_OWNERS = ("uid", "gid", "uname", "gname")


def causes_of(found: LeafDifference) -> set[Cause]:
    """Return the likely causes: one, or one for each field of a line that differs."""
    if found.note == TIME_IN_NAME:
        return {Cause.CLOCK}
    if found.form in ("order", "layout"):
        return {Cause.ORDER if found.form == "order" else Cause.LAYOUT}
    if found.spread and (found.spread.element.is_float or found.leaves > 1):
        if found.spread.is_noise:
            return {Cause.FLOAT}
        return {Cause.CLOCK if _hint(key_of(found)) is Cause.CLOCK else Cause.REAL}
    if all(side is None or side.base == LAYOUT for side in (found.a, found.b)):
        return {Cause.LAYOUT}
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
    if found.form == "bytes" and _PATH.fullmatch(a) and _PATH.fullmatch(b):
        return {Cause.FOLDER}
    ours, theirs = fields.words(a), fields.words(b)
    if ours != theirs and sorted(ours) == sorted(theirs):
        return {Cause.ORDER}
    unread = Cause.UNKNOWN if found.form == "bytes" else Cause.REAL
    of_fields = set(map(cause_of_field, fields.changed(a, b))) or {Cause.REAL}
    return {unread if cause is Cause.REAL else cause for cause in of_fields}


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


_TEMPORARY = "give the temporary file or folder a fixed name, or leave its name out"
_OF_CAUSE = {
    Cause.CLOCK: "leave the time out of the output, or fix the clock with SOURCE_DATE_EPOCH if the "
    "program heeds it, or else with faketime",
    Cause.PID: "leave the process ID out of the output",
    Cause.FOLDER: 'write relative paths, or set workdir = "fixed"',
    Cause.ADDRESS: "leave addresses out of the output, or turn ASLR off with `setarch -R`",
    Cause.ORDER: "sort before writing; for Python's sets, set PYTHONHASHSEED",
    Cause.IDS: "seed or number the IDs; `ledgerd diff --relabel` says if only names differ",
    Cause.FLOAT: "use one thread (OMP_NUM_THREADS=1) or deterministic kernels, or round the output",
    Cause.TEMPORARY: _TEMPORARY,
    Cause.HOST: "leave the host's name out of the output",
    Cause.USER: "leave the user's name out of the output",
    Cause.MODE: "have the archiver set the modes, or give your files those of a new clone, as "
    "`chmod -R go-w .` does under umask 022",
    Cause.UNICODE: "normalise the text to one form, such as NFC, before it is written",
}
_OF_FACTOR = {
    "clock": "keep the time out of the outputs, set SOURCE_DATE_EPOCH in env, or mask it",
    "hash-seed": 'sort what is iterated, or set env = { PYTHONHASHSEED = "0" }',
    "aslr": "stop ordering or printing by address, or start it with `setarch -R`",
    "folder": 'keep the path out of the outputs, or set workdir = "fixed"',
    "timezone": "write times in UTC, or set TZ in env",
    "locale": "set LC_ALL in env",
    "umask": "set the modes that it writes, or start the command with `umask 022`",
    "cpus": 'fix the number of threads, as with env = { OMP_NUM_THREADS = "1" }',
    "file-order": "sort each listing of a folder",
    "entropy": "seed each random generator, and sort what comes out of a hash map",
    "readdir": "sort each listing of a folder",
    "hostname": _OF_CAUSE[Cause.HOST],
    "user": _OF_CAUSE[Cause.USER],
    "file-times": "keep the times of files out of the outputs, or set them with `touch -d`",
    "file-modes": "set the modes of the files first, with `chmod -R u=rwX,go=rX`",
}

_TIMES, _ORDER = "clock file-times", "readdir file-order"
_SET_EPOCH = "set `SOURCE_DATE_EPOCH=315532800`"
_SORTED = "`find . -type f | LC_ALL=C sort`"
# By tool, the factors or the cause, and the cure. tests/causes applies each to the real tool.
_OF_TOOL = {
    "tar": {
        _TIMES: "give tar `--mtime=@0 --format=gnu`",
        _ORDER: "give tar `--sort=name`",
        "user": "give tar `--owner=0 --group=0 --numeric-owner`",
        "umask file-modes": "give tar `--mode=u=rwX,go=rX`",
    },
    "zip": {
        _TIMES: "set the files' times with `touch -d @315532800`, then use `TZ=UTC zip -X`",
        _ORDER: f"pipe {_SORTED} to zip, with `-@`",
        "timezone": "use `TZ=UTC zip`, since it stores local times",
        "user": "use `zip -X`",
    },
    "gzip": {f"{_TIMES} layout": "use `gzip -n`, or in Python give GzipFile mtime=0"},
    "jar": {f"{_TIMES} timezone": "give jar `--date=2020-01-01T00:00:00Z`, from JDK 17.0.3 on"},
    "ar": {f"{_TIMES} user umask file-modes": "give ar the modifier D, as in `ar rcD`"},
    "dpkg-deb": {
        _TIMES: f"{_SET_EPOCH}, which dpkg-deb heeds",
        "user": "give dpkg-deb `--root-owner-group`",
    },
    "wheel": {_TIMES: f"{_SET_EPOCH}, which the builders of wheels heed"},
    "pyc": {
        _TIMES: f"{_SET_EPOCH}, and Python writes the source's hash instead",
        "folder": 'give compileall `-s "$PWD"`',
    },
    "gcc": {
        "folder": 'compile with `-ffile-prefix-map="$PWD"=.`, or set workdir = "fixed"',
        "clock": f"{_SET_EPOCH}, which gcc heeds for __DATE__ and __TIME__",
        "entropy": "compile with `-frandom-seed=` and the source's name",
        "temporary": "compile each file with `-c`, and then link the objects",
    },
    "rustc": {"folder": 'give rustc `--remap-path-prefix="$PWD"=.`, in RUSTFLAGS for cargo'},
    "go": {"folder": "use `go build -trimpath`"},
    "matplotlib": {
        "clock": f"{_SET_EPOCH}, which matplotlib heeds",
        "ids": "set `rcParams['svg.hashsalt']` to any text",
    },
    "numpy": {
        "entropy": "seed it, with `np.random.default_rng(0)` or `np.random.seed(0)`",
        "cpus": "set `OPENBLAS_NUM_THREADS=1`, or MKL_NUM_THREADS if it uses MKL",
    },
    "torch": {
        "entropy": "call `torch.manual_seed(0)` before the model is made",
        "cpus": "call `torch.set_num_threads(1)`",
    },
    "pdf": {"clock": f"{_SET_EPOCH}, which pdfTeX heeds"},
    "rpm": {"clock": f"{_SET_EPOCH}, and use_source_date_epoch_as_buildtime to 1"},
    "notebook": {
        "clock": "give nbconvert `--ExecutePreprocessor.record_timing=False`",
        "ids": "give the notebook's cells IDs of their own",
    },
}
_COMPILERS = ("gcc", "rustc", "go")


def _of_tool(tool: str, *keys: str) -> str | None:
    cures = _OF_TOOL.get(tool, {})
    return next((cures[words] for key in keys for words in cures if key in words.split()), None)


def cure_for(cause: Cause, tool: str, is_temporary: bool) -> str | None:
    """Return what to do about a cause in what this tool wrote, if anything is known."""
    if cause is Cause.IDS and tool in _COMPILERS:
        return "a build ID follows the other bytes, so cure those"
    if cause is Cause.FOLDER and is_temporary:
        return _TEMPORARY
    factors = () if cause in (Cause.REAL, Cause.IDS) else FACTORS_OF.get(cause, ())
    keys = ["readdir"] if cause is Cause.ORDER else factors
    return _of_tool(tool, cause.name.lower(), *keys) or _OF_CAUSE.get(cause)


def cures_of_factor(factor: str, found: Iterable[tuple[Cause, str]], code: str) -> list[str]:
    """Return what to do about a factor of `check --vary`: the most particular that is known.

    `found` has the cause and the tool of what it changed. `code` names its readers' files.
    """
    found = [*found, *((Cause.REAL, tool) for tool in ("numpy", "torch") if f"/{tool}/" in code)]
    cures = [
        _of_tool(tool, "ids") if cause is Cause.IDS else _of_tool(tool, "temporary") or _TEMPORARY
        for cause, tool in found
        if cause in (Cause.TEMPORARY, Cause.IDS) and factor in FACTORS_OF[cause]
    ]
    if not any(cures):
        cures = [_of_tool(tool, factor) for _, tool in found]
    return [*dict.fromkeys(filter(None, cures))] or [_OF_FACTOR[factor]]
