"""Git's commits and trees, read strictly.

The rules read raw objects, so grafts, replace refs and a library's leniency cannot change a
verdict, and whatever they accept reads the same in stock Git.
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

FILE_MODE, TREE_MODE = b"100644", b"40000"

_IDENT = rb"([^<>\n\0]+) <[^<>\n\0]*> (?:0|[1-9][0-9]{0,11}) [+-][0-9]{4}\n"
_COMMIT = re.compile(
    rb"(tree ([0-9a-f]{40})\n((?:parent [0-9a-f]{40}\n)*)author %b" % _IDENT
    + rb"committer %b)((?:[^\n]++\n)*+)\n(.*)" % _IDENT,
    re.DOTALL,
)
_SIGNATURE = re.compile(rb"gpgsig ([^\n]*\n(?: [^\n]*\n)*)")
_ID = 20
_HEAD = re.compile(r"([0-7]{5,6} [^\0/]++\0).{20}", re.DOTALL)
# Latin-1 keeps every byte, and keeps Git's bytewise order.
_BYTES = "latin-1"


class LedgerCommit(NamedTuple):
    """The fields of a raw commit, and the bytes that were signed."""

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
    """Return the fields of a raw commit. Raise Malformed unless it is well formed."""
    match = _COMMIT.fullmatch(data)
    if not match:
        raise Malformed("it is not a well-formed Git commit")
    head, tree, parents, _, committer, headers, message = match.groups()
    signature = None
    found = _SIGNATURE.match(headers)
    if found:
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


def format_commit(tree: str, parent: str | None, signer: str, seconds: int, message: str) -> bytes:
    """Return a raw commit with no signature yet, which is the bytes to sign."""
    ident = f"{signer} <{signer}> {seconds} +0000"
    lines = [f"tree {tree}"]
    if parent:
        lines.append(f"parent {parent}")
    lines += [f"author {ident}", f"committer {ident}"]
    return "\n".join([*lines, "", message]).encode()


def signed_commit(unsigned: bytes, signature: str) -> bytes:
    """Return the commit from `format_commit` with its armoured signature in place."""
    header = "\ngpgsig " + signature.replace("\n", "\n ")
    return unsigned.replace(b"\n\n", header.encode() + b"\n\n", 1)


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
    """The entries of one Git tree, by name. Raise Malformed unless they are sound and sorted.

    A commit changes one ID in a tree of hundreds. So a tree stays as its bytes, and the work of
    checking its names is shared among the trees that have the same ones.
    """

    __slots__ = ("_layout", "data")

    def __init__(self, data: bytes, layout: _TreeLayout | None = None) -> None:
        self.data = data
        self._layout = layout or _layout_of(tuple(_HEAD.findall(data.decode(_BYTES))))
        if self._layout.starts[-1] != len(data):
            raise _damaged()

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.places)

    def get(self, name: str) -> TreeEntry | None:
        place = self._layout.places.get(name)
        if place is None:
            return None
        data, start, end = self.data, self._layout.starts[place], self._layout.starts[place + 1]
        return TreeEntry(data[start : end - _ID - len(name) - 2], data[end - _ID : end].hex())

    def entries(self, prefix: str = "") -> Iterator[tuple[str, TreeEntry]]:
        """Yield the names that start with `prefix`, in Git's order, each with its entry."""
        named = ((name, self.get(name)) for name in self if name.startswith(prefix))
        return ((name, entry) for name, entry in named if entry)

    def compare(self, data: bytes) -> tuple["GitTree", list[str]]:
        """Return the tree with those bytes, and the sorted names at which it differs from this."""
        old, names, starts = self.data, self._layout.names, self._layout.starts
        if not old:
            new = GitTree(data)
            return new, sorted(new)
        place = bisect_left(starts, True, 1, key=lambda end: not data.startswith(old[:end])) - 1
        # Usually one entry has another ID, or is new, and what follows it is as it was.
        if len(data) == len(old) and place < len(names):
            end = starts[place + 1]
            if data.startswith(old[: end - _ID]) and data.endswith(old[end:]):
                return GitTree(data, self._layout), [names[place]]
        start, after = starts[place], len(data) - len(old) + starts[place]
        is_inserted = after > start and data[after:] == old[start:]
        added = _HEAD.fullmatch(data[start:after].decode(_BYTES)) if is_inserted else None
        if added:
            layout = _with_head(self._layout, place, added[1])
            return GitTree(data, layout), [layout.names[place]]
        new = GitTree(data)
        return new, sorted(name for name in {*self, *new} if self.get(name) != new.get(name))

    def with_entry(self, name: str, entry: TreeEntry) -> "GitTree":
        """Return a tree with this entry added, or in place of the one of that name."""
        heads, places, starts = self._layout.heads, self._layout.places, self._layout.starts
        head = f"{entry.mode.decode()} {name}\0"
        written = head.encode(_BYTES) + bytes.fromhex(entry.oid)
        if name in places:
            place = places[name]
            data = self.data[: starts[place]] + written + self.data[starts[place + 1] :]
            return GitTree(data, self._layout if heads[place] == head else None)
        place = bisect(heads, _order(head), key=_order)
        data = self.data[: starts[place]] + written + self.data[starts[place] :]
        return GitTree(data, _with_head(self._layout, place, head))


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
    """Return what `_layout_of` would with one more entry, without checking the others again."""
    heads = (*layout.heads[:place], head, *layout.heads[place:])
    name = head[:-1].split(" ", 1)[1]
    near = [_order(one) for one in heads[max(0, place - 1) : place + 2]]
    if name in layout.places or near != sorted(near):
        raise _damaged()
    names = [*layout.names[:place], name, *layout.names[place:]]
    size = len(head) + _ID
    starts = layout.starts[: place + 1] + [start + size for start in layout.starts[place:]]
    return _TreeLayout(heads, names, dict(zip(names, count(), strict=False)), starts)


def _order(head: str) -> str:
    """Return what Git sorts an entry by: its name, with a slash if it is a folder."""
    return head[6:-1] + "/" if head.startswith("40000 ") else head[head.index(" ") + 1 : -1]


def _damaged() -> Malformed:
    return Malformed("a tree has damaged, repeated or unsorted entries")


EMPTY_TREE = GitTree(b"")
