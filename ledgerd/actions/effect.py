"""What new runs do to the claims on their subject, whether or not they are committed yet."""

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import set_status
from ledgerd.records import ids
from ledgerd.records.model import OutcomeSet, Row, Run
from ledgerd.rules.dissent import Objections, Verdict, agrees, can_dissent
from ledgerd.rules.state import Dossier
from ledgerd.runner.execute import RunResult
from ledgerd.store.kept import Kept, NotKept


class Effect(Struct):
    subject: str
    runs: list[str]
    contested: list[str] = []
    """The claims that a run dissents from."""
    unjudged: list[str] = []
    """Those under whose masks a run could not be judged here."""


def effect_of(ledger: LocalLedger, results: list[RunResult]) -> Effect:
    """Does not wait for a daemon. Raises Problem or Refusal if the ledger cannot be read."""
    effect = Effect(results[0].run.subject, [result.id for result in results])
    dossier = ledger.committed_state().dossier(effect.subject)
    counted = [result for result in results if can_dissent(result.run)]
    for key, claim in dossier.live_claims.items():
        said = {_verdict(dossier, claim, one.id, one.run, ledger.kept) for one in counted}
        if said <= {Verdict.AGREES}:
            continue
        if isinstance(claim, OutcomeSet) and set_status(dossier, key).successor:
            continue
        is_dissent = said & {Verdict.DIFFERS, Verdict.FAILED}
        (effect.contested if is_dissent else effect.unjudged).append(key)
    return effect


def _verdict(dossier: Dossier, claim: Row | OutcomeSet, key: str, run: Run, kept: Kept) -> Verdict:
    if agrees(run, claim.masks, claim.cited):
        return Verdict.AGREES
    if run.end == "failed":
        return Verdict.FAILED
    if run.masks == claim.masks:
        return Verdict.DIFFERS
    recorded = Objections(dossier, claim.masks, claim.cited).verdicts.get(key, Verdict.UNJUDGED)
    if recorded is not Verdict.UNJUDGED:
        return recorded
    from ledgerd.queries.contrast import (
        readable,  # These import every decoder.
        recompute,
    )

    # A daemon will sign this rejudgement later.
    try:
        judged = recompute(run, readable(run, claim.mask_set, dossier), claim.mask_set, kept)
    except (NotKept, Problem, OSError, MemoryError):
        return Verdict.UNJUDGED
    if judged.cause:
        return Verdict.FAILED
    return Verdict.AGREES if ids.outcome_id(judged.outputs) in claim.cited else Verdict.DIFFERS
