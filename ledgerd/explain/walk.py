"""Walks two masked trees side by side."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from ledgerd.base.text import clip, count, short
from ledgerd.explain import align, ranges
from ledgerd.explain.align import Aligner, Keyed
from ledgerd.explain.difference import (
    INTERLEAVED,
    MOST_PLACES,
    SAME_DATA,
    UNREAD,
    Form,
    LeafDifference,
    LeafOrigin,
    Path,
    Segment,
    Spread,
    as_leaf,
)
from ledgerd.formats import nodes, paths
from ledgerd.formats.arrays import Array
from ledgerd.formats.masked_file import Closed, MaskedFile, Opened
from ledgerd.formats.masking import PARTLY_HIDDEN, UNORDERED
from ledgerd.formats.nodes import Bulk, MissingExtra, Node, Undecodable
from ledgerd.formats.select import own_keys
from ledgerd.formats.sets import SETS
from ledgerd.formats.short_cuts import as_items
from ledgerd.formats.tolerance import Deviation, Near, snapped
from ledgerd.store.blob import Blob

# As a script, torchrun, srun --label and mpirun --tag-output write it.
_RANK = re.compile(r"(?i)(?:\b(?:local_)?rank|\[default|^\[\d+,)[ =:_]*(\d+)|^ *(\d+): ")
MOST = 250_000
_MOST_ALIGNED = 100_000
"""Elements of arrays that have other shapes."""
_CONTROL = rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]"
_NOT_YAML = re.compile(r"text \(it is not YAML[^;]*\)")
_OTHER_PLACES = "the masks hide other places"
_OR_DECODE = 'cure it at the source, or give the output decode = "auto"'


class Enough(Exception):
    """There are more differences than anyone would read."""


class Walker:
    """Collects the differences between files, in `found`. It raises Enough past `MOST`."""

    def __init__(self, aligner: Aligner = align.closest) -> None:
        self.found: list[LeafDifference] = []
        self.notes: dict[str, None] = {}
        """How files were read, where that may surprise."""
        self.output = ""
        self.unlike: list[tuple[str, Path]] = []
        """The files whose two sides are of different formats."""
        self.rename: Callable[[Node], Node] | None = None
        """Applied to the first side's trees."""
        self._align = aligner
        self._origin: LeafOrigin | None = None
        self._latest: LeafOrigin | None = None

    def add(
        self,
        path: Path,
        a: Node | str | None,
        b: Node | str | None,
        form: Form,
        note: str = "",
        *,
        leaves: int = 1,
        spread: Spread | None = None,
    ) -> None:
        """Add a difference. A side is a node, a description of it, or None if it is absent."""
        if len(self.found) >= MOST:
            raise Enough
        self.note_side(path, b if a is None else a)
        found = LeafDifference(
            self.output, path, as_leaf(a), as_leaf(b), form, note, self._origin, leaves, spread
        )
        self.found.append(found)

    def note_side(self, path: Path, side: Node | str | None) -> None:
        """Do nothing. A subclass may need more of a side than a difference keeps."""

    def files(self, path: Path, a: MaskedFile, b: MaskedFile, hashes: tuple[str, str]) -> None:
        """Add the differences between two files, or one for their hashes if they can't be read."""
        before, outer = len(self.found), self._origin
        try:
            self._opened(path, a, b)
            if len(self.found) == before and hashes[0] != hashes[1] and not self.rename:
                self._same_data(path, a, b, hashes)
        except (Undecodable, MissingExtra) as error:
            if a.is_judged and isinstance(error, MissingExtra):
                raise
            del self.found[before:]
            if hashes[0] != hashes[1]:
                self.add(path, *_hashes(*hashes), "whole", f"compared by bytes: {error}")
        finally:
            self._origin = outer

    def _same_data(self, path: Path, a: MaskedFile, b: MaskedFile, hashes: tuple[str, str]) -> None:
        if not a.is_judged:
            where = self._layers(a, b) or "spacing, compression or page layout"
            self._origin = LeafOrigin(a, len(path), "", None)
            self.add(path, *_hashes(*hashes), "layout", f"{SAME_DATA} in {where}: {_OR_DECODE}")
        elif not (path or a.position.is_alive) and (where := self._layers(a, b)):
            self.notes[f"their bytes differ in {where}"] = None

    def _layers(self, *files: MaskedFile) -> str:
        """Return where two files with the same data differ, if a subclass can tell."""
        return ""

    def _opened(self, path: Path, *files: MaskedFile) -> tuple[Opened, Opened]:
        a, b = (file.open() for file in files)
        is_binary = a.decoder.startswith("text (") and all(map(_is_binary, files))
        before = len(self.found)
        if _format(a) != _format(b) and files[0].choice in (None, "auto"):
            self.notes[f"one side reads as {a.decoder}, and the other as {b.decoder}"] = None
            self.unlike.append((self.output, path))
            if files[0].position.is_alive:
                note = "they are read differently: give the output a `decode`"
                self.add(path, a.decoder, b.decoder, "layout", note)
            are_text = {_format(a), _format(b)}.isdisjoint(("bytes", *SETS[-1].binary))
            if are_text or a.blob or b.blob:
                files = tuple(replace(f, choice="text" if are_text else "bytes") for f in files)
                a, b = (file.open() for file in files)
        elif not path and not is_binary:
            odd = [side.decoder for side in (a, b) if "(" in side.decoder and not side.blob]
            # Any prose with a colon in it looks a little like YAML.
            is_meant = self.output.lower().endswith((".yaml", ".yml"))
            odd = [decoder for decoder in odd if is_meant or not _NOT_YAML.fullmatch(decoder)]
            self.notes |= dict.fromkeys(f"read as {decoder}" for decoder in odd)
        if self._latest:
            self._latest.tree = None
        self._origin = self._latest = LeafOrigin(
            files[0], len(path), _format(a), a.tree, self._origin
        )
        if a.blob and b.blob:
            if a.tree != b.tree:
                self._bytes(path, a.blob, b.blob, list(set(a.hidden) & set(b.hidden)))
        else:
            self.trees(path, self.rename(a.tree) if self.rename else a.tree, b.tree)
            if is_binary and len(self.found) > before:
                del self.found[before:]
                self._bytes(path, files[0].blob(), files[1].blob(), [])
        return a, b

    def _bytes(self, path: Path, a: Blob, b: Blob, hidden: list[paths.Span]) -> None:
        before, every = len(self.found), ranges.differing(a, b, hidden)
        here = (*path, Segment(paths.BYTES_KEY))
        end = 0
        for moved in islice(every, ranges.MOST if a.size == b.size else 1):
            if moved.end <= end:  # In the field before.
                continue
            found, ours, theirs, note = ranges.field_at(a, b, moved)
            end, key = found.end, f"{found.start}-{found.end - 1}"
            place = (*here, Segment(key, key))
            self.add(place, ours, theirs, "bytes", note, leaves=found.differing)
        if a.size != b.size:
            ours, theirs = (Node(UNREAD, count(side.size, "byte")) for side in (a, b))
            self.add(here, ours, theirs, "whole", "the sizes differ, so later bytes may be shifted")
            return
        rest = next(every, None)
        if rest or len(self.found) == before:
            note = f"more bytes differ, from {rest.start} on" if rest else _OTHER_PLACES
            self.add(here, *_hashes(a.sha256, b.sha256), "whole", note)

    def trees(self, path: Path, a: Node | None, b: Node | None) -> None:
        if a is None or b is None or a.base != b.base or not (a.children or b.children):
            self._leaves(path, a, b)
        elif isinstance(a.children, Closed) and isinstance(b.children, Closed):
            self._members(path, a.children.file, b.children.file)
        else:
            self._containers(path, a, b)

    def _containers(self, path: Path, a: Node, b: Node) -> None:
        before, is_alike = len(self.found), _traits(a) == _traits(b)
        ours, theirs = a.children, b.children
        if not is_alike or a.text != b.text:
            sides = [f"{n.kind} {n.text!r}".removesuffix(" ''") for n in (a, b)]
            note = "the layout differs"
            if a.base == "table" and nodes.ROWIDS in a.text + b.text:
                sides = [clip(n.text, 32) or "rowids from 1" for n in (a, b)]
                note = "a mask on /TABLE/*/#rowid hides them"
            is_array = isinstance(ours, Bulk) or isinstance(theirs, Bulk)
            note = "the shape, the type or the nulls differ" if is_array else note
            self.add(path, sides[0], sides[1], "whole" if is_array else "layout", note)
        if isinstance(ours, Bulk) and isinstance(theirs, Bulk) and self._align is align.closest:
            if isinstance(ours, Array) and isinstance(theirs, Array) and is_alike:
                return self._arrays(path, ours, theirs)
            if isinstance(ours, Array) and ours.count > _MOST_ALIGNED:
                return self.note_side(path, a)
            if ours.sha256() == theirs.sha256():
                return None
        if a.base in nodes.INDEXED or a.base == "element":
            self._sequences(path, a, b)
        else:
            self._keyed(path, a, b)
        # A row that comes or goes takes its rowid along.
        if a.base == "table" and is_alike and a.text != b.text:
            rest = self.found[before + 1 :]
            if any(found.form in ("inserted", "removed") for found in rest):
                del self.found[before]
        return None

    def _arrays(self, path: Path, a: Array, b: Array) -> None:
        """Add one difference for all, unless they are few enough to be masked one by one."""
        from ledgerd.explain.measure import measure, other_nulls

        places = other_nulls(a, b)
        for place in places if len(places) <= MOST_PLACES else places[:1]:
            here, leaves = (*path, Segment(str(place), "*")), len(places)
            leaves = 1 if leaves <= MOST_PLACES else leaves
            self.add(here, a.leaf(int(place)), b.leaf(int(place)), "changed", leaves=leaves)
        is_image = bool(self._origin and self._origin.format in ("png", "JPEG")) and a.axes > 1
        spread = measure(a, b, with_region=is_image)
        is_few = spread.count == len(spread.places)
        for place in spread.places if is_few else spread.places[:1]:
            here = (*path, *(Segment(str(n), "*") for n in spread.index(place)))
            leaves = 1 if is_few else spread.count
            self.add(here, a.leaf(place), b.leaf(place), "changed", leaves=leaves, spread=spread)

    def _leaves(self, path: Path, a: Node | None, b: Node | None) -> None:
        if isinstance(a, Near) and isinstance(b, Near):
            b = snapped(b, a, Deviation())
        if a == b:
            return
        if any(side and side.kind == nodes.ORDER for side in (a, b)):
            self.add(path, a or "by name", b or "by name", "order")
        else:
            self.add(path, a, b, "changed" if path else "whole")

    def _members(self, path: Path, *files: MaskedFile) -> None:
        try:
            a, b = (file.blob() for file in files)
        except Undecodable as error:
            raise Undecodable(f"at {paths.pointer(s.key for s in path)}, {error}") from error
        if self.rename or a.sha256 != b.sha256:
            ours, theirs = replace(files[0], blob=lambda: a), replace(files[1], blob=lambda: b)
            self.files(path, ours, theirs, (a.sha256, b.sha256))

    def _keyed(self, path: Path, a: Node, b: Node) -> None:
        ours, theirs = _numbered(a), _numbered(b)
        for key in ours | theirs:
            left, right = ours.get(key), theirs.get(key)
            if left != right:
                self.trees((*path, _segment(a, key[0], left, right)), left, right)
        shared = [[key for key in ours if key in theirs], [key for key in theirs if key in ours]]
        if shared[0] != shared[1]:
            first, second = (", ".join(key for key, _ in side[:50]) for side in shared)
            self.add(path, first, second, "order", "the keys are in another order")

    def _sequences(self, path: Path, a: Node, b: Node) -> None:
        before, is_loose = len(self.found), UNORDERED in a.kind + b.kind
        balance: Counter[tuple[str, Node]] = Counter()
        for left, right in self._pairs(a, b, is_loose):
            item = left or right
            assert item is not None
            if left:
                balance[left.token] += 1
            if right:
                balance[right.token] -= 1
            key = item.token[0]
            wild = "*" if not key else paths.escape(key) if key != item.key else ""
            here = (*path, Segment(item.key, wild, is_loose and bool(wild)))
            is_named = key[:1] in ("#", "@")
            if left and right:
                self.trees(here, left.token[1], right.token[1])
            elif left:
                self.add(here, item.token[1], None, "changed" if is_named else "removed")
            else:
                self.add(here, None, item.token[1], "changed" if is_named else "inserted")
        if balance and not any(balance.values()) and len(self.found) > before:
            example = self.found[before]
            del self.found[before:]
            note = f"the same items in another order, first at {example.pointer}"
            ours = _by_rank(a)
            note = INTERLEAVED if len(ours) > 2 and ours == _by_rank(b) else note
            pairs = zip(_items(a), _items(b), strict=False)
            unlike = ((x.token[1], y.token[1]) for x, y in pairs if x.token != y.token)
            self.add(path, *next(unlike, (a, b)), "order", note)

    def _pairs(self, a: Node, b: Node, is_loose: bool) -> Iterator[align.Pair]:
        if is_loose:
            return self._align(*align.without_common(_items(a), _items(b)))
        if self._align is align.closest:
            # A linker orders strings by their hashes, so one new string moves the others.
            if self._origin and self._origin.program:
                new = align.without_common(_items(a), _items(b))
                if any(new):
                    return align.plain(*new)
            ours, theirs = as_items(a), as_items(b)
            if ours and theirs and ours.node == theirs.node:
                return align.closest_tokens(ours, theirs)
        return self._align(_items(a), _items(b))


