"""Applies masks to a decoded tree or to plain bytes, and counts what they hide.

In plain bytes, `/bytes/16-23` hides a range, and `/bytes` takes a pattern.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

from ledgerd.formats import digest, paths, patterns
from ledgerd.formats.arrays import Array
from ledgerd.formats.decoders.text import LineRows
from ledgerd.formats.nodes import (
    ARCHIVES,
    HASH,
    LAYOUT,
    ORDER,
    Bulk,
    Child,
    Long,
    Node,
    PackedFile,
    Stream,
    census,
    is_index,
    new_node,
    weight,
)
from ledgerd.formats.paths import BYTES_KEY, Position, Span, span_of
from ledgerd.formats.sets import DecoderSet
from ledgerd.formats.tolerance import Near, Tolerance, marked
from ledgerd.records.ids import sha256
from ledgerd.records.model import MaskSet
from ledgerd.store.blob import Blob

PARTLY_HIDDEN, UNORDERED, ID = " ~", " unordered", " id"
"""Traits that are added to a node's kind."""

GAP, _NUL = "\0*", "\0_"


class Spec(NamedTuple):
    """A mask, or a path that hides nothing: `id` marks leaves, and `look` only asks for them."""

    key: str
    action: Literal["ignore", "pattern", "unordered", "tolerance", "names", "id", "look"]
    pattern: str = ""
    tolerance: Tolerance = Tolerance("0", "0")


def specs_of(mask_set: MaskSet) -> list[Spec]:
    every = sorted(mask_set.masks.items())
    return [Spec(key, m.action, m.pattern, Tolerance(m.rtol, m.atol)) for key, m in every]


class Effects(NamedTuple):
    """The numbers of the specs that have matched at a position, by action."""

    ignore: list[int]
    pattern: list[int]
    unordered: list[int]
    tolerance: list[int]
    id: list[int]
    look: list[int]


class Masks:
    """Specs, compiled, and the decoder set that reads what they apply to."""

    def __init__(self, specs: Sequence[Spec], decoders: DecoderSet) -> None:
        self.specs, self.decoders = specs, decoders
        split = [paths.split_key(spec.key) for spec in specs]
        self._names = [(name, paths.wildcard("*" if name is None else name)) for name, _ in split]
        self.patterns = [re.compile(patterns.expand(s.pattern, decoders.patterns)) for s in specs]
        exact = {number for number, spec in enumerate(specs) if spec.action == "unordered"}
        self.of_whole_files = {
            number
            for number, (spec, (_, path)) in enumerate(zip(specs, split, strict=True))
            if (spec.action, path) == ("ignore", "/") and decoders.number > 2
        }
        exact |= self.of_whole_files
        self._matcher = paths.Matcher([path for _, path in split], exact)
        self._effects: dict[Position, Effects] = {}
        self.watch = patterns.Watch()
        self._of_names = [number for number, spec in enumerate(specs) if spec.action == "names"]

    def start(self, *names: str) -> Position:
        """Return the root position of an output that is known by any of these names."""
        return self._matcher.start(n for n in self._for(*names) if self.specs[n].action != "names")

    def _for(self, *names: str) -> Iterator[int]:
        for number, (name, wildcard) in enumerate(self._names):
            if name in names or any(map(wildcard.fullmatch, names)):
                yield number

    def file_name(self, output: str, path: str, tally: "MaskTally | None" = None) -> str:
        """Return the path of an output's file, with GAP for what masks on names hide."""
        spans = []
        for number in (n for n in self._of_names if n in self._for(output, path)):
            found = self.watch.spans(self.patterns[number], path)
            if found and tally:
                tally.hits[number] += 1
            spans += found
        return GAP.join(path[start:end] for start, end in gaps(spans, len(path)))

    def at(self, position: Position) -> Effects:
        if position not in self._effects:
            by_action = (
                [number for number in position.matched if self.specs[number].action == action]
                for action in Effects._fields
            )
            self._effects[position] = Effects(*by_action)
        return self._effects[position]

    def tolerances(self, numbers: list[int]) -> list[Tolerance]:
        return [self.specs[number].tolerance for number in numbers]


@dataclass(slots=True)
class MaskTally:
    leaves: int = 0
    hidden: int = 0
    hits: Counter[int] = field(default_factory=Counter)
    """By the spec's number."""
    decoders: set[str] = field(default_factory=set)

    def hide(self, numbers: Iterable[int], every: int, counted: int) -> None:
        self.leaves += counted
        self.hidden += counted
        for number in numbers:
            self.hits[number] += every

    def add(self, other: "MaskTally") -> None:
        self.leaves += other.leaves
        self.hidden += other.hidden
        self.hits += other.hits
        self.decoders |= other.decoders


