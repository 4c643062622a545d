"""Finds leaves by path."""

from collections.abc import Iterator
from contextlib import suppress

from ledgerd.formats import paths
from ledgerd.formats.masked_file import Closed, MaskedFile
from ledgerd.formats.masking import Masks, Spec
from ledgerd.formats.nodes import Node, Undecodable
from ledgerd.formats.sets import DecoderSet
from ledgerd.formats.short_cuts import Rows, named
from ledgerd.store.blob import Blob


def select(root: Node, path: str) -> Iterator[tuple[str, Node]]:
    """Yield the leaves at or below a path, each with its own pointer."""
    return _visit(root, paths.Matcher([path]).start([0]), "")


def select_in(blob: Blob, path: str, decoders: DecoderSet) -> tuple[list[tuple[str, Node]], str]:
    """Return those of a file, and how it was read. Raise Undecodable if it has no leaves."""
    masks = Masks([Spec(path, "look")], decoders)
    opened = MaskedFile(lambda: blob, masks, masks.start("")).open()
    if opened.blob:
        raise Undecodable(f"it is read as {opened.decoder}")
    return list(select(opened.tree, path)), opened.decoder


def _visit(node: Node, position: paths.Position, here: str) -> Iterator[tuple[str, Node]]:
    if isinstance(node.children, Closed):
        with suppress(Undecodable):
            node = node.children.file.open().tree
    if not node.children:
        if position.matched:
            yield here, node
    elif position.only is not None and node.base != "element":
        onward = position.step(position.only)
        for child in named(node, position.only):
            yield from _visit(child, onward, f"{here}/{position.only}")
    elif column := _column(node, position, here):
        yield from column
    else:
        names = iter(own_keys(node))
        for key, child, onward in position.below(node):
            name = next(names, key)
            if onward.is_alive:
                yield from _visit(child, onward, f"{here}/{paths.escape(name)}")


def _column(node: Node, position: paths.Position, here: str) -> Iterator[tuple[str, Node]] | None:
    if not isinstance(node.children, Rows):
        return None
    match position.ahead:
        case [(_, ["*", key])] if key == position.step("").only:
            cells = node.children.column(key)
            if cells is not None:
                return ((f"{here}/{number}/{key}", cell) for number, cell in cells)
    return None


def own_keys(node: Node) -> list[str]:
    """Return the keys of an XML element's children, with numbers on those that repeat."""
    if node.base != "element":
        return []
    every = list(paths.numbered(node))
    repeated = {key for key, name, _ in every if name == f"{key}[1]"}
    return [name if key in repeated else key for key, name, _ in every]
