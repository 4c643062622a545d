"""Drafted masks, as they are pasted into ledgerd.toml or onto a command line."""

import shlex
from collections.abc import Collection, Iterator

from ledgerd.base.text import visible
from ledgerd.explain.causes import Cause
from ledgerd.explain.groups import Group
from ledgerd.explain.suggestions import (
    Suggestion,
    covering_tolerance,
    is_too_large,
    suggestions,
    tolerances,
)
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import Mask
from ledgerd.render.differences import MOST_SHOWN
from ledgerd.render.lines import Line, paragraph, yellow
from ledgerd.render.masks import given_bounds

_MOST_OFFERED = 10
_ADVICE = "Mask only what is not state, such as a clock or a process ID."


def paste_lines(
    groups: list[Group], procedure: Procedure | None, outputs: Collection[str]
) -> Iterator[Line]:
    """Yield masks that would hide these groups: as TOML for a procedure, or as options."""
    old = procedure.judging.masks if procedure else {}
    shown, floats = groups[:MOST_SHOWN], []
    if procedure is None or (procedure.judging.decoder_set.number > 1 and not procedure.not_kept):
        floats = [one for one in groups if one.cause is Cause.FLOAT]
        shown = [one for one in shown if not (one.cause is Cause.FLOAT or is_too_large(one))]
    near = tolerances(floats, old, outputs)
    hiding = {found.key: found for found in suggestions(shown, old, outputs)}
    widest = {found.key: found for found in near} | hiding
    advice = _ADVICE if hiding else "A tolerance allows float noise, and makes a weaker claim."
    if not widest:
        return
    yield ""
    if len(widest) > _MOST_OFFERED:
        yield f"It would take {len(widest)} masks, so cure it. --json lists them."
    elif procedure is None or procedure.origin.is_typed or procedure.compares_written:
        yield from (yellow(f"{k}: {s.doubt}") for k, s in widest.items() if s.doubt)
        yield f"{advice} To do so, add:"
        if floats:
            bounds = given_bounds(covering_tolerance(floats)).items()
            yield "  " + " ".join(f"--{name} {bound}" for name, bound in bounds)
        yield from (f"  {shlex.join(_option(key, one.mask))}" for key, one in hiding.items())
    else:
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
    how = f"{mask.action} = {_string(mask.pattern, literal=True) if mask.pattern else 'true'}"
    if mask.action == "tolerance":
        how = ", ".join(f"{name} = {bound}" for name, bound in given_bounds(mask).items())
    value = _string(why) if mask.action == "ignore" else f"{{ {how}, why = {_string(why)} }}"
    return f"{_string(key)} = {value}"


def _option(key: str, mask: Mask) -> list[str]:
    if mask.pattern:
        return ["--mask-pattern", key, mask.pattern]
    return ["--mask" if mask.action == "ignore" else "--unordered", key]


def _string(text: str, literal: bool = False) -> str:
    """Return the text as a TOML string: a literal one if that is asked for and needs no escape."""
    import tomlkit

    is_literal = literal and "'" not in text and visible(text) == text
    return visible(tomlkit.string(text, literal=is_literal).as_string())
