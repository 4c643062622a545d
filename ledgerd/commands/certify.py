"""`certify`: makes the missing runs, and then a row."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import click
from msgspec import Struct

from ledgerd.actions.attempt import Attempted, Certified, Refused
from ledgerd.actions.certify import certify
from ledgerd.actions.runs import Request
from ledgerd.actions.sweep import Sweep
from ledgerd.base.errors import Reason
from ledgerd.base.text import clip, count, listed, short
from ledgerd.commands import options
from ledgerd.queries.instruments import runs_to_rule_out
from ledgerd.queries.planner import Planner
from ledgerd.queries.reliance import code_of
from ledgerd.queries.steps import Selection, select
from ledgerd.queries.subjects import Split
from ledgerd.queries.view import delivery
from ledgerd.render import masks, rows, runs, toolchain
from ledgerd.render.differences import GroupInfo, group_infos, group_lines, split_lines
from ledgerd.render.hub import sync_next
from ledgerd.render.lines import Line, as_text, paragraph, red, yellow
from ledgerd.render.masks import ToleranceInfo
from ledgerd.render.paste import paste_lines
from ledgerd.render.result import RefusalInfo, Result, refusal_info, refusal_lines
from ledgerd.render.rows import RowInfo, StrengthInfo, row_info
from ledgerd.render.runs import RunInfo, TraceInfo
from ledgerd.render.steps import StepsResult, steps_result
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.runner.trace_listing import Stale

_MOST_EXPLAINED = 3


class DiffersInfo(Struct):
    row: str
    outputs: Sequence[str]


class Certification(Result, kw_only=True):
    """The result of `certify`: the row, or the rule that refused it."""

    row: RowInfo | None
    """In the JSON, only its ID."""
    why_not: Sequence[Reason]
    processes: int
    later_processes: int
    new_row: bool
    refusal: RefusalInfo | None
    subject: str
    outcome: str | None
    runs: tuple[RunInfo, ...]
    rejudged: list[str]
    groups: list[GroupInfo]
    splits: list[Split]
    on_hub: bool | None
    strength: StrengthInfo | None
    warnings: list[str]
    trace: TraceInfo | None
    stale: Sequence[Stale]
    unchanged_under: Sequence[Stale]
    """What had changed on this host, and has left the result as it was."""
    differs_from: DiffersInfo | None
    exact: bool
    tolerance: ToleranceInfo | None

    @property
    def refused_by(self) -> str | None:
        return self.refusal.rule if self.refusal else None

    def _keys(self) -> dict[str, Any]:
        return super()._keys() | {"row": self.row.id if self.row else None}


def _share(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text)
    share = float(found[1]) / (100 if found[2] else 1) if found else 0
    if not 1e-6 <= share <= 0.5:
        raise click.BadParameter("give a share of up to a half, as in 10% or 0.1")
    return share


def run_options(about_number: str) -> options.Decorator:
    """Return the options that say what runs to make for a claim, and where."""
    return options.stacked(
        options.number(1, about_number),
        options.flag("--again", "Make N more runs, however many there are."),
        options.flag("--no-run", "Use the recorded runs only."),
        options.gap_option(DEFAULT_GAP),
        options.fact_option,
        options.rev_option,
        options.slurm_options,
    )


def request_of(
    procedure: str | None, params: Sequence[str], slurm: bool, sbatch: Sequence[str], **given: Any
) -> Request:
    """Return what the values of `run_options` ask for."""
    if given["again"] and given["no_run"]:
        raise click.UsageError("--again makes runs and --no-run forbids them; choose one.")
    words = [] if procedure is None else [procedure, *params]
    return Request(words, sbatch=options.for_sbatch(slurm, sbatch), **given)


@click.argument("procedure", required=False, metavar="PROCEDURE", shell_complete=options.procedures)
@options.words("params", "[NAME=VALUE]...")
@run_options("Processes wanted. Default: the policy's, 2.")
@options.value(
    "--rule-out SHARE",
    "Want enough processes to exclude a divergence this frequent, with 95% confidence.",
    callback=_share,
)
@options.flag("--trace", "Trace one run, although the procedure has trace = false.")
@options.sweep_options
@options.value(
    "-j --jobs N", "Certify this many subjects at a time.", click.IntRange(1, 1024), default=1
)
def command(
    rule_out: float | None, every: bool, each: dict[str, list[str]], jobs: int, **given: Any
) -> Result:
    """Make the missing runs, then certify that they agree.

    Example: ledgerd certify one-turn save=t20.sav.xz
    """
    if not (every or given["procedure"]):
        raise click.UsageError("name a procedure, or add --all.")
    planner = options.planner()
    if rule_out:
        number = given["number"] = max(given["number"] or 0, runs_to_rule_out(rule_out))
        planner.ledger.progress.note(f"ruling out {rule_out * 100:g}% takes {number} processes")
    request = request_of(**given)
    selection = select(planner, request.words, each, every)
    if selection:
        return certify_all(planner, selection, request, jobs)
    return result_of(certify(planner, request))


def result_of(done: Attempted) -> Certification:
    """Return the command's result for one subject."""
    plan, warnings = done.made.plan, warnings_of(done)
    good = done if isinstance(done, Certified) else None
    refused = done if isinstance(done, Refused) else None
    row = row_info(good.row) if good else None
    traces = [runs.trace_info(one.id, one.run) for one in done.made.traces]
    last = good and good.differs_from
    return Certification(
        code=0 if good else 1 if refused else 2,
        lines=list(_lines(done, warnings)),
        row=row,
        why_not=done.why_not,
        processes=done.processes,
        later_processes=row.later_processes if row else 0,
        new_row=bool(good and good.is_new),
        refusal=refusal_info(refused.refusal if refused else None),
        subject=plan.subject_id,
        outcome=row.outcome if row else None,
        runs=tuple(runs.run_infos(done.made.runs)),
        rejudged=list(done.rejudged),
        groups=group_infos(refused.groups) if refused else [],
        splits=refused.splits if refused else [],
        on_hub=good.on_hub if good else None,
        strength=row.strength if row else None,
        warnings=warnings,
        trace=row.trace if row else next(reversed(traces), None),
        stale=done.stale,
        unchanged_under=good.changed if good and not good.is_new else (),
        differs_from=DiffersInfo(last[0].id, last[1]) if last else None,
        exact=row.exact if row else not plan.mask_set.tolerances,
        tolerance=row.tolerance if row else None,
    )


