"""Pairs the items of two sequences, so that an inserted row is one difference and not many."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from ledgerd.outputs.node import Node

WINDOW = 10_000
_DIGITS = re.compile(r"\w*\d\w*")


class Item(NamedTuple):
    token: tuple[str, Node]
    """What must be equal: the node, and its key unless that is only its number."""
    key: str


Pair = tuple[Item | None, Item | None]
Aligner = Callable[[Iterable[Item], Iterable[Item]], Iterator[Pair]]


def closest(first: Iterable[Item], second: Iterable[Item]) -> Iterator[Pair]:
    """The pairs that differ, after the fewest edits. Holds one window of each in memory."""
    sources = iter(first), iter(second)
    a: list[Item] = []
    b: list[Item] = []
    while True:
        a += islice(sources[0], WINDOW - len(a))
        b += islice(sources[1], WINDOW - len(b))
        is_last = max(len(a), len(b)) < WINDOW
        used = [0, 0]
        for pair in _window(a, b):
            # Near its end a window is aligned with too little of what follows.
            if not is_last and max(used) >= WINDOW * 3 // 4:
                break
            used[0] += pair[0] is not None
            used[1] += pair[1] is not None
            if not _is_same(pair):
                yield pair
        if is_last:
            return
        del a[: used[0]], b[: used[1]]


def plain(first: Iterable[Item], second: Iterable[Item]) -> Iterator[Pair]:
    """By place, less any equal ends. A verdict rests on this, so no library's ties decide it."""
    a, b = list(first), list(second)
    if len(a) != len(b):
        most = min(len(a), len(b))
        head = next((n for n in range(most) if a[n].token != b[n].token), most)
        tail = next((n for n in range(most - head) if a[~n].token != b[~n].token), most - head)
        a, b = a[head : len(a) - tail], b[head : len(b) - tail]
    return (pair for pair in _by_place(a, b) if not _is_same(pair))


def without_common(first: Iterable[Item], second: Iterable[Item]) -> tuple[list[Item], list[Item]]:
    a, b = list(first), list(second)
    common = Counter(item.token for item in a) & Counter(item.token for item in b)

    def rest(items: list[Item]) -> list[Item]:
        left, kept = common.copy(), []
        for item in items:
            left[item.token] -= 1
            kept += [item] * (left[item.token] < 0)
        return sorted(kept, key=_outline)

    return rest(a), rest(b)


def _is_same(pair: Pair) -> bool:
    return bool(pair[0] and pair[1] and pair[0].token == pair[1].token)


def _window(a: list[Item], b: list[Item]) -> Iterator[Pair]:
    ours, theirs = _numbers([[item.token for item in side] for side in (a, b)])
    blocks = _blocks(ours, theirs) if ours != theirs else []
    if len(a) == len(b):
        edits = sum(max(s.stop - s.start, t.stop - t.start) for same, s, t in blocks if not same)
        # Two changed values are likelier than a row lost here and a row gained there.
        if sum(map(int.__ne__, ours, theirs)) <= edits + (edits > 2) * edits // 2:
            yield from _by_place(a, b)
            return
    for is_same, left, right in blocks:
        if is_same or len(a[left]) == len(b[right]):
            yield from _by_place(a[left], b[right])
            continue
        # Each row may have a new time in it, and still be the same row.
        x, y = a[left], b[right]
        for _, here, there in _blocks(*_numbers([list(map(_outline, side)) for side in (x, y)])):
            yield from _by_place(x[here], y[there])


def _by_place(a: Sequence[Item], b: Sequence[Item]) -> Iterator[Pair]:
    for left, right in zip_longest(a, b):
        if left and right and left.token[0] != right.token[0]:
            yield from ((left, None), (None, right))
        else:
            yield left, right


def _numbers(sides: Sequence[Sequence[Hashable]]) -> list[list[int]]:
    known: dict[Hashable, int] = {}
    return [[known.setdefault(token, len(known)) for token in side] for side in sides]


def _blocks(a: list[int], b: list[int]) -> list[tuple[bool, slice, slice]]:
    """Runs of equal items, and what lies between them."""
    from rapidfuzz.distance import Levenshtein

    blocks, i, j = [], 0, 0
    for same in Levenshtein.editops(a, b).as_matching_blocks():
        blocks.append((False, slice(i, same.a), slice(j, same.b)))
        i, j = same.a + same.size, same.b + same.size
        blocks.append((True, slice(same.a, i), slice(same.b, j)))
    return blocks


def _outline(item: Item) -> str:
    def words(node: Node, depth: int) -> str:
        if not isinstance(node.children, tuple) or depth > 2:
            return node.kind
        below = (words(child, depth + 1) for _, child in node.children[:20])
        return "\0".join([_DIGITS.sub("", node.text[:200]), *below])

    return item.token[0] + words(item.token[1], 0)
