"""Rows, outcome sets and findings with their standing, and the runs that wait to become a row."""

from collections.abc import Container, Iterable, Iterator, Mapping

from msgspec import Struct

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import listed
from ledgerd.host import stamps
from ledgerd.queries import lookup
from ledgerd.records import model
from ledgerd.records.model import Finding, OutcomeSet, Row, Run, Subject
from ledgerd.rules import dissent, findings, rows, standing
from ledgerd.rules.dissent import agrees, is_trusted
from ledgerd.rules.standing import Assessment, Standing
from ledgerd.rules.state import Dossier, State

STAGGER = 20.0
"""The seconds between the starts of runs that overlap, as on a cluster."""


def instrumented(status: Assessment[Row] | Assessment[OutcomeSet]) -> int:
    """Return how many runs under an instrument agree with a claim, other than the tracer's."""
    dossier = status.dossier
    runs = (dossier.runs[key] for key in status.member_of if is_trusted(dossier, key))
    return sum(1 for run in runs if run.instrument and not run.trace)


class RowStatus(Assessment[Row]):
    @property
    def in_doubt(self) -> bool:
        return self.standing.in_doubt

    @property
    def evidence(self) -> list[Run]:
        record = self.record
        return [standing.as_judged(self.dossier, key, record.masks) for key in record.evidence]

    @property
    def controls(self) -> dict[str, Run]:
        """The trusted controls that agree with it, its evidence first."""
        keys = (k for k in (*self.record.evidence, *self.member_of) if is_trusted(self.dossier, k))
        return {k: self.dossier.runs[k] for k in keys if not self.dossier.runs[k].instrument}

    @property
    def agreeing_processes(self) -> int:
        return self.counts[self.record.outcome]

    @property
    def later_processes(self) -> int:
        """Those that agree, beyond the ones that it cites."""
        return (
            self.agreeing_processes
            - standing.strength(self.dossier, self.record.evidence, self.record)[0]
        )

    @property
    def executables(self) -> int:
        """How many different sets of executable and tools the evidence ran with."""
        noted = (run.conditions for run in self.evidence)
        return len({repr([one.get("executable"), one.get("tools")]) for one in noted})

    @property
    def seconds_spanned(self) -> float:
        """From the end of the first agreeing run to the start of the last.

        For long runs, it is how far apart they both started and ended.
        """
        agreeing = (self.dossier.runs[key] for key in self.member_of)
        runs = [run for run in agreeing if run.trace or not run.instrument]
        ends = sorted(run.ended or run.at for run in runs)
        apart = stamps.seconds_between(ends[0], runs[-1].at)
        starts = stamps.seconds_between(runs[0].at, runs[-1].at)
        if apart < 0 and starts < STAGGER:
            return apart
        return max(apart, min(starts, stamps.seconds_between(ends[0], ends[-1])))


class SetStatus(Assessment[OutcomeSet]):
    @property
    def successor(self) -> str | None:
        """A later set that holds, where this one no longer does."""
        if not self.standing.in_doubt:
            return None
        return standing.holder(self.dossier, OutcomeSet, self.record.route, self.record.masks)

    @property
    def in_doubt(self) -> bool:
        return self.standing.in_doubt and not self.successor


class FindingStatus(Struct, frozen=True):
    id: str
    record: Finding
    standing: Standing
    dossier: Dossier

    @property
    def rows(self) -> list[Row]:
        return [there.rows[key] for there, key in findings.sides(self.dossier, self.record)]

    @property
    def in_doubt(self) -> bool:
        return self.standing.in_doubt


ClaimStatus = RowStatus | SetStatus | FindingStatus


def revoked_keys(status: RowStatus | SetStatus) -> list[str]:
    """Return the revoked signers of the claim, and of the runs that it cites."""
    record, dossier = status.record, status.dossier
    trace = record.trace if isinstance(record, Row) else None
    signers = {record.signer, *(dossier.runs[k].signer for k in (*record.evidence, trace) if k)}
    return sorted(filter(dossier.state.policy.revoked, signers))


def row_status(dossier: Dossier, key: str) -> RowStatus:
    return RowStatus(dossier, key, dossier.rows[key])


def set_status(dossier: Dossier, key: str) -> SetStatus:
    return SetStatus(dossier, key, dossier.outcome_sets[key])


def finding_status(dossier: Dossier, key: str) -> FindingStatus:
    record = dossier.findings[key]
    return FindingStatus(key, record, findings.finding_standing(dossier, key, record), dossier)


def rows_of(dossier: Dossier) -> list[RowStatus]:
    return [row_status(dossier, key) for key in dossier.rows]


