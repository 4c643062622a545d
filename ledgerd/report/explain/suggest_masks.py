"""The answer of `suggest-masks`."""

from collections.abc import Iterator

from ledgerd.base.text import count
from ledgerd.explain.causes import Cause
from ledgerd.explain.suggestions import Suggestion, is_too_large
from ledgerd.report.lines import Line
from ledgerd.report.parts import differences, paste
from ledgerd.report.reply import Json, Reply
from ledgerd.workflows.inspecting.suggest_masks import Suggested


class SuggestionJson(Json):
    key: str
    path: str
    action: str
    pattern: str | None
    why: str
    count: int
    real_state: bool
    doubt: str | None
    rtol: float
    atol: float


class SuggestedJson(Json):
    masks: list[SuggestionJson]
    runs: int
    not_kept: int
    outcomes: int
    groups: list[differences.GroupJson]
    warnings: list[str]


def _suggestion_json(one: Suggestion) -> SuggestionJson:
    pattern, leaves = one.mask.pattern or None, sum(group.count for group in one.groups)
    is_real = any(group.cause.may_be_state for group in one.groups)
    return SuggestionJson.of(
        one,
        one.mask,
        pattern=pattern,
        count=leaves,
        real_state=is_real,
        rtol=float(one.mask.rtol),
        atol=float(one.mask.atol),
    )


def suggestion_reply(done: Suggested) -> Reply:
    masks = [*map(_suggestion_json, done.masks)]
    groups = differences.groups_json(done.groups)
    warnings = [done.refusal.message] if done.refusal else []
    data = SuggestedJson.of(done, masks=masks, groups=groups, warnings=warnings)
    return Reply(0, data, _suggestion_lines(done))


def _suggestion_lines(done: Suggested) -> Iterator[Line]:
    """All of it is TOML."""
    missing = f" ({done.not_kept} more are not kept here)" if done.not_kept else ""
    read = f"{count(done.runs, 'run')} of {done.procedure.name}{missing}"
    if not done.groups:
        yield f"# {read} agree, so no mask is missing."
        return
    yield f"# Drafted from {read}. Nothing was applied."
    for found in done.groups[: differences.MOST_IN_A_DIFF]:
        where = f"{found.output}:{found.path or '(all)'}"
        yield f"#   {where}  {found.count}  {differences.cause_text(found)}"
        unmasked = (
            ""
            if (found.drafts or found.cause is Cause.FLOAT) and not is_too_large(found)
            else "; no mask is offered"
        )
        yield f"#     {differences.example(found)}{unmasked}"
    if cures := differences.cure_lines(done.groups):
        yield "# A cure at the source makes a stronger row:"
        yield from (f"#   {text}" for text in cures)
    if any(found.cause is Cause.FLOAT for found in done.groups) and not any(
        one.mask.action == "tolerance" for one in done.masks
    ):
        yield "# A tolerance would hide less. It needs decoder set 2, and kept bytes."
    if done.masks:
        safe = [found for found in done.masks if not found.doubt]
        doubted = [found for found in done.masks if found.doubt]
        yield from ("", *paste.table_lines(done.procedure, safe, doubted))
    yield ""
    if done.outcomes > 1:
        yield f"# These runs still have {done.outcomes} outcomes. Learn why before you mask more."
    else:
        yield "# With these, the runs agree. What varies rarely may not have varied yet."
    if done.refusal:
        yield f"# A row would be refused: {done.refusal.message}."
