"""The rules for rows and outcome sets. Each recomputes from the runs what a claim says of itself.

An outcome set says "one of these, and nothing else so far". It certifies nothing.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import count, listed, short
from ledgerd.records import ids
from ledgerd.records.model import Claim, MaskSet, OutcomeSet, Output, Row, Run
from ledgerd.rules import dissent, standing, toolchains
from ledgerd.rules.requirements import has_complete_trace as has_complete_trace
from ledgerd.rules.requirements import inexact_outputs
from ledgerd.rules.requirements import is_exact as is_exact
from ledgerd.rules.state import Dossier

_REBUILD = "drop this commit; `ledgerd certify` builds the row from the recorded runs"
_CONFIRM = "make one more run under that toolchain, with `ledgerd run`, or set that one aside"
_INSIDE = "every control must lie inside the set: `ledgerd outcomes` builds it from all of them"
NOT_SANDBOXED = (
    "the policy requires a sandbox, and this subject has none",
    "add `sandbox = true` to the procedure",
)
NOT_EXACT = (
    "the policy requires exact rows, and these masks have a tolerance",
    "take the tolerance out, and cure the noise at its source",
)


class EmptyOutputs(Refusal):
    """There is nothing to compare, so agreement would say nothing."""


def check_row(dossier: Dossier, row_id: str, row: Row) -> None:
    """Raise Refusal unless enough fresh processes support the row, and no run dissents."""
    _check_citations(dossier, row)
    # A reference must be a run like any other, and not a point that was chosen between them.
    first = row.evidence[0]
    if row.mask_set.tolerances and not is_reference(dossier, first, row):
        fault = "is not the control that is the masks' reference"
        raise Refusal(Rule.MASKS, f"run {first}, the first evidence, {fault}", _REBUILD, [first])
    _check_dissent(dossier, row_id, row)
    _check_processes(dossier, row, row.evidence, row.processes)
    existing = standing.duplicated(dossier, row)
    if existing:
        message = f"row {existing} already certifies this subject, route and masks"
        raise Refusal(Rule.DUPLICATE, message, "drop this commit; the claim stands without it")


def check_outcome_set(dossier: Dossier, key: str, record: OutcomeSet) -> None:
    """Raise Refusal unless each outcome has repeated, and every control lies inside the set."""
    _check_citations(dossier, record)
    found = standing.Assessment(dossier, key, record)
    blocking = found.dissent + found.alone + found.unjudged
    if blocking:
        raise Refusal(
            Rule.DISSENT,
            f"the set has outcomes {listed([*map(short, record.cited)])}, but {found.described(5)}",
            _CONFIRM if found.alone and not found.dissent else _INSIDE,
            blocking,
        )
    _check_derived(dossier, record, found.excused)
    for member in record.members:
        try:
            _check_processes(dossier, record, member.evidence, member.processes)
        except Refusal as refusal:
            refusal.message = f"for outcome {short(member.outcome)}, {refusal.message}"
            refusal.advice = "make more runs with `ledgerd outcomes -n`, until each has repeated"
            raise
    processes = standing.strength(dossier, record.evidence, record)[0]
    if processes < sum(member.processes for member in record.members):
        message = "one process is cited for two outcomes"
        raise Refusal(Rule.PROCESSES, message, "each run needs a fresh process: set one aside")
    existing = standing.duplicated(dossier, record)
    if existing:
        message = f"outcome set {existing} already says this of the subject, route and masks"
        raise Refusal(Rule.DUPLICATE, message, "drop this commit; the set stands without it")


def _check_citations(dossier: Dossier, claim: Row | OutcomeSet) -> None:
    """Raise Refusal unless each cited run is here, with the claim's route, masks and outcome."""
    # A cited run that is not here is the business of `evidence`.
    cited = {key: dossier.runs[key] for key in claim.evidence if key in dossier.runs}
    if claim.format >= 3:
        judged = (key for key in cited if standing.judges_of(dossier, key, claim.masks))
        cited |= {key: standing.as_judged(dossier, key, claim.masks) for key in judged}
    _check_route(claim, cited)
    _check_masks(dossier, claim, cited)
    for outcome, keys in claim.cited.items():
        _check_evidence(dossier, outcome, keys, cited)
    names = sorted({run.procedure for run in cited.values()})
    if claim.procedure not in names:
        message = f"the row names procedure {claim.procedure!r}, and its runs name {listed(names)}"
        raise Refusal(Rule.EVIDENCE, message, _REBUILD)
    fault = standing.pin_fault(dossier, claim)
    if fault:
        advice = (
            "certify this procedure with the natural run's own parameters, "
            "and mend its pin until it agrees"
        )
        raise Refusal(Rule.EVIDENCE, fault, advice)


