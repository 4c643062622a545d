"""The files that make up an output. Nothing here decodes, so a run with no masks starts sooner.

MEND_ The listing that stands for a folder, or for a glob's matches, wherever one hash is needed.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from msgspec import structs

from ledgerd.formats.decoders import compression
from ledgerd.formats.node import Undecodable
from ledgerd.formats.sets import SET_1, Budget
from ledgerd.records import ids
from ledgerd.records.ids import sha256
from ledgerd.records.model import Output, OutputType
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Fetch, NotKept
from ledgerd.system import files
from ledgerd.system.files import Hashed

_MANIFEST_HEADER = "ledgerd manifest 1\n"
_PLAIN = re.compile("[A-Za-z0-9_.~/-]*")
EMPTY = sha256(b"")


class Member(NamedTuple):
    """`kind` is file, exec, dir or link. A link's content is the text of its target."""

    path: str
    kind: str
    sha256: str = EMPTY
    size: int = 0


def dump_manifest(every: Iterable[Member]) -> bytes:
    ordered = sorted(every, key=lambda member: os.fsencode(member.path))
    lines = [f"{digest} {kind} {size} {_quoted(path)}\n" for path, kind, digest, size in ordered]
    return (_MANIFEST_HEADER + "".join(lines)).encode()


def _quoted(path: str) -> str:
    return path if _PLAIN.fullmatch(path) else quote_from_bytes(os.fsencode(path))


def parse_manifest(data: bytes) -> list[Member]:
    return [*manifest_members(data)]


def manifest_members(data: bytes) -> Iterator[Member]:
    rows = (line.split(" ") for line in data.decode().removeprefix(_MANIFEST_HEADER).splitlines())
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


# Blank lines or a compressed empty file are no larger, even with a file name in a header.
_MAYBE_EMPTY = 512
_MAX_NOTED = 200

TREES = ("folder", "files")
SIDECARS = ("-wal", "-journal", "-shm")
"""SQLite keeps these beside a database. The first two hold some of its rows."""


class Part(NamedTuple):
    member: Member
    sidecars: Mapping[str, str] = {}

    @property
    def raw(self) -> str:
        return ids.raw_digest(self.member.sha256, self.sidecars)

    @property
    def is_regular(self) -> bool:
        return self.member.kind in ("file", "exec")


def is_database(blob: Blob) -> bool:
    return blob.read(0, 16) in SET_1.binary["sqlite"].magic


def parts_of(output: Output, fetch: Fetch) -> list[Part]:
    if output.type not in TREES:
        return [Part(Member("", "file", output.raw, output.size), output.sidecars)]
    members = {member.path: Part(member) for member in parse_manifest(fetch(output.raw).read())}
    for path in [path for path in members if path.endswith(SIDECARS)]:
        owner = members.get(name := path.rpartition("-")[0])
        is_pair = owner and owner.is_regular and members[path].is_regular
        if owner and is_pair and is_database(fetch(owner.member.sha256)):
            sidecar = {path[len(name) :]: members.pop(path).member.sha256}
            members[name] = Part(owner.member, {**owner.sidecars, **sidecar})
    return list(members.values())


def is_empty(member: Member, fetch: Fetch) -> bool:
    if member.kind == "link":
        return True  # It names data, and holds none.
    if 0 < member.size <= _MAYBE_EMPTY:
        with suppress(Undecodable, NotKept):
            if not compression.format_of(blob := fetch(member.sha256)):
                return not blob.read().strip()
            blob = compression.unwrap(blob, Budget(member.size, SET_1.limits))[0]
            return not any(chunk.strip() for chunk in blob.chunks())
    return member.size == 0


def as_bytes(raw: Output, fetch: Fetch) -> Output:
    """`raw` with the digest and leaf count that it has when nothing is decoded."""
    if raw.type == "signal":  # A tolerance may have given it the reference's digest.
        return structs.replace(raw, digest=raw.raw, hidden=0, absolute="0", relative="0")
    if not raw.has_bytes:
        return raw
    leaves = sum(not is_empty(part.member, fetch) for part in parts_of(raw, fetch))
    digest = ids.raw_digest(raw.raw, raw.sidecars)
    return structs.replace(
        raw,
        digest=digest,
        leaves=leaves * bool(raw.size),
        hidden=0,
        decoder="",
        absolute="0",
        relative="0",
    )


def sidecars_of(found: files.Found) -> dict[str, files.Found]:
    """The WAL or journal of an SQLite database, by suffix. Some of its rows may be only there."""
    paths = {suffix: found.where + suffix for suffix in SIDECARS[:2]}
    present = {s: p for s, p in paths.items() if os.path.isfile(p) and os.path.getsize(p)}
    if not (present and stat.S_ISREG(found.stat.st_mode) and is_database(Blob.of(found.path))):
        return {}
    return {suffix: files.look(path, found.name + suffix) for suffix, path in present.items()}


def unmasked(
    kind: OutputType, raw: str, size: int, path: str = "", value: str = "", executable: bool = False
) -> Output:
    """An output whose digest is still the hash of its bytes."""
    return Output(
        type=kind,
        raw=raw,
        size=size,
        digest=raw,
        leaves=int(size > 0),
        hidden=0,
        path=ids.bounded(path, _MAX_NOTED),
        executable=executable,
        value=ids.bounded(value, _MAX_NOTED),
    )
