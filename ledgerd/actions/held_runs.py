"""Runs whose records wait as notes in the spool, until it is known what they are runs of."""

from contextlib import ExitStack, suppress

from msgspec import structs

from ledgerd.actions.runs import Recorder
from ledgerd.ledger import LocalLedger
from ledgerd.project.procedure import Judging
from ledgerd.queries.contrast import recompute
from ledgerd.records import codec, ids, messages
from ledgerd.records.model import MaskSet, Run
from ledgerd.runner.execute import RunResult, execute
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import Kept, NotKept


def unmasked(plan: Plan) -> Plan:
    """Return the plan with no masks, for a run that they have yet to be learnt from."""
    bare = Judging(fail_on=plan.procedure.judging.fail_on)
    return structs.replace(
        plan, procedure=structs.replace(plan.procedure, judging=bare), reference={}
    )


def make(ledger: LocalLedger, plan: Plan, stack: ExitStack) -> RunResult:
    """Make a run under no masks. If the stack closes first, its record stands as it is."""
    signer, spool = Recorder(ledger).signer, ledger.home.spool
    return execute(unmasked(plan), signer, ledger.kept, spool, ledger.progress, hold=stack)


def under_masks(run: Run, plan: Plan, kept: Kept) -> Run:
    """Return a run as the plan's masks judge it, less any that only a rejudgement can apply."""
    declared = plan.mask_set
    plain = {key: mask for key, mask in declared.masks.items() if key not in declared.tolerances}
    masks = structs.replace(declared, masks=plain, commands={}, against={}, reference={})
    masks = masks if masks.decodes else MaskSet(fail_on=masks.fail_on)
    reasons = {key: plan.procedure.judging.reasons[key] for key in plain}
    judged = structs.replace(run, mask_set=masks, masks=ids.masks_id(masks), reasons=reasons)
    if run.masks in (judged.masks, plan.masks_id):
        return run
    if not run.outcome:
        return messages.summarised(judged)
    with suppress(NotKept):
        done = recompute(run, run.outputs, masks, kept)
        fields = {"outputs": done.outputs, "outcome": ids.outcome_id(done.outputs)}
        return messages.summarised(structs.replace(judged, mask_hits=done.hits, **fields))
    return run


def record(ledger: LocalLedger, result: RunResult, run: Run) -> RunResult:
    """Finish a held run with this record, and commit it. Raise Problem if that is stuck."""
    assert result.note
    result.note.finish(codec.dump(run))
    done = structs.replace(result, run=run, note=None)
    Recorder(ledger).deliver(done)
    ledger.progress.recorded(done.id, run)
    return done


def discard(result: RunResult) -> None:
    assert result.note
    result.note.discard()
