"""Text, version 1: a leaf for each line. Line endings stay visible."""

from collections.abc import Iterator

from ledgerd.outputs.decoders.textual.encoding import Reading, Text
from ledgerd.outputs.decoders.textual.rows import NUMBERED, Column, LineRows, Reader, Shape
from ledgerd.outputs.node import Child, Node, new_node


def read(text: Text, choice: str) -> list[Reading]:
    return [Reading(Node("text", "", LineRows(text, _Reader)))]


def line(text: str) -> Node:
    """A CR goes into the kind, so that `$` in a pattern finds the end of the line."""
    return new_node(("line cr", text[:-1], ()) if text.endswith("\r") else ("line", text, ()))


class _Reader(Reader):
    def children(self, lines: Iterator[str]) -> Iterator[Child]:
        return map(self.numbered, map(line, lines))

    def child(self, text: str) -> Child:
        return NUMBERED, line(text)

    def shape(self, text: str, row: Node) -> Shape:
        return Shape(r"(.*)\r" if text.endswith("\r") else r"(.*)(?<!\r)")

    def columns(self, block: str) -> list[Column]:
        return [block.split("\n")]
