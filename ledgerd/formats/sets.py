"""Decoders are versioned as whole sets, with their chooser, limits and named patterns.

A released set never changes, since signed digests came from it. A better decoder goes into a new
set, which is the one before it with some entries replaced. Functions are named as
`module:function`, and not imported, so that a run pays only for those that it uses.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.formats.nodes import TooMuch

MIB = 1 << 20


class Limits:
    """How much work one file may ask for. Digests depend on these, so others need a subclass."""

    WHOLE_BYTES = 256 * MIB
    """For the formats that are parsed in memory."""
    WHOLE_LEAVES = 10_000_000
    LINE_BYTES = 64 * MIB
    CELL_BYTES = 8 * MIB
    DEPTH = 100
    """Far below any Python's own limit, so that every host decodes the same files."""
    LAYERS = 8
    MEMBERS = 500_000
    UNPACKED_BYTES = 1024 * MIB

    def check_size(self, size: int, complaint: str) -> None:
        """Raise TooMuch if it is too large to hold in memory. `{}` stands for the limit."""
        if size > self.WHOLE_BYTES:
            raise TooMuch(complaint.format(f"{self.WHOLE_BYTES >> 20} MiB"))

    def check_depth(self, depth: int) -> None:
        if depth > self.DEPTH:
            raise TooMuch(f"it nests over {self.DEPTH} deep")

    def check_leaves(self, number: int) -> None:
        if number > self.WHOLE_LEAVES:
            raise TooMuch(f"it has over {self.WHOLE_LEAVES:,} leaves")

    def check_members(self, number: int) -> None:
        if number > self.MEMBERS:
            raise TooMuch(f"it has over {self.MEMBERS:,} members")


class Budget:
    """What all that is packed in one file may unpack to, in proportion to that file's size."""

    def __init__(self, size: int, limits: Limits) -> None:
        self.limits = limits
        self._bytes = self._most_bytes = limits.UNPACKED_BYTES + 100 * size
        self._leaves = self._most_leaves = limits.WHOLE_LEAVES + 20 * size

    def unpack(self, size: int) -> None:
        self._bytes -= size
        if self._bytes < 0:
            raise TooMuch(f"it unpacks to over {self._most_bytes // MIB:,} MiB")

    def expect_leaves(self, number: int) -> None:
        self._leaves -= number
        if self._leaves < 0:
            raise TooMuch(f"it unpacks to over {self._most_leaves:,} leaves")


# What `{time}`, `{pid}` and the like stand for in a mask's pattern.
# Each stops short of what could be the next field: a comma and digits may be a CSV's next cell.
_FRACTION = r"(?:\.\d+|,\d{3}(?=[] :|-])|,\d{9}(?=[-+Z]))?"
_CLOCK = rf"\d\d?:\d\d:\d\d{_FRACTION}"
_DAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_TIMES = (
    rf"\d{{4}}[-/]\d\d[-/]\d\d[ T]\d\d:\d\d(?::\d\d{_FRACTION})?(?:Z\b|[+-][01]\d:?[034][05]\b)?",
    rf"{_DAY} {_MONTH} +\d\d? {_CLOCK}(?: [AP]M)?(?: UTC| [A-Z]{{2,3}}T)? 20\d\d\b",
    rf"(?:{_DAY} )?{_MONTH} +\d\d? (?:20\d\d )?{_CLOCK}",
    rf"(?:{_DAY}, )?\d\d?[ /]{_MONTH}[ /]\d{{4}}[ :]{_CLOCK}",
    r"D:\d{14}",
    rf"(?<![\d:]){_CLOCK}(?!\d|:\d)",
)
_AFTER_PID = "|".join(rf"(?<=(?<![a-z])pid{gap}.)" for gap in ("[ =:]", ": ", " = "))
NAMED = {
    # Those that can start with a digit do, since `re` then skips quickly to each one.
    "time": rf"(?=[\dADFJMNOSTW])(?:{'|'.join(_TIMES)})",
    "epoch": r"1(?<![\d.]1)[4-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?(?!\d)",
    "duration": r"\d(?<![\w.]\d)\d*(?:\.\d+)? ?(?:[nuµm]?s|secs?|seconds?)\b",
    "pid": rf"\d(?i:{_AFTER_PID}|(?<=\w\[.)(?=\d*\]:))\d*",
    "address": r"\b0x(?:0000)?[0-9a-fA-F]{9,12}\b",
    "folder": r"(?:/[\w.+@~-]{1,255}){0,30}/ledgerd-(?:[a-z0-9_]{8}|fixed)\b",
    "uuid": r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b",
}