def _by_rank(node: Node) -> dict[str | None, list[str]]:
    """Return the lines of a log by the rank that each names, if it names one."""
    found: dict[str | None, list[str]] = {None: []}
    for _, line in node.children:
        rank = _RANK.search(line.text) if line.base == "line" else None
        found.setdefault(rank[1] or rank[2] if rank else None, []).append(line.text)
    return found


def _items(node: Node) -> Iterator[Keyed]:
    if node.base == "element":
        return (Keyed(child, key) for child, key in zip(node.children, own_keys(node), strict=True))
    return (Keyed(("" if key.isdigit() else key, child), key) for key, child in node.children)


def _numbered(node: Node) -> dict[tuple[str, int], Node]:
    children: dict[tuple[str, int], Node] = {}
    seen: dict[str, int] = {}
    for key, child in node.children:
        seen[key] = number = seen.get(key, -1) + 1
        children[key, number] = child
    return children


def _segment(parent: Node, key: str, a: Node | None, b: Node | None) -> Segment:
    if parent.base in nodes.ARCHIVES and a and b and a.base == "member":
        return Segment(key, "*")
    # Columns are not merged as player0 and player1 are.
    return Segment(key, paths.escape(key) if parent.base == "row" else "")


def _traits(node: Node) -> str:
    return node.kind.replace(UNORDERED, "").replace(PARTLY_HIDDEN, "")


def _format(opened: Opened) -> str:
    return opened.decoder.partition(" ")[0].rpartition("+")[2]


def _is_binary(file: MaskedFile) -> bool:
    """Return whether it looks binary, though it has no NUL and so passes for text."""
    if file.position.is_alive or file.choice not in (None, "auto"):
        return False
    head = file.blob().read(0, 512)
    controls, high = (len(re.findall(kind, head)) for kind in (_CONTROL, rb"[\x80-\xff]"))
    return b"\0" not in head and 32 * controls > len(head) < 5 * high


def _hashes(a: str, b: str) -> tuple[Node, Node]:
    return Node(UNREAD, f"sha256 {short(a)}"), Node(UNREAD, f"sha256 {short(b)}")
