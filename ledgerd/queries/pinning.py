"""Finds what makes a pinned procedure readable."""

from collections.abc import Mapping

from ledgerd.base.text import listed
from ledgerd.queries import lookup
from ledgerd.records.model import Cited, Output, Pin, Run, Subject
from ledgerd.rules import standing
from ledgerd.rules.state import Dossier, State


def natural_run(state: State, subject: Subject) -> Run | None:
    if not subject.pinned_to:
        return None
    run = lookup.find(state, subject.pinned_to, [Run])[1]
    assert isinstance(run, Run)
    return run


def pin_for(dossier: Dossier, subject: Subject, run_id: str | None) -> Pin | None:
    """The best that there is, which the rules may still refuse."""
    if (natural := natural_run(state := dossier.state, subject)) is None:
        return None
    outputs = standing.outputs_as_natural(dossier, run_id, natural) if run_id else {}
    cited = _control_of(state, subject) if standing.unmatched_outputs(natural, outputs) else None
    return Pin(subject=natural.subject, reproduced_by=cited)


def why_unreadable(state: State, run: Run) -> str | None:
    """None unless the run is under a pin that has yet to reproduce its natural run."""
    natural = natural_run(state, run.definition)
    outputs: Mapping[str, Output] = run.outputs
    if natural and natural.mask_set.tolerances:
        dossier = state.dossier(run.subject)
        key = next((key for key, one in dossier.runs.items() if one.nonce == run.nonce), None)
        outputs = standing.outputs_as_natural(dossier, key, natural) if key else outputs
    if not (natural and (names := standing.unmatched_outputs(natural, outputs))):
        return None
    if _control_of(state, run.definition):
        return None
    return f"the pin has not reproduced its natural run, from which this differs in {listed(names)}"


def _control_of(state: State, subject: Subject) -> Cited | None:
    for dossier in state.dossiers():
        for key, row in dossier.live_rows.items():
            if standing.is_control_for(row, subject) and standing.is_certified(dossier, key):
                return Cited(subject=dossier.subject, row=key)
    return None
