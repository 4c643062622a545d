"""Drafted masks, as they are pasted into ledgerd.toml or onto a command line."""

import json
import re
import shlex
from collections.abc import Collection, Iterator

from ledgerd.base.text import visible
from ledgerd.outputs.diagnosis.groups import Group
from ledgerd.outputs.diagnosis.suggestions import Suggestion, suggestions
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import Mask
from ledgerd.report.lines import Line, paragraph, yellow
from ledgerd.report.parts.differences import MOST_SHOWN

_ADVICE = "Mask only what is not state, such as a clock or a process ID."


def paste_lines(
    groups: list[Group], procedure: Procedure | None, outputs: Collection[str]
) -> Iterator[Line]:
    old = procedure.masks if procedure else {}
    if not (drafts := suggestions(groups[:MOST_SHOWN], old, outputs)):
        return
    widest = {found.key: found for found in drafts}
    yield ""
    if procedure is None or procedure.ad_hoc or procedure.written == "compared":
        yield from (yellow(f"{k}: {s.doubt}") for k, s in widest.items() if s.doubt)
        yield f"{_ADVICE} To do so, add:"
        yield from (f"  {shlex.join(_flag(found))}" for found in widest.values())
        return
    yield f"{_ADVICE} To do so, {'make these its masks in' if old else 'add to'} ledgerd.toml:"
    yield from paragraph(*table_lines(procedure, list(widest.values()), []))
    if procedure.export:
        yield from paragraph("With --rev, add `--config ledgerd.toml` to use your own file.")


def table_lines(
    procedure: Procedure, taken: list[Suggestion], commented: list[Suggestion]
) -> Iterator[str]:
    """The whole table, since it replaces any that the procedure has or extends."""
    name = procedure.name
    yield f"[procedures.{name if re.fullmatch('[A-Za-z0-9_-]+', name) else _string(name)}.masks]"
    new = {found.key for found in taken}
    for key, mask in procedure.masks.items():
        if key not in new:
            yield _entry(key, mask, procedure.reasons[key])
    for found in taken:
        why = "; ".join(dict.fromkeys([procedure.reasons.get(found.key, found.why), found.why]))
        yield _entry(found.key, found.mask, why) + (f"  # {found.doubt}" if found.doubt else "")
    for found in commented:
        instead = ", in place of its line above" if found.key in {*new, *procedure.masks} else ""
        yield f"# {_entry(found.key, found.mask, found.why)}  # {found.doubt}{instead}"


def _entry(key: str, mask: Mask, why: str) -> str:
    how = f"pattern = {_string(mask.pattern, literal=True)}" if mask.pattern else "unordered = true"
    value = _string(why) if mask.action == "ignore" else f"{{ {how}, why = {_string(why)} }}"
    return f"{_string(key)} = {value}"


def _flag(found: Suggestion) -> list[str]:
    if found.mask.pattern:
        return ["--mask-pattern", found.key, found.mask.pattern]
    return ["--mask" if found.mask.action == "ignore" else "--unordered", found.key]


def _string(text: str, literal: bool = False) -> str:
    """As TOML."""
    if literal and "'" not in text and visible(text) == text:
        return f"'{text}'"
    return visible(json.dumps(text, ensure_ascii=False))
