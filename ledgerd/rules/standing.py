"""How a claim stands. It is derived from the set of records, and never stored."""

from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property
from typing import Generic, TypeVar

from ledgerd.records.model import Filed, OutcomeSet, Policy, Row
from ledgerd.rules import pins
from ledgerd.rules.dissent import Objections, is_trusted
from ledgerd.rules.state import Dossier

C = TypeVar("C", bound=Row | OutcomeSet, covariant=True)


class Standing(StrEnum):
    """From the one that overrules all others."""

    WITHDRAWN = "withdrawn"
    CONTESTED = "contested"
    UNSUPPORTED = "unsupported"
    UNRESOLVED = "unresolved"
    CERTIFIED = "certified"
    RECORDED = "recorded"
    """An outcome set or a finding that holds. Neither is ever certified."""

    @property
    def holds(self) -> bool:
        return self in (Standing.CERTIFIED, Standing.RECORDED)

    @property
    def in_doubt(self) -> bool:
        return not self.holds and self is not Standing.WITHDRAWN


class Assessment(Objections, Generic[C]):
    """How the row or outcome set with the ID `key` stands, or would stand if it were admitted."""

    def __init__(self, dossier: Dossier, key: str, record: C) -> None:
        super().__init__(dossier, record.masks, record.cited)
        self.id, self.record = key, record
        self.pin_fault = pins.fault(dossier, record, is_certified)
        is_weak = bool(self.pin_fault) or any(
            processes < record.min_processes or signers < record.min_signers
            for processes, signers in (strength(dossier, runs) for runs in record.cited.values())
        )
        if isinstance(record, Row) and "traced" in record.require and record.trace:
            # A row is also assessed on its way in, when its trace may name no run.
            is_weak |= record.trace not in dossier.runs or not is_trusted(dossier, record.trace)
        is_contested, is_unresolved = bool(self.dissent), bool(self.unjudged)
        self.standing = precedence(dossier, key, record, is_contested, is_weak, is_unresolved)

    @cached_property
    def counts(self) -> dict[str, int]:
        """The processes that have given each outcome by now, whether they are cited or later."""
        able = supporters(self.dossier, self.record.route, self.record.masks)
        gave = {one: [k for k in able if self.member_of.get(k) == one] for one in self.record.cited}
        return {outcome: strength(self.dossier, keys)[0] for outcome, keys in gave.items()}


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
    alike = (key for key, run in dossier.runs.items() if (run.route, run.masks) == (route, masks))
    return [key for key in alike if can_support(dossier, key)]


def strength(dossier: Dossier, run_ids: Iterable[str]) -> tuple[int, int]:
    """The distinct processes and signers among the runs that can count."""
    runs = [dossier.runs[key] for key in run_ids if can_support(dossier, key)]
    return len({run.process for run in runs}), len({run.signer for run in runs})


def precedence(
    dossier: Dossier, key: str, record: Filed, contested: bool, weak: bool, unresolved: bool
) -> Standing:
    """The standing of a record, given what is wrong with it."""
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
    return Assessment(dossier, row_id, dossier.rows[row_id]).standing.holds


def holder(dossier: Dossier, kind: type[Row | OutcomeSet], route: str, masks: str) -> str | None:
    """The ID of the row, or outcome set, that makes this claim and holds."""
    for key, claim in (dossier.live_rows if kind is Row else dossier.live_sets).items():
        same = (claim.route, claim.masks) == (route, masks)
        same = same and _is_up_to(dossier.state.policy, claim)
        if same and Assessment(dossier, key, claim).standing.holds:
            return key
    return None


def _is_up_to(policy: Policy, claim: Row | OutcomeSet) -> bool:
    """From format 2 on, a row that was admitted on easier terms leaves room for another."""
    return (
        policy.format < 2
        or not isinstance(claim, Row)
        or (
            set(claim.require) >= set(policy.require)
            and claim.min_processes >= policy.min_processes
            and claim.min_signers >= policy.min_signers
        )
    )