# The same times, with the first character taken out in front, where `re` can skip to it.
_IS_DAY, _IS_MONTH = (f"..(?<={names[3:-1]})" for names in (_DAY, _MONTH))
_AFTER_A_DIGIT = (
    _TIMES[0].replace("{4}", "{3}", 1),
    rf"\d?[ /]{_MONTH}[ /]\d{{4}}[ :]{_CLOCK}",
    rf"(?<![\d:].)\d?:\d\d:\d\d{_FRACTION}(?!\d|:\d)",
)
_AFTER_A_LETTER = (
    _TIMES[1].replace(_DAY, _IS_DAY, 1),
    rf"(?:{_IS_DAY} {_MONTH}|{_IS_MONTH}) +\d\d? (?:20\d\d )?{_CLOCK}",
    rf"{_IS_DAY}, \d\d?[ /]{_MONTH}[ /]\d{{4}}[ :]{_CLOCK}",
    r"(?<=D):\d{14}",
)
NAMED_2 = NAMED | {
    "time": r"[\dADFJMNOSTW]"
    rf"(?:(?=\d?[ /:]|\d\d\d[-/])(?<=\d)(?:{'|'.join(_AFTER_A_DIGIT)})"
    rf"|(?=[a-z:])(?:{'|'.join(_AFTER_A_LETTER)}))"
}

_UNIT = r" ?(?:[nuµm]?s|secs?|seconds?|mins?|minutes?)"
_AMOUNT = r"\d[\d.]*[kMGT]?i?B?"
_MOMENT = r"[0-2]\d[-_.:h]?[0-5]\d(?:[-_.:m]?[0-5]\d(?:[._-]\d{3,9})?)?"
NAMED_3 = NAMED_2 | {
    # Also after a dot in a name, as in `events.1798884960`.
    "epoch": NAMED["epoch"].replace(r"(?<![\d.]1)", r"(?:(?<![\d.]1)|(?<=[A-Za-z]\.1))"),
    "elapsed": rf"(?<![\w.])(?:\d+h ?)?(?:\d+m ?)?\d+(?:\.\d+)?{_UNIT}\b(?: \d+{_UNIT}\b)?"
    r"|(?<![\w.:])\d\d:\d\d(?:\.\d+)?(?= min\b)|(?<=\ds) \(\d:\d\d:\d\d\)"
    r"| +\d+ wallclock secs \(.*CPU\)"
    r"|^=+(?= .* in [\d.]+s)|(?<=[s)]) =+$",  # pytest centres its last line.
    "progress": "|".join(
        (
            r"^.*\r(?=[^\r])",  # What a terminal has drawn over.
            r" *\d+%\|[^|]*\|(?: *[\d.]+\w*/[\d.]+\w*)?",
            rf"\[\d[\d:]*(?:<[\d:?]+)?, +(?:{_AMOUNT}|\?) ?\w*/\w+",
            rf"(?<![\w.]){_AMOUNT} ?(?:[kMGT]i?)?(?:it|B|samples|steps|tokens)?/s(?:ec)?\b",
            r"^\[ *\d+(?:%|/\d+)\]",
            r"[━█▉▊▋▌▍▎▏╸╺]+",
        )
    ),
    "glog": r"(?<=\b[IWEF])\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+",
    "temporary": r"""(?<=\{run-tmp\}/)[^\s/'"]+|\btmp(?:[a-z0-9_]{8}|[.-][A-Za-z0-9_]{6,10})\b""",
    "stamp": rf"(?<!\d)(?:20\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?:[-_T/ ]?{_MOMENT})?"
    rf"|{_MONTH}[0-3]\d_{_MOMENT}|[0-2]\d[-:][0-5]\d[-:][0-5]\d)(?!\d)",
}


