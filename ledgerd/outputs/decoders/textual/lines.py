"""Text in set 2: the leaves of version 1, which can also be read a block at a time."""

from collections.abc import Iterator
from itertools import chain, count, islice

from ledgerd.outputs.decoders.textual.encoding import Reading, Text
from ledgerd.outputs.decoders.textual.text import line
from ledgerd.outputs.node import Child, Node, Stream

_BLOCK = 1024
"""Lines. It is a part of the digest."""


class Lines(Stream):
    may_hold_files = False

    def __init__(self, text: Text) -> None:
        self._text, self.rest = text, text.ending()

    def __iter__(self) -> Iterator[Child]:
        numbered = zip(map(str, count()), map(line, self._text.lines()), strict=False)
        return chain(numbered, self.rest)

    def blocks(self) -> Iterator[list[str]]:
        lines = self._text.lines()
        return iter(lambda: [*islice(lines, _BLOCK)], [])


def read(text: Text, choice: str) -> list[Reading]:
    return [Reading(Node("text", "", Lines(text)))]
