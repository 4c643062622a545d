"""Nothing measured under a pin is readable until the pin has reproduced its natural run."""

from collections.abc import Callable, Mapping

from msgspec import structs

from ledgerd.base.text import listed, short
from ledgerd.records.ids import raw_digest
from ledgerd.records.model import Claim, Output, Row, Run, Subject, as_list
from ledgerd.rules.state import Dossier

IsCertified = Callable[[Dossier, str], bool]


def unmatched(natural: Run, outputs: Mapping[str, Output]) -> list[str]:
    """The natural run's outputs that these do not reproduce. The pin may add its own."""

    def same(a: Output, b: Output) -> bool:
        raws = (raw_digest(side.raw, side.sidecars) for side in (a, b))
        return a.type == b.type and (a.digest == b.digest or len(set(raws)) == 1)

    wanted = natural.outputs.items()
    return [name for name, out in wanted if name not in outputs or not same(out, outputs[name])]


def as_natural(dossier: Dossier, run_id: str, natural: Run) -> Mapping[str, Output]:
    """A run's outputs. Under a tolerance, as they were held against the natural run's reference."""
    again = dossier.rejudgements.values() if natural.mask_set.tolerances else ()
    usable = (r for r in again if r.outcome and not dossier.state.policy.revoked(r.signer))
    judged = (r for r in usable if (r.run, r.masks) == (run_id, natural.masks))
    return next(judged, dossier.runs[run_id]).outputs


def apparatus(subject: Subject) -> Subject:
    """All but its parameters and the files that they name. An edit of the rest is another pin."""
    values = subject.params.values()
    given = {name for value in values for name in (as_list(value))}
    inputs = [item for item in subject.inputs if item.name not in given]
    return structs.replace(subject, params={}, inputs=inputs, stdin="")


def is_control_for(row: Row, subject: Subject) -> bool:
    """Whether the row reproduced the natural run itself, with this subject's pin."""
    is_own = row.pin is not None and not row.pin.reproduced_by
    return is_own and apparatus(row.definition) == apparatus(subject)


def natural_fault(home: Dossier, key: str) -> str | None:
    """Why this run of that subject cannot be what a pin reproduces."""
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


def fault(dossier: Dossier, claim: Claim, is_certified: IsCertified) -> str | None:
    """Why the claim is not readable. A row's evidence must be in the dossier."""
    wanted, pin = claim.definition.pinned_to, claim.pin
    if not (wanted and pin):
        return "a pinned subject needs a pin, and any other none" if wanted or pin else None
    home = dossier.state.dossier(pin.subject)
    if found := natural_fault(home, wanted):
        return found
    if cited := pin.reproduced_by:
        there = dossier.state.dossier(cited.subject)
        row = there.get(Row, cited.row)
        if row and is_control_for(row, claim.definition) and is_certified(there, cited.row):
            return None
        return f"row {short(cited.row)} does not stand as a reproduction of run {short(wanted)}"
    natural = home.get(Run, wanted)
    assert natural is not None
    runs = claim.evidence if isinstance(claim, Row) else []
    judged = [as_natural(dossier, key, natural) for key in runs]
    # Any rejudgement can convict, so that their order never matters.
    again = dossier.rejudgements.values() if natural.mask_set.tolerances else ()
    judged += [r.outputs for r in again if r.outcome and r.masks == natural.masks and r.run in runs]
    names = [name for outputs in judged for name in unmatched(natural, outputs)]
    if runs and not names:
        return None
    where = f": they differ in {listed(list(dict.fromkeys(names)))}" if names else ""
    return f"the pin has not reproduced its natural run {short(wanted)}{where}"