def warnings_of(done: Attempted) -> list[str]:
    """Return what a reader should know beside the verdict."""
    parked = [f"{path} is parked, and may be a run that dissents" for path in done.parked]
    if not isinstance(done, Certified):
        return [*masks.warnings([one.run for one in done.made.controls], done.hints), *parked]
    found = [
        *masks.warnings(masks.decoded_runs(done.row), done.hints),
        *masks.unchecked(done.row.record),
        *rows.provenance_warnings(done.row),
        *rows.kin_warnings(done.unrepeated_twins),
    ]
    found += parked
    if done.row.seconds_spanned < DEFAULT_GAP:
        found.append(
            f"these runs fell within {DEFAULT_GAP:g} s, so a clock in the outputs could have "
            "agreed by luck; --again adds later ones"
        )
    return found


def _lines(done: Attempted, warnings: list[str]) -> Iterator[Line]:
    made = done.made
    shown = made.controls if made.controls or isinstance(done, Certified) else made.traces
    shown = [made.void] if made.void else shown
    yield from runs.trouble_lines(made.plan, shown)
    if done.rejudged:
        rejudged = {one.run for one in done.rejudged.values()}
        yield f"rejudged {count(len(rejudged), 'run')} from kept bytes"
    yield from (yellow(f"warning: {text}") for text in warnings)
    if isinstance(done, Certified):
        yield from _row_lines(done)
    elif isinstance(done, Refused):
        first, advice = refusal_lines(done.refusal)
        yield from toolchain.contrast_lines(*done.contrast) if done.contrast else ()
        yield red(first)
        yield from split_lines([one for one in done.splits if sum(one.agreeing.values()) > 1])
        yield from group_lines(done.groups, is_noise=done.is_noise)
        if done.is_noise and not done.is_pin_unproven:
            yield from paste_lines(done.groups, made.plan.procedure, made.plan.outputs)
        if done.groups:
            yield ""
        yield advice.lstrip()
    elif made.void:
        yield runs.NO_VERDICT
    else:
        yield from (yellow(f"cannot tell: {reason.message}") for reason in done.why_not)
        yield from (f"next: {step}" for step in dict.fromkeys(r.next for r in done.why_not))


