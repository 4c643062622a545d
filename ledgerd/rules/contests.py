"""What a new record changes for a subject's claims, as its commit's trailers must say.

Most runs repeat an earlier one. Then the search for that one soon ends and no other is read, so
replaying a subject does not take the square of its runs.
"""

from collections.abc import Iterator
from itertools import zip_longest

from ledgerd.records.messages import Effects
from ledgerd.records.model import OutcomeSet, Record, Rejudgement, Row, Run
from ledgerd.rules import toolchains
from ledgerd.rules.dissent import Objections, can_dissent, may_dissent
from ledgerd.rules.state import Dossier, State

_Claim = Row | OutcomeSet
_Judgement = Run | Rejudgement


def effects_of(state: State, record_id: str, record: Record) -> Effects:
    """Return the claims that a record contests, and the runs that it shows to differ elsewhere.

    `state` is the ledger before it.
    """
    if isinstance(record, _Claim) and record.format >= 3:
        said = _objections(state.dossier(record.subject), record)
        return Effects([], sorted((run, record_id) for run in said.elsewhere))
    found = Effects([], [])
    if not isinstance(record, _Judgement):
        return found
    dossier = state.dossier(record.subject)
    key = record_id if isinstance(record, Run) else record.run
    run = record if isinstance(record, Run) else dossier.get(Run, key)
    if run is None or run.end == "void" or key in dossier.aside:
        return found
    for claim_id, claim in sorted(dossier.live_claims.items()):
        if run.end != "failed" and claim.masks != record.masks:
            continue
        differs = record.outcome not in claim.cited and _counts(dossier, claim, run)
        if (differs and _is_near(dossier, claim, run)) or (
            claim.format >= 3 and _overturns(dossier, claim, record_id, record, run)
        ):
            found.contests.append(claim_id)
        elif differs:
            found.elsewhere.append((key, claim_id))
    return found


def _objections(dossier: Dossier, claim: _Claim) -> Objections:
    return Objections(dossier, claim.masks, claim.cited, claim)


def _counts(dossier: Dossier, claim: _Claim, run: Run) -> bool:
    """Return whether the run counts against the claim if it differs."""
    if can_dissent(run) or not may_dissent(run):
        return can_dissent(run)
    cited = _cited(dossier, claim)
    if claim.format >= 3 and any(one.trace and one.masks == claim.masks for one in cited):
        return True
    return _objections(dossier, claim).tracer_is_neutral


def _cited(dossier: Dossier, claim: _Claim) -> Iterator[Run]:
    runs = (dossier.get(Run, key) for key in claim.evidence if key not in dossier.aside)
    return filter(None, runs)


def _is_near(dossier: Dossier, claim: _Claim, run: Run) -> bool:
    """Return whether the claim and its evidence alone show that no toolchain excuses the run."""
    if not toolchains.can_excuse(dossier, claim):
        return True
    cited = (one for one in _cited(dossier, claim) if one.format >= 3)
    return any(not toolchains.conflicts(one.toolchain, toolchains.of_run(run)) for one in cited)


def _overturns(
    dossier: Dossier, claim: _Claim, record_id: str, record: _Judgement, run: Run
) -> bool:
    """Return whether no run dissented before the record, and one does with it."""
    if _is_a_repeat(dossier, claim, record, run):
        return False
    after = _objections(dossier.plus(record_id, record), claim)
    return bool(after.dissent) and not _objections(dossier, claim).dissent


def _is_a_repeat(dossier: Dossier, claim: _Claim, record: _Judgement, run: Run) -> bool:
    """Return whether an earlier run ended so, and can convict every run that this one can."""
    if isinstance(record, Rejudgement):
        earlier = dossier.rejudgements_of(record.run).values()
        if any(one.masks == claim.masks for one in earlier):
            return False

    def ending(judged: _Judgement, of: Run) -> object:
        if judged.outcome in claim.cited:
            return None
        if judged.end == "failed":
            return ("failed", of.exit)
        return "differs" if claim.mask_set.tolerances else judged.outcome

    wanted = ending(record, run)
    for judged, other in _judged_under(dossier, claim.masks):
        weighs_as_much = bool(other.trace) >= bool(run.trace) and (
            wanted is None or other.instrument == run.instrument
        )
        if weighs_as_much and ending(judged, other) == wanted and toolchains.is_within(other, run):
            return True
    return False


def _judged_under(dossier: Dossier, masks: str) -> Iterator[tuple[_Judgement, Run]]:
    """Yield what was said under these masks of each run that is not set aside, with that run.

    They come in turns from the runs and the rejudgements, since either may be very many.
    """
    revoked = dossier.state.policy.revoked
    for pair in zip_longest(dossier.each(Run), dossier.each(Rejudgement)):
        for key, judged in filter(None, pair):
            if isinstance(judged, Run):
                is_judged = judged.end == "failed" or (judged.outcome and judged.masks == masks)
                if is_judged and key not in dossier.aside:
                    yield judged, judged
            elif judged.masks == masks and not (
                judged.run in dossier.aside or revoked(judged.signer)
            ):
                run = dossier.get(Run, judged.run)
                assert run is not None
                yield judged, run
