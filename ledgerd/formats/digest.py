"""The digest of a tree: SHA-256 over its compact JSON, which is written a batch at a time."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

from ledgerd.formats.nodes import Bulk, Child, Node, Written

# The NUL and the 0xFF keep this apart from the raw hash of any sensible file.
_PREFIX = b"\xffledgerd tree 1\0"
_BATCH = 1 << 18
_SUM_BYTES = 256

compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def tree_digest(root: Node) -> str:
    digest = hashlib.sha256(_PREFIX)
    for part in _json(root):
        digest.update(part)
    return digest.hexdigest()


def unordered_digest(children: Iterable[Child]) -> str:
    """Return a digest that is the same for the children in any order.

    It is a sum, so that a stream needs no sorting. Wide terms keep it from cancelling.
    """
    total = 0
    for key, child in children:
        term = hashlib.shake_256(compact([key, tree_digest(child)]).encode())
        total += int.from_bytes(term.digest(_SUM_BYTES))
    return hashlib.sha256((total % 256**_SUM_BYTES).to_bytes(_SUM_BYTES)).hexdigest()


def in_order(children: Iterable[Child]) -> Written:
    """Return the children sorted by their JSON, which is all that is held of them."""
    counted = Counter(f",[{compact(key)},{as_json(child)}]" for key, child in children)
    texts = sorted(counted)

    def each() -> Iterator[str]:
        return chain.from_iterable(repeat(text, counted[text]) for text in texts)

    return Written(
        lambda: (_child(json.loads(text[1:])) for text in each()), lambda: map(str.encode, each())
    )


def _child(pair: list[Any]) -> Child:
    key, (kind, text, children) = pair
    return key, Node(kind, text, tuple(map(_child, children)))


def as_json(node: Node) -> str:
    return compact(node) if type(node.children) is tuple else b"".join(_json(node)).decode()


def written(children: Iterable[Child]) -> Iterator[bytes]:
    """Yield the children's JSON, each after a comma."""
    batch: list[Child] = []
    size = 0
    for child in children:
        below = child[1]
        is_whole = type(below.children) is tuple
        if is_whole:
            batch.append(child)
            size += _BATCH // 32 if below.children else len(below.text) + 64
        if batch and (size > _BATCH or not is_whole):
            yield f",{compact(batch)[1:-1]}".encode()
            batch, size = [], 0
        if not is_whole:
            yield f",[{compact(child[0])},".encode()
            yield from _json(below)
            yield b"]"
    if batch:
        yield f",{compact(batch)[1:-1]}".encode()


def _json(node: Node) -> Iterator[bytes]:
    children = node.children
    if isinstance(children, tuple):
        yield compact(node).encode()
    elif isinstance(children, Bulk):
        yield compact([node.kind, node.text, children.sha256()]).encode()
    else:
        json_parts = children.json() if isinstance(children, Written) else written(children)
        parts = filter(None, json_parts)
        yield f"{compact(node[:2])[:-1]},[".encode() + next(parts, b"")[1:]
        yield from parts
        yield b"]]"
