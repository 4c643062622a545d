"""Pictures of how two runs differ: a plot of where they part, and their images side by side."""

import base64
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ledgerd.base.text import by_number, clip
from ledgerd.explain.groups import Group
from ledgerd.explain.parting import parting
from ledgerd.formats.parts import parts_of
from ledgerd.records.model import Run
from ledgerd.render.differences import parting_lines
from ledgerd.store.kept import Kept, NotKept

_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 590, 12, 150
_MOST_IMAGES, _LARGEST_IMAGE = 3, 1 << 20


def plot(groups: list[Group]) -> dict[str, Any] | None:
    """The scale is logarithmic, since noise grows by factors."""
    if not (found := parting(groups)):
        return None
    sized = [(p, p.absolute if found.has_numbers else p.leaves) for p in found.points]
    if len(sized := [(point, size) for point, size in sized if size]) < 2:
        return None
    low, high = min(size for _, size in sized), max(size for _, size in sized)
    first, last, span = sized[0][0], sized[-1][0], math.log(high) - math.log(low)

    def place(number: int, size: float) -> tuple[float, float]:
        across = (number - first.number) / (last.number - first.number)
        up = (math.log(size) - math.log(low)) / span if span else 1
        return round(_LEFT + across * (_RIGHT - _LEFT), 1), round(
            _BOTTOM - up * (_BOTTOM - _TOP), 1
        )

    return {
        "points": [place(point.number, size) for point, size in sized],
        "items": [clip(first.item, 30), clip(last.item, 30)],
        "sizes": [_label(low) if span else "", _label(high)],
        "caption": " ".join(parting_lines(found, named=True)),
    }


def _label(size: float) -> str:
    return f"{size:,.0f}" if 100 <= size < 1e6 else f"{size:.2g}"


def images(
    first: Run, other: Run, groups: list[Group], kept: Kept
) -> tuple[list[dict[str, Any]], int]:
    """The first few PNG files whose pixels differ, and how many more there are."""
    found = (one for one in groups if one.example.origin and one.example.origin.format == "png")
    files = {
        "/".join(filter(None, [m.output, *(s.key for s in m.path[: m.origin.depth])]))
        for one in found
        for m in one.members
        if m.origin and m.spread
    }
    shown = []
    with suppress(NotKept):
        sides = [dict(_files(run, kept)) for run in (first, other)] if files else []
        for name in sorted(files.intersection(*sides), key=by_number)[:_MOST_IMAGES]:
            blobs = [kept.fetch(side[name]) for side in sides]
            if all(blob.size <= _LARGEST_IMAGE and blob.read(1, 3) == b"PNG" for blob in blobs):
                data = [base64.b64encode(blob.read()).decode() for blob in blobs]
                shown.append({"name": name, "data": data})
    return shown, len(files) - len(shown)


def _files(run: Run, kept: Kept) -> Iterator[tuple[str, str]]:
    for name, output in run.outputs.items():
        for part in parts_of(output, kept.fetch) if output.has_bytes else ():
            path = part.member.path
            yield (
                path if output.type == "files" else f"{name}/{path}".rstrip("/"),
                part.member.sha256,
            )