def check_substance(outputs: Mapping[str, Output], max_percent: int, whose: str) -> None:
    """Raise Refusal if the outputs are empty, or too much of one is hidden."""
    counts = {f"output {name!r}": (out.hidden, out.leaves) for name, out in outputs.items()}
    if any(out.products for out in outputs.values()):  # Nobody chose these, so one may be noise.
        hidden, leaves = map(sum, zip(*counts.values(), strict=True))
        counts = {"the outputs": (hidden, leaves)}
    for place, (hidden, leaves) in counts.items():
        if hidden * 100 > leaves * max_percent:
            share = f"{hidden} of {count(leaves, 'leaf')} in {place} of {whose}"
            message = f"the masks hide {share}, and the limit is {max_percent}%"
            advice = "narrow the masks to the leaves that vary, or stop comparing that output"
            raise Refusal(Rule.MASKS, message, advice)
    if not any(out.leaves > out.hidden for out in outputs.values()):
        message = f"the compared outputs of {whose} ({listed(list(outputs))}) are all empty"
        advice = "name what the command really writes as its outputs"
        raise EmptyOutputs(Rule.MASKS, message, advice)


def is_reference(
    dossier: Dossier, run_id: str, claim: standing.Supported = Row, masks: str | None = None
) -> bool:
    """Return whether the run can be evidence, and its outputs are the reference of the masks.

    Those are the claim's, or else `masks`, or else its own.
    """
    masks = masks if isinstance(claim, type) else claim.masks
    run = standing.as_judged(dossier, run_id, masks or dossier.runs[run_id].masks)
    is_able = standing.can_support(dossier, run_id, claim) and masks in (None, run.masks)
    return is_able and ids.reference_of(run.outputs) == run.mask_set.reference


def _check_route(row: Claim, cited: dict[str, Run]) -> None:
    for key, run in cited.items():
        if run.route != row.route:
            message = f"the row claims route {row.route!r}, but run {key} declared {run.route!r}"
            raise Refusal(Rule.ROUTE, message, _REBUILD, [key])


def _check_masks(dossier: Dossier, row: Claim, cited: dict[str, Run]) -> None:
    for key, run in cited.items():
        if run.masks != row.masks:
            message = f"the row has masks {row.masks}, but run {key} was judged under {run.masks}"
            raise Refusal(Rule.MASKS, message, _REBUILD, [key])
        if run.end == "complete":
            limit = dossier.state.policy.max_masked_percent
            check_substance(run.outputs, limit, f"run {short(key)}")


def _check_evidence(dossier: Dossier, outcome: str, keys: list[str], cited: dict[str, Run]) -> None:
    if not keys:
        raise Refusal(Rule.EVIDENCE, "the row cites no runs", _REBUILD)
    for key in keys:
        run = cited.get(key)
        if run is None:
            fault = f"is not in the ledger under subject {dossier.subject}"
        elif run.end != "complete":
            fault = f"is {run.end} ({run.cause})"
        elif key in dossier.aside:
            fault = f"was set aside by {dossier.aside[key]}"
        elif run.outcome != outcome:
            fault = f"has outcome {run.outcome}, and the row says {outcome}"
        else:
            continue
        raise Refusal(Rule.EVIDENCE, f"cited run {key} {fault}", _REBUILD, [key])


def _check_dissent(dossier: Dossier, row_id: str, row: Row) -> None:
    found = standing.Assessment(dossier, row_id, row)
    blocking = found.dissent + found.alone + found.unjudged
    if blocking:
        cited = listed([short(key) for key in row.evidence], 3)
        message = f"run {cited} gave outcome {short(row.outcome)}, but {found.described(5)}"
        advice = (
            f"see why with `ledgerd show {short(blocking[0])}`; only a signed set-aside excuses it"
            if found.dissent
            else _CONFIRM
            if found.alone
            else "run `ledgerd rejudge` on the procedure, on the host that kept those outputs"
        )
        raise Refusal(Rule.DISSENT, message, advice, blocking)
    _check_derived(dossier, row, found.excused)


def derived_fields(dossier: Dossier, masks: str, outcomes: Iterable[str]) -> dict[str, Any]:
    """Return the fields of a new claim that follow from the ledger, and not from its evidence."""
    excused = dissent.Objections(dossier, masks, outcomes).excused
    return {"set_aside": excused, "old_traces": toolchains.old_traces(dossier)}


def _check_derived(dossier: Dossier, claim: Claim, excused: list[str]) -> None:
    """Raise Refusal unless it lists just the dissenters that were set aside, and the old traces."""
    traces = toolchains.old_traces(dossier) if claim.format >= 3 else []
    if claim.old_traces != traces:
        said = f"the row lists [{listed(claim.old_traces)}] as the traces of format 2"
        raise Refusal(Rule.EVIDENCE, f"{said}, and they are [{listed(traces)}]", _REBUILD)
    if sorted(claim.set_aside) != excused:
        said = f"the row lists [{listed(claim.set_aside)}] as set aside"
        message = f"{said}, and the dissenters that were set aside are [{listed(excused)}]"
        raise Refusal(Rule.DISSENT, message, _REBUILD, excused)


