"""Names the tool that wrote a file. A file's type only says which tools to look for in a trace."""

import re
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from pathlib import PurePosixPath

from ledgerd.explain.difference import LeafDifference, LeafOrigin
from ledgerd.formats.nodes import Undecodable
from ledgerd.records.model import Run
from ledgerd.store.kept import NotKept

_SEARCHED = 16 << 20
_MATPLOTLIB = {b"atplotlib": "matplotlib"}
# By a file's first bytes, the marks with which a tool signs it.
_SIGNED = {
    b"PK": {b".dist-info/WHEEL": "wheel"},
    b"\x7fELF": {
        b"\xff Go buildinf:": "go",
        b"rustc version": "rustc",
        b"GNU C": "gcc",
        b"clang version": "gcc",
    },
    b"%PDF": _MATPLOTLIB | {b"pdfTeX": "pdftex"},
    b"%!PS": _MATPLOTLIB,
    b"<?xml": _MATPLOTLIB,
    b"{": {b'"nbformat"': "notebook"},
}
# By format, the programs and packages that write it. The first that ran is taken.
_WRITERS = {
    "tar": "dpkg-deb tar",
    "zip": "jar zip",
    "ar": "dpkg-deb ar",
    "elf": "gcc",
    "PE": "gcc",
    "rpm": "rpmbuild",
    "npy": "numpy",
    "pt": "torch",
    "safetensors": "torch",
    "": "gzip",
}
_ALSO_KNOWN_AS = {"cc1": "gcc", "cc1plus": "gcc", "collect2": "gcc", "clang": "gcc", "cc": "gcc"}
_NAME = re.compile(r"(?:\w+-\w+-\w+-)?(.+?)(?:-?[\d.]{1,8})?(?:-win32|-posix)?")


def plain_names(names: Iterable[str]) -> frozenset[str]:
    """Return programs and packages without their folders, targets and versions."""
    own = [PurePosixPath(name).name.rpartition(":")[2].lower() for name in names]
    plain = [found[1] for found in map(_NAME.fullmatch, own) if found]
    return frozenset(_ALSO_KNOWN_AS.get(name, name) for name in (*own, *plain))


def ran_in(runs: Iterable[Run | None]) -> frozenset[str]:
    """Return what the traces of these runs saw started or imported."""
    traces = [run.trace for run in runs if run and run.trace]
    return plain_names(name for trace in traces for name in (*trace.programs, *trace.packages))


def tool_of(found: LeafDifference, ran: Set[str], signer: Callable[[LeafOrigin], str]) -> str:
    """Return the tool that has signed the file, or else one for its format that ran, or nothing."""
    origin = found.origin and (found.origin.program or found.origin)
    if not origin:
        return ""
    if origin.format == "pyc":  # Only Python writes one.
        return "pyc"
    writers = _WRITERS.get(origin.format, "").split()
    return signer(origin) or next((one for one in writers if one in ran), "")


def signer_of(origin: LeafOrigin) -> str:
    with suppress(Undecodable, NotKept):
        blob = origin.file.blob()
        head = blob.read(0, 32)
        for marks in (marks for magic, marks in _SIGNED.items() if head.startswith(magic)):
            ends = blob.read(0, _SEARCHED) + blob.read(max(_SEARCHED, blob.size - _SEARCHED))
            return next((tool for mark, tool in marks.items() if mark in ends), "")
    return ""
