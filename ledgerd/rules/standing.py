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
from ledgerd.records.model import Claim, Filed, OutcomeSet, Output, Requirement, Row, Run, Subject
from ledgerd.rules.dissent import Objections, is_trusted
from ledgerd.rules.requirements import has_complete_trace, is_exact
from ledgerd.rules.state import Dossier

C = TypeVar("C", bound=Row | OutcomeSet, covariant=True)
Supported = Row | OutcomeSet | type[Row] | type[OutcomeSet]
"""A claim, which is judged by its own format, or the kind of a new one of the newest."""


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
        super().__init__(dossier, record.masks, record.cited, record)
        self.id, self.record = key, record
        self.pin_fault = pin_fault(dossier, record)
        is_weak = bool(self.pin_fault) or not all(
            _is_enough(dossier, record, runs) for runs in record.cited.values()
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
            unresolved=bool(self.unjudged or self.alone),
        )

    @cached_property
    def counts(self) -> dict[str, int]:
        """The processes that have given each outcome by now, whether they are cited or later."""
        record = self.record
        able = supporters(self.dossier, record.route, record.masks, record)
        gave = {one: [k for k in able if self.member_of.get(k) == one] for one in record.cited}
        return {one: strength(self.dossier, keys, record)[0] for one, keys in gave.items()}


def _is_enough(dossier: Dossier, claim: Row | OutcomeSet, cited: list[str]) -> bool:
    processes, signers = strength(dossier, cited, claim)
    has_numbers = processes >= claim.min_processes and signers >= claim.min_signers
    return has_numbers and has_control(dossier, cited, claim)


def as_judged(dossier: Dossier, run_id: str, masks: str) -> Run:
    """Return a run with the masks, outputs and outcome of its rejudgement under `masks`.

    One that has these masks, or no complete rejudgement under them, is returned as it is.
    """
    run = dossier.runs[run_id]
    if run.masks == masks:
        return run
    complete = [one for one in dossier.opinions.get((run_id, masks), ()) if one.outcome]
    if not complete:
        return run
    again = min(complete, key=lambda one: dossier.state.policy.revoked(one.signer))
    taken = {name: getattr(again, name) for name in ("mask_set", "reasons", "outputs", "outcome")}
    return structs.replace(run, masks=masks, mask_hits={}, **taken)


def judges_of(dossier: Dossier, run_id: str, masks: str) -> set[str]:
    """Return the signers, not revoked, who have given a run an outcome under these masks."""
    run = dossier.runs[run_id]
    judged = [run] if run.masks == masks else dossier.opinions.get((run_id, masks), [])
    return {
        one.signer for one in judged if one.outcome and not dossier.state.policy.revoked(one.signer)
    }


def can_support(dossier: Dossier, run_id: str, claim: Supported = Row) -> bool:
    """Return whether a run counts toward the minimum, given the right route, masks and outcome."""
    run = dossier.runs[run_id]
    if run.end != "complete" or run.grade == "attested" or not is_trusted(dossier, run_id):
        return False
    if not isinstance(claim, type) and not judges_of(dossier, run_id, claim.masks):
        return False
    used = run.instrument
    if not used or _is_old(claim):
        return not used
    is_only_traced = bool(run.trace) and not (used.run or used.env or used.varies)
    return is_only_traced or claim is OutcomeSet or isinstance(claim, OutcomeSet)


def _is_old(claim: Supported) -> bool:
    return not isinstance(claim, type) and claim.format < 3


def supporters(dossier: Dossier, route: str, masks: str, claim: Supported = Row) -> list[str]:
    """Return the IDs of the runs that could count for a claim with this route and these masks.

    Some may have been rejudged under them, so read their outcomes through `as_judged`.
    """
    return [
        key
        for key, run in dossier.runs.items()
        if run.route == route
        and (run.masks == masks or (not _is_old(claim) and judges_of(dossier, key, masks)))
        and can_support(dossier, key, claim)
    ]


def strength(
    dossier: Dossier, run_ids: Iterable[str], claim: Supported = Row, masks: str | None = None
) -> tuple[int, int]:
    """Return how many distinct processes and signers there are among the runs that can count.

    A run that only another key has judged under the masks adds no second signer, or one key could
    speak for two. `masks` is for a new claim, of which only the kind is given.
    """
    runs = {key: dossier.runs[key] for key in run_ids if can_support(dossier, key, claim)}
    masks = masks if isinstance(claim, type) else claim.masks
    signers = {
        run.signer
        for key, run in runs.items()
        if not masks or run.signer in judges_of(dossier, key, masks)
    }
    return len({run.process for run in runs.values()}), len(signers) or min(len(runs), 1)


