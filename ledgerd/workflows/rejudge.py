"""Judges recorded runs again under other masks, from their kept bytes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ledgerd import stamps
from ledgerd.errors import Problem, Refusal, Rule
from ledgerd.outputs.judge import Judge, NotKept, first_failure
from ledgerd.records import codec, ids, messages
from ledgerd.records.model import MaskSet, Output, Rejudgement, Run
from ledgerd.records.text import short
from ledgerd.repo.batch import Batch
from ledgerd.repo.kept import Kept
from ledgerd.rules.state import Dossier
from ledgerd.runner.plan import Plan
from ledgerd.workflows.session import Session


@dataclass
class Rejudged:
    made: dict[str, Rejudgement] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    """The runs that could not be rejudged here, and why."""


def recompute(run: Run, mask_set: MaskSet, kept: Kept) -> tuple[dict[str, Output], str | None]:
    """A complete run's outputs under these masks, or the cause for which it fails under them."""

    def log(name: str) -> str:
        digest = next((value for key, value in run.logs.items() if key == name), "unknown")
        return kept.read(digest).decode("utf-8", "surrogateescape")

    try:
        fail_on = "" if mask_set.fail_on == run.mask_set.fail_on else mask_set.fail_on
        if failure := first_failure(fail_on, log):
            return {}, failure[0]
        judge = Judge(mask_set, kept.read)
    except re.error as error:
        raise Problem(f"masks {ids.masks_id(mask_set)} have a bad pattern: {error}") from error
    return {name: judge.output(name, output) for name, output in run.outputs.items()}, None


def rejudge_procedure(session: Session, name: str, params: list[str]) -> tuple[Rejudged, Dossier]:
    with session.plan(session.procedure(name), params) as plan:
        done = rejudge_for_plan(session, plan)
    return done, session.writer.state().dossier(plan.subject_id)


def rejudge_for_plan(session: Session, plan: Plan) -> Rejudged:
    """Bring every run of the subject under today's masks, and under those of its rows."""
    session.writer.flush()
    runs = session.writer.state().dossier(plan.subject_id).runs
    today = {plan.masks_id: (plan.mask_set, plan.procedure.reasons)}
    return rejudge_for_rows(session, plan.subject_id, runs, today)


def rejudge_for_rows(
    session: Session,
    subject: str,
    runs: Mapping[str, Run],
    also: Mapping[str, tuple[MaskSet, dict[str, str]]] | None = None,
) -> Rejudged:
    writer, done = session.writer, Rejudged()
    dossier = writer.state().dossier(subject)
    wanted = {row.masks: (row.mask_set, row.reasons) for row in dossier.live_rows.values()}
    drafts = []
    for masks, (mask_set, reasons) in {**wanted, **(also or {})}.items():
        for key, run in _unjudged(dossier, runs, masks).items():
            try:
                with session.progress.working(f"rejudging run {short(key)}"):
                    outputs, cause = recompute(run, mask_set, session.home.kept)
            except NotKept:
                done.left[key] = "its bytes are not kept on this host"
                continue
            except Problem as error:
                done.left[key] = str(error)
                continue
            draft = Rejudgement(
                **stamps.heading(writer.name, run.procedure, subject),
                masks=masks,
                mask_set=mask_set,
                reasons=reasons,
                run=key,
                end="failed" if cause else "complete",
                cause=cause,
                outcome=None if cause else ids.outcome_id(outputs),
                outputs=outputs,
            )
            drafts.append(messages.summarised(draft))
    if drafts:
        done.made = writer.append(lambda batch: _add_each(batch, drafts, done.left))
    return done


def _unjudged(dossier: Dossier, runs: Mapping[str, Run], masks: str) -> dict[str, Run]:
    other = {key: run for key, run in runs.items() if run.end == "complete" and run.masks != masks}
    judged = {
        record.run
        for record in (dossier.rejudgements.values() if other else ())
        if record.masks == masks and not dossier.state.policy.revoked(record.signer)
    }
    return {
        key: run for key, run in other.items() if key not in judged and key not in dossier.aside
    }


def _add_each(
    batch: Batch, drafts: list[Rejudgement], left: dict[str, str]
) -> dict[str, Rejudgement]:
    made = {}
    for draft in drafts:
        try:
            made[batch.add(codec.dump(draft))] = draft
        except Refusal as refusal:
            if refusal.rule is not Rule.DUPLICATE:
                left[draft.run] = refusal.message
    return made
