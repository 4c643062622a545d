"""Masks a large text, CSV or JSON Lines file in blocks, a column at a time, on every core.

The result is the JSON that the plain way gives, so no digest depends on what is here. The plain way
reads the head, and any block that cannot be read alone.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate, compress, pairwise, repeat
from json.encoder import encode_basestring_ascii
from operator import ne, not_
from typing import NamedTuple

from ledgerd.formats import digest
from ledgerd.formats.decoders.text import NUMBERED, Column, LineRows, RowShape, Text
from ledgerd.formats.masking import GAP, PARTLY_HIDDEN, Masker, Masks, MaskTally
from ledgerd.formats.nodes import Child, Node, Stream, Written, weight
from ledgerd.formats.paths import Position, Span
from ledgerd.system import cores

NUMBER = "\1"
"""Where a row's number goes. Compact JSON has no control character of its own."""

_UNESCAPED = bytes({0, *range(0x20, 0x7F)} - {*b'"\\'})
_GAPS = re.compile(f"(?:{re.escape(GAP)})+")
_CONTAINERS = ("object", "array")

_Part = str | Iterable[str]
"""The same for every row, or one for each."""

HEAD, BLOCK = 1 << 12, 1 << 19
_LONGEST_LINE = 1 << 20
"""Below every limit that the plain way would have to tell of."""
_WORTH_FORKING = 16
"""Blocks."""
WORTH_A_TEMPLATE = 8
"""Rows of one shape."""
_MOST_SHAPES, _MOST_COUNTED, _LONGEST_SHAPE = 32, 1000, 40_000


def finished(strings: list[str]) -> tuple[bytes, int]:
    """Return the strings as JSON with a `%d` for each row's number, and the count of those."""
    json = "".join(strings).encode().replace(b"\0", rb"\u0000").replace(b"%", b"%%")
    with_numbers = json.replace(NUMBER.encode(), b"%d")
    return with_numbers, len(with_numbers) - len(json)


class Template:
    """Masks many rows of one shape with ignore masks and patterns, and writes their JSON."""

    def __init__(self, masker: Masker, columns: list[Column]) -> None:
        self._masker, self._columns, self._rows = masker, iter(columns), len(columns[0])

    def fill(self, sample: Node, position: Position) -> list[str]:
        """Return the same number of strings for each row. `sample` is one of the rows."""
        parts = [f',["{NUMBER}",', *self._parts(sample, position), "]"]
        merged: list[_Part] = []
        for part in parts:
            last = merged[-1] if merged else None
            if isinstance(last, str) and isinstance(part, str):
                merged[-1] = last + part
            else:
                merged.append(part)
        strings = [part if isinstance(part, str) else "" for part in merged] * self._rows
        for at, part in enumerate(merged):
            if not isinstance(part, str):
                strings[at :: len(merged)] = part
        return strings

    def _parts(self, node: Node, position: Position) -> list[_Part]:
        effects = self._masker.masks.at(position)
        if effects.ignore:
            self._hide(node, effects.ignore)
            return []
        if not node.children:
            return self._leaf(node, position)
        inner: list[_Part] = []
        for key, child, below in position.below(node):
            parts = self._parts(child, below)
            if parts:
                inner += [f"{',' if inner else ''}[{digest.compact(key)},", *parts, "]"]
        return [digest.compact(node[:2])[:-1] + ",[", *inner, "]]"]

    def _hide(self, node: Node, numbers: list[int]) -> None:
        for _, child in node.children:
            self._hide(child, numbers)
        if not node.children:
            self._masker.tally.hide(numbers, self._rows, _weight(node, self._column(node)))

    def _column(self, leaf: Node) -> Column:
        return [""] * self._rows if leaf.kind in _CONTAINERS else next(self._columns)

    def _leaf(self, leaf: Node, position: Position) -> list[_Part]:
        masker, texts = self._masker, self._column(leaf)
        kinds: _Part = leaf.kind
        left: Column | None = texts
        numbers = masker.masks.at(position).pattern
        if numbers:
            left = self._replaced(numbers, texts)
        if left is None:
            return [
                [digest.compact(masker.prune(Node(leaf.kind, text), position)) for text in texts]
            ]
        masker.tally.leaves += _weight(leaf, texts)
        if numbers:
            hit = [*map(ne, texts, left)]
            masker.tally.hits[numbers[0]] += hit.count(True)
            masker.tally.hidden += _weight(leaf, _wholly_hidden(texts, left))
            both = leaf.kind, leaf.kind + PARTLY_HIDDEN
            kinds = both[1] if all(hit) else map(both.__getitem__, hit)
        whole = "".join(left)
        if whole.isascii() and not whole.encode().translate(None, _UNESCAPED):
            return ['["', kinds, '","', left, '",[]]']
        return ['["', kinds, '",', map(encode_basestring_ascii, left), ",[]]"]

    def _replaced(self, numbers: list[int], texts: Column) -> Column | None:
        """Return the texts under the patterns, or None where each must be masked by itself."""
        masks = self._masker.masks
        if len(numbers) > 1 or "\0" in "".join(texts):
            return None
        left = masks.watch.replaced(masks.patterns[numbers[0]], GAP, texts)
        if left and GAP + GAP in "\n".join(left):
            return [*map(_GAPS.sub, repeat(GAP), left)]
        return left


