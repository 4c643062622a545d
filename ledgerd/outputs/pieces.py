"""The files that make up an output, each with the masks that apply to it."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ledgerd.outputs import decoders, manifest
from ledgerd.outputs.blob import Blob
from ledgerd.outputs.files import File
from ledgerd.outputs.manifest import Member
from ledgerd.outputs.masking import Masks
from ledgerd.outputs.node import Undecodable
from ledgerd.records import ids
from ledgerd.records.model import MaskSet, Output

TREES = ("folder", "files")
SIDECARS = ("-wal", "-journal", "-shm")
"""SQLite keeps these beside a database. The first two hold some of its rows."""


class NotKept(Exception):
    """The bytes with this hash are not on this host."""


Fetch = Callable[[str], Blob]
"""A SHA-256 to its bytes. Raises NotKept."""


class Part(NamedTuple):
    member: Member
    sidecars: Mapping[str, str] = {}

    @property
    def raw(self) -> str:
        return ids.raw_digest(self.member.sha256, self.sidecars)

    @property
    def is_regular(self) -> bool:
        return self.member.kind in ("file", "exec")


class Piece(NamedTuple):
    """Masks know it as `name`, with `prefix` before its leaves."""

    name: str
    prefix: tuple[str, ...]
    part: Part
    file: File


def is_database(blob: Blob) -> bool:
    return blob.read(0, 16) in decoders.BINARY["sqlite"][1]


def parts(output: Output, fetch: Fetch) -> list[Part]:
    if output.type not in TREES:
        return [Part(Member("", "file", output.raw, output.size), output.sidecars)]
    members = {member.path: Part(member) for member in manifest.parse(fetch(output.raw).read())}
    for path in [path for path in members if path.endswith(SIDECARS)]:
        owner = members.get(name := path.rpartition("-")[0])
        is_pair = owner and owner.is_regular and members[path].is_regular
        if owner and is_pair and is_database(fetch(owner.member.sha256)):
            sidecar = {path[len(name) :]: members.pop(path).member.sha256}
            members[name] = Part(owner.member, {**owner.sidecars, **sidecar})
    return list(members.values())


def pieces(
    name: str, output: Output, mask_set: MaskSet, masks: Masks, fetch: Fetch
) -> Iterator[Piece]:
    printed = printed_index(output, fetch) if name in mask_set.commands else None
    for part in parts(output, fetch):
        path = part.member.path
        prefix = tuple(path.split("/")) if output.type == "folder" else ()
        known_as = path if output.type == "files" else name
        position = masks.start(name, known_as)
        for segment in prefix:
            position = position.step(segment)
        sidecars = {suffix: partial(fetch, digest) for suffix, digest in part.sidecars.items()}
        blob = partial(fetch, part.member.sha256)
        file = File(blob, masks, position, mask_set.decode.get(name), sidecars)
        if printed is not None:
            blob = partial(_printed, printed.get(part.raw, {}), fetch)
            file = replace(file, blob=blob, choice="json", sidecars={})
        yield Piece(known_as, prefix, part, file)


def printed_index(output: Output, fetch: Fetch) -> dict[str, dict[str, str]]:
    """For each file's raw digest, the hash of the `json` that was printed, or an `error`."""
    index: dict[str, dict[str, str]] = json.loads(fetch(output.decoded or "unknown").read())
    return index


def _printed(entry: Mapping[str, str], fetch: Fetch) -> Blob:
    """What the user's `decode` command printed for a file. It is never run from here."""
    if "error" in entry:
        raise Undecodable(entry["error"])
    return fetch(entry.get("json", "unknown"))
