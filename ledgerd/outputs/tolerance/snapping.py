"""Replaces a masked tree's floats by the reference's, where they are within tolerance.

The two are walked in step. Where their shapes part, the digests differ whatever the floats are.
"""

from collections.abc import Iterator
from itertools import chain, repeat

from ledgerd.outputs.arrays.array import Array
from ledgerd.outputs.node import Bulk, Child, Node, Stream
from ledgerd.outputs.tolerance import bounds
from ledgerd.outputs.tolerance.bounds import Near, Seen

NOTHING = Node("")


class _Snapped(Array):
    def __init__(self, ours: Array, theirs: Array | None, seen: Seen) -> None:
        super().__init__(ours.element, ours.shape, ours.data)
        self.tolerances, self._theirs, self._seen = ours.tolerances, theirs, seen

    def batches(self) -> Iterator[bytes]:
        from ledgerd.outputs.arrays import floats

        theirs = self._theirs.batches() if self._theirs else repeat(b"")
        for ours, other in zip(super().batches(), theirs, strict=False):
            yield floats.snapped(self.element, ours, other or ours, self.tolerances, self._seen)


def snap(node: Node, reference: Node, seen: Seen) -> Node:
    """`seen` is filled in as the result is read."""
    children, theirs = node.children, reference.children
    if isinstance(node, Near):
        return bounds.snapped(node, reference, seen)
    if isinstance(children, Array) and children.tolerances:
        other = theirs if isinstance(theirs, Array) and reference.kind == node.kind else None
        return Node(node.kind, node.text, _Snapped(children, other, seen))
    if not children or isinstance(children, Bulk):
        return node

    def each() -> Iterator[Child]:
        others = chain(() if isinstance(theirs, Bulk) else theirs, repeat(("", NOTHING)))
        for (key, child), (name, other) in zip(children, others, strict=False):
            yield key, snap(child, other if name == key else NOTHING, seen)

    return Node(node.kind, node.text, Stream(each) if isinstance(children, Stream) else (*each(),))