@dataclass(frozen=True, slots=True)
class Masker:
    """Masks one file's tree. A stream is masked and counted as it is read."""

    masks: Masks
    tally: MaskTally
    unpack: Callable[[PackedFile, Position], Node]
    mask_rows: Callable[["Masker", Node, LineRows, Position], Stream] | None
    """Masks a file's rows for a digest. It is None for a tree that will only be compared."""
    has_cells: bool = False
    """Whether the tree is of a CSV file."""

    @property
    def for_digest(self) -> bool:
        return self.mask_rows is not None

    def prune(self, node: Node, position: Position) -> Node | None:
        """Return what is left to compare. An ignored node gives None, so it may also be absent."""
        effects, children = self.masks.at(position), node.children
        if effects.ignore:
            self.tally.hide(effects.ignore, *census(node))
            return None
        if not children:
            leaf = self._leaf(node, effects)
            if effects.tolerance:
                is_cell = self.has_cells and weight(leaf) > 0
                leaf = marked(leaf, self.masks.tolerances(effects.tolerance), is_cell)
                self.tally.hits.update(effects.tolerance if isinstance(leaf, Near) else ())
            return leaf
        if isinstance(children, PackedFile):
            return self.unpack(children, position)
        whole = self._bulk(node, children, position) if isinstance(children, Bulk) else None
        if whole:
            return whole
        if isinstance(children, LineRows) and self.mask_rows and not effects.unordered:
            return Node(node.kind, node.text, self.mask_rows(self, node, children, position))
        is_numbered = position.numbered and node.base == "element"
        if is_numbered and not (self.for_digest or effects.unordered):
            return node._replace(children=tuple(self._numbered(node, position)))
        if isinstance(children, Stream):
            if not (position.is_alive or self.for_digest or children.may_hold_files):
                return node
            stream = Long if isinstance(children, Long) else Stream
            kept = Node(node.kind, node.text, stream(lambda: self.children(node, position)))
        elif position.is_alive:
            kept = Node(node.kind, node.text, tuple(self.children(node, position)))
        else:
            self.tally.leaves += census(node)[1] if self.for_digest else 0
            return node
        return self._unordered(kept, effects.unordered) if effects.unordered else kept

    def _bulk(self, node: Node, children: Bulk, position: Position) -> Node | None:
        """Mask it whole. Return None if masks treat its leaves unalike, or read them as text."""
        for _ in range(children.axes):
            if position.indices != set() or self.masks.at(position).unordered:
                return None
            position = position.any_index
        effects, is_array = self.masks.at(position), isinstance(children, Array)
        # A pattern that is meant for all the text of an output must not spell out a model.
        keys = [self.masks.specs[number].key for number in effects.pattern]
        if effects.id or any(not (is_array and "**" in key) for key in keys):
            return None
        if effects.ignore:
            self.tally.hide(effects.ignore, children.count, children.count)
            return Node(node.kind, node.text)
        self.tally.leaves += children.count
        self.tally.hits.update(dict.fromkeys(effects.look, children.count))
        if not (effects.tolerance and isinstance(children, Array) and children.element.is_float):
            return node
        self.tally.hits.update(dict.fromkeys(effects.tolerance, children.count))
        return Node(node.kind, node.text, children.within(self.masks.tolerances(effects.tolerance)))

    def children(self, node: Node, position: Position) -> Iterator[Child]:
        for key, child, below in position.below(node):
            if not (below.is_alive or child.children):
                self.tally.leaves += weight(child)
                yield key, child
            elif kept := self.prune(child, below):
                yield key, kept

    def _numbered(self, element: Node, position: Position) -> Iterator[Child]:
        """Yield children under numbered keys for a comparison: hiding one would move the others."""
        for key, alias, child in paths.numbered(element):
            kept = self.prune(child, position.step(key, alias))
            if kept:
                yield alias if key in position.numbered else key, kept

    def _leaf(self, leaf: Node, effects: Effects) -> Node:
        tally, counted = self.tally, weight(leaf)
        tally.leaves += counted
        if effects.id or effects.look:
            tally.hits.update(effects.id + effects.look)
            if effects.id and leaf.text and not leaf.kind.startswith(("literal", LAYOUT, HASH)):
                leaf = leaf._replace(kind=leaf.kind + ID)
        if not effects.pattern or leaf.kind in (LAYOUT, ORDER, HASH):
            return leaf
        # Every pattern sees the original text, so the order of masks never matters.
        spans, text = [], leaf.text
        for number in effects.pattern:
            found = self.masks.watch.spans(self.masks.patterns[number], text)
            if found:
                tally.hits[number] += 1
                spans += found
        if not spans:
            return leaf
        pieces = [text[start:end] for start, end in gaps(spans, len(text))]
        if not "".join(pieces).strip(" \t\r\n"):
            tally.hidden += counted
        if "\0" in text:
            pieces = [piece.replace("\0", _NUL) for piece in pieces]
        return new_node((leaf.kind + PARTLY_HIDDEN, GAP.join(pieces), ()))

    def _unordered(self, node: Node, numbers: list[int]) -> Node:
        def loose() -> Iterator[Child]:
            for key, child in node.children:
                for number in numbers:
                    self.tally.hits[number] += child.kind != LAYOUT
                yield "0" if is_index(node, key) else key, child

        if node.kind in ARCHIVES:  # Its members are sorted already.
            members = Stream(lambda: (child for child in loose() if child[1].kind != ORDER))
            return node._replace(children=members)
        rest = loose()
        first = next(rest, None)
        if first is None:
            return Node(node.kind, node.text)
        every = chain([first], rest)
        kept: Iterable[Child]
        is_long = isinstance(node.children, Long)
        if isinstance(node.children, Stream) and self.for_digest and not is_long:
            kept = (("#", Node(HASH, digest.unordered_digest(every))),)
        # A float that is marked for a tolerance would lose its mark as JSON.
        elif is_long and all(spec.action != "tolerance" for spec in self.masks.specs):
            kept = digest.in_order(every)
        else:
            kept = sort_unordered((key, solid(child)) for key, child in every)
        return Node(node.kind + UNORDERED, node.text, kept)


