"""`suggest-masks`: drafts masks from every kept run of a subject, and tries them."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct, field, structs

from ledgerd.actions.rejudge import decoded_today
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import count
from ledgerd.commands import options
from ledgerd.explain.causes import Cause
from ledgerd.explain.comparison import compare
from ledgerd.explain.difference import LeafDifference
from ledgerd.explain.groups import Group, group
from ledgerd.explain.suggestions import Suggestion, is_too_large, suggestions, tolerances
from ledgerd.explain.walk import MOST
from ledgerd.formats.judge import Judge
from ledgerd.formats.parts import parts_of
from ledgerd.formats.sets import SETS
from ledgerd.project.procedure import Procedure
from ledgerd.queries.contrast import grouped
from ledgerd.records import ids
from ledgerd.records.model import MaskSet, Output, Run
from ledgerd.render import differences, paste
from ledgerd.render.lines import Line
from ledgerd.render.result import Result
from ledgerd.rules import dissent, rows
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import Kept, NotKept

_MOST_DRAFTED = 400
_MOST_PAIRED = 8


class SuggestionInfo(Struct):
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


class SuggestMasksResult(Result):
    masks: list[SuggestionInfo]
    run_count: int = field(name="runs")
    not_kept: int
    outcomes: int
    """How many the runs have under the masks that are not in doubt."""
    groups: list[differences.GroupInfo]
    warnings: list[str]
    """What the guard on hidden leaves would say of those masks."""


@options.procedure_arguments
@options.rev_option
def command(procedure: str, params: tuple[str, ...]) -> SuggestMasksResult:
    """Print, as TOML, the narrowest masks under which the kept runs agree.

    It applies nothing. A mask for what looks like real state is commented out.

    Example: ledgerd suggest-masks one-turn save=t20.sav.xz
    """
    planner = options.planner()
    ledger, declared = planner.ledger, planner.project.procedure(procedure)
    with planner.plan(declared, params) as plan:
        state = ledger.state()
    dossier, kept = state.dossier(plan.subject_id), ledger.kept
    traced = {k: run for k, run in dossier.runs.items() if run.trace and k not in dossier.aside}
    runs = [run for run in (dissent.counted_runs(dossier) | traced).values() if run.outcome]
    with ledger.progress.working(f"reading {count(len(runs), 'run')}"):
        distinct = {dissent.raw_outputs(run): run for run in runs}
        at_hand = {raw: _at_hand(run, declared, kept) for raw, run in distinct.items()}
        read = [outputs for outputs in at_hand.values() if outputs]
        usable = sum(1 for run in runs if at_hand[dissent.raw_outputs(run)])
        if usable < 2:
            more = ledger.command("run", procedure, *params, "-n", "5", rev=planner.project.rev)
            raise Problem(
                f"it takes two complete runs whose outputs are kept, and this subject has {usable} "
                f"(of {len(runs)}). Make some with `{more}`."
            )
        # New masks get the newest set, so the drafts must have its paths.
        old = structs.replace(ids.without_reference(plan.mask_set), decoders=SETS[-1].versions)
        groups, drafts = _draft(plan, old, read, kept)
        safe = {found.key: found.mask for found in drafts if not found.doubt}
        tried = _judged(structs.replace(old, masks=declared.judging.masks | safe), read, kept)
    result = SuggestMasksResult(
        masks=[_suggestion_info(one) for one in drafts],
        run_count=usable,
        not_kept=len(runs) - usable,
        outcomes=len({ids.outcome_id(outputs) for outputs in tried}),
        groups=differences.group_infos(groups),
        warnings=_too_much_hidden(tried, state.policy.max_masked_percent),
    )
    result.lines = list(_lines(result, declared, groups, drafts))
    return result


def _at_hand(run: Run, procedure: Procedure, kept: Kept) -> dict[str, Output] | None:
    """Return the run's decoded outputs, or None if their bytes are not kept here."""
    with suppress(NotKept):
        stored = [out for out in run.outputs.values() if out.has_bytes]
        members = [part.member for out in stored for part in parts_of(out, kept.fetch)]
        if procedure.not_kept or all(m.kind == "dir" or kept.has(m.sha256) for m in members):
            return decoded_today(run, procedure, kept)
    return None