class BinaryFormat(NamedTuple):
    decode: str
    """Takes a blob and the request, and returns a tree."""
    magic: tuple[bytes, ...]
    magic_at: int = 0
    test: str = ""
    """Where the magic is too short to tell: a pattern that the start of the file must match."""
    yields_to_bytes: bool = False
    """A mask for `/bytes` is from before there was this decoder, and still gets bytes."""


class DecoderSet(Struct, frozen=True, kw_only=True):
    versions: dict[str, int]
    """What a mask set holds to name this set. It is a part of the mask set's ID."""
    chooser: str
    """Takes a blob and the request, unpacks the file and picks its decoder."""
    textual: dict[str, str]
    """In the order in which they are tried. Each takes a text and a choice, and gives readings."""
    binary: dict[str, BinaryFormat]
    patterns: dict[str, str]
    limits: Limits
    compression: str
    """Takes a blob and a budget, and returns the blob within and the names of its layers."""
    encoding: str
    """Takes a blob and a budget, and returns a Text."""
    mends: frozenset[str] = frozenset()
    """The formats in which the set before it gave some different files one digest."""

    @property
    def number(self) -> int:
        return self.versions.get("set", 1)

    @property
    def choices(self) -> tuple[str, ...]:
        """What an output's `decode` may be."""
        return ("auto", *self.textual, "tsv", *self.binary, "bytes")

    def for_comparison(self) -> "DecoderSet":
        """Return this set with quicker decoders that give equal trees, and make no digests."""
        quicker = {name: _QUICKER.get(read, read) for name, read in self.textual.items()}
        return structs.replace(self, textual=quicker)


_HERE = "ledgerd.formats.decoders"
_QUICKER = {f"{_HERE}.json:read": f"{_HERE}.folded_json:read"}
_TEXTUAL = {
    name: f"{_HERE}.json:read_lines" if name == "jsonl" else f"{_HERE}.{name}:read"
    for name in ("json", "jsonl", "xml", "toml", "ini", "csv", "yaml", "text")
}
_BINARY = {
    "zip": BinaryFormat(f"{_HERE}.zip:decode", (b"PK\3\4", b"PK\5\6")),
    "sqlite": BinaryFormat(f"{_HERE}.sqlite:decode", (b"SQLite format 3\0",)),
    "npy": BinaryFormat(f"{_HERE}.npy:decode", (b"\x93NUMPY",)),
    "tar": BinaryFormat(f"{_HERE}.tar:decode", (b"ustar\x0000", b"ustar  \0"), 257),
}
_OTHERS = ("gzip", "xz", "bzip2", "zstd", "bytes", "patterns")

SET_1 = DecoderSet(
    versions=dict.fromkeys(sorted([*_TEXTUAL, *_BINARY, *_OTHERS]), 1),
    chooser=f"{_HERE}.choice:decode",
    textual=_TEXTUAL,
    binary=_BINARY,
    patterns=NAMED,
    limits=Limits(),
    compression=f"{_HERE}.compression:unwrap",
    encoding=f"{_HERE}.text:from_bytes",
)


def _new(decode: str, *magic: bytes, at: int = 0, test: str = "") -> BinaryFormat:
    return BinaryFormat(f"{_HERE}.{decode}", magic, at, test, yields_to_bytes=True)


