"""The files that make up an output, and the manifest that lists those of a folder or a glob.

Nothing here decodes, so a run with no masks starts sooner.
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
from ledgerd.formats.nodes import Undecodable
from ledgerd.formats.sets import SET_1, Budget
from ledgerd.records import ids
from ledgerd.records.model import Output, OutputType
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Fetch, NotKept
from ledgerd.system import files
from ledgerd.system.files import Hashed

_MANIFEST_HEADER = "ledgerd manifest 1\n"
_PLAIN = re.compile("[A-Za-z0-9_.~/-]*")
EMPTY = ids.sha256(b"")

# Blank lines or a compressed empty file are no larger, even with a file name in a header.
_MAYBE_EMPTY = 512
_MAX_NOTED = 200
TREES = ("folder", "files")
SIDECARS = ("-wal", "-journal", "-shm")
"""SQLite keeps these beside a database. The first two hold some of its rows."""


class Member(NamedTuple):
    """A line of a manifest: a file, exec, dir or link. A link's content is its target's name."""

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
    for line in data.decode().removeprefix(_MANIFEST_HEADER).splitlines():
        digest, kind, size, quoted = line.split(" ")
        path = os.fsdecode(unquote_to_bytes(quoted)) if "%" in quoted else quoted
        yield Member(path, kind, digest, int(size))


def member_for(found: files.Found, path: str, known: Hashed | None = None) -> Member:
    """Return the member for a file on disk, which is hashed unless its hash is `known`."""
    mode = found.stat.st_mode
    if stat.S_ISDIR(mode):
        return Member(path, "dir")
    digest, size = known or files.hashed(found)
    kind = "link" if stat.S_ISLNK(mode) else "exec" if mode & stat.S_IXUSR else "file"
    return Member(path, kind, digest, size)


class OutputPart(NamedTuple):
    """A file of an output, with the hashes of its SQLite sidecars by their suffixes."""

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


def parts_of(output: Output, fetch: Fetch) -> list[OutputPart]:
    """Return the output's files. The sidecars of a database are in its part."""
    if output.type not in TREES:
        return [OutputPart(Member("", "file", output.raw, output.size), output.sidecars)]
    members = {
        member.path: OutputPart(member) for member in parse_manifest(fetch(output.raw).read())
    }
    for path in [path for path in members if path.endswith(SIDECARS)]:
        name = path.rpartition("-")[0]
        owner = members.get(name)
        is_pair = owner and owner.is_regular and members[path].is_regular
        if owner and is_pair and is_database(fetch(owner.member.sha256)):
            sidecar = {path[len(name) :]: members.pop(path).member.sha256}
            members[name] = OutputPart(owner.member, {**owner.sidecars, **sidecar})
    return list(members.values())


def is_empty(member: Member, fetch: Fetch) -> bool:
    """Return whether the member holds nothing but white space, even once it is decompressed."""
    if member.kind == "link":
        return True  # It names data, and holds none.
    if 0 < member.size <= _MAYBE_EMPTY:
        with suppress(Undecodable, NotKept):
            blob = fetch(member.sha256)
            if not compression.format_of(blob):
                return not blob.read().strip()
            blob, _ = compression.unwrap(blob, Budget(member.size, SET_1.limits))
            return not any(chunk.strip() for chunk in blob.chunks())
    return member.size == 0


def as_bytes(raw: Output, fetch: Fetch) -> Output:
    """Return `raw` with the digest and leaf count that it has when nothing is decoded."""
    exact = structs.replace(raw, hidden=0, absolute="0", relative="0")
    if raw.type == "signal":  # A tolerance may have given it the reference's digest.
        return structs.replace(exact, digest=raw.raw)
    if not raw.has_bytes:
        return raw
    leaves = sum(not is_empty(part.member, fetch) for part in parts_of(raw, fetch))
    digest = ids.raw_digest(raw.raw, raw.sidecars)
    return structs.replace(exact, digest=digest, leaves=leaves if raw.size else 0, decoder="")


def sidecars_of(found: files.Found) -> dict[str, files.Found]:
    """Return an SQLite database's WAL and journal by suffix. Some rows may be only there."""
    paths = {suffix: found.where + suffix for suffix in SIDECARS[:2]}
    present = {s: p for s, p in paths.items() if os.path.isfile(p) and os.path.getsize(p)}
    if not (present and stat.S_ISREG(found.stat.st_mode) and is_database(Blob.of(found.path))):
        return {}
    return {suffix: files.look(path, found.name + suffix) for suffix, path in present.items()}


def unmasked(
    kind: OutputType,
    raw: str,
    size: int,
    path: str = "",
    *,
    value: str = "",
    executable: bool = False,
) -> Output:
    """Return an output whose digest is still the hash of its bytes."""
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