def _draft(
    plan: Plan, old: MaskSet, runs: list[dict[str, Output]], kept: Kept
) -> tuple[list[Group], list[Suggestion]]:
    """Return how the runs differ under the old masks, and the masks that would hide that."""
    judge, near = Judge(old, kept.fetch), []
    found = _differences(judge, runs)
    groups = rest = grouped(found, _MOST_DRAFTED)
    if plan.procedure.not_kept:
        return groups, suggestions(groups, old.masks, plan.outputs)
    if any(one.cause is Cause.FLOAT for one in groups):
        # Any of them could be the reference, so each is held against each.
        for at in range(1, min(len(runs), _MOST_PAIRED) - 1):
            found += _differences(judge, runs[at:_MOST_PAIRED])
        near = tolerances(group(found), old.masks, plan.outputs)
        wider = structs.replace(old, masks=old.masks | {one.key: one.mask for one in near})
        rest = grouped(_differences(Judge(wider, kept.fetch), runs), _MOST_DRAFTED)
    small = [one for one in rest if not is_too_large(one)]
    return groups, near + suggestions(small, old.masks, plan.outputs)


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


def _judged(masks: MaskSet, runs: list[dict[str, Output]], kept: Kept) -> list[dict[str, Output]]:
    """Return each run's outputs under these masks. The first is any tolerance's reference."""
    judge, every = Judge(masks, kept.fetch), []
    for raw in runs:
        outputs = {name: structs.replace(out, digest=out.raw) for name, out in raw.items()}
        for name, output in raw.items():
            with suppress(NotKept):
                outputs[name] = judge.output(name, output)
        every.append(outputs)
        if judge.mask_set.lacks_reference:
            judge = Judge(structs.replace(masks, reference=ids.reference_of(outputs)), kept.fetch)
    return every


def _too_much_hidden(runs: list[dict[str, Output]], limit: int) -> list[str]:
    try:
        for outputs in reversed(runs):
            rows.check_substance(outputs, limit, "a run")
    except Refusal as refusal:
        return [refusal.message]
    return []


def _suggestion_info(one: Suggestion) -> SuggestionInfo:
    return SuggestionInfo(
        key=one.key,
        path=one.path,
        action=one.mask.action,
        pattern=one.mask.pattern or None,
        why=one.why,
        count=sum(found.count for found in one.groups),
        real_state=any(found.cause.may_be_state for found in one.groups),
        doubt=one.doubt,
        rtol=float(one.mask.rtol),
        atol=float(one.mask.atol),
    )


def _lines(
    result: SuggestMasksResult, procedure: Procedure, groups: list[Group], drafts: list[Suggestion]
) -> Iterator[Line]:
    """Yield the answer, all of which is TOML."""
    missing = f" ({result.not_kept} more are not kept here)" if result.not_kept else ""
    read = f"{count(result.run_count, 'run')} of {procedure.name}{missing}"
    if not groups:
        yield f"# {read} agree, so no mask is missing."
        return
    yield f"# Drafted from {read}. Nothing was applied."
    for found in groups[: differences.MOST_IN_A_DIFF]:
        where = f"{found.output}:{found.path or '(all)'}"
        yield f"#   {where}  {found.count}  {differences.cause_text(found)}"
        is_masked = (found.drafts or found.cause is Cause.FLOAT) and not is_too_large(found)
        yield f"#     {differences.example(found)}{'' if is_masked else '; no mask is offered'}"
    cures = differences.cure_lines(groups)
    if cures:
        yield "# A cure at the source makes a stronger row:"
        yield from (f"#   {text}" for text in cures)
    has_floats = any(found.cause is Cause.FLOAT for found in groups)
    if has_floats and not any(one.mask.action == "tolerance" for one in drafts):
        yield "# A tolerance would hide less. It needs decoder set 2, and kept bytes."
    if drafts:
        safe = [found for found in drafts if not found.doubt]
        doubted = [found for found in drafts if found.doubt]
        yield from ("", *paste.table_lines(procedure, safe, doubted))
    yield ""
    if result.outcomes > 1:
        yield f"# These runs still have {result.outcomes} outcomes. Learn why before you mask more."
    else:
        yield "# With these, the runs agree. What varies rarely may not have varied yet."
    if result.warnings:
        yield f"# A row would be refused: {result.warnings[0]}."
