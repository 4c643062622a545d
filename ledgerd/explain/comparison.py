"""Compares two sets of outputs file by file, under the masks, and scores one by the other."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import chain

from msgspec import Struct

from ledgerd.base.text import by_number, short
from ledgerd.explain.difference import (
    AS_A_WHOLE,
    ID_IN_NAME,
    SUMMARY,
    TIME_IN_NAME,
    UNREAD,
    LeafDifference,
    Path,
    Segment,
)
from ledgerd.explain.viewing import ViewingWalker
from ledgerd.explain.walk import MOST, Enough, Walker
from ledgerd.formats.digest import tree_digest
from ledgerd.formats.judge import Judge
from ledgerd.formats.masked_file import Piece
from ledgerd.formats.masking import MaskTally
from ledgerd.formats.nodes import MissingExtra, Node, Undecodable, census
from ledgerd.formats.parts import unmasked
from ledgerd.formats.sets import SETS
from ledgerd.records.ids import raw_digest
from ledgerd.records.model import MaskSet, Output
from ledgerd.store.kept import Fetch, NotKept

NOT_KEPT = "its bytes are not kept here"

Outputs = Mapping[str, Output]
_Key = tuple[str, int]
_VARYING_IN_NAMES = {TIME_IN_NAME: ("stamp", "epoch"), ID_IN_NAME: ("uuid",)}


def compare(judge: Judge, first: Outputs, second: Outputs, walker: Walker | None = None) -> Walker:
    """Return a walker with the differences in the outputs that both have, in the first's order."""
    walker = walker or ViewingWalker()
    with judge.masks.watch.watching(), suppress(Enough):
        for name in filter(second.__contains__, first):
            walker.output = name
            _output(judge, walker, first[name], second[name])
    return walker


def is_raw_equal(a: Output, b: Output) -> bool:
    return (a.type, raw_digest(a.raw, a.sidecars)) == (b.type, raw_digest(b.raw, b.sidecars))


def _output(judge: Judge, walker: Walker, a: Output, b: Output) -> None:
    name, before = walker.output, len(walker.found)
    if is_raw_equal(a, b) and a.decoded == b.decoded and not (walker.rename and a.has_bytes):
        return
    may_be_near = a.type == b.type == "signal" and judge.mask_set.tolerances
    if may_be_near and judge.signal(name, b, a).digest == a.raw:
        return
    if a.type != b.type or not a.has_bytes:
        walker.add((), _whole(a), _whole(b), "whole", AS_A_WHOLE)
        return
    try:
        _pieces(judge, walker, a, b)
        walker.output = name
        # With no reference, the first side has stood for one.
        if len(walker.found) > before or walker.rename or judge.mask_set.lacks_reference:
            return
        # The digests have the last word, so that "identical" and a verdict never part.
        ours, theirs = judge.output(name, a), judge.output(name, b)
        if ours.digest != theirs.digest:
            read = " and ".join(dict.fromkeys([ours.decoder, theirs.decoder]))
            note = f"they are judged as {read or 'bytes'}"
            if judge.mask_set.reference:
                note = "they are near each other, and one is out of tolerance of the reference"
            walker.add((), _whole(a), _whole(b), "layout" if is_raw_equal(a, b) else "whole", note)
    except NotKept:
        walker.output = name
        walker.add((), _whole(a), _whole(b), "whole", NOT_KEPT)


def _whole(output: Output) -> Node | str | None:
    if output.type == "absent":
        return None
    return output.value or Node(UNREAD, f"{output.type} {short(output.raw)}")


def _pieces(judge: Judge, walker: Walker, a: Output, b: Output) -> None:
    name = walker.output
    ours, theirs = (judge.by_name(name, side) for side in (a, b))
    other_names: dict[_Key, tuple[str, str]] = {}
    for note in _VARYING_IN_NAMES:
        renamed = _named_otherwise(ours, theirs, note)
        theirs = {renamed.get(key, key): piece for key, piece in theirs.items()}
        other_names |= {key: (other[0], note) for other, key in renamed.items()}
    for key, piece in sorted((theirs | ours).items(), key=lambda pair: by_number(pair[0][0])):
        left, right = ours.get(key), theirs.get(key)
        if judge.hides(piece):
            continue
        walker.output, path = piece.name, tuple(map(Segment, piece.prefix))
        if key in other_names:
            other, note = other_names[key]
            walker.add(path, key[0], other, "whole", note)
        if not (left and right and left.part.member.kind == right.part.member.kind):
            note = "" if path else "only one run has this file"
            kinds = [side.part.member.kind if side else None for side in (left, right)]
            walker.add(path, kinds[0], kinds[1], "changed" if path else "whole", note)
        elif left.part.is_regular:
            if left.part != right.part or walker.rename or a.decoded != b.decoded:
                walker.files(path, left.file, right.file, (left.part.raw, right.part.raw))
        elif left.part != right.part:
            targets = [judge.fetch(side.part.raw).read() for side in (left, right)]
            links = [f"link to {text.decode(errors='replace')}" for text in targets]
            walker.add(path, links[0], links[1], "changed")


