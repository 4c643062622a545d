"""Differing leaves, and the masks to paste for them."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from ledgerd.outputs.groups import Group
from ledgerd.records.model import MaskSet
from ledgerd.records.text import clip, count, visible
from ledgerd.report.lines import Grid, Line
from ledgerd.runner.plan import Plan

_MOST_GROUPS = 20
_WIDTH = 60
# True even if it is signed as it stands.
_WHY = "varies; cause not yet known"


def groups_json(groups: list[Group]) -> list[dict[str, Any]]:
    return [
        {
            "output": found.output,
            "path": found.path,
            "count": found.count,
            "example": {"path": found.example_path, "values": _excerpts(found, 300)},
            "note": found.example.note or None,
            "masks": [{"path": path, "pattern": pattern or None} for path, pattern in found.drafts],
        }
        for found in groups
    ]


def group_lines(groups: list[Group]) -> Iterator[Line]:
    if not groups:
        return
    rows = []
    for found in groups[:_MOST_GROUPS]:
        a, b = (
            "(absent)" if text is None else text or "(empty)" for text in _excerpts(found, _WIDTH)
        )
        where = found.example_path if found.example_path != found.path else ""
        example = f"{clip(where, 80)}: {a} against {b}".removeprefix(": ")
        note = f" ({found.example.note})" if found.example.note else ""
        rows.append([found.output, found.path or "(all)", str(found.count), example + note])
    yield ""
    yield Grid(rows, ["output", "path", "count", "example"], indent=2)
    if rest := groups[_MOST_GROUPS:]:
        yield f"  and {count(len(rest), 'more path')}, which --json lists"


def paste_lines(groups: list[Group], plan: Plan) -> Iterator[Line]:
    drafts = _drafts(groups[:_MOST_GROUPS], plan.mask_set, list(plan.outputs))
    if not drafts:
        return
    yield ""
    advice = "Mask only what is not state, such as a clock or a process ID."
    if plan.procedure.ad_hoc:
        yield f"{advice} To do so, add:"
        for key, pattern in drafts.items():
            words = ["--mask-pattern", key, pattern] if pattern else ["--mask", key]
            yield f"  {shlex.join(words)}"
        return
    name, old = plan.procedure.name, plan.procedure.masks
    # The whole table, since it replaces any that the procedure has or extends.
    yield f"{advice} To do so, {'make these its masks in' if old else 'add to'} ledgerd.toml:"
    yield ""
    yield f"[procedures.{name if re.fullmatch('[A-Za-z0-9_-]+', name) else _string(name)}.masks]"
    for key, pattern in ({key: mask.pattern for key, mask in old.items()} | drafts).items():
        why = _string(plan.procedure.reasons.get(key, _WHY))
        value = f"{{ pattern = {_string(pattern, literal=True)}, why = {why} }}" if pattern else why
        yield f"{_string(key)} = {value}"


def _drafts(groups: list[Group], mask_set: MaskSet, outputs: list[str]) -> dict[str, str]:
    drafts: dict[str, str] = {}
    needed_by = defaultdict(list)
    for found in groups:
        for draft in found.drafts:
            needed_by[draft].append(found.output)
    for (path, pattern), names in needed_by.items():
        for key in [path] if set(names) == set(outputs) else [f"{name}:{path}" for name in names]:
            old = drafts.get(key) or (mask_set.masks[key].pattern if key in mask_set.masks else "")
            drafts[key] = f"{old}|{pattern}" if old and pattern else pattern
    return drafts


def _string(text: str, literal: bool = False) -> str:
    """As TOML."""
    if literal and "'" not in text and visible(text) == text:
        return f"'{text}'"
    return visible(json.dumps(text, ensure_ascii=False))


def _excerpts(found: Group, width: int) -> list[str | None]:
    """Both values, from shortly before the place where they part."""
    a, b = found.example.a, found.example.b
    same = len(list(takewhile(bool, map(str.__eq__, a or "", b or ""))))
    skip = max(0, same - width // 3) if max(len(a or ""), len(b or "")) > width else 0
    lead = "..." if skip else ""
    return [None if text is None else lead + clip(text[skip:], width) for text in (a, b)]
