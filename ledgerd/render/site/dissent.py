"""How the runs that disagree with a claim differ from it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ledgerd.base.errors import Problem
from ledgerd.base.text import short
from ledgerd.explain.comparison import NOT_KEPT
from ledgerd.explain.groups import Group
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.contrast import explain
from ledgerd.queries.survey import Item
from ledgerd.records.model import Output, Run
from ledgerd.render import differences
from ledgerd.render.site import figures
from ledgerd.store.kept import Kept

_MOST_DIFFS, _WIDTH = 8, 120


def diffs(item: Item, kept: Kept | None) -> dict[str, Any]:
    """One for each outcome that differs from the first, and the number that are left out."""
    runs, status = item.dossier.runs, item.status
    is_row, against = isinstance(status, RowStatus), status.dissent if status else []
    first = next((key for key in item.runs if runs[key].outcome), None)
    distinct: dict[str | None, str] = {}
    for key in against if is_row else against + item.runs:
        distinct.setdefault(runs[key].outcome or runs[key].cause, key)
    distinct.pop(runs[first].outcome if first else None, None)
    shown = []
    for key in [*distinct.values()][:_MOST_DIFFS]:
        one: dict[str, Any] = {"id": key, "run": runs[key], "sides": None}
        if first and runs[key].outcome:
            sides = [f"run {short(k)} of {runs[k].signer}" for k in (first, key)]
            one["sides"] = [f"{'The row' if is_row else 'First'}: {sides[0]}", f"This: {sides[1]}"]
            one |= _between(item, runs[first], runs[key], kept)
        shown.append(one)
    return {"diffs": shown, "more_diffs": len(distinct) - len(shown)}


def _between(item: Item, first: Run, other: Run, kept: Kept | None) -> dict[str, Any]:
    groups = []
    if kept:
        with suppress(Problem):
            groups = explain(first, [other], item.record.mask_set, kept, item.dossier)
    groups = [group for group in groups if group.example.note != NOT_KEPT]
    lines = [*map(_line, groups[: differences.MOST_SHOWN])]
    images, more_images = figures.images(first, other, groups, kept) if kept else ([], 0)
    return {
        "lines": lines,
        "more": len(groups) - len(lines),
        "is_cut": any(line["is_cut"] for line in lines),
        "unseen": [*_unseen(first, other, {group.output for group in groups})],
        "plot": figures.plot(groups),
        "images": images,
        "more_images": more_images,
    }


def _line(group: Group) -> dict[str, Any]:
    return {
        "output": group.output,
        "path": group.path or "(all)",
        "count": group.count,
        "first": group.example.pointer if group.example.pointer != group.path else "",
        "cause": differences.cause_text(group),
        "remark": differences.remark(group),
        "sides": differences.values(group, _WIDTH),
        "is_cut": any(len(text or "") > _WIDTH for text in group.example.shown()),
    }


def _unseen(first: Run, other: Run, seen: set[str]) -> Iterator[tuple[str, list[str]]]:
    """The outputs of which the records alone must speak."""
    is_alike = first.masks == other.masks
    for name, ours in first.outputs.items():
        theirs = other.outputs.get(name, ours)
        if name not in seen and len({o.digest if is_alike else o.raw for o in (ours, theirs)}) > 1:
            yield name, [output_text(out, is_alike) for out in (ours, theirs)]


def output_text(out: Output, is_masked: bool = True) -> str:
    if out.type == "absent":
        return "absent"
    return out.value or f"#{short(out.digest if is_masked else out.raw)}"
