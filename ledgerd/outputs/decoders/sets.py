"""Decoders are versioned as whole sets, with their chooser, limits and named patterns.

A released set never changes, since signed digests came from it. A better decoder goes into a new
set, which is the one before it with some entries replaced. Modules are named, and not imported,
so that a run pays only for those that it uses.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.outputs.decoders.limits import Limits
from ledgerd.outputs.decoders.named_patterns import NAMED, NAMED_2


class BinaryFormat(NamedTuple):
    module: str
    """Its `decode(blob, request)` returns a tree."""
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
    """The module whose `decode(blob, request)` unpacks a file and picks its decoder."""
    textual: dict[str, str]
    """In the order in which they are tried. Each module's `read(text, choice)` returns readings."""
    binary: dict[str, BinaryFormat]
    patterns: dict[str, str]
    limits: Limits
    compression: str
    """The module whose `unwrap(blob, budget)` decompresses."""
    encoding: str
    """The module whose `read(blob, budget)` gives text."""

    @property
    def number(self) -> int:
        return self.versions.get("set", 1)

    @property
    def choices(self) -> tuple[str, ...]:
        """What an output's `decode` may be."""
        return ("auto", *self.textual, "tsv", *self.binary, "bytes")

    def for_comparison(self) -> "DecoderSet":
        """With quicker decoders that give equal trees. No digest is made from these."""
        quicker = {name: _QUICKER.get(module, module) for name, module in self.textual.items()}
        return structs.replace(self, textual=quicker)


_HERE = "ledgerd.outputs.decoders"
_QUICKER = {f"{_HERE}.textual.json": f"{_HERE}.textual.folded_json"}
_TEXTUAL = ("json", "jsonl", "xml", "toml", "ini", "csv", "yaml", "text")
_BINARY = {
    "zip": BinaryFormat(f"{_HERE}.binary.zip", (b"PK\3\4", b"PK\5\6")),
    "sqlite": BinaryFormat(f"{_HERE}.binary.sqlite", (b"SQLite format 3\0",)),
    "npy": BinaryFormat(f"{_HERE}.binary.npy", (b"\x93NUMPY",)),
    "tar": BinaryFormat(f"{_HERE}.binary.tar", (b"ustar\x0000", b"ustar  \0"), 257),
}
_OTHERS = ("gzip", "xz", "bzip2", "zstd", "bytes", "patterns")

SET_1 = DecoderSet(
    versions=dict.fromkeys(sorted([*_TEXTUAL, *_BINARY, *_OTHERS]), 1),
    chooser=f"{_HERE}.choice",
    textual={name: f"{_HERE}.textual.{name}" for name in _TEXTUAL},
    binary=_BINARY,
    patterns=NAMED,
    limits=Limits(),
    compression=f"{_HERE}.compression",
    encoding=f"{_HERE}.textual.encoding",
)


def _new(module: str, *magic: bytes, at: int = 0, test: str = "") -> BinaryFormat:
    return BinaryFormat(f"{_HERE}.binary.{module}", magic, at, test, yields_to_bytes=True)


_CHANGED = {"zip": "zip_2", "sqlite": "sqlite_2", "npy": "npy_2", "tar": "tar_2"}
SET_2 = structs.replace(
    SET_1,
    versions={"set": 2},
    textual=SET_1.textual | {name: f"{_HERE}.textual.{name}_2" for name in ("xml", "toml", "yaml")},
    binary={
        **{n: f._replace(module=f"{_HERE}.binary.{_CHANGED[n]}") for n, f in _BINARY.items()},
        "pt": _new("torch"),
        "safetensors": _new("safetensors", b"\0\0\0\0{", at=4),
        "parquet": _new("foreign", b"PAR1\x15"),
        "arrow": _new("foreign", b"ARROW1\0\0", b"\xff" * 4, test=r"ARROW1|.{6}\0\0\x10\0\0\0"),
        "hdf5": _new("foreign", b"\x89HDF\r\n\x1a\n"),
        "ar": _new("ar", b"!<arch>\n"),
        "cpio": _new("cpio", b"07070", test="07070[12][0-9A-Fa-f]{104}|070707[0-7]{70}"),
        "rpm": _new("rpm", b"\xed\xab\xee\xdb"),
        "elf": _new("elf", b"\x7fELF"),
        "pyc": _new("pyc", b"\r\n", at=2, test=r".[\x0d\x0e]\r\n[\0\1\3]\0\0\0.{8}[c\xe3]"),
        "png": _new("png", b"\x89PNG\r\n\x1a\n"),
    },
    patterns=NAMED_2,
    compression=f"{_HERE}.streams",
    encoding=f"{_HERE}.textual.unicode",
)
SETS = [SET_1, SET_2]
"""Oldest first."""


def named_by(versions: Mapping[str, int]) -> DecoderSet:
    """The set that a mask set's `decoders` names. Raises Problem if this ledgerd has none such."""
    for one in SETS:
        if versions.items() <= one.versions.items():
            return one
    name, version = min(versions.items() - SETS[-1].versions.items())
    raise Problem(f"these masks need decoder {name} version {version}. Upgrade ledgerd.")