def sets_of(dossier: Dossier) -> list[SetStatus]:
    return [set_status(dossier, key) for key in dossier.outcome_sets]


def findings_of(dossier: Dossier) -> list[FindingStatus]:
    return [finding_status(dossier, key) for key in dossier.findings]


def findings_about(state: State, subjects: set[str] | None = None) -> list[FindingStatus]:
    """Return the findings with either side among the subjects, or all, oldest first."""
    found = [
        finding_status(dossier, key)
        for dossier in state.dossiers()
        for key, record in dossier.findings.items()
        if subjects is None or subjects & {record.subject, record.other.subject}
    ]
    return sorted(found, key=lambda one: (one.record.at, one.id))


def doubted_by(dossier: Dossier, runs: list[str]) -> tuple[list[RowStatus], list[SetStatus]]:
    """Return the rows that these new runs put in doubt, and the sets that they contest."""
    made = list(filter(None, (dossier.get(Run, key) for key in runs)))

    # Most runs agree with every claim, and then the subject's other runs need not be read.
    def suspects(every: Mapping[str, Row | OutcomeSet]) -> Iterator[str]:
        return (
            k
            for k, c in every.items()
            if not all(agrees(dossier, r, c.masks, c.cited) for r in made)
        )

    rows = [row_status(dossier, key) for key in suspects(dossier.live_rows)]
    sets = [set_status(dossier, key) for key in suspects(dossier.outcome_sets)]
    return [r for r in rows if r.owed_to(runs)], [
        s for s in sets if {*s.owed_to(runs)} & {*s.dissent}
    ]


def newest_trace(dossier: Dossier, agreeing: Container[str]) -> str | None:
    """Return the traced run that speaks for the subject: one that agrees, if there is any."""
    traced = [key for key, run in dossier.runs.items() if run.trace and key not in dossier.aside]
    return next(reversed([key for key in traced if key in agreeing] or traced), None)


def trace_shortfall(dossier: Dossier, key: str) -> str:
    """Return why this traced run is not a complete trace that agrees."""
    run = dossier.runs[key]
    if run.end == "void":
        return f"the traced run is void: {run.cause}"
    if run.trace and run.trace.gaps:
        return f"the trace is not complete: {listed(run.trace.gaps, 3)}"
    return "the traced run does not agree with the controls"


def sources_of_runs(runs: Iterable[Run]) -> list[model.Revision]:
    """Return the source of each run once, and the clean ones first."""
    found = {(r.source.commit, r.source.clean): r.source for r in runs if r.source}
    return sorted(found.values(), key=lambda source: not source.clean)


class Waiting(Struct, frozen=True):
    dossier: Dossier
    runs: list[str]
    signers: list[str]
    needs: int
    """How many more signers. With none, only the row is still to be made."""

    @property
    def id(self) -> str:
        return self.runs[0]

    @property
    def record(self) -> Run:
        return self.dossier.runs[self.id]

    def is_open_to(self, signer: str) -> bool:
        return signer not in self.signers or not self.needs


def waiting_in(state: State, among: Iterable[Dossier] | None = None) -> list[Waiting]:
    """Return all that waits for a signer, oldest first."""
    dossiers = (among or state.dossiers()) if state.policy.min_signers > 1 else ()
    every = (one for dossier in dossiers for one in waiting_of(dossier))
    return sorted(every, key=lambda one: (one.record.at, one.id))


def waiting_of(dossier: Dossier) -> Iterator[Waiting]:
    """Yield each set of this subject's runs that would be a row, if it had more signers."""
    policy = dossier.state.policy
    if policy.min_signers < 2:
        return
    controls = (run for run in dissent.counted_runs(dossier).values() if not run.instrument)
    # Earlier masks have been given up.
    for route, masks in {run.route: run.masks for run in controls if run.outcome}.items():
        able = citable_runs(dossier, route, masks)
        # Each toolchain's outcome waits by itself.
        made = (dossier.runs[key] for key in able if not dossier.runs[key].instrument)
        for outcome in dict.fromkeys(run.outcome or "" for run in made if run.masks == masks):
            if _is_settled(dossier, route, masks, outcome):
                continue
            said = dissent.Objections(dossier, masks, [outcome])
            if said.dissent:
                break
            keys = [key for key in able if key in said.member_of]
            runs = [dossier.runs[key] for key in keys]
            if not (said.against or unmeetable(policy, runs[0].definition, runs[0].mask_set, runs)):
                signers = sorted({dossier.runs[key].signer for key in keys})
                yield Waiting(dossier, keys, signers, max(policy.min_signers - len(signers), 0))


