"""The answer of `compare`."""

from collections.abc import Iterator

from ledgerd.base.errors import Rule
from ledgerd.base.text import clip, listed, short
from ledgerd.queries.claims import FindingStatus
from ledgerd.records.messages import Why, why_ended
from ledgerd.report.lines import Line, Styled, green, red, warning_lines
from ledgerd.report.parts import claims, differences, hub, instruments, paste, rows, runs
from ledgerd.report.parts.names import claim_of
from ledgerd.report.parts.runs import RunJson
from ledgerd.report.refusals import RefusalJson
from ledgerd.report.reply import Json, Reply
from ledgerd.report.start.certify import certification_warnings
from ledgerd.rules.rows import EmptyOutputs
from ledgerd.workflows.running.certify import Certification
from ledgerd.workflows.running.compare import Comparison

_NOISE = {
    "baseline": "every comparison against this baseline measures that noise "
    "as well as its own change",
    "changed side": "a difference from the baseline may be that noise, and not the change",
}


class SideJson(Json):
    procedure: str
    route: str
    subject: str
    row: str | None
    processes: int
    runs: list[RunJson]


class CompareJson(Json):
    verdict: str
    exact: bool
    finding: str | None
    message: str
    expected: str | None
    base: SideJson
    other: SideJson | None
    changed: list[str]
    compared: list[str]
    only_base: list[str]
    only_other: list[str]
    first: str | None
    groups: list[differences.GroupJson]
    refusal: RefusalJson | None
    warnings: list[str]


def comparison_reply(done: Comparison, expect: str | None) -> Reply:
    last, finding = done.other or done.base, done.finding
    sides = [side for side in (done.base, done.other) if side]
    warnings = list(dict.fromkeys(w for s in sides if s.row for w in certification_warnings(s)))
    warnings += _unseen(done)
    is_read = done.verdict != "unreadable"
    otherwise = _unchanged_lines if done.is_unchanged else _unreadable_lines
    lines = list(_finding_lines(done, finding) if finding else otherwise(done))
    data = CompareJson.of(
        done,
        finding=finding and finding.id,
        message=lines[0].text if isinstance(lines[0], Styled) else "",
        expected=expect,
        exact=not done.base.plan.mask_set.tolerances,
        base=_side_json(done.base),
        other=done.other and _side_json(done.other),
        changed=claims.finding_json(finding).changed if finding else [],
        only_base=done.only[0],
        only_other=done.only[1],
        first=finding and claims.first_to_part(finding),
        groups=differences.groups_json(done.groups if finding else last.groups),
        refusal=done.refusal or last.refusal,
        warnings=warnings,
    )
    lines += warning_lines(warnings)
    is_unexpected = bool(is_read and expect and expect != done.verdict)
    if is_unexpected:
        lines.append(red(f"expected {expect}, and the verdict is {done.verdict}"))
    lines += hub.sync_next(done.delivery, "runs of other hosts may still refuse it")
    return Reply(int(is_unexpected) if is_read else 2, data, lines)


def _side_json(side: Certification) -> SideJson:
    procedure, subject = side.plan.procedure, side.plan.subject_id
    row, made = side.row.id if side.row else None, runs.runs_json(side.new_runs)
    return SideJson(procedure.name, procedure.route, subject, row, side.processes, made)


def _with_value(done: Comparison, name: str) -> str:
    assert done.base.row
    out = done.base.row.evidence[0].outputs[name]
    value = "absent" if out.type == "absent" else clip(out.value, 40)
    return f"{name} ({value})" if value else name


def _unseen(done: Comparison) -> Iterator[str]:
    sides = [side.row.evidence[0].outputs for side in (done.base, done.other) if side and side.row]
    for name in done.compared if done.finding else ():
        if all(outputs[name].type == "absent" for outputs in sides):
            yield f"{name} is absent on both sides, so it measured nothing: is its pattern right?"