def _weight(leaf: Node, texts: Column) -> int:
    if weight(Node(leaf.kind)) or all(map(str.strip, texts)):
        return len(texts)
    return len(texts) - [*map(str.strip, texts, repeat(" \t\r"))].count("")


def _wholly_hidden(texts: Column, left: Column) -> Column:
    rests = [*map(str.rstrip, left, repeat(" \t\r\n" + GAP))]
    if all(rests):
        return []
    return [
        text
        for text, rest in compress(zip(texts, left, strict=True), map(not_, rests))
        if text != rest and not rest.replace(GAP, "").strip(" \t\r\n")
    ]


class _Masked(NamedTuple):
    json: bytes
    """With a `%d` for the number of each row."""
    rows: int
    tally: MaskTally


class _Known(NamedTuple):
    pattern: re.Pattern[str]
    shape: RowShape
    sample: Node


class _Feed(Iterator[str]):
    """The lines of each block that is not skipped."""

    def __init__(self, text: Text, spans: Sequence[Span]) -> None:
        self._text, self._spans = text, spans
        self.next_block = 0
        self.waiting: deque[str] = deque()

    def __next__(self) -> str:
        if not self.waiting:
            if self.next_block == len(self._spans):
                raise StopIteration
            self.waiting += _read(self._text, self._spans[self.next_block])[:-1].split("\n")
            self.next_block += 1
        return self.waiting.popleft()


class _Weave:
    """A block whose lines are taken out in any order, and the JSON of each in its place."""

    def __init__(self, block: str) -> None:
        self._left, self._at = "\n" + block[:-1], 0
        """Each line follows a line feed, which `re` finds quickly."""
        self.rows = [""] * block.count("\n")
        self._places: Sequence[int] = range(len(self.rows))
        self._done = 0

    def first(self) -> tuple[int, str] | None:
        if self._done == len(self._places):
            return None
        start, end = self._at + 1, self._left.find("\n", self._at + 1)
        self._at, self._done = len(self._left) if end < 0 else end, self._done + 1
        return self._places[self._done - 1], self._left[start : self._at]

    def take(self, pattern: re.Pattern[str]) -> tuple[Sequence[int], list[list[str]]] | None:
        """Take out the lines that match, if enough do. Return their places and groups' texts."""
        pieces, step = pattern.split(self._left[self._at :]), pattern.groups + 1
        between = pieces[::step]
        if len(between) <= WORTH_A_TEMPLATE:
            return None
        places, self._left = self._places[self._done :], "".join(between)
        self._places, self._at, self._done = (), 0, 0
        if self._left:
            passed = accumulate(map(str.count, between[:-1], repeat("\n")))
            taken = [places[number + others] for number, others in enumerate(passed)]
            places, self._places = taken, sorted({*places} - {*taken})
        return places, [pieces[group::step] for group in range(1, step)]


def _read(text: Text, span: Span) -> str:
    """Return a block's text, which ends with a line feed even where the file does not."""
    block = text.blob.read(span[0], span[1] - span[0]).decode(errors=text.errors)
    return block if block.endswith("\n") else block + "\n"


def _spans(text: Text) -> list[Span] | None:
    """Return the head and the blocks, cut at line feeds, or None if a line is too long."""
    cuts, at, size = [0], HEAD, text.blob.size
    with text.blob.open() as file:
        while at < size:
            file.seek(at)
            rest = file.readline(_LONGEST_LINE)
            if len(rest) == _LONGEST_LINE:
                return None
            cuts.append(at + len(rest))
            at = cuts[-1] + BLOCK
    return [*pairwise(cuts if cuts[-1] == size else [*cuts, size])]


def masked_rows(masker: Masker, node: Node, rows: LineRows, position: Position) -> Stream:
    """Return the node's masked rows, which a digest reads in blocks if the masks allow that."""
    plain = partial(masker.children, node, position)
    if _fits_blocks(rows, masker.masks, position):
        return Written(plain, _Blocks(rows, masker, position).json)
    return Stream(plain)


def _fits_blocks(rows: LineRows, masks: Masks, position: Position) -> bool:
    return (
        rows.text.blob.size > 4 * HEAD
        and all(masks.specs[n].action in ("ignore", "pattern") for n, _ in position.ahead)
        and position.indices is not None
        and not masks.at(position.any_index).ignore
    )


