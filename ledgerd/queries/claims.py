"""Rows, outcome sets and findings, each with how it stands."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from ledgerd.host import stamps
from ledgerd.records.model import Finding, OutcomeSet, Row, Run
from ledgerd.rules import findings, standing
from ledgerd.rules.dissent import agrees, is_trusted
from ledgerd.rules.standing import Assessment, Standing
from ledgerd.rules.state import Dossier, State

STAGGER = 20.0
"""The seconds between the starts of runs that overlap, as on a cluster."""


class RowStatus(Assessment[Row]):
    @property
    def in_doubt(self) -> bool:
        return self.standing.in_doubt

    @property
    def evidence(self) -> list[Run]:
        return [self.dossier.runs[key] for key in self.record.evidence]

    @property
    def agreeing_processes(self) -> int:
        return self.counts[self.record.outcome]

    @property
    def later_processes(self) -> int:
        """Those that agree, beyond the ones that it cites."""
        return self.agreeing_processes - standing.strength(self.dossier, self.record.evidence)[0]

    @property
    def instrumented(self) -> int:
        """The runs under an instrument that agree, other than the tracer."""
        runs = ((key, self.dossier.runs[key]) for key in self.member_of)
        return sum(
            is_trusted(self.dossier, k) for k, run in runs if run.instrument and not run.trace
        )

    @property
    def executables(self) -> int:
        """How many different sets of executable and tools the evidence ran with."""
        noted = (run.conditions for run in self.evidence)
        return len({repr([one.get("executable"), one.get("tools")]) for one in noted})

    @property
    def seconds_spanned(self) -> float:
        """From the end of the first agreeing run to the start of the last.

        For long runs that overlap, it is how far apart they both started and ended.
        """
        runs = [run for key in self.member_of if not (run := self.dossier.runs[key]).instrument]
        ends = sorted(run.ended or run.at for run in runs)
        apart = stamps.seconds_between(ends[0], runs[-1].at)
        if (starts := stamps.seconds_between(runs[0].at, runs[-1].at)) < STAGGER:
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


def revoked_keys(status: RowStatus | SetStatus) -> list[str]:
    """Of those who signed the claim, or a run that it cites."""
    record, dossier = status.record, status.dossier
    cited = [
        *record.evidence,
        *([record.trace] if isinstance(record, Row) and record.trace else []),
    ]
    signers = {record.signer, *(dossier.runs[key].signer for key in cited)}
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
    """Those with either side among the subjects, or all."""
    found = [
        finding_status(dossier, key)
        for dossier in state.dossiers()
        for key, record in dossier.findings.items()
        if subjects is None or subjects & {record.subject, record.other.subject}
    ]
    return sorted(found, key=lambda one: (one.record.at, one.id))


def doubted_by(dossier: Dossier, runs: list[str]) -> tuple[list[RowStatus], list[SetStatus]]:
    """The rows that these new runs contest or leave unresolved, and the sets that they contest."""
    made = [run for key in runs if (run := dossier.get(Run, key))]

    # Most runs agree with every claim, and then the subject's other runs need not be read.
    def suspects(every: Mapping[str, Row | OutcomeSet]) -> Iterator[str]:
        return (k for k, c in every.items() if not all(agrees(r, c.masks, c.cited) for r in made))

    rows = [row_status(dossier, key) for key in suspects(dossier.live_rows)]
    sets = [set_status(dossier, key) for key in suspects(dossier.outcome_sets)]
    new = set(runs)
    return [r for r in rows if new & {*r.against}], [s for s in sets if new & {*s.dissent}]
