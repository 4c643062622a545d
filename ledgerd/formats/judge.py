"""Turns an output's bytes into the digest that is compared, under one mask set."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain, repeat

from msgspec import structs

from ledgerd.formats.arrays import Array
from ledgerd.formats.digest import tree_digest
from ledgerd.formats.masked_file import Piece, pieces_of
from ledgerd.formats.masking import Masks, MaskTally, Spec, specs_of
from ledgerd.formats.nodes import TIMED_OUT, Bulk, Child, Node, Stream, Undecodable
from ledgerd.formats.parts import TREES, as_bytes, dump_manifest, is_empty
from ledgerd.formats.sets import named_by
from ledgerd.formats.tolerance import Deviation, Near, marked, snapped
from ledgerd.records import ids, messages
from ledgerd.records.messages import one_line
from ledgerd.records.model import MaskSet, Output
from ledgerd.store.kept import Fetch

NOTHING = Node("")


class _SnappedArray(Array):
    def __init__(self, ours: Array, theirs: Array | None, seen: Deviation) -> None:
        super().__init__(ours.element, ours.shape, ours.data)
        self.tolerances, self.nulls = ours.tolerances, ours.nulls
        self._theirs, self._seen = theirs, seen

    def batches(self) -> Iterator[bytes]:
        from ledgerd.formats import floats

        theirs = self._theirs.batches() if self._theirs else repeat(b"")
        for ours, other in zip(super().batches(), theirs, strict=False):
            yield floats.snapped(self.element, ours, other or ours, self.tolerances, self._seen)


def snap(node: Node, reference: Node, seen: Deviation) -> Node:
    """Return the tree with the reference's float in place of each that is within tolerance.

    The two are walked in step. Where their shapes part, the digests differ whatever the floats are.
    `seen` is filled in as the result is read.
    """
    children, theirs = node.children, reference.children
    if isinstance(node, Near):
        return snapped(node, reference, seen)
    if isinstance(children, Array) and children.tolerances:
        other = theirs if isinstance(theirs, Array) and reference.kind == node.kind else None
        return Node(node.kind, node.text, _SnappedArray(children, other, seen))
    if not children or isinstance(children, Bulk):
        return node

    def each() -> Iterator[Child]:
        others = chain(() if isinstance(theirs, Bulk) else theirs, repeat(("", NOTHING)))
        for (key, child), (name, other) in zip(children, others, strict=False):
            yield key, snap(child, other if name == key else NOTHING, seen)

    return Node(node.kind, node.text, Stream(each) if isinstance(children, Stream) else (*each(),))


def _bytes_of(output: Output) -> tuple[object, ...]:
    return output.type, output.raw, output.sidecars, output.decoded


class Judge:
    def __init__(
        self, mask_set: MaskSet, fetch: Fetch, more: Sequence[Spec] = (), rereads: bool = False
    ) -> None:
        """With `rereads`, it does not take the mask set's word for the reference's own digests."""
        self._rereads = rereads
        self.mask_set = mask_set
        self.fetch = fetch
        self.masks = Masks([*specs_of(mask_set), *more], named_by(mask_set.decoders))
        self.hits = Counter(dict.fromkeys(sorted(mask_set.masks), 0))

    def pieces(self, name: str, output: Output) -> Iterator[Piece]:
        return pieces_of(name, output, self.mask_set, self.masks, self.fetch)

    def by_name(self, name: str, output: Output) -> dict[tuple[str, int], Piece]:
        """Return its pieces by their masked names, each numbered among those that share one."""
        found, seen = {}, Counter[str]()
        for piece in self.pieces(name, output):
            path = self.masks.file_name(name, piece.part.member.path)
            found[path, seen[path]] = piece
            seen[path] += 1
        return found

    def hides(self, piece: Piece) -> list[int]:
        """Return the numbers of the masks that hide all of the piece."""
        return self.masks.at(piece.file.position).ignore

    def output(self, name: str, raw: Output) -> Output:
        """Return `raw` with the digest and leaf counts that these masks give it."""
        if raw.type == "signal" and self.mask_set.tolerances:
            return self.signal(name, raw, self.mask_set.reference.get(name, raw))
        if not (raw.has_bytes and self.mask_set.decodes):
            return as_bytes(raw, self.fetch)
        reference = self.mask_set.reference.get(name)
        if reference and not self._rereads and _bytes_of(reference) == _bytes_of(raw):
            counts = {key: getattr(reference, key) for key in ("digest", "leaves", "hidden")}
            counts |= Deviation().recorded()
            return structs.replace(raw, **counts, decoder=messages.SAME_BYTES)
        tally, listing, seen = MaskTally(), [], Deviation()
        theirs = cache(partial(self._reference_files, name, raw, reference))
        with self.masks.watch.watching():
            for piece in self.pieces(name, raw):
                member = piece.part.member
                numbers = self.hides(piece)
                if numbers:
                    # To leave a file out of a listing is only to compare fewer outputs.
                    is_left_out = raw.type in TREES and self.masks.of_whole_files & {*numbers}
                    tally.hide(numbers, 1, int(member.kind != "dir" and not is_left_out))
                else:
                    digest = self._digest(piece, tally, theirs, seen)
                    path = self.masks.file_name(name, member.path, tally)
                    listing.append(member._replace(path=path, sha256=digest, size=0))
        if raw.type in TREES or not listing:
            digest = ids.sha256(dump_manifest(listing))
        else:
            digest = listing[0].sha256
        for number, hits in tally.hits.items():
            self.hits[self.masks.specs[number].key] += hits
        leaves, hidden = (tally.leaves, tally.hidden) if raw.size else (0, 0)
        # What went wrong comes first, so that it is never cut off.
        used = sorted(tally.decoders, key=lambda one: (TIMED_OUT not in one, "(" not in one, one))
        decoder = one_line(", ".join(used), 300)
        counts = {"digest": digest, "leaves": leaves, "hidden": hidden, "decoder": decoder}
        return structs.replace(raw, **counts, **seen.recorded())

    def signal(self, name: str, raw: Output, reference: Output) -> Output:
        """Return a signal as it is judged. Only a tolerance reaches it, as a line of text."""
        numbers, seen = self.masks.at(self.masks.start(name)).tolerance, Deviation()
        tolerances = self.masks.tolerances(numbers)
        ours, theirs = (marked(Node("line", side.value), tolerances) for side in (raw, reference))
        digest = raw.raw
        # A value that is too long is recorded as its hash.
        if numbers and isinstance(ours, Near) and ids.sha256(raw.value.encode()) == raw.raw:
            digest = ids.sha256(snapped(ours, theirs, seen).text.encode())
            self.hits.update(self.masks.specs[number].key for number in numbers)
        hidden = int(seen.hidden > seen.more_leaves)
        return structs.replace(raw, digest=digest, hidden=hidden, **seen.recorded())

    def _reference_files(
        self, name: str, raw: Output, reference: Output | None
    ) -> dict[str, Piece]:
        """Return the reference's counterpart of each file, by that file's own path."""
        theirs = self.by_name(name, reference) if reference and reference.has_bytes else {}
        pairs = ((piece, theirs.get(key)) for key, piece in self.by_name(name, raw).items())
        return {a.part.member.path: b for a, b in pairs if b and b.part.is_regular}

    def _snapped(self, tree: Node, ours: Piece, theirs: Piece | None, seen: Deviation) -> Node:
        reference = NOTHING
        with suppress(Undecodable):
            if theirs and theirs.part != ours.part:
                reference = theirs.file.open(MaskTally()).tree
        return snap(tree, reference, seen)

    def _digest(
        self,
        piece: Piece,
        tally: MaskTally,
        theirs: Callable[[], dict[str, Piece]],
        seen: Deviation,
    ) -> str:
        if piece.part.is_regular and piece.file.is_judged:
            own, near = MaskTally(), Deviation()
            try:
                opened = piece.file.open(own)
                tree = opened.tree
                if piece.file.has_action("tolerance"):
                    tree = self._snapped(tree, piece, theirs().get(piece.part.member.path), near)
                digest = tree_digest(tree)
            except Undecodable as error:
                tally.decoders.add(f"bytes ({error})")
            else:
                tally.decoders.add(opened.decoder)
                # Rows in a WAL count even when the database is not read as one.
                if piece.file.sidecars and opened.tree.base != "sqlite":
                    digest = ids.raw_digest(digest, piece.part.sidecars)
                own.leaves += near.more_leaves
                own.hidden = min(own.hidden + near.hidden, own.leaves)
                seen.note(near.absolute, near.relative)
                tally.add(own)
                return digest
        tally.leaves += not is_empty(piece.part.member, self.fetch)
        return piece.part.raw
