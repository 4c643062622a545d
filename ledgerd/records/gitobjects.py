"""Git's commits, read strictly.

The rules read raw objects, so grafts, replace refs and a library's leniency cannot change a
verdict, and whatever they accept reads the same in stock Git.

Git's trees, read strictly.

A commit changes one ID in a tree of hundreds. So a tree stays as its bytes, and the work of
checking its names is shared among the trees that have the same ones.
"""

import hashlib
import re
from bisect import bisect, bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, count
from typing import NamedTuple

from msgspec import Struct

from ledgerd.records.codec import Malformed

_IDENT = rb"([^<>\n\0]+) <[^<>\n\0]*> (?:0|[1-9][0-9]{0,11}) [+-][0-9]{4}\n"
_COMMIT = re.compile(
    rb"(tree ([0-9a-f]{40})\n((?:parent [0-9a-f]{40}\n)*)author %b" % _IDENT
    + rb"committer %b)((?:[^\n]++\n)*+)\n(.*)" % _IDENT,
    re.DOTALL,
)
_SIGNATURE = re.compile(rb"gpgsig ([^\n]*\n(?: [^\n]*\n)*)")


class LedgerCommit(NamedTuple):
    tree: str
    parents: list[str]
    committer: str
    message: bytes
    signature: bytes | None
    other_headers: bytes
    signed_bytes: bytes

    @property
    def time(self) -> int:
        """In seconds, by the committer's clock."""
        return int(self.signed_bytes.split(b"\ncommitter ", 1)[1].split(b"\n", 1)[0].split()[-2])


def object_id(kind: str, data: bytes) -> str:
    return hashlib.sha1(b"%b %d\0%b" % (kind.encode(), len(data), data)).hexdigest()


def parse_commit(data: bytes) -> LedgerCommit:
    """Splits a raw commit into its fields and the bytes that were signed. Raises Malformed."""
    if not (match := _COMMIT.fullmatch(data)):
        raise Malformed("it is not a well-formed Git commit")
    head, tree, parents, _, committer, headers, message = match.groups()
    signature = None
    if found := _SIGNATURE.match(headers):
        signature, headers = found[1].replace(b"\n ", b"\n"), headers[found.end() :]
    return LedgerCommit(
        tree=tree.decode(),
        parents=parents.decode().split()[1::2],
        committer=committer.decode(errors="replace"),
        message=message,
        signature=signature,
        other_headers=headers,
        signed_bytes=head + headers + b"\n" + message,
    )


def format_commit(
    tree: str, parent: str | None, signer: str, seconds: int, message: str, signature: str = ""
) -> bytes:
    """A raw commit. Without `signature`, these are the bytes to sign."""
    ident = f"{signer} <{signer}> {seconds} +0000"
    lines = [f"tree {tree}", *([f"parent {parent}"] if parent else [])]
    lines += [f"author {ident}", f"committer {ident}"]
    if signature:
        lines.append("gpgsig " + signature.replace("\n", "\n "))
    return "\n".join([*lines, "", message]).encode()


FILE_MODE, TREE_MODE = b"100644", b"40000"

_ID = 20
_HEAD = re.compile(r"([0-7]{5,6} [^\0/]++\0).{20}", re.DOTALL)
# Latin-1 keeps every byte, and keeps Git's bytewise order.
_BYTES = "latin-1"


class TreeEntry(Struct, frozen=True, gc=False):
    mode: bytes
    oid: str


class _TreeLayout(Struct, frozen=True):
    heads: tuple[str, ...]
    """Each entry's mode and name, as they are written."""
    names: list[str]
    places: dict[str, int]
    starts: list[int]
    """Of each entry, and last the length of the whole."""


