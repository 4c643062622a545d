"""The text, colour and size of a procedure's badge. A template draws it."""

import re
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len, chop_cells

from ledgerd.base.text import clip
from ledgerd.queries.subjects import FAILED, UNREPEATED
from ledgerd.queries.survey import Item, tally
from ledgerd.rules.standing import Standing

_COLOURS = {"green": "#1a7f37", "red": "#cf222e", "amber": "#9a6700", "grey": "#57606a"}
_DARK = "#3d444d"
_CELL, _MARGIN, _HEIGHT = 6.6, 7, 20
# As many as fit a phone without shrinking.
_MOST_CELLS = 44


def badge(procedure: str, items: Sequence[Item]) -> dict[str, Any]:
    """Green only if all that is known of the procedure is certified."""
    live = [item for item in items if item.standing != Standing.WITHDRAWN]
    counts = tally(item.standing for item in live)
    words = {Standing.RECORDED: "outcome set", UNREPEATED: "did not repeat"}
    text = ", ".join(f"{n} {words.get(name, name)}" for name, n in counts.items())
    certified = [one for one in live if one.standing == Standing.CERTIFIED]
    if inexact := sum(bool(one.record.mask_set.tolerances) for one in certified):
        some = "" if inexact == len(certified) else f"{inexact} "
        text = text.replace("certified", f"certified ({some}within tolerance)")
    if counts.keys() & {Standing.CONTESTED, UNREPEATED, FAILED}:
        colour = "red"
    else:
        colour = "grey" if not counts else "green" if [*counts] == [Standing.CERTIFIED] else "amber"
    # XML has no way to write these two.
    label, text = re.sub("[\ufffe\uffff]", "?", clip(procedure, 200)), text or "not certified"
    return {"label": label, "text": text, **_laid_out([(label, _DARK), (text, _COLOURS[colour])])}


def _laid_out(parts: list[tuple[str, str]]) -> dict[str, Any]:
    """Side by side if they fit, and else one above the other."""
    is_stacked = sum(cell_len(text) for text, _ in parts) > _MOST_CELLS
    boxes: list[dict[str, Any]] = []
    x = y = 0
    for text, fill in parts:
        for line in chop_cells(text, _MOST_CELLS):
            length = round(cell_len(line.strip()) * _CELL)
            boxes.append({"text": line.strip(), "fill": fill, "x": x, "y": y, "length": length})
            x, y = (0, y + _HEIGHT) if is_stacked else (x + length + 2 * _MARGIN, 0)
    width = x or max(box["length"] for box in boxes) + 2 * _MARGIN
    return {"boxes": boxes, "width": width, "height": y or _HEIGHT, "margin": _MARGIN}
