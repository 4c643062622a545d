"""Which tool wrote a file, going by the marks that each leaves."""

from contextlib import suppress

from ledgerd.outputs.diff.difference import Difference, Origin
from ledgerd.outputs.node import Undecodable
from ledgerd.store.kept import NotKept

_SEARCHED = 16 << 20
_BY_FORMAT = {
    **{name: name for name in ("tar", "pyc", "rpm")},
    "npy": "numpy",
    "pt": "torch",
    "safetensors": "torch",
}
_MATPLOTLIB = {b"atplotlib": "matplotlib", b"": ""}
# By its first bytes, and then by the first mark that it has.
_BY_CONTENT = {
    b"!<arch>\ndebian-binary": {b"": "dpkg-deb"},
    b"!<arch>": {b"": "ar"},
    b"\x1f\x8b": {b"": "gzip"},
    b"PK": {b".dist-info/WHEEL": "wheel", b"META-INF/": "jar", b".npyPK": "numpy", b"": "zip"},
    b"\x7fELF": {b"\xff Go buildinf:": "go", b"rustc version": "rustc", b"": "gcc"},
    b"%PDF": _MATPLOTLIB | {b"": "pdf"},
    b"%!PS": _MATPLOTLIB,
    b"<?xml": _MATPLOTLIB,
    b"{": {b'"nbformat"': "notebook", b"": ""},
}


def tool_of(found: Difference, known: dict[int, str]) -> str:
    """`known` remembers it for each file."""
    if not (origin := found.origin):
        return ""
    if origin.outer and origin.outer.format == "elf":  # A section.
        origin = origin.outer
    outer = [segment.key for segment in found.path[: origin.depth]]
    if origin.format == "tar" and any(k.startswith(("control.tar", "data.tar")) for k in outer):
        return "dpkg-deb"
    if id(origin) not in known:
        known[id(origin)] = _BY_FORMAT.get(origin.format) or _by_content(origin)
    return known[id(origin)]


def _by_content(origin: Origin) -> str:
    with suppress(Undecodable, NotKept):
        head = (blob := origin.file.blob()).read(0, 32)
        for magic, marks in _BY_CONTENT.items():
            # What differs inside a compressed file is not the compressor's doing.
            if head.startswith(magic) and not (magic == b"\x1f\x8b" and origin.format):
                ends = blob.read(0, _SEARCHED) + blob.read(max(_SEARCHED, blob.size - _SEARCHED))
                return next(tool for mark, tool in marks.items() if mark in ends)
    return ""