def citable_runs(dossier: Dossier, route: str, masks: str) -> list[str]:
    """Return the runs that a new row could cite, oldest first after those that should lead.

    They are any tolerance's reference, and then the controls that were made under these masks.
    """

    def order(key: str) -> tuple[bool, bool, bool]:
        run = dossier.runs[key]
        is_reference = bool(run.mask_set.tolerances) and rows.is_reference(dossier, key)
        return run.masks != masks, not is_reference, bool(run.instrument)

    able = standing.supporters(dossier, route, masks)
    return sorted((key for key in able if rows.can_be_cited(dossier, key)), key=order)


def unmeetable(
    policy: model.Policy, subject: Subject, mask_set: model.MaskSet, agreeing: Iterable[Run]
) -> Refusal | None:
    """Return a refusal if the policy requires what no further run can give to these."""
    if "sandboxed" in policy.require and not subject.sandbox:
        return Refusal(Rule.REQUIRED, *rows.NOT_SANDBOXED)
    try:
        if "exact" in policy.require:
            rows.check_exact(agreeing, mask_set)
    except Refusal as refusal:
        return refusal
    return None


def row_for(
    dossier: Dossier, route: str, masks: str, outcome: str, trusts: Iterable[str] | None = None
) -> str | None:
    """Return the ID of the row that holds and says this, in any format, or None."""
    old = standing.holder(dossier, Row, route, masks)
    is_old = old and dossier.rows[old].format < 3 and dossier.rows[old].outcome == outcome
    return standing.holder(dossier, Row, route, masks, outcome, trusts) or (
        old if is_old and not trusts else None
    )


def _is_settled(dossier: Dossier, route: str, masks: str, outcome: str) -> bool:
    """Return whether it has a row, or one was withdrawn and so waits for a new `certify`."""
    claim = route, masks, outcome
    same = [
        key for key, row in dossier.rows.items() if (row.route, row.masks, row.outcome) == claim
    ]
    is_withdrawn = bool(same) and same[-1] in dossier.withdrawn
    return is_withdrawn or bool(row_for(dossier, route, masks, outcome))


def natural_run(state: State, subject: Subject) -> Run | None:
    """Return the run that a subject is pinned to, if it is."""
    if not subject.pinned_to:
        return None
    run = lookup.find(state, subject.pinned_to, [Run])[1]
    assert isinstance(run, Run)
    return run


def pin_for(dossier: Dossier, subject: Subject, run_id: str | None) -> model.Pin | None:
    """Return the best pin for a new claim, which the rules may still refuse. None if unpinned."""
    natural = natural_run(dossier.state, subject)
    if natural is None:
        return None
    outputs = standing.outputs_as_natural(dossier, run_id, natural) if run_id else {}
    is_own = not standing.unmatched_outputs(natural, outputs)
    cited = None if is_own else _control_of(dossier.state, subject)
    return model.Pin(subject=natural.subject, reproduced_by=cited)


def pin_fault(state: State, run: Run) -> str | None:
    """Return why a run under a pin cannot be read yet, or None if it can, or has no pin."""
    natural = natural_run(state, run.definition)
    if natural is None:
        return None
    dossier = state.dossier(run.subject)
    recorded = dossier.runs if natural.mask_set.tolerances else {}
    key = next((key for key, one in recorded.items() if one.nonce == run.nonce), None)
    outputs = standing.outputs_as_natural(dossier, key, natural) if key else run.outputs
    names = standing.unmatched_outputs(natural, outputs)
    if not names or _control_of(state, run.definition):
        return None
    return f"the pin has not reproduced its natural run, from which this differs in {listed(names)}"


def _control_of(state: State, subject: Subject) -> model.Cited | None:
    for dossier in state.dossiers():
        for key, row in dossier.live_rows.items():
            if standing.is_control_for(row, subject) and standing.is_certified(dossier, key):
                return model.Cited(subject=dossier.subject, row=key)
    return None


def claims_on(dossier: Dossier) -> list[RowStatus | SetStatus]:
    """Return a subject's rows, and then its outcome sets."""
    return [*rows_of(dossier), *sets_of(dossier)]


def claims_of(dossier: Dossier, key: str, record: model.Entry | None) -> list[ClaimStatus]:
    """Return the claim with this ID, after any rows that it cites, or else the subject's claims."""
    if isinstance(record, Row):
        return [row_status(dossier, key)]
    if isinstance(record, OutcomeSet):
        return [set_status(dossier, key)]
    if isinstance(record, Finding):
        sides = [row_status(*side) for side in findings.sides(dossier, record)]
        return [*sides, finding_status(dossier, key)]
    return [*claims_on(dossier)]
