"""Whether two sets of outputs are one state with other IDs.

IDs are coloured by where they occur, until that tells no more of them apart; then one is paired by
trial. Hashes only guide the search: whatever it returns is checked leaf by leaf.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.explain.comparison import Outputs, compare
from ledgerd.explain.walk import Walker
from ledgerd.formats.judge import Judge
from ledgerd.formats.masked_file import Closed, MaskedFile
from ledgerd.formats.masking import ID, UNORDERED, Spec, sort_unordered
from ledgerd.formats.nodes import Node, Stream, Undecodable
from ledgerd.records.model import MaskSet
from ledgerd.store.kept import Fetch

MOST_VISITS = 20_000_000
_MOST_ALIKE = 100

Colours = dict[str, int]
_Classes = list[tuple[list[str], list[str]]]


def renamed(node: Node, names: Mapping[str, str]) -> Node:
    """Return the tree with its IDs renamed. Packed files are left as they are."""
    if _is_id(node):
        before, name, after = _parts(node)
        return node._replace(text=before + names.get(name, name) + after)
    if type(node.children) is Stream:
        stream = Stream(lambda: ((key, renamed(child, names)) for key, child in node.children))
        return node._replace(children=stream)
    if not isinstance(node.children, tuple):
        return node
    children = tuple((key, renamed(child, names)) for key, child in node.children)
    return node._replace(children=sort_unordered(children) if UNORDERED in node.kind else children)


class BijectionSearch:
    """Looks for a renaming of IDs that makes one tree equal another. Both are in memory."""

    def __init__(self, a: Node, b: Node) -> None:
        self._trees = a, b
        self._visits = 0
        self.ids = [list(dict.fromkeys(_ids(tree))) for tree in self._trees]

    def find(self) -> dict[str, str] | None:
        """Return the renaming, or None if there is none. Raise Problem if it takes too long."""
        start = [dict.fromkeys(side, 0) for side in self.ids]
        stack = [iter([start])]
        while stack:
            colours = next(stack[-1], None)
            if colours is None:
                stack.pop()
            elif refined := self._refine(colours):
                classes = _classes(refined)
                names = {x: y for xs, ys in classes for x, y in _paired(xs, ys)}
                if renamed(self._trees[0], names) == self._trees[1]:
                    return names
                stack.append(_trials(refined, classes))
        return None

    def nearest(self) -> dict[str, str]:
        """Return a renaming by the company that IDs keep, to show what else differs."""
        ours, theirs = (_company(tree) for tree in self._trees)
        votes: Counter[tuple[str, str]] = Counter()
        for feature, xs in ours.items():
            ys = theirs.get(feature, {})
            if len(xs) * len(ys) <= _MOST_ALIKE:
                votes.update(product(xs, ys))
        names: dict[str, str] = {}
        free = dict.fromkeys(self.ids[1])
        ranked = sorted(votes, key=lambda pair: (-votes[pair], pair[0] != pair[1]))
        for x, y in [*ranked, *((x, x) for x in self.ids[0])]:
            if x not in names and y in free:
                names[x] = y
                del free[y]
        # No two IDs may become one, or a real difference would vanish.
        spare = iter(free)
        return names | {x: next(spare, f"{x} (unpaired)") for x in self.ids[0] if x not in names}

    def _refine(self, colours: list[Colours]) -> list[Colours] | None:
        while True:
            (left, ours), (right, theirs) = map(self._recolour, self._trees, colours)
            if left != right or Counter(ours.values()) != Counter(theirs.values()):
                return None
            if len(set(ours.values())) == len(set(colours[0].values())):
                return [ours, theirs]
            colours = [ours, theirs]

    def _recolour(self, tree: Node, colours: Colours) -> tuple[int, Colours]:
        hashes: dict[int, int] = {}
        places: dict[str, list[int]] = defaultdict(list)

        def up(node: Node) -> int:
            self._visits += 1
            below = [(key, up(child)) for key, child in node.children]
            text = (*_parts(node)[::2], colours[_parts(node)[1]]) if _is_id(node) else node.text
            order = sorted(below) if UNORDERED in node.kind else below
            hashes[id(node)] = found = hash((node.kind, text, *order))
            return found

        def down(node: Node, place: int) -> None:
            if _is_id(node):
                places[_parts(node)[1]].append(place)
            is_loose = UNORDERED in node.kind
            for number, (key, child) in enumerate(node.children):
                down(child, hash((place, hashes[id(node)], key, 0 if is_loose else number)))

        if self._visits > MOST_VISITS:
            raise Problem(
                "the search for a bijection gave up, since too many IDs occur in places that look "
                "alike. Declare fewer paths as unordered."
            )
        whole = up(tree)
        down(tree, 0)
        return whole, {name: hash((colours[name], *sorted(places[name]))) for name in colours}


def _company(tree: Node) -> dict[tuple[str, ...], dict[str, None]]:
    """Return the IDs that are found at each place, and beside each value there."""
    found: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)

    def visit(node: Node, place: str) -> None:
        is_loose = UNORDERED in node.kind
        beside = [(k, c.text) for k, c in node.children if not (c.children or _is_id(c))][:30]
        for key, child in node.children:
            here = f"{place}/{'*' if is_loose and key.isdigit() else key}"
            for feature in [(), *beside] if _is_id(child) else ():
                found[(here, *feature)][_parts(child)[1]] = None
            visit(child, here)

    visit(tree, "")
    return found


def _classes(colours: list[Colours]) -> _Classes:
    classes: dict[int, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, each in enumerate(colours):
        for name, colour in each.items():
            classes[colour][side].append(name)
    return list(classes.values())


def _paired(xs: list[str], ys: list[str]) -> Iterator[tuple[str, str]]:
    """Pair the IDs of one colour. An ID keeps its name if it can."""
    both = set(xs) & set(ys)
    yield from ((x, x) for x in xs if x in both)
    yield from zip(*([n for n in side if n not in both] for side in (xs, ys)), strict=True)


def _trials(colours: list[Colours], classes: _Classes) -> Iterator[list[Colours]]:
    open_classes = [each for each in classes if len(each[0]) > 1]
    xs, ys = min(open_classes, key=lambda each: len(each[0]), default=([], []))
    for y in sorted(ys, key=lambda name: name != xs[0]):
        own = hash((colours[0][xs[0]], "chosen"))
        yield [colours[0] | {xs[0]: own}, colours[1] | {y: own}]


def _is_id(node: Node) -> bool:
    return node.kind.endswith(ID) and not node.children


def _parts(leaf: Node) -> tuple[str, str, str]:
    """Split a leaf around its ID, to which SVG and HTML refer as `#name` or `url(#name)`."""
    text = leaf.text
    if text.startswith("url(#") and text.endswith(")"):
        return "url(#", text[5:-1], ")"
    return ("#", text[1:], "") if text.startswith("#") else ("", text, "")


def _ids(node: Node) -> Iterator[str]:
    if _is_id(node):
        yield _parts(node)[1]
    for _, child in node.children:
        yield from _ids(child)


class Relabelled(NamedTuple):
    walker: Walker
    """What still differs under the bijection, or else under the nearest thing to one."""
    names: dict[str, str] | None
    """The IDs that change. None if no bijection makes the outputs identical."""


def relabel(
    mask_set: MaskSet,
    fetch: Fetch,
    declared: tuple[Sequence[str], Sequence[str]],
    first: Outputs,
    second: Outputs,
) -> Relabelled:
    """Compare under the best renaming. `declared` is the paths of IDs, and of what is unordered."""
    ids, unordered = declared
    specs = [Spec(key, "id") for key in ids]
    judge = Judge(mask_set, fetch, specs + [Spec(key, "unordered") for key in unordered])
    shared = [name for name in first if name in second]
    with judge.masks.watch.watching():
        search = BijectionSearch(*(_everything(judge, shared, side) for side in (first, second)))
    if not any(search.ids):
        raise Problem(f"no leaf is at the ID paths: {', '.join(ids)}")
    names, walker = search.find(), Walker()
    used = search.nearest() if names is None else names
    walker.rename = partial(renamed, names=used)
    compare(judge, first, second, walker)
    return Relabelled(walker, None if walker.found else {x: y for x, y in used.items() if x != y})


def _everything(judge: Judge, names: list[str], outputs: Outputs) -> Node:
    """Return all the files as one tree, since one bijection must serve them all."""
    files = [
        (f"{name}/{piece.part.member.path}", _file(piece.file))
        for name in names
        if outputs[name].has_bytes
        for piece in judge.pieces(name, outputs[name])
        if piece.part.is_regular and not judge.hides(piece)
    ]
    return Node("outputs", "", tuple(files))


def _file(file: MaskedFile) -> Node:
    if file.has_action("id"):
        with suppress(Undecodable):
            return _in_memory(file.open().tree)
    return Node("file")


def _in_memory(node: Node) -> Node:
    if not node.children:
        return node
    if isinstance(node.children, Closed):
        return _file(node.children.file)
    return node._replace(children=tuple((key, _in_memory(child)) for key, child in node.children))
