"""Drafted masks, as they are pasted into ledgerd.toml or onto a command line."""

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
    """Yield masks that would hide these groups: as TOML for a procedure, or as options."""
    old = procedure.judging.masks if procedure else {}
    if procedure is None or (procedure.judging.decoder_set.number > 1 and not procedure.not_kept):
        floats = (one for one in groups[MOST_SHOWN:] if one.cause is Cause.FLOAT)
        drafts = with_tolerances([*groups[:MOST_SHOWN], *floats], old, outputs)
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
    """Yield the whole table of masks, since it replaces any that the procedure has or extends."""
    import tomlkit

    masks, reasons = procedure.judging.masks, procedure.judging.reasons
    new = {found.key for found in taken}
    yield visible(f"[{tomlkit.key(['procedures', procedure.name, 'masks']).as_string()}]")
    yield from (_entry(key, mask, reasons[key]) for key, mask in masks.items() if key not in new)
    for found in taken:
        why = "; ".join(dict.fromkeys([reasons.get(found.key, found.why), found.why]))
        yield _entry(found.key, found.mask, why) + (f"  # {found.doubt}" if found.doubt else "")
    for found in commented:
        instead = ", in place of its line above" if found.key in {*new, *masks} else ""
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
    """Return the text as a TOML string: a literal one if that is asked for and needs no escape."""
    import tomlkit

    is_literal = literal and "'" not in text and visible(text) == text
    return visible(tomlkit.string(text, literal=is_literal).as_string())
