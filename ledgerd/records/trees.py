"""Git's trees, read strictly.

A commit changes one ID in a tree of hundreds. So a tree stays as its bytes, and the work of
checking its names is shared among the trees that have the same ones.
"""

import re
from bisect import bisect, bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, count

from msgspec import Struct

from ledgerd.records.codec import Malformed

FILE_MODE, TREE_MODE = b"100644", b"40000"

_ID = 20
_HEAD = re.compile(r"([0-7]{5,6} [^\0/]++\0).{20}", re.DOTALL)
# Latin-1 keeps every byte, and keeps Git's bytewise order.
_BYTES = "latin-1"


class TreeEntry(Struct, frozen=True, gc=False):
    mode: bytes
    oid: str


class _Layout(Struct, frozen=True):
    heads: tuple[str, ...]
    """Each entry's mode and name, as they are written."""
    names: list[str]
    places: dict[str, int]
    starts: list[int]
    """Of each entry, and last the length of the whole."""


class Tree:
    """The entries of one Git tree, by name. Raises Malformed unless they are sound and sorted."""

    __slots__ = ("_layout", "data")

    def __init__(self, data: bytes, layout: _Layout | None = None) -> None:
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

    def compare(self, data: bytes) -> tuple["Tree", list[str]]:
        """The tree with those bytes, and the sorted names whose entries differ from this one's."""
        old, names, starts = self.data, self._layout.names, self._layout.starts
        if not old:
            return (new := Tree(data)), sorted(new._layout.names)
        place = bisect_left(starts, True, 1, key=lambda end: not data.startswith(old[:end])) - 1
        # Usually one entry has another ID, or is new, and what follows it is as it was.
        if len(data) == len(old) and place < len(names):
            end = starts[place + 1]
            if data.startswith(old[: end - _ID]) and data.endswith(old[end:]):
                return Tree(data, self._layout), [names[place]]
        start, after = starts[place], len(data) - len(old) + starts[place]
        is_inserted = after > start and data[after:] == old[start:]
        if is_inserted and (one := _HEAD.fullmatch(data[start:after].decode(_BYTES))):
            layout = _with_head(self._layout, place, one[1])
            return Tree(data, layout), [layout.names[place]]
        new = Tree(data)
        return new, sorted(name for name in {*self, *new} if self.get(name) != new.get(name))

    def with_entry(self, name: str, entry: TreeEntry) -> "Tree":
        heads, places, starts = self._layout.heads, self._layout.places, self._layout.starts
        head = f"{entry.mode.decode()} {name}\0"
        first = places[name] if name in places else bisect(heads, _order(head), key=_order)
        before, after = self.data[: starts[first]], self.data[starts[first + (name in places)] :]
        data = before + head.encode(_BYTES) + bytes.fromhex(entry.oid) + after
        if name not in places:
            return Tree(data, _with_head(self._layout, first, head))
        return Tree(data, self._layout if heads[first] == head else None)


@lru_cache(512)
def _layout_of(heads: tuple[str, ...]) -> _Layout:
    parts = [head[:-1].split(" ", 1) for head in heads]
    places = {name: place for place, (_, name) in enumerate(parts)}
    order = [name + "/" if mode == "40000" else name for mode, name in parts]
    if len(places) != len(heads) or order != sorted(order):
        raise _damaged()
    return _Layout(heads, [*places], places, [0, *accumulate([len(head) + _ID for head in heads])])


def _with_head(layout: _Layout, place: int, head: str) -> _Layout:
    """What `_layout_of` would give with one more entry, without checking the others again."""
    heads = (*layout.heads[:place], head, *layout.heads[place:])
    near, name = [*map(_order, heads[max(0, place - 1) : place + 2])], head[:-1].split(" ", 1)[1]
    if name in layout.places or near != sorted(near):
        raise _damaged()
    names, starts = [*layout.names[:place], name, *layout.names[place:]], layout.starts
    later = map((len(head) + _ID).__add__, starts[place:])
    places = dict(zip(names, count(), strict=False))
    return _Layout(heads, names, places, [*starts[: place + 1], *later])


def _order(head: str) -> str:
    return head[6:-1] + "/" if head.startswith("40000 ") else head[head.index(" ") + 1 : -1]


def _damaged() -> Malformed:
    return Malformed("a tree has damaged, repeated or unsorted entries")


EMPTY_TREE = Tree(b"")
