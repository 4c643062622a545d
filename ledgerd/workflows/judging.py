"""What the ledger adds to a procedure's masks: the decoder set, and a tolerance's reference."""

from msgspec import structs

from ledgerd.outputs.decoders.sets import SET_1, named_by
from ledgerd.records import references
from ledgerd.records.model import Output
from ledgerd.repo.queries import pinning
from ledgerd.rules import requirements, rows
from ledgerd.rules.state import Dossier, State
from ledgerd.runner.plan.plan import Plan


def as_the_ledger_has_it(plan: Plan, state: State) -> Plan:
    """`plan` has the newest set."""
    dossier, procedure = state.dossier(plan.subject_id), plan.procedure
    if plan.mask_set.tolerances:
        return structs.replace(plan, reference=_reference(dossier, plan))
    if procedure.key_of_set_2:
        return plan
    claimed = [claim.mask_set for claim in dossier.live_claims.values()]
    if natural := pinning.natural_run(state, plan.subject):
        claimed.append(natural.mask_set)
    if any(plan.declares(one) and named_by(one.decoders) is SET_1 for one in claimed):
        return structs.replace(plan, procedure=structs.replace(procedure, decoder_set=SET_1))
    return plan


def _reference(dossier: Dossier, plan: Plan) -> dict[str, Output]:
    """That of the oldest live row, or else of the oldest control that could be a row's first."""
    oldest = sorted(dossier.live_rows.values(), key=lambda row: row.at)
    wanted = plan.procedure.route, plan.mask_set
    for key in (*(row.evidence[0] for row in oldest), *dossier.runs):
        run = dossier.runs[key]
        fits = (run.route, references.without(run.mask_set)) == wanted
        if fits and rows.is_reference(dossier, key) and requirements.can_be_cited(dossier, key):
            return {**run.mask_set.reference}
    return {}
