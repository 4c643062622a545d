"""Compares two sets of outputs, file by file, once the masks are applied."""

from collections.abc import Mapping
from contextlib import suppress

from ledgerd.base.text import by_number, short
from ledgerd.outputs.diff.difference import AS_A_WHOLE, Segment, said, unread
from ledgerd.outputs.diff.walk import Enough, Walker
from ledgerd.outputs.judge import Judge
from ledgerd.outputs.masks.pieces import Piece
from ledgerd.outputs.node import Node
from ledgerd.records.ids import raw_digest
from ledgerd.records.model import Output
from ledgerd.store.kept import NotKept

NOT_KEPT = "its bytes are not kept here"

Outputs = Mapping[str, Output]


def compare(judge: Judge, first: Outputs, second: Outputs, walker: Walker | None = None) -> Walker:
    """Compares the outputs that both have, in the first's order."""
    walker = walker or Walker()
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
    if (
        a.type == b.type == "signal"
        and judge.mask_set.tolerances
        and judge.signal(name, b, a).digest == a.raw
    ):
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


def _whole(output: Output) -> Node | None:
    if output.type == "absent":
        return None
    return said(output.value) if output.value else unread(f"{output.type} {short(output.raw)}")


def _pieces(judge: Judge, walker: Walker, a: Output, b: Output) -> None:
    name = walker.output
    ours, theirs = ({p.part.member.path: p for p in judge.pieces(name, side)} for side in (a, b))
    for key, piece in sorted((theirs | ours).items(), key=lambda pair: by_number(pair[0])):
        left, right = ours.get(key), theirs.get(key)
        if judge.hides(piece):
            continue
        walker.output, path = piece.name, tuple(map(Segment, piece.prefix))
        if not (left and right and left.part.member.kind == right.part.member.kind):
            note = "" if path else "the glob matched other files"
            walker.add(path, _kind(left), _kind(right), "changed" if path else "whole", note)
        elif left.part.is_regular:
            if left.part != right.part or walker.rename or a.decoded != b.decoded:
                walker.files(path, left.file, right.file, (left.part.raw, right.part.raw))
        elif left.part != right.part:
            targets = [judge.fetch(side.part.raw).read() for side in (left, right)]
            links = [said(f"link to {text.decode(errors='replace')}") for text in targets]
            walker.add(path, links[0], links[1], "changed")


def _kind(piece: Piece | None) -> Node | None:
    return piece and said(piece.part.member.kind)
