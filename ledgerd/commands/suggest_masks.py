"""`suggest-masks`: drafts masks from every kept run of a subject, and tries them.

MEND_ The answer of `suggest-masks`.
"""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct, structs

from ledgerd.actions.rejudge import decoded_today
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import count
from ledgerd.commands import options
from ledgerd.explain.causes import Cause
from ledgerd.explain.comparison import compare
from ledgerd.explain.difference import LeafDifference
from ledgerd.explain.groups import Group, group
from ledgerd.explain.suggestions import (
    Suggestion,
    is_too_large,
    noise_by_output,
    suggestions,
    tolerances,
)
from ledgerd.explain.walk import MOST
from ledgerd.formats.judge import Judge
from ledgerd.formats.parts import parts_of
from ledgerd.formats.sets import SETS, named_by
from ledgerd.project.procedure import Procedure
from ledgerd.queries.contrast import grouped
from ledgerd.records import ids
from ledgerd.records.model import MaskSet, Output, Run
from ledgerd.render import differences, paste
from ledgerd.render.lines import Line
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.rules import dissent, rows
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import Kept, NotKept

_MOST_DRAFTED = 400
_MOST_PAIRED = 8


class Suggested(Struct):
    procedure: Procedure
    runs: int
    not_kept: int
    groups: list[Group] = []
    masks: list[Suggestion] = []
    outcomes: int = 1
    """How many the runs have under the masks that are not in doubt."""
    refusal: Refusal | None = None
    """What the guard on hidden leaves would say of those."""


def suggest(session: Session, name: str, params: list[str]) -> Suggested:
    with session.plan(procedure := session.procedure(name), params) as plan:
        state = session.state()
    dossier, kept = state.dossier(plan.subject_id), session.kept
    runs = [run for run in dissent.counted_runs(dossier).values() if run.end == "complete"]
    with session.progress.working(f"reading {count(len(runs), 'run')}"):
        distinct = {dissent.raw_outputs(run): run for run in runs}
        at_hand = {raw: _at_hand(run, procedure, kept) for raw, run in distinct.items()}
        read = {raw: outputs for raw, outputs in at_hand.items() if outputs}
        usable = sum(dissent.raw_outputs(run) in read for run in runs)
        if usable < 2:
            more = session.command("run", name, *params, "-n", "5")
            raise Problem(
                f"it takes two complete runs whose outputs are kept, and this subject has {usable} "
                f"(of {len(runs)}). Make some with `{more}`."
            )
        done = Suggested(procedure, usable, len(runs) - usable)
        every = list(read.values())
        # New masks get the newest set, so the drafts must have its paths.
        declared = structs.replace(ids.without_reference(plan.mask_set), decoders=SETS[-1].versions)
        _draft(done, plan, declared, every, kept)
        safe = {found.key: found.mask for found in done.masks if not found.doubt}
        tried = structs.replace(declared, masks=procedure.judging.masks | safe)
        _try(done, tried, every, kept, state.policy.max_masked_percent)
    return done


def _draft(
    done: Suggested, plan: Plan, declared: MaskSet, runs: list[dict[str, Output]], kept: Kept
) -> None:
    old, judge = declared.masks, Judge(declared, kept.fetch)
    found = _differences(judge, runs)
    done.groups = rest = grouped(found, _MOST_DRAFTED)
    if named_by(declared.decoders).number < 2 or done.procedure.not_kept:
        done.masks = suggestions(rest, old, plan.outputs)
        return
    if noise_by_output(done.groups):
        # Any of them could be the reference, so each is held against each.
        for at in range(1, min(len(runs), _MOST_PAIRED) - 1):
            found += _differences(judge, runs[at:_MOST_PAIRED])
        done.masks = tolerances(group(found), old, plan.outputs)
        near = structs.replace(declared, masks=old | {one.key: one.mask for one in done.masks})
        rest = grouped(_differences(Judge(near, kept.fetch), runs), _MOST_DRAFTED)
    done.masks += suggestions([one for one in rest if not is_too_large(one)], old, plan.outputs)


def _at_hand(run: Run, procedure: Procedure, kept: Kept) -> dict[str, Output] | None:
    with suppress(NotKept):
        stored = [out for out in run.outputs.values() if out.has_bytes]
        members = [part.member for out in stored for part in parts_of(out, kept.fetch)]
        if procedure.not_kept or all(m.kind == "dir" or kept.has(m.sha256) for m in members):
            return decoded_today(run, procedure, kept)
    return None


def _differences(judge: Judge, runs: list[dict[str, Output]]) -> list[LeafDifference]:
    found: list[LeafDifference] = []
    seen = set()
    for other in runs[1:]:
        for difference in compare(judge, runs[0], other).found:
            place = difference.output, difference.path
            if len(found) < MOST or (place not in seen and len(found) < 2 * MOST):
                found.append(difference)
                seen.add(place)
    return found


def _try(
    done: Suggested, tried: MaskSet, runs: list[dict[str, Output]], kept: Kept, limit: int
) -> None:
    outcomes, judge = set(), Judge(tried, kept.fetch)

    def judged(name: str, output: Output) -> Output:
        try:
            return judge.output(name, output)
        except NotKept:
            return structs.replace(output, digest=output.raw)

    for raw in runs:
        outputs = {name: judged(name, output) for name, output in raw.items()}
        outcomes.add(ids.outcome_id(outputs))
        if judge.mask_set.lacks_reference:
            judge = Judge(structs.replace(tried, reference=ids.reference_of(outputs)), kept.fetch)
        try:
            rows.check_substance(outputs, limit, "a run")
        except Refusal as refusal:
            done.refusal = refusal
    done.outcomes = len(outcomes)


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
    groups: list[differences.GroupInfo]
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
    groups = differences.group_infos(done.groups)
    warnings = [done.refusal.message] if done.refusal else []
    data = SuggestedJson.of(done, masks=masks, groups=groups, warnings=warnings)
    return reply_of(0, data, _suggestion_lines(done))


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


@options.procedure_arguments
@options.rev_option
def command(procedure: str, params: tuple[str, ...]) -> Reply:
    """Print, as TOML, the narrowest masks under which the kept runs agree.

    It applies nothing. A mask for what looks like real state is commented out.

    Example: ledgerd suggest-masks one-turn save=t20.sav.xz
    """
    return suggestion_reply(suggest(options.session(), procedure, list(params)))