_IS_ARROW = r"ARROW1|.{6}\0\0\x10\0\0\0"
_IS_CPIO = "07070[12][0-9A-Fa-f]{104}|070707[0-7]{70}"
_IS_PYC = r".[\x0d\x0e]\r\n[\0\1\3]\0\0\0.{8}[c\xe3]"
SET_2 = structs.replace(
    SET_1,
    versions={"set": 2},
    textual=_TEXTUAL | {name: f"{_HERE}.{name}:read_2" for name in ("xml", "toml", "yaml")},
    binary={
        "zip": _BINARY["zip"]._replace(decode=f"{_HERE}.checkpoints:decode_zip_2"),
        "sqlite": _BINARY["sqlite"]._replace(decode=f"{_HERE}.sqlite:decode_2"),
        "npy": _BINARY["npy"]._replace(decode=f"{_HERE}.npy:decode_2"),
        "tar": _BINARY["tar"]._replace(decode=f"{_HERE}.tar:decode_2"),
        "pt": _new("checkpoints:decode_torch"),
        "safetensors": _new("checkpoints:decode_safetensors", b"\0\0\0\0{", at=4),
        "parquet": _new("foreign:decode", b"PAR1\x15"),
        "arrow": _new("foreign:decode", b"ARROW1\0\0", b"\xff" * 4, test=_IS_ARROW),
        "hdf5": _new("foreign:decode", b"\x89HDF\r\n\x1a\n"),
        "ar": _new("archives:decode_ar", b"!<arch>\n"),
        "cpio": _new("archives:decode_cpio", b"07070", test=_IS_CPIO),
        "rpm": _new("archives:decode_rpm", b"\xed\xab\xee\xdb"),
        "elf": _new("elf:decode", b"\x7fELF"),
        "pyc": _new("pyc:decode", b"\r\n", at=2, test=_IS_PYC),
        "png": _new("png:decode", b"\x89PNG\r\n\x1a\n"),
    },
    patterns=NAMED_2,
    compression=f"{_HERE}.compression:unwrap_2",
    encoding=f"{_HERE}.text:from_bytes_2",
    mends=frozenset({"yaml", "sqlite", "tar", "zip"}),
)

STARTS_A_PICKLE = r"\x80(?:[\4\5]\x95|[\2-\5][]}()cBCFGIJKLMNSTUVX\x88-\x8f\x96])"
_IS_ARROW_3 = (
    r"ARROW1|\xff{4}..[\0-\x0f]\0[\x04\x08\x0c\x10\x14\x18\x1c\x20]\0\0\0"
    r"|..\0\0[\x10\x14]\0{3,9}\x0a\0[\x0c\x0e]\0\x06\0\x05\0\x08\0"  # Before Arrow 0.15.
)
_IS_EVENTS = r".{12}\x09.{8}(?:\x10.{1,10})?\x1a.brain\.Event:"
_MENDED = {
    "zip": "checkpoints:decode_zip_3",
    "tar": "oci:decode_tar",
    "pt": "checkpoints:decode_torch_3",
    "parquet": "foreign:decode_3",
    "hdf5": "foreign:decode_3",
    "elf": "elf:decode_3",
    "png": "png:decode_3",
}
SET_3 = structs.replace(
    SET_2,
    versions={"set": 3},
    textual=SET_2.textual | {"ini": f"{_HERE}.ini:read_3"},
    binary={
        **SET_2.binary,
        **{n: SET_2.binary[n]._replace(decode=f"{_HERE}.{new}") for n, new in _MENDED.items()},
        "arrow": _new("foreign:decode_3", b"", test=_IS_ARROW_3),
        "pickle": _new("pickles:decode", b"\x80", test=STARTS_A_PICKLE),
        "tensorboard": _new("tensorboard:decode", b"\x09", at=12, test=_IS_EVENTS),
        "oci": _new("oci:decode_tar"),
    },
    patterns=NAMED_3,
    compression=f"{_HERE}.compression:unwrap_3",
    encoding=f"{_HERE}.text:from_bytes_3",
    # An archive may hold any of the others.
    mends=frozenset({*_MENDED, "arrow", "zstd", "lz4", "ar", "cpio", "rpm"}),
)
"""With it, a mask's path `/` is a whole file, and a `decode` command must read its file."""

SETS = [SET_1, SET_2, SET_3]
"""Oldest first."""


def named_by(versions: Mapping[str, int]) -> DecoderSet:
    """Return the set that a mask set's `decoders` names. Raise Problem if it is unknown here."""
    for one in SETS:
        if versions.items() <= one.versions.items():
            return one
    name, version = min(versions.items() - SETS[-1].versions.items())
    raise Problem(f"these masks need decoder {name} version {version}. Upgrade ledgerd.")
