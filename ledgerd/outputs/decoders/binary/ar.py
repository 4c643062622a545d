"""ar, as in static libraries and Debian's packages: `/<member>/mtime` and `/<member>/data/...`."""

import re
import sys

from ledgerd.outputs.decoders.binary import archive
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.node import Node, Undecodable
from ledgerd.store.blob import Blob

_HEADER = re.compile(rb"(.{16})(.{12})(.{6})(.{6})(.{8})(?=[0-9]+ *`)(.{10})`\n", re.DOTALL)
_FIELDS = ("mtime", "uid", "gid", "mode")
_OWN = {"/": "#symbols", "/SYM64/": "#symbols64", "//": "#names"}
_LONGEST_NAME = 4096


def decode(blob: Blob, request: Request) -> Node:
    names: list[str] = []
    members: list[tuple[tuple[str, ...], int, int]] = []
    at, long_names = 8, Blob.of(b"")
    while at < blob.size or blob.read(0, 8) != b"!<arch>\n":
        if not (header := _HEADER.match(blob.read(at, 60))) or not header[6].strip().isdigit():
            raise Undecodable("it is a damaged ar archive")
        request.budget.limits.check_members(len(names))
        name, *fields, size = (text.decode("latin-1").rstrip(" ") for text in header.groups())
        data, at = blob.part(at + 60, int(size)), (end := at + 60 + int(size))
        if at > blob.size or blob.read(at, at % 2) not in (b"", b"\n"):
            raise Undecodable("its ar archive is cut short, or is damaged")
        at += at % 2
        if name == "//":
            long_names = data
        elif re.fullmatch("/[0-9]+", name):
            name = _text(long_names.read(int(name[1:]), _LONGEST_NAME).partition(b"\n")[0])
        elif re.fullmatch("#1/[0-9]{1,3}", name):
            length = int(name[3:])
            name, data = _text(data.read(0, length).rstrip(b"\0")), data.part(length)
        else:
            name = _text(name.encode("latin-1"))
        names.append(_OWN.get(name) or name.removesuffix("/"))
        members.append((tuple(map(sys.intern, fields)), end - data.size, data.size))

    def make(number: int) -> Node:
        fields, start, size = members[number]
        metadata, data = dict(zip(_FIELDS, fields, strict=True)), blob.part(start, size)
        return archive.member(metadata, (lambda: data) if data.size else None)

    return archive.archive("ar", names, make, [])


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
