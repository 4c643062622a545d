"""Judges recorded runs again under other masks, from their kept bytes."""

from collections.abc import Mapping
from functools import partial

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import short
from ledgerd.explain import outcome
from ledgerd.host import stamps
from ledgerd.ledger import LocalLedger
from ledgerd.project.procedure import Procedure
from ledgerd.queries import claims
from ledgerd.queries.contrast import readable, recompute
from ledgerd.records import ids, messages
from ledgerd.records.model import MaskSet, Output, Rejudgement, Row, Run
from ledgerd.repo.writer import Batch
from ledgerd.rules.state import Dossier
from ledgerd.runner import conclusion
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import Kept, NotKept

_AT_ONCE = 100
"""Each commit holds a tree that lists all before it, and a batch is in memory."""


class Rejudged(Struct):
    made: dict[str, Rejudgement] = {}
    left: dict[str, str] = {}
    """The runs that could not be rejudged here, and why."""


def decoded_today(run: Run, procedure: Procedure, kept: Kept) -> dict[str, Output]:
    """Return a run's outputs as the `decode` commands of the user's own file read them."""
    mask_set, subject = procedure.judging.mask_set, run.definition
    outputs = readable(run, mask_set)
    is_same = run.mask_set.against == mask_set.against
    missing = {name: out for name, out in outputs.items() if not (out.decoded and is_same)}
    outputs |= outcome.with_decoded(
        missing, mask_set, subject, procedure.root, kept.fetch, keep=lambda _, d: kept.add_bytes(d)
    )
    kept.sync()
    return outputs


def rejudge_for_plan(ledger: LocalLedger, plan: Plan) -> Rejudged:
    """Judge every run of the plan's subject under its masks, and under those of its claims."""
    ledger.writer.flush()
    runs = ledger.writer.dossier(plan.subject_id).runs
    return rejudge_for_rows(ledger, plan.subject_id, runs, plan)


def rejudge_for_rows(
    ledger: LocalLedger, subject: str, runs: Mapping[str, Run], plan: Plan | None = None
) -> Rejudged:
    """Judge these runs under the masks of their subject's claims, and of any plan."""
    dossier = ledger.writer.dossier(subject)
    wanted = {one.masks: (one.mask_set, one.reasons) for one in dossier.live_claims.values()}
    if plan:
        wanted[plan.masks_id] = plan.mask_set, plan.procedure.judging.reasons
    pinned = next((run.definition for run in runs.values() if run.definition.pinned_to), None)
    natural = claims.natural_run(dossier.state, pinned) if pinned else None
    if natural and natural.mask_set.reference:
        wanted[natural.masks] = natural.mask_set, natural.reasons
    wanted = {masks: pair for masks, pair in wanted.items() if not pair[0].lacks_reference}
    return _rejudge(ledger, dossier, runs, wanted, plan)


def rejudge_against(ledger: LocalLedger, row: Row, baseline: Row) -> Rejudged:
    """Judge a row's evidence under the masks and the reference of another subject's row."""
    dossier = ledger.writer.dossier(row.subject)
    runs = {key: dossier.runs[key] for key in row.evidence}
    return _rejudge(ledger, dossier, runs, {baseline.masks: (baseline.mask_set, baseline.reasons)})


def _rejudge(
    ledger: LocalLedger,
    dossier: Dossier,
    runs: Mapping[str, Run],
    wanted: Mapping[str, tuple[MaskSet, dict[str, str]]],
    plan: Plan | None = None,
) -> Rejudged:
    writer, done, drafts, kept = ledger.writer, Rejudged(), [], ledger.kept
    for masks, (mask_set, reasons) in wanted.items():
        for key, run in _unjudged(dossier, runs, masks).items():
            try:
                with ledger.progress.working(f"rejudging run {short(key)}"):
                    if plan and masks == plan.masks_id:
                        raw = decoded_today(run, plan.procedure, kept)
                    else:
                        raw = readable(run, mask_set, dossier)
                    judged = recompute(run, raw, mask_set, kept)
            except NotKept:
                done.left[key] = "its bytes are not kept on this host"
                if mask_set.reference:
                    done.left[key] = "its bytes, or the reference's, are not kept on this host"
                if mask_set.commands:
                    done.left[key] += ", or these masks' decode command has not read them"
                continue
            except (Problem, OSError, MemoryError) as error:
                done.left[key] = conclusion.describe_trouble(error)
                continue
            draft = Rejudgement(
                **stamps.heading(writer.name, run.procedure, run.subject),
                masks=masks,
                mask_set=mask_set,
                reasons=reasons,
                run=key,
                end="failed" if judged.cause else "complete",
                cause=judged.cause,
                outcome=None if judged.cause else ids.outcome_id(judged.outputs),
                outputs={n: structs.replace(out, members={}) for n, out in judged.outputs.items()},
            )
            drafts.append(messages.summarised(draft))
    if drafts and writer.who.waits:
        return done
    for at in range(0, len(drafts), _AT_ONCE):
        done.made |= writer.append(partial(_add_each, drafts=drafts[at : at + _AT_ONCE], done=done))
    return done


def _unjudged(dossier: Dossier, runs: Mapping[str, Run], masks: str) -> dict[str, Run]:
    other = {key: run for key, run in runs.items() if run.end == "complete" and run.masks != masks}
    again = (r for r in (dossier.rejudgements.values() if other else ()) if r.masks == masks)
    judged = {record.run for record in again if not dossier.state.policy.revoked(record.signer)}
    return {k: run for k, run in other.items() if k not in judged and k not in dossier.aside}


def _add_each(batch: Batch, drafts: list[Rejudgement], done: Rejudged) -> dict[str, Rejudgement]:
    made = {}
    for draft in drafts:
        try:
            made[batch.add_record(draft)] = draft
        except Refusal as refusal:
            if refusal.rule is not Rule.DUPLICATE:
                done.left[draft.run] = refusal.message
    return made
