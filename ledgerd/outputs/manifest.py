"""The listing that stands for a folder, or for a glob's matches, wherever one hash is needed."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from ledgerd.records.ids import sha256
from ledgerd.system import files
from ledgerd.system.hashing import Hashed

_HEADER = "ledgerd manifest 1\n"
_PLAIN = re.compile("[A-Za-z0-9_.~/-]*")
EMPTY = sha256(b"")


class Member(NamedTuple):
    """`kind` is file, exec, dir or link. A link's content is the text of its target."""

    path: str
    kind: str
    sha256: str = EMPTY
    size: int = 0


def dump(every: Iterable[Member]) -> bytes:
    ordered = sorted(every, key=lambda member: os.fsencode(member.path))
    lines = [f"{digest} {kind} {size} {_quoted(path)}\n" for path, kind, digest, size in ordered]
    return (_HEADER + "".join(lines)).encode()


def _quoted(path: str) -> str:
    return path if _PLAIN.fullmatch(path) else quote_from_bytes(os.fsencode(path))


def parse(data: bytes) -> list[Member]:
    return [*members(data)]


def members(data: bytes) -> Iterator[Member]:
    rows = (line.split(" ") for line in data.decode().removeprefix(_HEADER).splitlines())
    return (
        Member(
            os.fsdecode(unquote_to_bytes(path)) if "%" in path else path, kind, digest, int(size)
        )
        for digest, kind, size, path in rows
    )


def member_for(found: files.Found, path: str, known: Hashed | None = None) -> Member:
    if stat.S_ISDIR(mode := found.stat.st_mode):
        return Member(path, "dir")
    digest, size = known or files.hashed(found)
    kind = "link" if stat.S_ISLNK(mode) else "exec" if mode & stat.S_IXUSR else "file"
    return Member(path, kind, digest, size)