class _Blocks:
    def __init__(self, rows: LineRows, masker: Masker, position: Position) -> None:
        self._rows, self._masker, self._position = rows, masker, position
        self._reader = rows.reader()
        self._known: list[_Known] = []
        self._met: Counter[str] = Counter()

    def json(self) -> Iterator[bytes]:
        spans = _spans(self._rows.text)
        if spans is None:
            yield from self._plain(iter(self._rows))
            return
        reader = self._reader = self._rows.reader()
        feed = _Feed(self._rows.text, spans)
        children = reader.children(feed)

        def to_the_end_of_a_block() -> Iterator[Child]:
            for child in children:
                yield child
                if not feed.waiting:
                    return

        while not reader.is_steady and feed.next_block < len(spans):
            yield from self._plain(to_the_end_of_a_block())
        ahead = spans[feed.next_block :]
        is_long = len(ahead) >= _WORTH_FORKING
        with (
            cores.spread(self._block, ahead) if is_long else nullcontext(map(self._block, ahead))
        ) as results:
            for block, masked in enumerate(results, feed.next_block):
                if block < feed.next_block:  # A row of the one before went on into it.
                    continue
                numbers = range(reader.number, reader.number + (masked.rows if masked else 0))
                if not masked or any(map(numbers.__contains__, self._position.indices or ())):
                    yield from self._plain(to_the_end_of_a_block())
                    continue
                feed.next_block, reader.number = block + 1, numbers.stop
                self._masker.tally.add(masked.tally)
                yield masked.json % (*numbers,)
        yield from self._plain(iter(self._rows.rest))

    def _plain(self, children: Iterator[Child]) -> Iterator[bytes]:
        return digest.written(self._masker.children(Node("", "", children), self._position))

    def _block(self, span: Span) -> _Masked | None:
        masker, block = replace(self._masker, tally=MaskTally()), _read(self._rows.text, span)
        with masker.masks.watch.watching():  # A fork has no timer.
            strings = self._all_alike(block, masker) or self._by_shape(block, masker)
        return _Masked(*finished(strings), masker.tally) if strings else None

    def _all_alike(self, block: str, masker: Masker) -> list[str] | None:
        first = block[: block.index("\n")]
        if "\r" in block:
            if not block.count("\r") == block.count("\n") == block.count("\r\n"):
                return None
            block = block.replace("\r", "")
        columns = self._reader.columns(block[:-1])
        if not columns or len(columns[0]) < WORTH_A_TEMPLATE:
            return None
        one = self._reader.child(first)
        return Template(masker, columns).fill(one[1], self._position.any_index) if one else None

    def _by_shape(self, block: str, masker: Masker) -> list[str] | None:
        weave = _Weave(block)
        for known in [*self._known]:
            strings = self._fill(known, weave, masker)
            if strings:
                return strings
        while line := weave.first():
            place, text = line
            child = self._reader.child(text)
            if not child:
                return None
            weave.rows[place] = self._alone(child, masker)
            new = self._learn(text, child[1]) if child[0] == NUMBERED else None
            if new:
                self._fill(new, weave, masker)
        return weave.rows

    def _fill(self, known: _Known, weave: _Weave, masker: Masker) -> list[str] | None:
        """Fill in the rows of one shape. Return the strings only if they are the whole block's."""
        taken = weave.take(known.pattern)
        if not taken:
            return None
        places, columns = taken
        template = Template(masker, [*map(known.shape.unescape, columns)])
        strings = template.fill(known.sample, self._position.any_index)
        if 2 * len(places) > len(weave.rows):  # The next block will mostly be the same.
            self._known.sort(key=lambda other: other is not known)
        if len(places) == len(weave.rows):
            return strings
        rows = zip(*[iter(strings)] * (len(strings) // len(places)), strict=True)
        deque(map(weave.rows.__setitem__, places, map("".join, rows)), 0)
        return None

    def _alone(self, child: Child, masker: Masker) -> str:
        key, node = child
        position = self._position.any_index if key == NUMBERED else self._position.step(key)
        kept = masker.prune(node, position)
        return f',["{key or NUMBER}",{digest.as_json(kept)}]' if kept else ""

    def _learn(self, text: str, row: Node) -> _Known | None:
        """Return the row's shape, compiled, once it has come up often enough to repay that."""
        if len(self._known) == _MOST_SHAPES or len(self._met) == _MOST_COUNTED:
            return None
        shape = self._reader.shape(text, row)
        if not shape:
            return None
        self._met[shape.pattern[:_LONGEST_SHAPE]] += 1
        if self._met[shape.pattern] != WORTH_A_TEMPLATE:
            return None
        pattern = re.compile(rf"\n{shape.pattern}(?![^\n])")
        if not pattern.groups:
            return None
        self._known.append(_Known(pattern, shape, row))
        return self._known[-1]
