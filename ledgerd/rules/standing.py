"""How a claim stands. It is derived from the set of records, and never stored.

A claim under a pin stands only once the pin has reproduced its natural run.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import cached_property
from typing import Generic, TypeVar

from msgspec import structs

from ledgerd.base.text import listed, short
from ledgerd.records import model
from ledgerd.records.ids import raw_digest
from ledgerd.records.model import Claim, Filed, OutcomeSet, Output, Policy, Row, Run, Subject
from ledgerd.rules.dissent import Objections, is_trusted
from ledgerd.rules.state import Dossier

C = TypeVar("C", bound=Row | OutcomeSet, covariant=True)


class Standing(StrEnum):
    """How a claim stands, from the one that overrules all the others."""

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
        self.pin_fault = pin_fault(dossier, record)
        is_weak = bool(self.pin_fault) or any(
            processes < record.min_processes or signers < record.min_signers
            for processes, signers in (strength(dossier, runs) for runs in record.cited.values())
        )
        if isinstance(record, Row) and "traced" in record.require and record.trace:
            # A row is also assessed on its way in, when its trace may name no run.
            is_weak |= record.trace not in dossier.runs or not is_trusted(dossier, record.trace)
        self.standing = standing_given(
            dossier,
            key,
            record,
            contested=bool(self.dissent),
            weak=is_weak,
            unresolved=bool(self.unjudged),
        )

    @cached_property
    def counts(self) -> dict[str, int]:
        """The processes that have given each outcome by now, whether they are cited or later."""
        able = supporters(self.dossier, self.record.route, self.record.masks)
        gave = {one: [k for k in able if self.member_of.get(k) == one] for one in self.record.cited}
        return {outcome: strength(self.dossier, keys)[0] for outcome, keys in gave.items()}


def can_support(dossier: Dossier, run_id: str) -> bool:
    """Return whether a run counts toward the minimum, given the right route, masks and outcome."""
    run = dossier.runs[run_id]
    return (
        run.end == "complete"
        and run.instrument is None
        and run.grade != "attested"
        and is_trusted(dossier, run_id)
    )


def supporters(dossier: Dossier, route: str, masks: str) -> list[str]:
    """Return the IDs of the runs that could count for a row with this route and these masks."""
    alike = (key for key, run in dossier.runs.items() if (run.route, run.masks) == (route, masks))
    return [key for key in alike if can_support(dossier, key)]


def strength(dossier: Dossier, run_ids: Iterable[str]) -> tuple[int, int]:
    """Return how many distinct processes and signers there are among the runs that can count."""
    runs = [dossier.runs[key] for key in run_ids if can_support(dossier, key)]
    return len({run.process for run in runs}), len({run.signer for run in runs})


def standing_given(
    dossier: Dossier, key: str, record: Filed, *, contested: bool, weak: bool, unresolved: bool
) -> Standing:
    """Return the standing of a record, given what is wrong with it."""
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
    """Return the ID of the row, or outcome set, that makes this claim and holds, or None."""
    for key, claim in (dossier.live_rows if kind is Row else dossier.live_sets).items():
        same = (claim.route, claim.masks) == (route, masks)
        same = same and _is_up_to(dossier.state.policy, claim)
        if same and Assessment(dossier, key, claim).standing.holds:
            return key
    return None


def _is_up_to(policy: Policy, claim: Row | OutcomeSet) -> bool:
    """Return False for a row that was admitted on easier terms, from format 2 on."""
    if policy.format < 2 or not isinstance(claim, Row):
        return True
    return (
        set(claim.require) >= set(policy.require)
        and claim.min_processes >= policy.min_processes
        and claim.min_signers >= policy.min_signers
    )


def unmatched_outputs(natural: Run, outputs: Mapping[str, Output]) -> list[str]:
    """Return the natural run's outputs that these do not reproduce. The pin may add its own."""

    def same(a: Output, b: Output) -> bool:
        same_bytes = raw_digest(a.raw, a.sidecars) == raw_digest(b.raw, b.sidecars)
        return a.type == b.type and (a.digest == b.digest or same_bytes)

    wanted = natural.outputs.items()
    return [name for name, out in wanted if name not in outputs or not same(out, outputs[name])]


def outputs_as_natural(dossier: Dossier, run_id: str, natural: Run) -> Mapping[str, Output]:
    """Return a run's outputs: under a tolerance, as held against the natural run's reference."""
    again = dossier.rejudgements.values() if natural.mask_set.tolerances else ()
    usable = (r for r in again if r.outcome and not dossier.state.policy.revoked(r.signer))
    judged = (r for r in usable if (r.run, r.masks) == (run_id, natural.masks))
    return next(judged, dossier.runs[run_id]).outputs


def apparatus(subject: Subject) -> Subject:
    """Return the subject without its parameters and their files: what makes it the same pin."""
    given = {name for value in subject.params.values() for name in model.as_list(value)}
    inputs = [item for item in subject.inputs if item.name not in given]
    return structs.replace(subject, params={}, inputs=inputs, stdin="")


def is_control_for(row: Row, subject: Subject) -> bool:
    """Return whether the row reproduced the natural run itself, with this subject's pin."""
    is_own = row.pin is not None and not row.pin.reproduced_by
    return is_own and apparatus(row.definition) == apparatus(subject)


def natural_fault(home: Dossier, key: str) -> str | None:
    """Return why this run of that subject cannot be what a pin reproduces, or None if it can."""
    run, name = home.get(Run, key), f"its natural run {short(key)}"
    if run is None:
        return f"{name} is not in the ledger under subject {home.subject}"
    if run.end != "complete" or not any(out.leaves > out.hidden for out in run.outputs.values()):
        return f"{name} has no outputs to reproduce"
    if run.definition.pinned_to or run.instrument:
        return f"{name} is itself pinned or instrumented"
    if key in home.aside or home.state.policy.revoked(run.signer):
        return f"{name} was set aside, or its key revoked"
    return None


def pin_fault(dossier: Dossier, claim: Claim) -> str | None:
    """Return what is wrong with a claim's pin, or None. A row's evidence must be in the dossier."""
    wanted, pin = claim.definition.pinned_to, claim.pin
    if not (wanted and pin):
        return "a pinned subject needs a pin, and any other none" if wanted or pin else None
    home = dossier.state.dossier(pin.subject)
    found = natural_fault(home, wanted)
    if found:
        return found
    cited = pin.reproduced_by
    if cited:
        there = dossier.state.dossier(cited.subject)
        row = there.get(Row, cited.row)
        if row and is_control_for(row, claim.definition) and is_certified(there, cited.row):
            return None
        return f"row {short(cited.row)} does not stand as a reproduction of run {short(wanted)}"
    natural = home.get(Run, wanted)
    assert natural is not None
    runs = claim.evidence if isinstance(claim, Row) else []
    judged = [outputs_as_natural(dossier, key, natural) for key in runs]
    # Any rejudgement can convict, so that their order never matters.
    again = dossier.rejudgements.values() if natural.mask_set.tolerances else ()
    judged += [r.outputs for r in again if r.outcome and r.masks == natural.masks and r.run in runs]
    names = [name for outputs in judged for name in unmatched_outputs(natural, outputs)]
    if runs and not names:
        return None
    where = f": they differ in {listed(list(dict.fromkeys(names)))}" if names else ""
    return f"the pin has not reproduced its natural run {short(wanted)}{where}"
