"""The digest of a tree: SHA-256 over its compact JSON, which is written a batch at a time."""

import hashlib
import json
from collections.abc import Callable, Iterable

from ledgerd.outputs.node import Bulk, Child, Node

# The NUL and the 0xFF keep this apart from the raw hash of any sensible file.
_PREFIX = b"\xffledgerd tree 1\0"
_BATCH = 1 << 18
_SUM_BYTES = 256

compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def tree_digest(root: Node) -> str:
    digest = hashlib.sha256(_PREFIX)
    _write(root, lambda text: digest.update(text.encode()))
    return digest.hexdigest()


def unordered_digest(children: Iterable[Child]) -> str:
    """A sum, so that a stream needs no sorting. Wide terms keep it from cancelling."""
    total = 0
    for key, child in children:
        term = hashlib.shake_256(compact([key, tree_digest(child)]).encode())
        total += int.from_bytes(term.digest(_SUM_BYTES))
    return hashlib.sha256((total % 256**_SUM_BYTES).to_bytes(_SUM_BYTES)).hexdigest()


def _write(node: Node, out: Callable[[str], None]) -> None:
    if isinstance(node.children, tuple):
        out(compact(node))
        return
    if isinstance(node.children, Bulk):
        out(compact([node.kind, node.text, node.children.sha256()]))
        return
    out(compact(node[:2])[:-1] + ",[")
    batch: list[Child] = []
    comma, size = "", 0
    for child in node.children:
        below = child[1]
        is_whole = type(below.children) is tuple
        if is_whole:
            batch.append(child)
            size += _BATCH // 32 if below.children else len(below.text) + 64
        if batch and (size > _BATCH or not is_whole):
            out(comma + compact(batch)[1:-1])
            batch, comma, size = [], ",", 0
        if not is_whole:
            out(f"{comma}[{compact(child[0])},")
            _write(below, out)
            out("]")
            comma = ","
    out((comma + compact(batch)[1:-1] if batch else "") + "]]")
