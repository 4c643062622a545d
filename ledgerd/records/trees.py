"""Git's trees, read strictly.

A commit changes one ID in a tree of hundreds. So a tree stays as its bytes, and the work of
checking its names is shared among the trees that have the same ones.
"""

import re
from bisect import bisect
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from ledgerd.records.codec import Malformed

FILE_MODE, TREE_MODE = b"100644", b"40000"

_ID = 20
_HEAD = re.compile(r"([0-7]{5,6} [^\0/]++\0).{20}", re.DOTALL)
# Latin-1 keeps every byte, and keeps Git's bytewise order.
_BYTES = "latin-1"


class TreeEntry(NamedTuple):
    mode: bytes
    oid: str


class _Layout(NamedTuple):
    heads: tuple[str, ...]
    """Each entry's mode and name, as they are written."""
    places: dict[str, int]
    starts: list[int]
    """Of each entry, and last the length of the whole."""


class Tree(Mapping[str, TreeEntry]):
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._layout = _layout_of(tuple(_HEAD.findall(data.decode(_BYTES))))
        if self._layout.starts[-1] != len(data):
            raise _damaged()

    def __getitem__(self, name: str) -> TreeEntry:
        _, places, starts = self._layout
        start, end = starts[place := places[name]], starts[place + 1]
        data = self.data
        return TreeEntry(data[start : data.index(32, start)], data[end - _ID : end].hex())

    def __contains__(self, name: object) -> bool:
        return name in self._layout.places

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.places)

    def __len__(self) -> int:
        return len(self._layout.heads)

    def differing(self, other: "Tree") -> list[str]:
        """The names whose entries are not the same in both, sorted."""
        at = _common_start(self.data, other.data)
        place = bisect(self._layout.starts, at) - 1
        if place < len(other):
            # Usually one entry is new or changed, and what follows it is as it was.
            name, rest = _name_in(other._layout.heads[place]), other._after(place)
            is_replaced = self._layout.places.get(name) == place
            if rest == self._after(place - (not is_replaced)):
                return [name]
        return sorted({name for name, _ in self.items() ^ other.items()})

    def with_entry(self, name: str, entry: TreeEntry) -> "Tree":
        heads, places, starts = self._layout
        head = f"{entry.mode.decode()} {name}\0"
        first = places[name] if name in places else bisect(heads, _order(head), key=_order)
        before, after = self.data[: starts[first]], self.data[starts[first + (name in places)] :]
        return Tree(before + head.encode(_BYTES) + bytes.fromhex(entry.oid) + after)

    def _after(self, place: int) -> bytes:
        return self.data[self._layout.starts[place + 1] :]


@lru_cache(1024)
def _layout_of(heads: tuple[str, ...]) -> _Layout:
    places = {_name_in(head): place for place, head in enumerate(heads)}
    order = [*map(_order, heads)]
    if len(places) != len(heads) or order != sorted(order):
        raise _damaged()
    return _Layout(heads, places, [0, *accumulate(len(head) + _ID for head in heads)])


def _name_in(head: str) -> str:
    return head[head.index(" ") + 1 : -1]


def _order(head: str) -> str:
    return head[6:-1] + "/" if head.startswith("40000 ") else _name_in(head)


def _common_start(one: bytes, other: bytes) -> int:
    size = min(len(one), len(other))
    difference = int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])
    return size - (difference.bit_length() + 7) // 8


def _damaged() -> Malformed:
    return Malformed("a tree has damaged, repeated or unsorted entries")


EMPTY_TREE = Tree(b"")
