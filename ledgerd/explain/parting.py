"""Where two runs part in a sequence, and how the difference grows after that."""

import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, field

from ledgerd.explain.causes import Cause
from ledgerd.explain.difference import LeafDifference, Segment, pointer_of
from ledgerd.explain.groups import Group, numbers_in

_MOST_POINTS = 200
_STATE = (Cause.REAL, Cause.UNKNOWN, Cause.FLOAT)
_NUMBER = re.compile("[0-9]{1,18}")
_NO_ORDER = ("safetensors", "pt", "png", "elf", "pyc", "bytes")
"""An index in these is a place, and not a time."""


class Point(Struct, gc=False):
    """An item, or a stretch of items that starts with it."""

    item: str
    leaves: int
    absolute: float

    @property
    def number(self) -> int:
        return int(_NUMBER.findall(self.item)[-1])


class Parting(Struct):
    output: str
    first: str
    points: list[Point] = field(name="growth")

    @property
    def has_numbers(self) -> bool:
        """Whether the size of the differences says more than their count. Pixels saturate."""
        sizes, counts = {p.absolute for p in self.points}, {p.leaves for p in self.points}
        return any(sizes) and (len(sizes) > 1 or len(counts) == 1)


def parting(groups: Iterable[Group]) -> Parting | None:
    """Return where numbered files part, or else the sequence with most of an output's changes.

    Clocks and the like differ from the start, and say nothing of where the state parts.
    """
    members = [m for one in groups if one.cause in _STATE for m in one.members]
    files: dict[tuple[str, str], list[Point]] = defaultdict(list)
    items: dict[tuple[str, str], list[Point]] = defaultdict(list)
    for found in members:
        gap = max((abs(gap) for gap, _ in numbers_in(found)), default=0.0)
        inner = found.path[: found.origin.depth] if found.origin else found.path
        name = pointer_of(inner)
        file = name or found.output
        if _NUMBER.search(file):
            key = found.output if name else "", _NUMBER.sub("*", file)
            files[key].append(Point(file, found.leaves, gap))
        if found.origin and found.origin.format not in _NO_ORDER:
            sequence, points = _in_sequence(found, found.origin.format, gap)
            if points:
                items[found.output, sequence] += points
    for (output, _), points in files.items():
        merged = _merged(points)
        if len(merged) > 1:
            return Parting(output or merged[0].item, merged[0].item, _thinned(merged))
    if not items:
        return None
    output = next(iter(items))[0]
    every = (_merged(points) for (name, _), points in items.items() if name == output)
    merged = max(every, key=lambda points: (len(points), -points[0].number))
    # One table among many in a save is not the save's order in time.
    if 2 * _sum(merged).leaves < sum(found.leaves for found in members if found.output == output):
        return None
    return Parting(output, merged[0].item, _thinned(merged))


def _in_sequence(found: LeafDifference, format: str, gap: float) -> tuple[str, list[Point]]:
    """Return the outermost sequence that the difference is in, and its points there, if any."""
    at = next((n for n, segment in enumerate(found.path) if _is_numbered(segment)), None)
    if at is None:
        return "", []
    outer, key, spread = pointer_of(found.path[:at]), found.path[at].key, found.spread
    points = [Point(f"{outer}/{key}", found.leaves, gap)]
    if spread and found.leaves > 1 and at == len(found.path) - len(spread.shape):
        steps = spread.growth.items()
        points = [Point(f"{outer}/{max(start, int(key))}", *sizes) for start, sizes in steps]
    # The columns of a table are one sequence.
    return "" if spread and format in ("parquet", "arrow") else outer, points


def _is_numbered(segment: Segment) -> bool:
    if segment.is_loose or not segment.wild:
        return False
    pattern = r"\A[0-9]{1,18}\Z" if segment.wild == "*" else r"\[[0-9]{1,18}\]$"
    return bool(re.search(pattern, segment.key))


def _merged(points: list[Point]) -> list[Point]:
    alike = defaultdict(list)
    for point in points:
        alike[point.number].append(point)
    return [_sum(alike[number]) for number in sorted(alike)]


def _thinned(points: list[Point]) -> list[Point]:
    first, *rest = points
    step = max(1, -(-len(rest) // (_MOST_POINTS - 1)))
    return [first, *(_sum(rest[at : at + step]) for at in range(0, len(rest), step))]


def _sum(points: list[Point]) -> Point:
    return Point(points[0].item, sum(p.leaves for p in points), max(p.absolute for p in points))
