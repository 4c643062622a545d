"""Who agrees with an outcome, and how a row stands. Derived from the set of records alone."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from ledgerd.records.ids import raw_digest
from ledgerd.records.model import Filed, Record, Rejudgement, Row, Run
from ledgerd.rules import pins
from ledgerd.rules.state import Dossier, State


class Verdict(StrEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    FAILED = "failed"
    UNJUDGED = "unjudged"


class Standing(StrEnum):
    WITHDRAWN = "withdrawn"
    CONTESTED = "contested"
    UNSUPPORTED = "unsupported"
    UNRESOLVED = "unresolved"
    CERTIFIED = "certified"
    RECORDED = "recorded"
    """An outcome set or a finding that holds. Neither is ever certified."""


@dataclass(frozen=True)
class Assessment:
    standing: Standing
    verdicts: dict[str, Verdict]
    dissent: list[str]
    unjudged: list[str]
    excused: list[str]
    later_processes: int
    instrumented: int
    pin_fault: str | None = None


def can_dissent(run: Run) -> bool:
    return run.end != "void" and (run.instrument is None or run.instrument.must_agree)


def can_support(dossier: Dossier, run_id: str) -> bool:
    """Whether a run can count toward the minimum, given the right route, masks and outcome."""
    run = dossier.runs[run_id]
    return (
        run.end == "complete"
        and run.instrument is None
        and run.grade != "attested"
        and is_trusted(dossier, run_id)
    )


def supporters(dossier: Dossier, route: str, masks: str) -> list[str]:
    """The runs that could count for a row with this route and these masks."""
    return [
        key
        for key, run in dossier.runs.items()
        if (run.route, run.masks) == (route, masks) and can_support(dossier, key)
    ]


def strength(dossier: Dossier, run_ids: Iterable[str]) -> tuple[int, int]:
    """The distinct processes and signers among the runs that can count."""
    runs = [dossier.runs[key] for key in run_ids if can_support(dossier, key)]
    return len({run.process for run in runs}), len({run.signer for run in runs})


def verdicts(dossier: Dossier, masks: str, outcome: str) -> dict[str, Verdict]:
    """What each run that is not void says of an outcome under a mask set."""
    opinions = defaultdict(list)
    for record in dossier.rejudgements.values():
        if record.masks == masks:
            opinions[record.run].append(record)

    def judge(run_id: str, run: Run) -> Verdict:
        if run.end == "failed":
            return Verdict.FAILED
        if run.masks == masks:
            return Verdict.AGREES if run.outcome == outcome else Verdict.DIFFERS
        # Any rejudgement can convict, so that their order never matters.
        if against := [record for record in opinions[run_id] if record.outcome != outcome]:
            return Verdict.DIFFERS if all(r.outcome for r in against) else Verdict.FAILED
        if any(not dossier.state.policy.revoked(record.signer) for record in opinions[run_id]):
            return Verdict.AGREES
        return Verdict.UNJUDGED

    runs = {key: run for key, run in dossier.runs.items() if run.end != "void"}
    found = {key: judge(key, run) for key, run in runs.items()}
    twins = defaultdict(list)
    for key, run in runs.items():
        if found[key] is Verdict.AGREES and is_trusted(dossier, key):
            twins[raw_outputs(run)].append(run)
    judged = [*runs.values(), *(record for each in opinions.values() for record in each)]
    fail_on = next((record.mask_set.fail_on for record in judged if record.masks == masks), "")
    for key, run in runs.items():
        # Equal outputs say nothing of logs that were never searched for this fail_on.
        searched = fail_on in ("", run.mask_set.fail_on)
        if found[key] is Verdict.UNJUDGED and any(
            searched or (run.logs and run.logs == twin.logs) for twin in twins[raw_outputs(run)]
        ):
            found[key] = Verdict.AGREES
    return found


def raw_outputs(record: Run | Rejudgement) -> frozenset[tuple[str, str, str, int]]:
    return frozenset(
        (name, out.type, raw_digest(out.raw, out.sidecars), out.size)
        for name, out in record.outputs.items()
    )


def assess(dossier: Dossier, row_id: str, row: Row) -> Assessment:
    """How a row stands, or would stand if it were admitted."""
    said = verdicts(dossier, row.masks, row.outcome)
    runs = dossier.runs
    against = [key for key in said if said[key] is not Verdict.AGREES and can_dissent(runs[key])]
    active = [key for key in against if key not in dossier.aside]
    dissent = [key for key in active if said[key] is not Verdict.UNJUDGED]
    unjudged = [key for key in active if said[key] is Verdict.UNJUDGED]
    agreeing = [k for k in supporters(dossier, row.route, row.masks) if said[k] is Verdict.AGREES]
    processes, signers = strength(dossier, set(agreeing) & set(row.evidence))

    pin_fault = pins.fault(dossier, row, is_certified)
    is_weak = processes < row.min_processes or signers < row.min_signers or bool(pin_fault)
    standing = precedence(dossier, row_id, row, bool(dissent), is_weak, bool(unjudged))
    traced = [key for key in said if runs[key].instrument and is_trusted(dossier, key)]
    return Assessment(
        standing=standing,
        verdicts=said,
        dissent=dissent,
        unjudged=unjudged,
        excused=sorted(key for key in against if key in dossier.aside),
        later_processes=strength(dossier, agreeing)[0] - processes,
        instrumented=sum(said[key] is Verdict.AGREES for key in traced),
        pin_fault=pin_fault,
    )


def precedence(
    dossier: Dossier, key: str, record: Filed, contested: bool, weak: bool, unresolved: bool
) -> Standing:
    if key in dossier.withdrawn:
        return Standing.WITHDRAWN
    if contested:
        return Standing.CONTESTED
    if weak or dossier.state.policy.revoked(record.signer):
        return Standing.UNSUPPORTED
    if unresolved:
        return Standing.UNRESOLVED
    return Standing.CERTIFIED if isinstance(record, Row) else Standing.RECORDED


def is_certified(dossier: Dossier, row_id: str) -> bool:
    return assess(dossier, row_id, dossier.rows[row_id]).standing is Standing.CERTIFIED


def certified_row(dossier: Dossier, route: str, masks: str) -> str | None:
    """The row that makes this claim and stands as certified."""
    for key, row in dossier.live_rows.items():
        if (row.route, row.masks) == (route, masks) and is_certified(dossier, key):
            return key
    return None


def contested_by(state: State, record: Record) -> list[str]:
    """The rows and outcome sets that a new record speaks against, for its `Contests` trailers."""
    if not isinstance(record, Run | Rejudgement):
        return []
    dossier = state.dossier(record.subject)
    if isinstance(record, Run):
        run: Run | None = record
    else:
        run = None if record.run in dossier.aside else dossier.get(Run, record.run)
    if run is None or not can_dissent(run):
        return []
    claims = {key: (row.masks, [row.outcome]) for key, row in dossier.live_rows.items()}
    for key, one in dossier.live_sets.items():
        claims[key] = (one.masks, [member.outcome for member in one.members])
    return sorted(
        key
        for key, (masks, outcomes) in claims.items()
        if run.end == "failed" or (masks == record.masks and record.outcome not in outcomes)
    )


def is_trusted(dossier: Dossier, run_id: str) -> bool:
    signer = dossier.runs[run_id].signer
    return run_id not in dossier.aside and not dossier.state.policy.revoked(signer)