def _row_lines(done: Certified) -> Iterator[Line]:
    word = "certified" if done.is_new else "already certified"
    if done.changed and not done.is_new:
        word = f"unchanged under {listed([*map(_now, done.changed)], 3)}"
    yield from rows.yes_lines(done.row, word, count(len(done.made.runs), "new run"))
    yield from map(yellow, _change_lines(done))
    yield from sync_next(done.delivery, "runs of other hosts may still refuse this row")


def _now(change: Stale) -> str:
    """Return 'numpy 2.3.5' for a package, and only the name of what has no version."""
    kind, _, name = change.name.partition(":")
    is_package = kind in ("python", "conda", "deb", "npm", "crate")
    return f"{name} {change.now}" if is_package else f"today's {change.name}"


def _change_lines(done: Certified) -> list[str]:
    if not done.differs_from:
        return []
    earlier, outputs = done.differs_from

    def described(name: str) -> str:
        was, now = (clip(row.evidence[0].outputs[name].value, 40) for row in (earlier, done.row))
        return f"{name} ({was or 'absent'} → {now or 'absent'})" if was or now else name

    last, where = short(earlier.id), listed([*map(described, outputs)], 4)
    cause = toolchain.change_text(earlier.evidence[0], done.row.evidence[0])
    cause = f" with {cause}" if cause else ""
    return [
        f"the result has changed{cause}: it differs from row {last}, the last one, in {where}",
        f"  `ledgerd diff {last} {short(done.row.id)}` shows how",
    ]


def certify_all(planner: Planner, selection: Selection, request: Request, jobs: int) -> StepsResult:
    """Certify a pipeline or a sweep, `jobs` steps at a time."""
    done = Sweep(planner, selection, request, _remarks).carry_out(jobs)
    failures = [one for one in done if one.remarks and not one.info.certified]
    before: list[Line] = []
    for one in failures[:_MOST_EXPLAINED]:
        before += paragraph(red(f"{one.step}:"), *one.remarks)
    if failures:
        before.append("")
    certified = [one for one in done if one.info.certified]
    before += [yellow(f"{one.step}: {text}") for one in certified for text in one.remarks]
    unsure = (one.info.why_not for one in done if code_of(one.info.why_not) == 2)
    cures = dict.fromkeys(why_not[0].next for why_not in unsure)
    after: list[Line] = [f"next: {cure}" for cure in list(cures)[:_MOST_EXPLAINED]]
    if len(failures) > _MOST_EXPLAINED:
        explain = planner.call(failures[_MOST_EXPLAINED].step.line).command("certify", "--no-run")
        after.append(f"`{explain}` explains the next")
    if any(one.info.new_runs for one in done):
        risk = "runs of other hosts may still refuse these rows"
        after += sync_next(delivery(planner.ledger), risk)
    return steps_result(selection, [one.info for one in done], before, after)


def _remarks(done: Attempted) -> list[str]:
    """Return all that `certify` says of a refusal, and of a new row only its warnings."""
    if not isinstance(done, Certified):
        return as_text(_lines(done, warnings_of(done))).split("\n")
    warnings = warnings_of(done) if done.is_new else []
    return [*(f"warning: {text}" for text in warnings), *_change_lines(done)[:1]]
