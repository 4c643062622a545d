"""Pairs the items of two sequences, so that an inserted row is one difference and not many."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from ledgerd.formats.nodes import Node, Stream
from ledgerd.formats.short_cuts import Items

WINDOW = 10_000
_DIGITS = re.compile(r"\w*\d\w*")

_Stretch = tuple[range, range]


class Keyed(NamedTuple):
    """An item of a sequence."""

    token: tuple[str, Node]
    """What must be equal: the node, and its key unless that is only its number."""
    key: str


Pair = tuple[Keyed | None, Keyed | None]
Aligner = Callable[[Iterable[Keyed], Iterable[Keyed]], Iterator[Pair]]


class _Window:
    """The next items of one side. With `node`, the source gives tokens in place of items."""

    def __init__(self, source: Iterable[Any], node: Callable[[Any], Node] | None = None) -> None:
        self._source, self._node = iter(source), node
        self._held: list[Any] = []
        self._start = 0

    def advance(self, used: int) -> list[Hashable]:
        """Drop the items that were used, fill up again, and return the tokens that it holds."""
        del self._held[:used]
        self._start += used
        self._held += islice(self._source, WINDOW - len(self._held))
        return self._held if self._node else [item.token for item in self._held]

    def __getitem__(self, at: int) -> Keyed:
        if self._node:
            return Keyed(("", self._node(self._held[at])), str(self._start + at))
        item: Keyed = self._held[at]
        return item


def closest(first: Iterable[Keyed], second: Iterable[Keyed]) -> Iterator[Pair]:
    """Yield the pairs that differ after the fewest edits, with one window of each in memory."""
    return _closest(_Window(first), _Window(second))


def closest_tokens(first: Items, second: Items) -> Iterator[Pair]:
    """Yield what `closest` would, making nodes only for what differs. Both have one `node`."""
    return _closest(_Window(first.tokens, first.node), _Window(second.tokens, second.node))


def _closest(a: _Window, b: _Window) -> Iterator[Pair]:
    used = [0, 0]
    while True:
        ours, theirs = a.advance(used[0]), b.advance(used[1])
        is_last = max(len(ours), len(theirs)) < WINDOW
        # Near its end a window is aligned with too little of what follows.
        most = WINDOW if is_last else WINDOW * 3 // 4
        used = [0, 0]
        for step in [len(ours)] if ours == theirs else _steps(a, b, *_numbers([ours, theirs])):
            room = most - max(used)
            if room <= 0:
                break
            if isinstance(step, int):
                used = [each + min(step, room) for each in used]
            else:
                used[0] += step[0] is not None
                used[1] += step[1] is not None
                yield step
        if is_last:
            return


def plain(first: Iterable[Keyed], second: Iterable[Keyed]) -> Iterator[Pair]:
    """Pair by place, less any equal ends. A verdict rests on this, so no library's ties decide."""
    a, b = list(first), list(second)
    if len(a) != len(b):
        most = min(len(a), len(b))
        head = next((n for n in range(most) if a[n].token != b[n].token), most)
        tail = next((n for n in range(most - head) if a[~n].token != b[~n].token), most - head)
        a, b = a[head : len(a) - tail], b[head : len(b) - tail]
    return ((x, y) for x, y in _by_place(a, b) if not (x and y and x.token == y.token))


def without_common(
    first: Iterable[Keyed], second: Iterable[Keyed]
) -> tuple[list[Keyed], list[Keyed]]:
    """Return each side without the items that the other has too, sorted by their outlines."""
    a, b = list(first), list(second)
    common = Counter(item.token for item in a) & Counter(item.token for item in b)

    def rest(items: list[Keyed]) -> list[Keyed]:
        left, kept = common.copy(), []
        for item in items:
            left[item.token] -= 1
            if left[item.token] < 0:
                kept.append(item)
        return sorted(kept, key=_outline)

    return rest(a), rest(b)


def _steps(a: _Window, b: _Window, ours: list[int], theirs: list[int]) -> Iterator[Pair | int]:
    """Yield each pair that differs, and how many equal pairs come between."""
    for left, right in _stretches(a, b, ours, theirs):
        equal = 0
        for i, j in zip_longest(left, right):
            if i is not None and j is not None and ours[i] == theirs[j]:
                equal += 1
                continue
            if equal:
                yield equal
                equal = 0
            yield from _by_place([] if i is None else [a[i]], [] if j is None else [b[j]])
        yield equal


def _stretches(a: _Window, b: _Window, ours: list[int], theirs: list[int]) -> Iterator[_Stretch]:
    """Yield the stretches of the two sides within which items are paired by place."""
    blocks = _blocks(ours, theirs)
    if len(ours) == len(theirs):
        edits = sum(max(len(left), len(right)) for same, left, right in blocks if not same)
        # Two changed values are likelier than a row lost here and a row gained there.
        if sum(map(int.__ne__, ours, theirs)) <= (edits + edits // 2 if edits > 2 else edits):
            yield range(len(ours)), range(len(theirs))
            return
    for _, left, right in blocks:
        if len(left) == len(right) or not (left and right):
            yield left, right
            continue
        # Each row may have a new time in it, and still be the same row.
        outlines = [[_outline(a[i]) for i in left], [_outline(b[j]) for j in right]]
        for _, here, there in _blocks(*_numbers(outlines)):
            yield left[here.start : here.stop], right[there.start : there.stop]


def _by_place(a: Sequence[Keyed], b: Sequence[Keyed]) -> Iterator[Pair]:
    for left, right in zip_longest(a, b):
        if left and right and left.token[0] != right.token[0]:
            yield from ((left, None), (None, right))
        else:
            yield left, right


def _numbers(sides: Sequence[Sequence[Hashable]]) -> list[list[int]]:
    known: dict[Hashable, int] = {}
    return [[known.setdefault(token, len(known)) for token in side] for side in sides]


def _blocks(a: list[int], b: list[int]) -> list[tuple[bool, range, range]]:
    """Return the runs of equal items, and what lies between them."""
    from rapidfuzz.distance import Levenshtein

    blocks, i, j = [], 0, 0
    for same in Levenshtein.editops(a, b).as_matching_blocks():
        blocks.append((False, range(i, same.a), range(j, same.b)))
        i, j = same.a + same.size, same.b + same.size
        blocks.append((True, range(same.a, i), range(same.b, j)))
    return blocks


def _outline(item: Keyed) -> str:
    def words(node: Node, depth: int) -> str:
        if isinstance(node.children, Stream) or depth > 2:
            return node.kind
        below = (words(child, depth + 1) for _, child in islice(node.children, 20))
        return "\0".join([_DIGITS.sub("", node.text[:200]), *below])

    return item.token[0] + words(item.token[1], 0)
