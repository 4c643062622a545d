"""What the ledger adds to a plan: the inputs' modes, the decoder set and any reference."""

from msgspec import structs

from ledgerd.formats.sets import SETS, named_by
from ledgerd.records import ids
from ledgerd.records.model import OutcomeSet, Output, Row, Run
from ledgerd.rules import rows, standing
from ledgerd.rules.state import Dossier, State
from ledgerd.runner.plan import Plan


def apart_from_other_modes(plan: Plan, state: State) -> Plan:
    """A file's hash does not hold its mode, so the modes that came first keep the plain subject."""
    apart = plan.with_modes()
    if state.dossier(apart.subject_id).ids(Run):
        return apart
    dossier = state.dossier(plan.subject_id)
    keys = [claim.evidence[0] for claim in dossier.live_claims.values()] or dossier.ids(Run)
    runs = (dossier.get(Run, key) for key in keys if key not in dossier.aside)
    owner = next((run for run in runs if run and run.end != "void"), None)
    return apart if owner and not plan.has_modes_of(owner) else plan


def as_the_ledger_has_it(plan: Plan, state: State) -> Plan:
    """Takes a plan of the newest decoder set. A subject stays on the set of its live claims."""
    dossier = state.dossier(plan.subject_id)
    if plan.mask_set.tolerances:
        return structs.replace(plan, reference=_reference(dossier, plan))
    claimed = [claim.mask_set for claim in dossier.live_claims.values()]
    sets = [named_by(one.decoders) for one in claimed if plan.declares(one)]
    chosen = max(sets, key=lambda one: one.number, default=SETS[-1])
    return structs.replace(plan, procedure=plan.procedure.with_judging(decoder_set=chosen))


def for_a_claim(plan: Plan, state: State, kind: type[Row | OutcomeSet]) -> Plan:
    """The plan under the newest decoder set, unless its claim is there already, and holds.

    An older set gives some different files one digest, so no new claim is made under it.
    """
    decoders, dossier = plan.mask_set.decoders, state.dossier(plan.subject_id)
    if not decoders or named_by(decoders) is SETS[-1]:
        return plan
    if standing.holder(dossier, kind, plan.procedure.route, plan.masks_id):
        return plan
    newest = plan.procedure.read_with(SETS[-1]).with_judging(decoders=None)
    return structs.replace(plan, procedure=newest)


def _reference(dossier: Dossier, plan: Plan) -> dict[str, Output]:
    """That of the oldest live row, or else of the oldest control that could be a row's first."""
    oldest = sorted(dossier.live_rows.values(), key=lambda row: row.at)
    wanted = plan.procedure.route, plan.mask_set
    for key in (*(row.evidence[0] for row in oldest), *dossier.runs):
        run = dossier.runs[key]
        fits = (run.route, ids.without_reference(run.mask_set)) == wanted
        if fits and rows.is_reference(dossier, key) and rows.can_be_cited(dossier, key):
            return {**run.mask_set.reference}
    return {}
