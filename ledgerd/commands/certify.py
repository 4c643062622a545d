"""The answer of `certify`."""

import re
from collections.abc import Iterator
from typing import Any

import click

from ledgerd.actions.certify import Certification, certify
from ledgerd.base.text import clip, count, listed, short
from ledgerd.commands import options, run_options
from ledgerd.queries import changes, instruments, steps
from ledgerd.render import differences, hub, masks, paste, rows, runs
from ledgerd.render.differences import SplitJson
from ledgerd.render.lines import Line, green, indented, red, warning_lines, yellow
from ledgerd.render.result import Json, RefusalJson, Reply, refusal_lines, reply_of
from ledgerd.render.runs import RunInfo, TraceInfo, claim_of
from ledgerd.runner.execute import DEFAULT_GAP

_MOST_MASKS = 5


def certification_warnings(done: Certification) -> list[str]:
    row = done.row
    judged = row.evidence if row else [result.run for result in done.new_runs]
    warnings = list(masks.warnings(judged, done.hints))
    warnings += masks.unchecked(row.record) if row else []
    warnings += rows.provenance_warnings(row) if row else []
    warnings += rows.kin_warnings(done.unrepeated_kin)
    warnings += [f"since it ran: {changes.stale_text(done.stale)}"] if row and done.stale else []
    warnings += [f"{path} is parked, and may be a run that dissents" for path in done.parked]
    if row and row.seconds_spanned < DEFAULT_GAP:
        warnings.append(
            f"these runs fell within {DEFAULT_GAP:g} s, so a clock in the outputs could have "
            "agreed by luck; --again adds later ones"
        )
    return warnings


class DiffersJson(Json):
    row: str
    outputs: list[str]


class CertifyJson(Json):
    row: str | None
    processes: int
    later_processes: int
    refusal: RefusalJson | None
    splits: list[SplitJson]
    on_hub: bool | None
    strength: rows.StrengthInfo | None
    new_row: bool
    runs: list[RunInfo]
    rejudged: list[str]
    subject: str
    outcome: str | None
    groups: list[differences.GroupInfo]
    warnings: list[str]
    trace: TraceInfo | None
    stale: list[rows.StaleJson]
    differs_from: DiffersJson | None
    exact: bool
    tolerance: masks.ToleranceInfo | None


def certification_reply(done: Certification) -> Reply:
    row = done.row
    last = next((runs.trace_info(one.id, one.run) for one in reversed(done.traces)), None)
    data = CertifyJson.of(
        done,
        trace=rows.row_trace_info(row) if row else last,
        stale=[*map(rows.StaleJson.of, done.stale)],
        row=row and row.id,
        differs_from=(last_row := done.differs_from) and DiffersJson.of(last_row),
        later_processes=row.later_processes if row else 0,
        splits=[*map(SplitJson.of, done.splits)],
        strength=row and rows.strength_info(row.agreeing_processes),
        exact=not done.plan.mask_set.tolerances,
        tolerance=row and masks.tolerance_info(row),
        new_row=done.is_new,
        runs=runs.run_infos(done.new_runs),
        rejudged=list(done.rejudged.made),
        subject=done.plan.subject_id,
        outcome=row and row.record.outcome,
        groups=differences.group_infos(done.groups),
        warnings=certification_warnings(done),
    )
    return reply_of(0 if row else 1 if done.refusal else 2, data, _lines(done, data.warnings))


def change_lines(done: Certification) -> Iterator[str]:
    if not (change := done.differs_from):
        return

    def described(name: str) -> str:
        was, now = (clip(run.outputs[name].value, 40) for run in (change.before, change.after))
        return f"{name} ({was or 'absent'} \u2192 {now or 'absent'})" if was or now else name

    assert done.row
    last, where = short(change.row), listed([*map(described, change.outputs)], 4)
    yield f"the result has changed: it differs from row {last}, the last one, in {where}"
    yield f"  `ledgerd diff {last} {short(done.row.id)}` shows how"


def _lines(done: Certification, warnings: list[str]) -> Iterator[Line]:
    yield from runs.trouble_lines(done.plan, done.new_runs or ([] if done.row else done.traces))
    if made := done.rejudged.made:
        yield f"rejudged {count(len({r.run for r in made.values()}), 'run')} from kept bytes"
    yield from warning_lines(warnings)
    new = count(len(done.new_runs), "new run")
    if status := done.row:
        word = "certified" if done.is_new else "already certified"
        word += " within tolerance" * bool(status.record.mask_set.tolerances)
        yield green(f"{word}: {claim_of(status.record)}")
        ids = f"row {short(status.id)}  outcome {short(status.record.outcome)}"
        yield f"  {ids}  {rows.processes_of(status)} processes ({new})"
        yield f"  {rows.strength_of(status)}"
        yield from indented(rows.what_ran(status))
        accounts = masks.accounts(status.record, status.evidence)
        yield from (f"  masked: {masks.account_line(one)}" for one in accounts[:_MOST_MASKS])
        if (more := len(accounts) - _MOST_MASKS) > 0:
            yield f"  and {count(more, 'more mask')}: `ledgerd show {short(status.id)}`"
        yield from indented(rows.remarks(status, warn=False))
        yield from map(yellow, change_lines(done))
    elif done.refusal:
        first, advice = refusal_lines(done.refusal)
        yield red(first)
        yield from differences.split_lines([s for s in done.splits if sum(s.agreeing.values()) > 1])
        yield from differences.group_lines(done.groups)
        if not done.is_pin_unproven:
            yield from paste.paste_lines(done.groups, done.plan.procedure, done.plan.outputs)
        if done.groups:
            yield ""
        yield advice.lstrip()
    else:
        yield runs.NO_VERDICT
    yield from hub.sync_next(done.delivery, "runs of other hosts may still refuse this row")


def _share(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text)
    if not found or not 1e-6 <= (share := float(found[1]) / (100 if found[2] else 1)) <= 0.5:
        raise click.BadParameter("give a share of up to a half, as in 10% or 0.1")
    return share


@click.argument("procedure", required=False, metavar="PROCEDURE", shell_complete=options.procedures)
@options.words("params", "[NAME=VALUE]...")
@run_options.declare("Processes wanted. Default: the policy's, 2.")
@options.value(
    "--rule-out SHARE",
    "Want enough processes to exclude a divergence this frequent, with 95% confidence.",
    callback=_share,
)
@options.flag("--trace", "First see what one run reads, writes and runs outside its folder.")
@options.sweep_options
@options.value(
    "-j --jobs N", "Certify this many subjects at a time.", click.IntRange(1, 1024), default=1
)
def command(
    rule_out: float | None, every: bool, each: dict[str, list[str]], jobs: int, **given: Any
) -> Reply:
    """Make the missing runs, then certify that they agree.

    Example: ledgerd certify one-turn save=t20.sav.xz
    """
    if not (every or given["procedure"]):
        raise click.UsageError("name a procedure, or add --all.")
    session = options.session()
    if rule_out:
        given["number"] = max(given["number"] or 0, instruments.runs_to_rule_out(rule_out))
        session.progress.note(f"ruling out {rule_out * 100:g}% takes {given['number']} processes")
    request = run_options.request(**given)
    if selection := steps.select(session, [*filter(None, request.words)], each, every):
        from ledgerd.render.steps import certify_all_reply

        return certify_all_reply(session, selection, request, jobs)
    return certification_reply(certify(session, request))
