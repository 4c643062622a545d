"""Where two runs part, in words and in JSON."""

from collections.abc import Iterator

from ledgerd.base.text import clip, count
from ledgerd.explain.parting import Parting, Point
from ledgerd.report.reply import Json

_SHOWN = 5


class PointJson(Json):
    item: str
    leaves: int
    absolute: float


class PartingJson(Json):
    output: str
    first: str
    growth: list[PointJson]


def parting_json(found: Parting) -> PartingJson:
    return PartingJson(found.output, found.first, [*map(PointJson.of, found.points)])


def parting_lines(found: Parting | None, named: bool = False) -> Iterator[str]:
    """Nothing for one item, which the table says enough of."""
    if not found or len(points := found.points) < 2:
        return
    where = f" of {found.output}" if named and found.output != found.first else ""
    yield f"They part at {clip(found.first, 80)}{where}."
    if not found.has_numbers and len({point.leaves for point in points}) == 1:
        return
    last = len(points) - 1
    shown = [points[at] for at in sorted({round(n * last / (_SHOWN - 1)) for n in range(_SHOWN)})]

    def size(point: Point) -> str:
        return f"{point.absolute:.3g}" if found.has_numbers else count(point.leaves, "leaf")

    what = "By how much" if found.has_numbers else "In how many"
    yield f"{what}: " + ", ".join(
        f"{size(p)} at {clip(p.item.rpartition('/')[2], 40)}" for p in shown
    )
