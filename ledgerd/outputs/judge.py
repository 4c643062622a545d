"""Turns an output's bytes into the digest that is compared, under one mask set."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from ledgerd.outputs import decoders, manifest
from ledgerd.outputs.decoders import compression
from ledgerd.outputs.manifest import Member
from ledgerd.outputs.masking import Masker
from ledgerd.outputs.node import Node, Undecodable, leaves
from ledgerd.outputs.paths import Position
from ledgerd.records.ids import sha256
from ledgerd.records.model import MaskSet, Output

# Blank lines or a compressed empty file are no larger, even with a file name in a header.
_MAYBE_EMPTY = 512
_TREES = ("folder", "files")


class NotKept(Exception):
    """The bytes with this hash are not on this host."""


Fetch = Callable[[str], bytes]
"""A SHA-256 to its bytes. Raises NotKept."""


class Piece(NamedTuple):
    """One file of an output. Masks know it as `name`, with `prefix` before its leaves."""

    name: str
    prefix: tuple[str, ...]
    member: Member
    position: Position
    choice: str | None


class Judge:
    def __init__(self, mask_set: MaskSet, fetch: Fetch) -> None:
        self.mask_set = mask_set
        self.fetch = fetch
        self.masker = Masker(mask_set)

    def output(self, name: str, raw: Output) -> Output:
        """`raw` with the digest and leaf counts that these masks give it."""
        if raw.type in ("exit", "absent"):
            return raw
        self.masker.hidden = total = 0
        listing, used = [], set()
        for piece in self.pieces(name, raw):
            if self.hides(piece):
                total += piece.member.kind != "dir"
                continue
            digest, weight, decoder = self._digest(piece)
            listing.append(piece.member._replace(sha256=digest, size=0))
            total += weight
            used.add(decoder)
        if not (self.mask_set.masks or self.mask_set.decode):
            digest = raw.raw
        elif raw.type in _TREES or not listing:
            digest = sha256(manifest.dump(listing))
        else:
            digest = listing[0].sha256
        if not raw.size:
            total = self.masker.hidden = 0
        decoder = ", ".join(sorted(used - {""}))[:200]
        hidden = self.masker.hidden
        return structs.replace(raw, digest=digest, leaves=total, hidden=hidden, decoder=decoder)

    def pieces(self, name: str, output: Output) -> Iterator[Piece]:
        choice = self.mask_set.decode.get(name)
        if output.type not in _TREES:
            member = Member("", "file", output.raw, output.size)
            yield Piece(name, (), member, self.masker.start(name), choice)
            return
        for member in manifest.parse(self.fetch(output.raw)):
            if output.type == "files":
                yield Piece(member.path, (), member, self.masker.start(name, member.path), choice)
                continue
            position, prefix = self.masker.start(name), tuple(member.path.split("/"))
            for segment in prefix:
                position = self.masker.matcher.step(position, segment)
            yield Piece(name, prefix, member, position, choice)

    def hides(self, piece: Piece) -> bool:
        return self.masker.hides(piece.position, int(piece.member.kind != "dir"))

    def decode(self, piece: Piece) -> tuple[Node, str]:
        if piece.member.kind in ("dir", "link"):
            raise Undecodable("it is not a regular file")
        if piece.choice == "bytes":
            raise Undecodable('it has decode = "bytes"')
        if piece.member.size > decoders.MAX_BYTES:
            raise Undecodable(f"it is over {decoders.MAX_BYTES >> 20} MiB")
        table = self.mask_set.decoders or decoders.CURRENT
        return decoders.decode(self.fetch(piece.member.sha256), table, piece.choice or "auto")

    def _digest(self, piece: Piece) -> tuple[str, int, str]:
        decoder = ""
        if piece.member.kind in ("file", "exec") and (piece.position or piece.choice):
            try:
                tree, decoder = self.decode(piece)
            except Undecodable as error:
                decoder = f"bytes ({error})"
            else:
                text = json.dumps(self.masker.prune(tree, piece.position), separators=(",", ":"))
                # The NUL and the 0xFF keep this apart from the raw hash of any sensible file.
                return sha256(b"\xffledgerd tree 1\0" + text.encode()), leaves(tree), decoder
        return piece.member.sha256, int(not self._is_empty(piece.member)), decoder

    def _is_empty(self, member: Member) -> bool:
        if member.kind == "link":
            return True  # It names data, and holds none.
        if 0 < member.size <= _MAYBE_EMPTY:
            with suppress(Undecodable, NotKept):
                return not compression.unwrap(self.fetch(member.sha256))[0].strip()
        return member.size == 0


def first_failure(fail_on: str, log: Callable[[str], str]) -> tuple[str, str] | None:
    """The cause to record and the line to show. The line may hold secrets, so stays here."""
    for name in ("stdout", "stderr") if fail_on else ():
        if match := re.search(fail_on, text := log(name), re.MULTILINE):
            number = text.count("\n", 0, match.start())
            return f"fail_on matched line {number + 1} of {name}", text.split("\n")[number]
    return None
