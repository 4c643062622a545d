"""Drafted masks, as they are pasted into ledgerd.toml or onto a command line."""

import json
import re
import shlex
from collections.abc import Collection, Iterator

from ledgerd.base.text import visible
from ledgerd.explain.causes import Cause
from ledgerd.explain.groups import Group
from ledgerd.explain.suggestions import Suggestion, covering_tolerance, suggestions, with_tolerances
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import Mask
from ledgerd.render.differences import MOST_SHOWN
from ledgerd.render.lines import Line, paragraph, yellow

_MOST_OFFERED = 10
_ADVICE = "Mask only what is not state, such as a clock or a process ID."


def paste_lines(
    groups: list[Group], procedure: Procedure | None, outputs: Collection[str]
) -> Iterator[Line]:
    old = procedure.judging.masks if procedure else {}
    if procedure is None or (procedure.judging.decoder_set.number > 1 and not procedure.not_kept):
        shown = [
            one for at, one in enumerate(groups) if at < MOST_SHOWN or one.cause is Cause.FLOAT
        ]
        drafts = with_tolerances(shown, old, outputs)
    else:
        drafts = suggestions(groups[:MOST_SHOWN], old, outputs)
    if not drafts:
        return
    widest = {found.key: found for found in drafts}
    if len(widest) > _MOST_OFFERED:
        yield from ("", f"It would take {len(widest)} masks, so cure it. --json lists them.")
        return
    is_noise = all(found.mask.action == "tolerance" for found in drafts)
    advice = "A tolerance allows float noise, and makes a weaker claim." if is_noise else _ADVICE
    yield ""
    if procedure is None or procedure.origin.is_typed or procedure.compares_written:
        yield from (yellow(f"{k}: {s.doubt}") for k, s in widest.items() if s.doubt)
        yield f"{advice} To do so, add:"
        near = [one for found in drafts if found.mask.action == "tolerance" for one in found.groups]
        every = {"": Suggestion("", "", covering_tolerance(near), near)} if near else {}
        every |= {key: one for key, one in widest.items() if one.mask.action != "tolerance"}
        yield from (f"  {shlex.join(_flag(found))}" for found in every.values())
        return
    yield f"{advice} To do so, {'make these its masks in' if old else 'add to'} ledgerd.toml:"
    yield from paragraph(*table_lines(procedure, list(widest.values()), []))
    if procedure.origin.commit_folder:
        yield from paragraph("With --rev, add `--config ledgerd.toml` to use your own file.")


def table_lines(
    procedure: Procedure, taken: list[Suggestion], commented: list[Suggestion]
) -> Iterator[str]:
    """The whole table, since it replaces any that the procedure has or extends."""
    name = procedure.name
    yield f"[procedures.{name if re.fullmatch('[A-Za-z0-9_-]+', name) else _string(name)}.masks]"
    new = {found.key for found in taken}
    for key, mask in procedure.judging.masks.items():
        if key not in new:
            yield _entry(key, mask, procedure.judging.reasons[key])
    for found in taken:
        why = "; ".join(
            dict.fromkeys([procedure.judging.reasons.get(found.key, found.why), found.why])
        )
        yield _entry(found.key, found.mask, why) + (f"  # {found.doubt}" if found.doubt else "")
    for found in commented:
        instead = (
            ", in place of its line above" if found.key in {*new, *procedure.judging.masks} else ""
        )
        yield f"# {_entry(found.key, found.mask, found.why)}  # {found.doubt}{instead}"


def _entry(key: str, mask: Mask, why: str) -> str:
    how = f"pattern = {_string(mask.pattern, literal=True)}" if mask.pattern else "unordered = true"
    if mask.action == "tolerance":
        how = ", ".join(f"{name} = {bound}" for name, bound in _bounds(mask))
    value = _string(why) if mask.action == "ignore" else f"{{ {how}, why = {_string(why)} }}"
    return f"{_string(key)} = {value}"


def _flag(found: Suggestion) -> list[str]:
    if found.mask.action == "tolerance":
        return [word for name, bound in _bounds(found.mask) for word in (f"--{name}", bound)]
    if found.mask.pattern:
        return ["--mask-pattern", found.key, found.mask.pattern]
    return ["--mask" if found.mask.action == "ignore" else "--unordered", found.key]


def _bounds(mask: Mask) -> list[tuple[str, str]]:
    return [pair for pair in (("rtol", mask.rtol), ("atol", mask.atol)) if pair[1] != "0"]


def _string(text: str, literal: bool = False) -> str:
    """As TOML."""
    if literal and "'" not in text and visible(text) == text:
        return f"'{text}'"
    return visible(json.dumps(text, ensure_ascii=False))
