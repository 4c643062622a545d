"""Nothing measured under a pin is readable until the pin has reproduced its natural run."""

from collections.abc import Callable, Mapping

from ledgerd.records.ids import raw_digest
from ledgerd.records.model import OutcomeSet, Output, Row, Run
from ledgerd.records.text import listed, short
from ledgerd.rules.state import Dossier

IsCertified = Callable[[Dossier, str], bool]


def unmatched(natural: Run, outputs: Mapping[str, Output]) -> list[str]:
    """The natural run's outputs that these do not reproduce. The pin may add its own."""

    def same(a: Output, b: Output) -> bool:
        raws = (raw_digest(side.raw, side.sidecars) for side in (a, b))
        return a.type == b.type and (a.digest == b.digest or len(set(raws)) == 1)

    return [
        n for n, out in natural.outputs.items() if n not in outputs or not same(out, outputs[n])
    ]


def natural_fault(home: Dossier, key: str) -> str | None:
    """Why this run of that subject cannot be what a pin reproduces."""
    run, name = home.get(Run, key), f"its natural run {short(key)}"
    if run is None:
        return f"{name} is not in the ledger under subject {home.subject}"
    if run.end != "complete" or not any(out.leaves > out.hidden for out in run.outputs.values()):
        return f"{name} has no outputs to reproduce"
    if run.definition.pinned_to:
        return f"{name} is itself pinned"
    if key in home.aside or home.state.policy.revoked(run.signer):
        return f"{name} was set aside, or its key revoked"
    return None


def fault(dossier: Dossier, claim: Row | OutcomeSet, is_certified: IsCertified) -> str | None:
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
        is_control = (
            row and row.definition.pinned_to == wanted and row.pin and not row.pin.reproduced_by
        )
        if is_control and is_certified(there, cited.row):
            return None
        return f"row {short(cited.row)} does not stand as a reproduction of run {short(wanted)}"
    natural = home.get(Run, wanted)
    assert natural is not None
    runs = [dossier.runs[key] for key in claim.evidence] if isinstance(claim, Row) else []
    names = [name for run in runs for name in unmatched(natural, run.outputs)]
    if runs and not names:
        return None
    where = f": they differ in {listed(list(dict.fromkeys(names)))}" if names else ""
    return f"the pin has not reproduced its natural run {short(wanted)}{where}"