class GitTree:
    """The entries of one Git tree, by name. Raises Malformed unless they are sound and sorted."""

    __slots__ = ("_layout", "data")

    def __init__(self, data: bytes, layout: _TreeLayout | None = None) -> None:
        self.data = data
        self._layout = layout or _layout_of(tuple(_HEAD.findall(data.decode(_BYTES))))
        if self._layout.starts[-1] != len(data):
            raise _damaged()

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.places)

    def get(self, name: str) -> TreeEntry | None:
        if (place := (layout := self._layout).places.get(name)) is None:
            return None
        data, start, end = self.data, layout.starts[place], layout.starts[place + 1]
        return TreeEntry(data[start : end - _ID - len(name) - 2], data[end - _ID : end].hex())

    def entries(self, prefix: str = "") -> list[tuple[str, TreeEntry]]:
        return [(n, entry) for n in self if n.startswith(prefix) and (entry := self.get(n))]

    def compare(self, data: bytes) -> tuple["GitTree", list[str]]:
        """The tree with those bytes, and the sorted names whose entries differ from this one's."""
        old, names, starts = self.data, self._layout.names, self._layout.starts
        if not old:
            return (new := GitTree(data)), sorted(new._layout.names)
        place = bisect_left(starts, True, 1, key=lambda end: not data.startswith(old[:end])) - 1
        # Usually one entry has another ID, or is new, and what follows it is as it was.
        if len(data) == len(old) and place < len(names):
            end = starts[place + 1]
            if data.startswith(old[: end - _ID]) and data.endswith(old[end:]):
                return GitTree(data, self._layout), [names[place]]
        start, after = starts[place], len(data) - len(old) + starts[place]
        is_inserted = after > start and data[after:] == old[start:]
        if is_inserted and (one := _HEAD.fullmatch(data[start:after].decode(_BYTES))):
            layout = _with_head(self._layout, place, one[1])
            return GitTree(data, layout), [layout.names[place]]
        new = GitTree(data)
        return new, sorted(name for name in {*self, *new} if self.get(name) != new.get(name))

    def with_entry(self, name: str, entry: TreeEntry) -> "GitTree":
        heads, places, starts = self._layout.heads, self._layout.places, self._layout.starts
        head = f"{entry.mode.decode()} {name}\0"
        first = places[name] if name in places else bisect(heads, _order(head), key=_order)
        before, after = self.data[: starts[first]], self.data[starts[first + (name in places)] :]
        data = before + head.encode(_BYTES) + bytes.fromhex(entry.oid) + after
        if name not in places:
            return GitTree(data, _with_head(self._layout, first, head))
        return GitTree(data, self._layout if heads[first] == head else None)


@lru_cache(512)
def _layout_of(heads: tuple[str, ...]) -> _TreeLayout:
    parts = [head[:-1].split(" ", 1) for head in heads]
    places = {name: place for place, (_, name) in enumerate(parts)}
    order = [name + "/" if mode == "40000" else name for mode, name in parts]
    if len(places) != len(heads) or order != sorted(order):
        raise _damaged()
    return _TreeLayout(
        heads, [*places], places, [0, *accumulate([len(head) + _ID for head in heads])]
    )


def _with_head(layout: _TreeLayout, place: int, head: str) -> _TreeLayout:
    """What `_layout_of` would give with one more entry, without checking the others again."""
    heads = (*layout.heads[:place], head, *layout.heads[place:])
    near, name = [*map(_order, heads[max(0, place - 1) : place + 2])], head[:-1].split(" ", 1)[1]
    if name in layout.places or near != sorted(near):
        raise _damaged()
    names, starts = [*layout.names[:place], name, *layout.names[place:]], layout.starts
    later = map((len(head) + _ID).__add__, starts[place:])
    places = dict(zip(names, count(), strict=False))
    return _TreeLayout(heads, names, places, [*starts[: place + 1], *later])


def _order(head: str) -> str:
    return head[6:-1] + "/" if head.startswith("40000 ") else head[head.index(" ") + 1 : -1]


def _damaged() -> Malformed:
    return Malformed("a tree has damaged, repeated or unsorted entries")


EMPTY_TREE = GitTree(b"")
