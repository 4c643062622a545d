"""The result of `status` and `certify` for a pipeline or a sweep."""

from collections.abc import Sequence

from ledgerd.base.errors import Reason
from ledgerd.base.text import count, listed, short
from ledgerd.queries.reliance import code_of
from ledgerd.queries.steps import Selection, StepInfo
from ledgerd.render.lines import Grid, Line, Styled, green, red, yellow
from ledgerd.render.result import Result


class StepsResult(Result, kw_only=True):
    """True if every step may be relied on."""

    certified: bool
    why_not: Sequence[Reason]
    procedures: tuple[StepInfo, ...]
    skipped: dict[str, list[str]]
    """The procedures that were left out, and their parameters that have no value."""


def steps_result(
    selection: Selection, every: list[StepInfo], before: Sequence[Line], after: Sequence[Line]
) -> StepsResult:
    """Return how the selected steps stand, with their table between these lines."""
    pairs = list(zip(selection.steps, every, strict=True))
    why_not = [reason.about(step) for step, info in pairs for reason in info.why_not]
    words = (green("certified"), red("not certified"), yellow("cannot tell"))
    table: list[list[str | Styled]] = [
        [str(step), words[code_of(info.why_not)], short(info.row or "-"), _note(info)]
        for step, info in pairs
    ]
    lines = [*before, Grid(table, ["procedure", "standing", "row", "note"])]
    for name, lacking in selection.skipped.items():
        lines.append(f"left out: {name}, which needs a value for {listed(lacking)}")
    made, good = sum(one.new_runs for one in every), sum(one.certified for one in every)
    said = f"{good} of {len(every)} certified" + (f" ({count(made, 'new run')})" if made else "")
    return StepsResult(
        code=code_of(why_not),
        lines=[*lines, red(said) if why_not else green(said), *after],
        certified=not why_not,
        why_not=why_not,
        procedures=tuple(every),
        skipped=selection.skipped,
    )


def _note(one: StepInfo) -> str:
    if one.cause:
        return one.cause
    if one.new_runs:
        changed = f"; changed: {listed(list(one.changed), 3)}" if one.changed else ""
        return count(one.new_runs, "new run") + changed
    return ""
