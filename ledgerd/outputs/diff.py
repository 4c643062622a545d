"""Finds the leaves at which two runs' outputs differ once the masks are applied."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ledgerd.outputs.judge import Judge, NotKept, Piece
from ledgerd.outputs.masking import PARTLY_HIDDEN, shown_text
from ledgerd.outputs.node import INDEXED, Node, Undecodable, leaves
from ledgerd.records.model import Output
from ledgerd.records.text import count, short


class Segment(NamedTuple):
    key: str
    is_index: bool = False


Path = tuple[Segment, ...]


class Difference(NamedTuple):
    """`a` or `b` is None where the leaf is absent. With a `note`, no mask can hide it."""

    output: str
    path: Path
    a: str | None
    b: str | None
    is_line: bool = False
    note: str = ""
    agreeing_lines: Sequence[str] = ()


def differences(
    judge: Judge, first: Mapping[str, Output], second: Mapping[str, Output]
) -> Iterator[Difference]:
    for name, a in first.items():
        b = second[name]
        if (a.type, a.raw) == (b.type, b.raw):
            continue
        if a.type != b.type or a.type == "exit":
            yield Difference(name, (), _whole(a), _whole(b), note="compared as a whole")
            continue
        try:
            yield from _pieces(judge, name, a, b)
        except NotKept:
            yield Difference(name, (), _whole(a), _whole(b), note="its bytes are not kept here")


def _whole(output: Output) -> str | None:
    return None if output.type == "absent" else output.value or f"{output.type} {short(output.raw)}"


def _pieces(judge: Judge, name: str, a: Output, b: Output) -> Iterator[Difference]:
    ours, theirs = ({p.member.path: p for p in judge.pieces(name, side)} for side in (a, b))
    for key, piece in (theirs | ours).items():
        left, right = ours.get(key), theirs.get(key)
        if judge.hides(piece) or (left and right and left.member == right.member):
            continue
        if left and right and left.member.kind == right.member.kind:
            yield from _files(judge, left, right)
        else:
            kinds = [side.member.kind if side else None for side in (left, right)]
            note = "" if piece.prefix else "the glob matched other files"
            yield Difference(piece.name, _prefix(piece), kinds[0], kinds[1], note=note)


def _prefix(piece: Piece) -> Path:
    return tuple(map(Segment, piece.prefix))


def _files(judge: Judge, left: Piece, right: Piece) -> Iterator[Difference]:
    path = _prefix(left)
    hashes = [f"{short(p.member.sha256)} ({count(p.member.size, 'byte')})" for p in (left, right)]
    try:
        a, b = (judge.masker.prune(judge.decode(p)[0], p.position) for p in (left, right))
    except Undecodable as error:
        yield Difference(left.name, path, hashes[0], hashes[1], note=f"compared by bytes: {error}")
        return
    assert a is not None and b is not None, "a hidden piece is skipped before it is decoded"
    if found := list(_nodes(left.name, path, a, b)):
        pairs = zip(a.children, b.children, strict=False) if a.kind == "text" else ()
        same = [shown_text(ours[1]) for ours, theirs in pairs if ours == theirs]
        yield from (difference._replace(agreeing_lines=same) for difference in found)
    elif not (left.position or left.choice):
        note = (
            "same data, other bytes (a gzip header, spacing): cure it at the source, as with "
            '`gzip -n`, or give the output decode = "auto"'
        )
        yield Difference(left.name, path, hashes[0], hashes[1], note=note)


def _nodes(name: str, path: Path, a: Node | None, b: Node | None) -> Iterator[Difference]:
    if a is None or b is None or _kind(a) != _kind(b) or not (a.children or b.children):
        if not (a and b and (a.kind, a.text) == (b.kind, b.text)):
            is_line = any(side and _kind(side) == "line" for side in (a, b))
            note = "" if path else "compared as a whole"
            yield Difference(name, path, _shown(a), _shown(b), is_line, note)
        return
    if a.text != b.text:
        yield Difference(name, path, a.text or "-", b.text or "-", note="the layout differs")
    ours, theirs = _numbered(a), _numbered(b)
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            below = (*path, Segment(key[0], a.kind in INDEXED))
            yield from _nodes(name, below, ours.get(key), theirs.get(key))
    for left, right in zip(
        [k for k in ours if k in theirs], [k for k in theirs if k in ours], strict=True
    ):
        if left != right:
            note = "the keys are in another order: sort them at the source"
            yield Difference(name, path, left[0], right[0], note=note)
            break


def _kind(node: Node) -> str:
    return node.kind.removesuffix(PARTLY_HIDDEN)


def _numbered(node: Node) -> dict[tuple[str, int], Node]:
    seen: Counter[str] = Counter()
    children = {}
    for key, child in node.children:
        children[key, seen[key]] = child
        seen[key] += 1
    return children


def _shown(node: Node | None) -> str | None:
    if node is None:
        return None
    if node.children or node.kind in ("object", "array", "text", "table", "section"):
        return f"{node.kind} of {count(leaves(node) if node.children else 0, 'leaf')}"
    return f'"{shown_text(node)}"' if _kind(node) == "string" else shown_text(node)