def _check_processes(
    dossier: Dossier, row: Row | OutcomeSet, evidence: list[str], counted: int
) -> None:
    """Raise Refusal unless the runs meet the policy's thresholds, and are `counted` processes."""
    policy = dossier.state.policy
    processes, signers = standing.strength(dossier, evidence, row)
    stated = (row.min_processes, row.min_signers)
    needed = (policy.min_processes, policy.min_signers)
    advice = _REBUILD
    if len(set(evidence)) != len(evidence):
        twice = next(key for key in evidence if evidence.count(key) > 1)
        message = f"the row cites run {twice} more than once, and a run is one process"
    elif processes < policy.min_processes:
        have = count(processes, "process")
        message = f"the evidence comes from {have}, and the policy needs {policy.min_processes}"
        advice = "make more runs: `ledgerd certify` makes the ones that are missing"
    elif not standing.has_control(dossier, evidence, row):
        message = "all of the evidence was traced or under an instrument, and none is a control"
        advice = "make one more run: `ledgerd certify` makes the one that is missing"
    elif signers < policy.min_signers:
        have = count(signers, "key")
        message = f"the evidence is signed by {have}, and the policy needs {policy.min_signers}"
        advice = "have another signer run the procedure with `ledgerd run`, then certify again"
    elif counted != processes:
        message = f"the row says {counted} processes, and its evidence shows {processes}"
    elif stated != needed:
        said = f"the row gives its thresholds (processes, signers) as {stated}"
        message = f"{said}, and the policy's are {needed}"
    else:
        return
    raise Refusal(Rule.PROCESSES, message, advice, evidence)


def check_requirements(dossier: Dossier, _: str, row: Row) -> None:
    """Raise Refusal unless the row states what the policy requires, and meets it.

    The policy's format says what each requirement means, so an older row is no way round it.
    """
    wanted, is_old = dossier.state.policy.require, dossier.state.policy.format < 3
    if set(row.require) != set(wanted):
        said = f"the row states the requirements [{listed([*row.require])}]"
        raise Refusal(
            Rule.REQUIRED, f"{said}, and the policy's are [{listed([*wanted])}]", _REBUILD
        )
    traces = agreeing_traces(dossier, row.masks, row.outcome)
    if row.trace and row.trace not in traces:
        message = f"the row cites {row.trace} as its trace, which is not a traced run that agrees"
        raise Refusal(Rule.EVIDENCE, message, _REBUILD)
    traced = dossier.runs[row.trace] if row.trace else None
    is_whole = traced and traced.trace and traced.trace.complete
    if "traced" in wanted and traced and is_whole and not (is_old or has_complete_trace(traced)):
        message = "the policy requires a complete trace, and one of format 2 is not"
        raise Refusal(Rule.REQUIRED, message, "certify it again, which traces it anew")
    if "traced" in wanted and not is_whole:
        advice = "`ledgerd show` on the traced run says what it missed, or where it differs"
        message = "the policy requires a complete trace that agrees, and the row has none"
        raise Refusal(Rule.REQUIRED, message, advice if traces else "certify it with --trace")
    if "sandboxed" in wanted and not row.definition.sandbox:
        raise Refusal(Rule.REQUIRED, *NOT_SANDBOXED)
    if "exact" in wanted and is_old and row.mask_set.tolerances:
        raise Refusal(Rule.REQUIRED, *NOT_EXACT)
    if "exact" in wanted and not is_old:
        check_exact([dossier.runs[key] for key in row.evidence], row.mask_set)
    dirty = [key for key in row.evidence if not can_be_cited(dossier, key)]
    if dirty:
        runs = listed([*map(short, dirty)])
        message = f"the policy requires clean source, and run {runs} has none"
        raise Refusal(Rule.REQUIRED, message, _REBUILD, dirty)


def check_exact(evidence: Iterable[Run], mask_set: MaskSet) -> None:
    """Raise Refusal, as `require=exact` does, unless these runs are exact."""
    names = inexact_outputs(evidence, mask_set)
    if names:
        message = f"the policy requires exact rows, and the runs' bytes differ in {listed(names)}"
        advice = "cure the difference at its source: a mask or a tolerance only hides it"
        raise Refusal(Rule.REQUIRED, message, advice)


def can_be_cited(dossier: Dossier, run_id: str) -> bool:
    """Return whether a run meets the requirements that are on each run of a row's evidence."""
    source = dossier.runs[run_id].source
    return "committed" not in dossier.state.policy.require or bool(source and source.clean)


def agreeing_traces(dossier: Dossier, masks: str, outcome: str) -> list[str]:
    """Return the IDs of the traced runs whose agreement counts, oldest first."""
    traced = [key for key, run in dossier.runs.items() if run.trace]
    if not traced:
        return []
    said = dissent.verdicts(dossier, masks, outcome)
    agreeing = (key for key in traced if said.get(key) is dissent.Verdict.AGREES)
    return [key for key in agreeing if dissent.is_trusted(dossier, key)]
