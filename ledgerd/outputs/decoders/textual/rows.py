"""Text, CSV and JSON Lines as rows. Past its head, such a file can be read a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ledgerd.outputs.decoders.textual.encoding import Text
from ledgerd.outputs.node import Child, Node, Stream

Column = Sequence[str]
"""The text of one leaf, in each of several rows."""

NUMBERED = ""
"""In place of the key of a row whose number is not known yet."""


class Shape(NamedTuple):
    """Rows that differ only in the text of their leaves."""

    pattern: str
    """Matches only such lines, and no line feed. Each leaf but an empty container is a group."""
    unescape: Callable[[Column], Column] = lambda column: column


class Reader(ABC):
    """`children` says what a file means. The rest are quicker ways to it, once `is_steady`."""

    number = 0
    """Of the next row."""

    @abstractmethod
    def children(self, lines: Iterator[str]) -> Iterator[Child]:
        """It takes no line before it needs it."""

    @property
    def is_steady(self) -> bool:
        """Whether the head is behind, so that a row's meaning depends on no earlier one."""
        return self.number > 0

    @abstractmethod
    def child(self, text: str) -> Child | None:
        """None if it goes on in the next line."""

    @abstractmethod
    def shape(self, text: str, row: Node) -> Shape | None: ...

    def columns(self, block: str) -> list[Column] | None:
        """Of lines with no CR, if it is plain to see that all have the shape of the first."""
        return None

    def numbered(self, row: Node) -> Child:
        self.number += 1
        return str(self.number - 1), row


class LineRows(Stream):
    may_hold_files = False

    def __init__(
        self, text: Text, reader: Callable[[], Reader], last: Sequence[Child] = ()
    ) -> None:
        self.text, self.reader, self._last = text, reader, last

    def __iter__(self) -> Iterator[Child]:
        return chain(self.reader().children(self.text.lines()), self.rest)

    @property
    def rest(self) -> list[Child]:
        """What follows the rows."""
        return [*self.text.ending(), *self._last]

    def then(self, last: Sequence[Child]) -> "LineRows":
        return LineRows(self.text, self.reader, [*self._last, *last])
