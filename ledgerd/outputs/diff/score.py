"""How many of an oracle's leaves another program's outputs have too."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from ledgerd.outputs.diff.difference import SUMMARY, Difference, Path, Segment
from ledgerd.outputs.diff.outputs import Outputs, compare
from ledgerd.outputs.diff.walk import MOST, Walker
from ledgerd.outputs.digest import tree_digest
from ledgerd.outputs.judge import Judge
from ledgerd.outputs.masks.masking import Tally
from ledgerd.outputs.masks.pieces import Piece
from ledgerd.outputs.node import MissingExtra, Node, Undecodable, census
from ledgerd.records.model import Output
from ledgerd.store.kept import NotKept


@dataclass
class Score:
    leaves: int = 0
    """The oracle's that no mask hides, and those that only the other side has."""
    matched: int = 0
    found: list[Difference] = field(default_factory=list)


class _Counting(Walker):
    """A difference keeps only a glimpse of a row or a table, so their leaves are counted here."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[tuple[str, Path], int] = {}

    def note_sides(self, path: Path, a: Node | None, b: Node | None) -> None:
        if (node := a or b) and node.children:
            self.sizes[self.output, path] = census(node)[1]


def score(judge: Judge, oracle: Outputs, ours: Outputs, agreeing: set[str]) -> Score:
    """`agreeing` names the outputs whose digests are the oracle's. No other gets full marks."""
    total = Score()
    for name, output in oracle.items():
        files = _leaves(judge, name, output)
        leaves = max(sum(files.values()), name not in agreeing)
        lost = more = 0
        if name not in agreeing:
            walker = _Counting()
            absent = Output(
                type="absent", raw=output.raw, size=0, digest=output.raw, leaves=0, hidden=0
            )
            compare(judge, {name: output}, {name: ours.get(name, absent)}, walker)
            lost, more = _lost(walker, files, leaves)
            total.found += walker.found
            lost = min(leaves, max(lost, not more))
        total.leaves += leaves + more
        total.matched += leaves - lost
    return total


def _lost(walker: _Counting, files: dict[tuple[str, Path], int], leaves: int) -> tuple[int, int]:
    """The oracle's leaves that differ, and those that it has not got."""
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


def _leaves(judge: Judge, name: str, output: Output) -> dict[tuple[str, Path], int]:
    """Of each file, decoded even where no mask asks for that."""
    with suppress(NotKept), judge.masks.watch.watching():
        if output.has_bytes:
            pieces = (one for one in judge.pieces(name, output) if not judge.hides(one))
            return {
                (p.name, (*map(Segment, p.prefix),)): _of_file(p)
                for p in pieces
                if p.part.is_regular
            }
    return {(name, ()): max(1, output.leaves - output.hidden)}


def _of_file(piece: Piece) -> int:
    tally = Tally()
    try:
        tree_digest(replace(piece.file, choice=piece.file.choice or "auto").open(tally).tree)
    except (Undecodable, MissingExtra):
        return 1
    return tally.leaves - tally.hidden