def _finding_lines(done: Comparison, finding: FindingStatus) -> Iterator[Line]:
    (base, other), first = finding.rows, claims.first_to_part(finding)
    if not first:
        same = listed([_with_value(done, name) for name in done.compared])
        how = " within tolerance" * bool(base.mask_set.tolerances)
        yield green(f"no-effect: both sides repeat, and agree{how} in {same}")
    elif base.route != other.route:
        parting = f"{base.route} and {other.route} first part at {first}"
        yield green(f"effect: {parting}; each repeats, and both rows stand")
    else:
        yield green(f"effect: {differences.brief(done.groups, base.definition.outputs) or first}")
    sides = (done.base, done.other)
    statuses = [side.row for side in sides if side and side.row]
    for word, side, status in zip(("baseline", "changed "), sides, statuses, strict=True):
        counted = f"{rows.processes_of(status)} processes"
        at = (
            f"  at {export.commit}"
            if side and (export := side.plan.procedure.origin.commit_folder)
            else ""
        )
        yield f"  {word}  row {short(status.id)}  {claim_of(status.record)}  {counted}{at}"
        yield from (f"    {remark}" for remark in rows.remarks(status, warn=False))
    yield from (f"  {text}" for text in claims.changes(base.definition, other.definition)[:8])
    for which, names in zip(("baseline", "changed side"), done.only, strict=True):
        if names:
            yield f"  not compared, since only the {which} has it: {listed(names)}"
    weakest = min(statuses, key=lambda status: status.agreeing_processes)
    yield f"  on each side, {instruments.strength_of(weakest)}"
    yield f"  finding {short(finding.id)}" + ("" if done.is_new else ", which was already recorded")
    yield from differences.group_lines(done.groups, is_noise=False)


def _unchanged_lines(done: Comparison) -> Iterator[Line]:
    row = done.base.row
    assert row
    yield green(
        "no-effect: it repeats, and nothing that it declares or was seen to read has changed"
    )
    yield f"  row {short(row.id)}  {claim_of(row.record)}  {rows.processes_of(row)} processes"
    yield "  Both sides are one subject, so there is no finding to record."


def _unreadable_lines(done: Comparison) -> Iterator[Line]:
    side, which = (done.other, "changed side") if done.other else (done.base, "baseline")
    refusal = done.refusal or side.refusal
    if refusal and refusal.rule is Rule.DISSENT and side.groups:
        values = differences.brief(side.groups, side.plan.outputs, in_order=True)
        said = f"runs of the {which} disagree ({values}), so {_NOISE[which]}"
    elif refusal:
        said = refusal.message if done.refusal else f"the {which} has no row: {refusal.message}"
    else:
        said = f"a run of the {which} is void"
    yield red(f"unreadable: {said}")
    yield "No finding is recorded." + ("" if done.other else " The changed side was not run.")
    yield from runs.trouble_lines(side.plan, side.new_runs)
    yield from differences.group_lines(side.groups)
    # A mask on what is being measured would only turn the noise into a false "no-effect".
    if not side.is_pin_unproven:
        noise = [group for group in side.groups if not group.cause.may_be_state]
        yield from paste.paste_lines(noise, side.plan.procedure, side.plan.outputs)
    if side.groups and all(group.output in done.only[bool(done.other)] for group in side.groups):
        yield "That output is not compared, but a row covers them all: mask it, or leave it out."
    yield from _hints(side)
    if refusal:
        yield f"next: {refusal.advice}"


def _hints(side: Certification) -> Iterator[Line]:
    why = why_ended(side.new_runs[-1].run) if side.new_runs else None
    if why in (Why.EXIT, Why.KILLED) or isinstance(side.refusal, EmptyOutputs):
        yield 'If how it ends is the measurement, give both sides exit = "any".'
    elif why is Why.OUTPUT:
        yield "If its absence is the measurement, give that output optional = true."
