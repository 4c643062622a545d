"""The listing that stands for a folder, or for a glob's matches, wherever one hash is needed."""

import os
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from ledgerd.records.ids import sha256

_HEADER = "ledgerd manifest 1\n"
EMPTY = sha256(b"")


class Member(NamedTuple):
    """`kind` is file, exec, dir or link. A link's content is the text of its target."""

    path: str
    kind: str
    sha256: str = EMPTY
    size: int = 0


def dump(members: Iterable[Member]) -> bytes:
    ordered = sorted(members, key=lambda member: os.fsencode(member.path))
    lines = (
        f"{m.sha256} {m.kind} {m.size} {quote_from_bytes(os.fsencode(m.path))}\n" for m in ordered
    )
    return (_HEADER + "".join(lines)).encode()


def parse(data: bytes) -> list[Member]:
    rows = (line.split(" ") for line in data.decode().removeprefix(_HEADER).splitlines())
    return [
        Member(os.fsdecode(unquote_to_bytes(path)), kind, digest, int(size))
        for digest, kind, size, path in rows
    ]
