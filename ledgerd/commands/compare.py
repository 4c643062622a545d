"""`compare`: control first, then the effect. No finding is made unless both sides repeat."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import click
from msgspec import Struct, structs

from ledgerd.actions.attempt import Attempted, Certified, Refused
from ledgerd.actions.certify import certify_plan
from ledgerd.actions.finding import Concluded, conclude
from ledgerd.actions.runs import Request
from ledgerd.actions.sweep import across_commits
from ledgerd.actions.typed import MaskOptions
from ledgerd.base.errors import Problem, Refusal, Rule, did_you_mean
from ledgerd.base.text import clip, listed, short
from ledgerd.commands import options
from ledgerd.commands.certify import warnings_of
from ledgerd.explain.groups import Group
from ledgerd.formats.sets import SETS
from ledgerd.project import params
from ledgerd.project.procedure import Procedure
from ledgerd.queries import changes
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.planner import Planner
from ledgerd.queries.view import delivery
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import EXIT_OUTPUT
from ledgerd.render import rows, toolchain
from ledgerd.render.claim_tables import finding_info, first_to_part
from ledgerd.render.differences import GroupInfo, brief, group_infos, group_lines
from ledgerd.render.hub import sync_next
from ledgerd.render.lines import Line, Styled, green, indented, red, warning_lines
from ledgerd.render.paste import paste_lines
from ledgerd.render.result import RefusalInfo, Result, refusal_info, with_summary
from ledgerd.render.runs import RunInfo, claim_of, run_infos, trouble_lines
from ledgerd.rules import findings
from ledgerd.rules.rows import EmptyOutputs
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.runner.facts import gather_facts
from ledgerd.runner.plan import Plan

_Side = tuple[Planner, Procedure, list[str]]

_FROM_BASE = "@base:"
_NOISE = {
    "baseline": "every comparison against this baseline measures that noise "
    "as well as its own change",
    "changed side": "a difference from the baseline may be that noise, and not the change",
}


class Experiment(Struct, frozen=True, kw_only=True):
    base: str
    other: str | None = None
    words: Sequence[str] = ()
    changes: Sequence[str] = ()
    """K=V words for the changed side alone."""
    base_rev: str | None = None
    expect: str | None = None
    number: int | None = None
    gap: float = DEFAULT_GAP
    reuse: bool = False
    facts: Sequence[str] = ()
    masks: MaskOptions = MaskOptions()

    def request(self, plan: Plan, words: Sequence[str]) -> Request:
        # Fresh runs by default: what a procedure does not declare may have changed since its row.
        line = [plan.procedure.name, *words]
        facts = [fact for fact in self.facts if fact.partition("=")[0] not in plan.procedure.facts]
        return Request(line, self.number, again=not self.reuse, gap=self.gap, facts=facts)


class SideInfo(Struct):
    procedure: str
    route: str
    subject: str
    row: str | None
    processes: int
    runs: list[RunInfo]


class Comparison(Result, kw_only=True):
    """The result of `compare`. It has the ID of a finding, if one is recorded."""

    verdict: Literal["effect", "no-effect", "unreadable"]
    exact: bool
    finding: str | None
    message: str = ""
    expected: str | None
    base: SideInfo
    other: SideInfo | None
    changed: list[str]
    compared: list[str]
    only_base: list[str]
    only_other: list[str]
    first: str | None
    groups: list[GroupInfo]
    refusal: RefusalInfo | None
    warnings: list[str]

    @property
    def runs(self) -> tuple[RunInfo, ...]:
        return (*self.base.runs, *(self.other.runs if self.other else ()))


@click.argument("base", shell_complete=options.procedures)
@options.words("rest", "[OTHER] [NAME=VALUE]...", options.procedures)
@options.repeated("--set NAME=VALUE", "A parameter for the changed side alone.", to="changes")
@options.value(
    "--expect", "Exit 1 if the verdict is the other one.", click.Choice(["effect", "no-effect"])
)
@options.number(2, "Runs of each side. Default: 2.")
@options.flag("--reuse", "Count recorded runs, and make only those missing.")
@options.mask_options
@options.gap_option(DEFAULT_GAP)
@options.fact_option
@options.value("--base-rev REV", "Take the baseline from this commit.")
@options.rev_option
@options.summary_option
def command(base: str, rest: tuple[str, ...], summary: Path | None, **given: Any) -> Result:
    """Run the baseline twice, then the changed side, and record whether they differ.

    Exits 2, and records no finding, if either side does not repeat. For the changed side,
    NAME=@base:OUTPUT is an output of the baseline. With --base-rev, the changed side is the
    checkout, or --rev.

    Example: ledgerd compare boot --set memcpy=zero --expect effect
    """
    other = rest[0] if rest and "=" not in rest[0] else None
    if not (other or given["changes"] or given["base_rev"]):
        how = "name a second procedure, or change a parameter with --set"
        raise click.UsageError(f"{how}, or name an earlier commit with --base-rev.")
    masks = MaskOptions(**{name: given.pop(name) for name in MaskOptions.__struct_fields__})
    words = rest[1:] if other else rest
    asked = Experiment(base=base, other=other, words=words, masks=masks, **given)
    # The verdict is the first line, so the runs are listed apart.
    result = compare(options.planner(runs_to_stderr=True), asked)
    return with_summary(result, summary, f"ledgerd compare {base}")


def compare(planner: Planner, asked: Experiment) -> Comparison:
    """Certify both sides, and record whether they differ.

    `planner` has the changed side, and the baseline too unless that is of another commit. Raise
    Problem if the sides are the same, or share no output.
    """
    with planner.at(asked.base_rev) as earlier:
        first, second = _under_the_same_masks(earlier, planner, asked)
        _require_comparable(first, second)
        base, other = _certify_both(earlier, planner, asked, first, second)
    last, good = other or base, [side for side in (base, other) if isinstance(side, Certified)]
    refusal, groups = (last.refusal, last.groups) if isinstance(last, Refused) else (None, [])
    verdict: Literal["effect", "no-effect", "unreadable"] = "unreadable"
    found = None
    if other is base:
        verdict = "no-effect"
    elif len(good) == 2:
        try:
            found = conclude(planner.ledger, *good)
            verdict, groups = found.finding.record.verdict, found.groups
        except Refusal as error:
            refusal = error
    ours, theirs = _outputs(first), _outputs(second)
    result = Comparison(
        verdict=verdict,
        exact=all(rows.is_exact(side.row) for side in good)
        and not base.made.plan.mask_set.tolerances,
        finding=found.finding.id if found else None,
        expected=asked.expect,
        base=_side_info(base),
        other=_side_info(other) if other else None,
        changed=finding_info(found.finding).changed if found else [],
        compared=[name for name in ours if name in theirs],
        only_base=[name for name in ours if name not in theirs],
        only_other=[name for name in theirs if name not in ours],
        first=first_to_part(found.finding) if found else None,
        groups=group_infos(groups),
        refusal=refusal_info(refusal),
        warnings=list(dict.fromkeys(_warnings(good, found))),
    )
    if verdict == "unreadable":
        code, told = 2, _unreadable_lines(result, last, groups)
    else:
        code = 0 if asked.expect in (None, verdict) else 1
        told = _finding_lines(result, good, found) if found else _unchanged_lines(good[0].row)
    lines = [*told, *warning_lines(result.warnings)]
    if code == 1:
        lines.append(red(f"expected {asked.expect}, and the verdict is {verdict}"))
    if found and found.is_new:
        lines += sync_next(delivery(planner.ledger), "runs of other hosts may still refuse it")
    message = lines[0].text if isinstance(lines[0], Styled) else ""
    return structs.replace(result, code=code, lines=lines, message=message)


def _certify_both(
    earlier: Planner, planner: Planner, asked: Experiment, first: Procedure, second: Procedure
) -> tuple[Attempted, Attempted | None]:
    """Return the baseline and, if that has a row, the other side: itself, if they are one."""
    given, ledger = params.parse(asked.words), planner.ledger
    ours, theirs = earlier.pipeline.takes(first, given), planner.pipeline.takes(second, given)
    unknown = given.keys() - ours - theirs
    if unknown:
        hint = did_you_mean(min(unknown), ours | theirs, "parameters")
        raise Problem(f"neither side has a parameter {min(unknown)!r}; {hint}")
    # Each side takes the parameters that it has.
    old, new = ({k: v for k, v in given.items() if k in own} for own in (ours, theirs))
    before, after = params.as_words(old), params.as_words(new | params.parse(asked.changes))
    ledger.writer.require_role("certify")
    if asked.base_rev:
        return _across_commits((earlier, first, before), (planner, second, after), asked)
    with ExitStack() as stack:
        plan, changed = stack.enter_context(earlier.plan(first, before)), None
        if not any(word.partition("=")[2].startswith(_FROM_BASE) for word in after):
            # Before anything runs, so that a slip costs no baseline.
            changed = stack.enter_context(planner.plan(second, after))
            _require_a_change(plan, changed)
            gather_facts(changed, list(asked.request(changed, after).facts))
        base = certify_plan(ledger, plan, asked.request(plan, before))
        if not isinstance(base, Certified):
            return base, None
        if changed is None:
            after = _with_outputs_of(base, after)
            changed = stack.enter_context(planner.plan(second, after))
            _require_a_change(plan, changed)
        return base, certify_plan(ledger, changed, asked.request(changed, after))


def _with_outputs_of(base: Certified, words: list[str]) -> list[str]:
    return [word.replace(f"={_FROM_BASE}", f"=@{base.row.id}:", 1) for word in words]


def _across_commits(
    old: _Side, new: _Side, asked: Experiment
) -> tuple[Attempted, Attempted | None]:
    def certified(side: _Side, base: Certified | None) -> Attempted:
        planner, procedure, words = side
        words = _with_outputs_of(base, words) if base else words

        def work(plan: Plan) -> Attempted:
            request = asked.request(plan, words)
            # The same subject needs no new runs, but for a trace that fits this side's files.
            if base and plan.subject_id == base.row.record.subject:
                request = structs.replace(request, again=False)
            return certify_plan(planner.ledger, plan, request)

        plain = Request((), asked.number, gap=asked.gap)
        return across_commits(planner, procedure, words, plain, work)

    base = certified(old, None)
    if not isinstance(base, Certified):
        return base, None
    other = certified(new, base)
    return base, base if isinstance(other, Certified) and other.row.id == base.row.id else other


def _under_the_same_masks(earlier: Planner, planner: Planner, asked: Experiment) -> list[Procedure]:
    """Return both procedures under one set of masks, so that their digests can be compared."""
    sides = [
        earlier.project.procedure(asked.base).read_with(SETS[-1]),
        planner.project.procedure(asked.other or asked.base).read_with(SETS[-1]),
    ]
    a, b = (side.judging for side in sides)
    if not findings.judges_alike(a.mask_set, b.mask_set):
        first, second = (side.name for side in sides)
        whose = "both commits" if first == second else f"{first} and of {second}"
        planner.ledger.progress.note(f"both sides are judged under the masks of {whose}")
        masks = _merged(a.masks, b.masks, "mask")
        merged = {"masks": masks, "decode": _merged(a.decode, b.decode, "output")}
        merged["commands"] = _merged(a.commands, b.commands, "output")
        reasons = {key: (b.reasons | a.reasons)[key] for key in masks}
        sides = [one.with_judging(**merged, reasons=reasons | one.judging.reasons) for one in sides]
    return [asked.masks.added_to(side) for side in sides]


def _merged(a: Mapping[str, object], b: Mapping[str, object], noun: str) -> dict[str, Any]:
    for key in sorted(a.keys() & b.keys()):
        if a[key] != b[key]:
            raise Problem(f"the two procedures treat {noun} {key!r} differently. Make them agree.")
    return {**a, **b}


def _outputs(procedure: Procedure) -> list[str]:
    return [*procedure.outputs, EXIT_OUTPUT] if procedure.exit == "any" else [*procedure.outputs]


def _require_comparable(first: Procedure, second: Procedure) -> None:
    ours, theirs = _outputs(first), _outputs(second)
    if set(ours).isdisjoint(theirs):
        raise Problem(
            f"{first.name} has the outputs {listed(ours)}, and {second.name} has {listed(theirs)}. "
            "Only outputs with the same name are compared."
        )
    for name in first.outputs.keys() & second.outputs.keys():
        if bool(first.outputs[name].pattern) != bool(second.outputs[name].pattern):
            raise Problem(f"output {name!r} is a signal on one side only. Give one another name.")


def _require_a_change(plan: Plan, changed: Plan) -> None:
    if plan.subject_id == changed.subject_id:
        raise Problem(
            "both sides have the same command, parameters and inputs, so there is nothing to "
            "compare. Name another procedure, or change a parameter with --set NAME=VALUE."
        )


def _warnings(sides: list[Certified], found: Concluded | None) -> Iterator[str]:
    for side in sides:
        yield from warnings_of(side)
    for name in found.finding.record.compared if found else ():
        if all(side.row.evidence[0].outputs[name].type == "absent" for side in sides):
            yield f"{name} is absent on both sides, so it measured nothing: is its pattern right?"


def _side_info(side: Attempted) -> SideInfo:
    plan, row = side.made.plan, side.row.id if isinstance(side, Certified) else None
    name, route, made = plan.procedure.name, plan.procedure.route, run_infos(side.made.runs)
    return SideInfo(name, route, plan.subject_id, row, side.processes, made)


def _finding_lines(result: Comparison, sides: list[Certified], found: Concluded) -> Iterator[Line]:
    def with_value(name: str) -> str:
        out = sides[0].row.evidence[0].outputs[name]
        value = "absent" if out.type == "absent" else clip(out.value, 40)
        return f"{name} ({value})" if value else name

    (base, other), first = found.finding.rows, result.first
    if not first:
        how = " within tolerance" if base.mask_set.tolerances else ""
        same = listed([*map(with_value, result.compared)])
        yield green(f"no-effect: both sides repeat, and agree{how} in {same}")
    elif base.route != other.route:
        parting = f"{base.route} and {other.route} first part at {first}"
        yield green(f"effect: {parting}; each repeats, and both rows stand")
    else:
        yield green(f"effect: {brief(found.groups, base.definition.outputs) or first}")
    for word, side in zip(("baseline", "changed "), sides, strict=True):
        folder = side.made.plan.procedure.origin.commit_folder
        yield f"  {word}  {_row_text(side.row)}" + (f"  at {folder.commit}" if folder else "")
        yield from indented(rows.remarks(side.row, warn=False), "    ")
    yield from indented(changes.described(base.definition, other.definition)[:8])
    for which, names in (("baseline", result.only_base), ("changed side", result.only_other)):
        if names:
            yield f"  not compared, since only the {which} has it: {listed(names)}"
    weakest = min((side.row for side in sides), key=lambda row: row.agreeing_processes)
    yield f"  on each side, {rows.strength_of(weakest)}"
    how_old = "" if found.is_new else ", which was already recorded"
    yield f"  finding {short(found.finding.id)}{how_old}"
    yield from group_lines(found.groups, is_noise=False)


def _row_text(row: RowStatus) -> str:
    return f"row {short(row.id)}  {claim_of(row.record)}  {rows.processes_of(row)} processes"


def _unchanged_lines(row: RowStatus) -> Iterator[Line]:
    unchanged = "nothing that it declares or was seen to read has changed"
    yield green(f"no-effect: it repeats, and {unchanged}")
    yield f"  {_row_text(row)}"
    yield "  Both sides are one subject, so there is no finding to record."


def _unreadable_lines(result: Comparison, side: Attempted, groups: list[Group]) -> Iterator[Line]:
    """Yield why there is no finding. `side` is the last that was run."""
    which = "changed side" if result.other else "baseline"
    plan, made, refusal = side.made.plan, side.made.controls, result.refusal
    said = refusal.message if refusal else f"a run of the {which} is void"
    if not (refusal or side.made.void):
        said = side.why_not[0].message
    if isinstance(side, Refused):
        said = f"the {which} has no row: {said}"
        if side.refusal.rule is Rule.DISSENT and groups:
            values = brief(groups, plan.outputs, in_order=True)
            said = f"runs of the {which} disagree ({values}), so {_NOISE[which]}"
    if isinstance(side, Refused) and side.contrast:
        yield from toolchain.contrast_lines(*side.contrast)
    yield red(f"unreadable: {said}")
    yield "No finding is recorded." + ("" if result.other else " The changed side was not run.")
    yield from trouble_lines(plan, made)
    yield from group_lines(groups)
    if isinstance(side, Refused) and not side.is_pin_unproven:
        # A mask on what is being measured would only turn the noise into a false "no-effect".
        noise = [group for group in groups if not group.cause.may_be_state]
        yield from paste_lines(noise, plan.procedure, plan.outputs)
    if groups and not any(group.output in result.compared for group in groups):
        yield "That output is not compared, but a row covers them all: mask it, or leave it out."
    why = why_ended(made[-1].run) if made else None
    is_empty = isinstance(side, Refused) and isinstance(side.refusal, EmptyOutputs)
    if why in (Why.EXIT, Why.KILLED) or is_empty:
        yield 'If how it ends is the measurement, give both sides exit = "any".'
    elif why is Why.OUTPUT:
        yield "If its absence is the measurement, give that output optional = true."
    if refusal:
        yield f"next: {refusal.advice}"
    elif not side.made.void:
        yield f"next: {side.why_not[0].next}"