def sort_unordered(children: Iterable[Child]) -> tuple[Child, ...]:
    def order(child: Child) -> str:
        return digest.compact(child) if type(child[1].children) is tuple else child[0]

    return tuple(sorted(children, key=order))


def solid(node: Node) -> Node:
    """Return the tree in memory, but for its packed files."""
    if not isinstance(node.children, Stream) or isinstance(node.children, PackedFile):
        return node
    children = tuple((key, solid(child)) for key, child in node.children)
    if any(isinstance(child.children, Stream) for _, child in children):
        return node._replace(children=Stream(lambda: children))
    return node._replace(children=children)


def gaps(spans: list[tuple[int, int]], size: int) -> list[tuple[int, int]]:
    """Return what lies before, between and after the spans. Spans that touch are one."""
    found: list[tuple[int, int]] = []
    at = 0
    for start, end in sorted(spans):
        if start > at or not found:
            found.append((at, start))
        at = max(at, end)
    return [*found, (at, size)]


def shown_text(leaf: Node) -> str:
    """Return a leaf's text, with an ellipsis for each part that a pattern hid."""
    if leaf.kind.endswith(PARTLY_HIDDEN):
        return leaf.text.replace(GAP, "…").replace(_NUL, "\0")
    return leaf.text


def byte_masks_at(masks: Masks, position: Position) -> dict[int, Span | None]:
    """Return the masks for plain bytes by number, each with its span or None for a pattern.

    A wildcard never stands for `bytes`: a pattern meant for logs must not cut into a model.
    """
    found: dict[int, Span | None] = {}
    for number, rest in position.ahead:
        action = masks.specs[number].action
        if rest == [BYTES_KEY] and action == "pattern":
            found[number] = None
        elif len(rest) == 2 and rest[0] == BYTES_KEY and action == "ignore" and span_of(rest[1]):
            found[number] = span_of(rest[1])
    return found


def hidden_spans(blob: Blob, masks: Masks, position: Position, tally: MaskTally) -> list[Span]:
    """Return the spans that masks hide in plain bytes, and count their hits."""
    spans = []
    for number, span in byte_masks_at(masks, position).items():
        if span:
            end = min(span[1], blob.size)
            found = [(span[0], end)] if span[0] < end else []
        else:
            masks.decoders.limits.check_size(blob.size, "a pattern searches at most {} of bytes")
            found = masks.watch.spans(masks.patterns[number], blob.read().decode("latin-1"))
        tally.hits[number] += sum(end - start for start, end in found)
        spans += found
    return spans


def masked_bytes(blob: Blob, spans: list[Span], tally: MaskTally) -> Node:
    """Return the leaf for plain bytes. Where a mask cuts into them, each counts as a leaf."""
    if not spans:
        tally.leaves += blob.size > 0
        return Node(HASH, blob.sha256)
    parts = [blob.part(start, end - start) for start, end in gaps(spans, blob.size)]
    tally.leaves += blob.size
    tally.hidden += blob.size - sum(part.size for part in parts)
    return Node(
        HASH + PARTLY_HIDDEN, sha256(digest.compact([part.sha256 for part in parts]).encode())
    )
