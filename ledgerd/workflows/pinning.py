"""Finds what makes a pinned procedure readable."""

from collections.abc import Mapping

from msgspec import structs

from ledgerd.records.model import Cited, Output, Pin, Run, Subject
from ledgerd.records.text import listed
from ledgerd.rules import pins, standing
from ledgerd.rules.state import State
from ledgerd.workflows import lookup


def natural_run(state: State, subject: Subject) -> Run | None:
    if not subject.pinned_to:
        return None
    run = lookup.find(state, subject.pinned_to, [Run])[1]
    assert isinstance(run, Run)
    return run


def pin_for(
    state: State, subject: Subject, outputs: Mapping[str, Output], vouched: Cited | None = None
) -> Pin | None:
    """The best that there is, which the rules may still refuse. `vouched` is a baseline's row."""
    if (natural := natural_run(state, subject)) is None:
        return None
    if not pins.unmatched(natural, outputs):
        return Pin(subject=natural.subject)
    if vouched and (base := state.dossier(vouched.subject).rows[vouched.row]).pin:
        is_same_pin = base.definition.pinned_to == subject.pinned_to
        cited = (base.pin.reproduced_by or vouched) if is_same_pin else None
    else:
        cited = None
    return Pin(subject=natural.subject, reproduced_by=cited or _control_of(state, subject))


def why_unreadable(state: State, run: Run) -> str | None:
    """None unless the run is under a pin that has yet to reproduce its natural run."""
    natural = natural_run(state, run.definition)
    if not (natural and (names := pins.unmatched(natural, run.outputs))):
        return None
    if _control_of(state, run.definition):
        return None
    return f"the pin has not reproduced its natural run, from which this differs in {listed(names)}"


def _control_of(state: State, subject: Subject) -> Cited | None:
    """Only parameters and the files that they name may differ, or an edited pin would pass."""
    for dossier in state.dossiers():
        for key, row in dossier.live_rows.items():
            is_control = row.pin and not row.pin.reproduced_by
            is_alike = is_control and _apparatus(row.definition) == _apparatus(subject)
            if is_alike and standing.is_certified(dossier, key):
                return Cited(subject=dossier.subject, row=key)
    return None


def _apparatus(subject: Subject) -> Subject:
    values = subject.params.values()
    given = {name for value in values for name in ([value] if isinstance(value, str) else value)}
    inputs = [item for item in subject.inputs if item.name not in given]
    return structs.replace(subject, params={}, inputs=inputs, stdin="")