def has_control(dossier: Dossier, run_ids: Iterable[str], claim: Supported = Row) -> bool:
    """Return whether a run under no instrument is among those that can count."""
    return any(not dossier.runs[k].instrument and can_support(dossier, k, claim) for k in run_ids)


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


def holder(
    dossier: Dossier,
    kind: type[Row | OutcomeSet],
    route: str,
    masks: str,
    outcome: str | None = None,
    trusts: Iterable[str] | None = None,
) -> str | None:
    """Return the ID of the row, or outcome set, that makes this claim and holds, or None.

    If `outcome` or `trusts` is given, it is of format 3 or later, with that outcome and those keys.
    """
    wanted = None if trusts is None else set(trusts)
    for key, claim in (dossier.live_rows if kind is Row else dossier.live_sets).items():
        same = (claim.route, claim.masks) == (route, masks)
        if outcome is not None or wanted is not None:
            same &= claim.format >= 3 and outcome in (None, *claim.cited)
            same &= wanted in (None, set(claim.trusts))
        if same and _is_up_to(dossier, claim) and Assessment(dossier, key, claim).standing.holds:
            return key
    return None


def duplicated(dossier: Dossier, claim: Row | OutcomeSet) -> str | None:
    """Return the ID of the claim that holds and leaves no room for this one, or None."""
    if claim.format < 3:
        return holder(dossier, type(claim), claim.route, claim.masks)
    if isinstance(claim, Row):
        return holder(dossier, Row, claim.route, claim.masks, claim.outcome, claim.trusts)
    # Under two toolchains, a subject can have two sets, as it can two rows.
    found = (
        holder(dossier, OutcomeSet, claim.route, claim.masks, one, claim.trusts)
        for one in claim.cited
    )
    return next(filter(None, found), None)


def _is_up_to(dossier: Dossier, claim: Row | OutcomeSet) -> bool:
    """Return False for a row that was admitted on easier terms, from format 2 on."""
    policy = dossier.state.policy
    if policy.format < 2 or not isinstance(claim, Row):
        return True
    return (
        not unmet_requirements(dossier, claim)
        and claim.min_processes >= policy.min_processes
        and claim.min_signers >= policy.min_signers
    )


def unmet_requirements(dossier: Dossier, row: Row) -> list[Requirement]:
    """Return what today's policy requires, and the row was not admitted under in today's sense."""
    policy, met = dossier.state.policy, set(row.require)
    if row.format < 3 <= policy.format:
        if not (row.trace and has_complete_trace(dossier.runs[row.trace])):
            met.discard("traced")
        if not is_exact([dossier.runs[key] for key in row.evidence], row.mask_set):
            met.discard("exact")
    return [one for one in policy.require if one not in met]


def unmatched_outputs(natural: Run, outputs: Mapping[str, Output]) -> list[str]:
    """Return the natural run's outputs that these do not reproduce. The pin may add its own."""

    def same(a: Output, b: Output) -> bool:
        same_bytes = raw_digest(a.raw, a.sidecars) == raw_digest(b.raw, b.sidecars)
        return a.type == b.type and (a.digest == b.digest or same_bytes)

    wanted = natural.outputs.items()
    return [name for name, out in wanted if name not in outputs or not same(out, outputs[name])]


def outputs_as_natural(
    dossier: Dossier, run_id: str, natural: Run, masks: str | None = None
) -> Mapping[str, Output]:
    """Return a run's outputs: under a tolerance, as held against the natural run's reference.

    Otherwise they are as they were judged under `masks`, or under its own.
    """
    if natural.mask_set.tolerances and judges_of(dossier, run_id, natural.masks):
        masks = natural.masks
    return as_judged(dossier, run_id, masks or dossier.runs[run_id].masks).outputs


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
    judged = [outputs_as_natural(dossier, key, natural, claim.masks) for key in runs]
    # Any rejudgement can convict, so that their order never matters.
    again = dossier.rejudgements.values() if natural.mask_set.tolerances else ()
    judged += [r.outputs for r in again if r.outcome and r.masks == natural.masks and r.run in runs]
    names = [name for outputs in judged for name in unmatched_outputs(natural, outputs)]
    if runs and not names:
        return None
    where = f": they differ in {listed(list(dict.fromkeys(names)))}" if names else ""
    return f"the pin has not reproduced its natural run {short(wanted)}{where}"
