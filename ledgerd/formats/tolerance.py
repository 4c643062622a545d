"""A tolerance, and the floats in a leaf's text that it applies to. Digests depend on all of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from typing import NamedTuple

from ledgerd.formats.nodes import FLOAT, Node
from ledgerd.records.ids import bound_text

_POWER = r"[eEdD][-+]?[0-9]{1,4}"
_POINTED = rf"(?:[0-9]{{1,400}}\.[0-9]{{1,400}}|\.[0-9]{{1,400}})(?:{_POWER})?(?![0-9]|\.[0-9])"
_OTHER = r"[0-9]{1,400}\.?[eE][-+]?[0-9]{1,4}(?![\w.])|(?i:nan)\b"
# With the spaces before it, which a sign takes the place of. Not a part of 1.2.3 or of a word.
_IN_TEXT = re.compile(rf"((?:(?<! ) +)?(?<![\w.])[-+]?(?:{_POINTED}|{_OTHER}))", re.ASCII)
_WITH_COMMA = re.compile(
    rf"( *[-+]?(?![1-9][0-9]{{0,2}},[0-9]{{3}}$)[0-9]{{1,400}},[0-9]{{1,400}}(?:{_POWER})?)"
)
_HOLDS_NUMBERS = ("line", "value", "number", "content", "attribute")
_EXACT = Context(prec=25_000, traps=[])
_SPELLING = str.maketrans("dD,", "ee.")


class Tolerance(NamedTuple):
    rtol: str
    atol: str

    def bound(self, reference: Decimal) -> Decimal:
        return Decimal(self.atol) + Decimal(self.rtol) * abs(reference)


@dataclass
class Deviation:
    """What holding one output against the reference came to."""

    absolute: float = 0
    relative: float = 0
    hidden: int = 0
    """The values that are not zero, and that their tolerance could turn to zero."""
    more_leaves: int = 0
    """Each float of a line counts as a leaf."""

    def recorded(self) -> dict[str, str]:
        gaps = {"absolute": self.absolute, "relative": self.relative}
        return {key: bound_text(Decimal(f"{min(gap, 1e308):.2e}")) for key, gap in gaps.items()}

    def note(self, absolute: float, relative: float) -> None:
        self.absolute, self.relative = max(self.absolute, absolute), max(self.relative, relative)


class Near(Node):
    """A leaf with floats under a tolerance. It equals the plain leaf."""

    tolerances: Sequence[Tolerance]
    parts: list[str]
    """Its text, in which every second part is a float."""


def marked(leaf: Node, tolerances: Sequence[Tolerance], is_cell: bool = False) -> Node:
    """Return the leaf as a Near if it has floats, and otherwise as it is.

    A string is text, unless it is a cell of a CSV file, which may quote everything.
    """
    is_float = leaf.kind.startswith(FLOAT) and "\0" not in leaf.text
    if is_float or (is_cell and _WITH_COMMA.fullmatch(leaf.text)):
        parts = ["", leaf.text, ""]
    elif is_cell or leaf.base in _HOLDS_NUMBERS:
        parts = _IN_TEXT.split(leaf.text)
    else:
        return leaf
    if len(parts) == 1 or (leaf.base == "string" and "".join(parts[::2])):
        return leaf
    near = Near(*leaf)
    near.tolerances, near.parts = tolerances, parts
    return near


def snapped(leaf: Near, reference: Node, seen: Deviation) -> Node:
    """Return the leaf with the reference's float in place of each that is within tolerance."""
    ours = leaf.parts.copy()
    theirs = reference.parts if isinstance(reference, Near) else ours
    theirs = theirs if len(theirs) == len(ours) else ours
    seen.more_leaves += len(ours) // 2 - 1
    with localcontext(_EXACT):
        for at in range(1, len(ours), 2):
            wanted = _value(theirs[at])
            size, bound = abs(wanted), None
            if wanted.is_finite():
                bound = max(one.bound(wanted) for one in leaf.tolerances)
                seen.hidden += 0 < size <= bound
            if ours[at] == theirs[at]:
                continue
            value = _value(ours[at])
            if value.is_finite() and bound is not None:
                gap = abs(value - wanted)
                seen.note(float(gap), float(gap) / float(size) if float(size) else 0)
                ours[at] = theirs[at] if gap <= bound else ours[at]
            elif value.is_nan() and wanted.is_nan():
                ours[at] = theirs[at]
    return Node(leaf.kind, "".join(ours))


def _value(text: str) -> Decimal:
    return Decimal(text.split()[0].translate(_SPELLING))
