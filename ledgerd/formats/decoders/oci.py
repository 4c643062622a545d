"""An OCI image in a tar. Its blobs are named for their places, such as `#layer-0`.

A blob's own name is its hash, so one changed file would rename a layer and all that leads to it.
Each hash that is checked here is compared as the place that it stands for, and any other as it is.
"""

import re
from collections import Counter, deque
from contextlib import suppress

from ledgerd.formats.decoders import compression, json, tar
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.nodes import LAYOUT, ORDER, Child, Node, PackedFile, Stream, Undecodable
from ledgerd.formats.sets import MIB, Budget
from ledgerd.store.blob import Blob

_BLOBS = "blobs/sha256/"
_HASH = re.compile("[0-9a-f]{64}")
_PLACES = {"manifests": "manifest", "config": "config", "layers": "layer"}
# The last two are Docker's, and name the same blobs.
_INDEXES = ("index.json", "manifest.json", "repositories")
_LARGEST_DOCUMENT = 4 * MIB


def decode_tar(blob: Blob, request: DecodeRequest) -> Node:
    """Decode a tar as set 3 does: one that holds an image is read as that."""
    tree = tar.decode(blob, request, version=3)
    # Such a path names a blob, as masks did before there was this decoder.
    names_blob = any(rest[0].startswith(("blobs", ".~1blobs")) for rest in request.ahead if rest)
    if request.choice == "tar" or (names_blob and request.choice == "auto"):
        return tree
    if any(_plain(name) == "oci-layout" for name, _ in tree.children):
        children = [*tree.children]
        names = [_plain(name) for name, node in children if node.base == "member"]
        if len({*names}) == len(names) and not any(name.startswith("#") for name in names):
            return _Image(children, request.budget).tree()
    if request.choice == "oci":
        raise Undecodable("it is a tar, and no OCI image")
    return tree


def _plain(name: str) -> str:
    return name.removeprefix("./")


class _Image:
    def __init__(self, children: list[Child], budget: Budget) -> None:
        self._children, self._limits = children, budget.limits
        self._files = {
            _plain(name): data.children
            for name, member in children
            for _, data in member.children
            if isinstance(data.children, PackedFile)
        }
        self._documents: dict[str, Node] = {}
        self._places: dict[str, str] = {}
        """By each hash that was checked."""
        self._sizes: dict[str, int] = {}
        self._counts = Counter[str]()
        waiting = deque(_INDEXES)
        while waiting:
            waiting += self._read(waiting.popleft())

    def _read(self, name: str) -> list[str]:
        """Read a document, give the blobs that it lists their places, and return its documents."""
        blob = self._files[name].blob() if name in self._files else None
        if not blob or blob.size > _LARGEST_DOCUMENT:
            return []
        try:
            document = self._documents[name] = json.parse(blob.read().decode(), self._limits)
        except (Undecodable, UnicodeError):
            return []
        found = []
        for key, listed in (child for child in document.children if child[0] in _PLACES):
            for one in dict(listed.children).values() if listed.base == "array" else [listed]:
                digest = _digest_in(one)
                if self._place(digest, _PLACES[key]) and key != "layers":
                    found.append(_BLOBS + digest)
        return found

    def _place(self, digest: str, kind: str) -> bool:
        if digest in self._sizes or _BLOBS + digest not in self._files:
            return False
        blob = self._files[_BLOBS + digest].blob()
        if blob.sha256 != digest:
            return False
        place = self._places[digest] = f"#{kind}-{self._counts[kind]}"
        self._counts[kind] += 1
        self._sizes[digest] = blob.size
        with suppress(Undecodable):  # The configuration has the hash of each layer unpacked.
            inner, layers = compression.unwrap_2(blob, Budget(blob.size, self._limits))
            if layers:
                self._places.setdefault(inner.sha256, f"{place} unpacked")
        return True

    def tree(self) -> Node:
        members = [(self._name(n), self._member(n, node)) for n, node in self._children]
        children = sorted((c for c in members if c[1].base == "member"), key=lambda c: c[0])
        children += [child for child in members if child[1].base != "member"]
        return Node("oci", "", Stream(lambda: children))

    def _name(self, name: str) -> str:
        digest = _plain(name).removeprefix(_BLOBS)
        return self._places[digest] if digest in self._sizes and _BLOBS in name else name

    def _member(self, name: str, member: Node) -> Node:
        if member.kind == ORDER:
            return Node(ORDER, "\0".join(self._order(member.text.split("\0"))))
        if _plain(name) not in self._documents:
            return member
        data = self._with_places(self._documents[_plain(name)])
        children = ((key, data if key == "data" else leaf) for key, leaf in member.children)
        return member._replace(children=tuple(children))

    def _order(self, names: list[str]) -> list[str]:
        """Return the members' order. Blobs in the order of their hashes have none of their own."""
        blobs = [name for name in names if self._name(name) != name]
        places = iter((sorted if blobs == sorted(blobs) else list)(map(self._name, blobs)))
        return [name if self._name(name) == name else next(places) for name in names]

    def _with_places(self, node: Node) -> Node:
        if node.base == "string":
            text = self._text(node.text)
            return node if text == node.text else Node("string reference", text)
        size, children = Node("number", str(self._sizes.get(_digest_in(node)))), []
        for key, child in node.children:
            own = Node(LAYOUT, "the blob's") if (key, child) == ("size", size) else child
            own, name = self._with_places(own), self._text(key)
            children.append((name, own if name == key else own._replace(kind=f"{own.kind} of")))
        return node._replace(children=tuple(children))

    def _text(self, text: str) -> str:
        return text if "#" in text else _HASH.sub(lambda it: self._places.get(it[0], it[0]), text)


def _digest_in(descriptor: Node) -> str:
    digests = (leaf.text for key, leaf in descriptor.children if key == "digest")
    return next(digests, "").removeprefix("sha256:")