def _named_otherwise(
    ours: Mapping[_Key, Piece], theirs: Mapping[_Key, Piece], note: str
) -> dict[_Key, _Key]:
    """Return our file for each of theirs whose name differs from it only as the note says."""
    unpaired = ours.keys() - theirs.keys(), theirs.keys() - ours.keys()
    if not all(unpaired):
        return {}
    varying = re.compile("|".join(SETS[-1].patterns[name] for name in _VARYING_IN_NAMES[note]))
    alike = defaultdict[str, tuple[list[_Key], list[_Key]]](lambda: ([], []))
    for side, files in enumerate((ours, theirs)):
        # Times are in an order. Random names are not, so there equal files are paired.
        ranks = {key: files[key].part.raw if note == ID_IN_NAME else "" for key in unpaired[side]}
        for _, key in sorted((rank, key) for key, rank in ranks.items()):
            alike[varying.sub("\0", key[0])][side].append(key)
    pairs = (zip(b, a, strict=True) for a, b in alike.values() if len(a) == len(b))
    return dict(chain.from_iterable(pairs))


def judges(mask_set: MaskSet, fetch: Fetch) -> Callable[[], Judge]:
    """Return what gives each step of one `diff` its judge, so that they share digests."""
    # A judge stops using a pattern that once took too long, so its answers have a history.
    if any(mask.pattern for mask in mask_set.masks.values()):
        return partial(Judge, mask_set, fetch)
    return cache(partial(_Remembering, mask_set, fetch))


class _Remembering(Judge):
    def __init__(self, mask_set: MaskSet, fetch: Fetch) -> None:
        super().__init__(mask_set, fetch)
        self._known: dict[tuple[str, str], Output] = {}

    def output(self, name: str, raw: Output) -> Output:
        key = name, repr(raw)  # It holds dicts, and so has no hash.
        if key not in self._known:
            self._known[key] = super().output(name, raw)
        return self._known[key]


class Score(Struct):
    leaves: int = 0
    """The oracle's that no mask hides, and those that only the other side has."""
    matched: int = 0
    found: list[LeafDifference] = []


class _Counting(Walker):
    """A walker that counts the leaves of a row or a table, of which a difference has a glimpse."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[tuple[str, Path], int] = {}

    def note_side(self, path: Path, side: Node | str | None) -> None:
        if isinstance(side, Node) and side.children:
            self.sizes[self.output, path] = census(side)[1]


def score(judge: Judge, oracle: Outputs, ours: Outputs, agreeing: set[str]) -> Score:
    """Return how many of the oracle's leaves are ours too.

    `agreeing` names the outputs whose digests are the oracle's. No other gets full marks.
    """
    total = Score()
    for name, output in oracle.items():
        files = _leaves_by_file(judge, name, output)
        leaves = max(sum(files.values()), name not in agreeing)
        lost = more = 0
        if name not in agreeing:
            walker = _Counting()
            absent = unmasked("absent", output.raw, 0)
            compare(judge, {name: output}, {name: ours.get(name, absent)}, walker)
            lost, more = _lost(walker, files, leaves)
            total.found += walker.found
            lost = min(leaves, max(lost, not more))
        total.leaves += leaves + more
        total.matched += leaves - lost
    return total


def _lost(walker: _Counting, files: dict[tuple[str, Path], int], leaves: int) -> tuple[int, int]:
    """Return how many of the oracle's leaves differ, and how many it has not got."""
    if len(walker.found) >= MOST:  # The rest was not looked at, and gets no credit.
        return leaves, 0
    unlike = files.keys() & walker.unlike
    lost, more = sum(files[place] for place in unlike), 0
    for found in walker.found:
        place = found.output, found.path
        if found.origin and (found.output, found.path[: found.origin.depth]) in unlike:
            continue
        size = walker.sizes.get(place, found.leaves)
        if found.a is None:
            more += size
        elif found.form == "whole" or (found.a.kind == SUMMARY and found.b is None):
            lost += files.get(place, size if found.path else leaves)
        else:
            lost += size
    return lost, more


def _leaves_by_file(judge: Judge, name: str, output: Output) -> dict[tuple[str, Path], int]:
    """Count the leaves of each file, which is decoded even where no mask asks for that."""
    with suppress(NotKept), judge.masks.watch.watching():
        if output.has_bytes:
            pieces = (one for one in judge.pieces(name, output) if not judge.hides(one))
            files = (one for one in pieces if one.part.is_regular)
            return {(one.name, (*map(Segment, one.prefix),)): _of_file(one) for one in files}
    return {(name, ()): max(1, output.leaves - output.hidden)}


def _of_file(piece: Piece) -> int:
    tally = MaskTally()
    try:
        tree_digest(piece.file.decoded().open(tally).tree)
    except (Undecodable, MissingExtra):
        return 1
    return tally.leaves - tally.hidden
