"""`certify`, step by step: make the missing runs, rejudge, offer the rules a row, and explain.

It decides nothing itself. The rules say whether there may be a row, and `reliance.answer` whether
it may be relied on.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from ledgerd.actions import evidence, moved_clock, runs
from ledgerd.actions.attempt import Attempted, Certified, Refused, Void
from ledgerd.actions.offer import Offer
from ledgerd.actions.runs import NewRuns, Request
from ledgerd.base.errors import Reason, ReasonKind, Refusal
from ledgerd.host import state_files
from ledgerd.ledger import LocalLedger
from ledgerd.queries import overlooked, reliance
from ledgerd.queries.changes import last_row_of_case
from ledgerd.queries.claims import RowStatus, row_status
from ledgerd.queries.contrast import hold_against, mask_hints
from ledgerd.queries.planner import Planner, for_a_claim, with_reference
from ledgerd.queries.reliance import Unreliable
from ledgerd.queries.subjects import unrepeated_twins
from ledgerd.queries.today import Today
from ledgerd.queries.view import backlog, delivery
from ledgerd.records.model import Row
from ledgerd.runner.facts import gather_facts
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import Stale


def certify(planner: Planner, request: Request) -> Attempted:
    """Hash the named procedure's inputs, and certify it. Raises as `certify_plan` does."""
    with planner.plan_named(request.words) as plan:
        reliance.require(overlooked.other_variables(plan))
        return certify_plan(planner.ledger, plan, request)


def certify_plan(ledger: LocalLedger, plan: Plan, request: Request) -> Attempted:
    """Make the runs that are missing, and then the row, unless it is there already.

    Raises Unsure if something pending could overturn it, and Problem if a run cannot be made.
    """
    # 1. Whatever can be refused without a run is looked at first.
    facts, writer = gather_facts(plan, list(request.facts)), ledger.writer
    target = request.number or writer.state().policy.min_processes
    newest = for_a_claim(plan, writer.state(), Row)
    plan = plan if newest is plan else with_reference(evidence.today_of(ledger, newest))
    today = before = evidence.today_of(ledger, plan)
    staleness = evidence.staleness_before_runs(today, request)
    offer = Offer(today, request, target, facts)
    lapses = reliance.not_fresh(today.dossier, plan.procedure.trusts, offer.call)
    if lapses:
        return Void(made=NewRuns(plan), why_not=lapses)
    refusal = offer.refusal_before_runs(staleness)
    if refusal:
        made, why_not = NewRuns(plan), offer.why_not(refusal)
        return Refused(made=made, stale=staleness.changed, refusal=refusal, why_not=why_not)

    # 2. Each run is spooled and committed as it ends, whatever it gives. Runs made under other
    # masks count too, so they are judged under today's.
    rejudged = runs.rejudge_others(ledger, plan)
    made = _make_missing(evidence.today_of(ledger, plan) if rejudged else today, request, target)
    plan, controls = made.plan, [result.run for result in made.runs]
    if made.void:
        again = f"`{offer.call.command('certify')}`, once that is mended"
        reason = Reason(ReasonKind.UNKNOWN, f"a run is void: {made.void.run.cause}", again)
        return Void(made=made, stale=staleness.changed, why_not=[reason])
    if made.runs:
        rejudged |= runs.rejudge_others(ledger, plan)

    # 3. A trace may have shown that the runs were not fresh, and a product may hold the date.
    today = evidence.today_of(ledger, plan) if made.runs or rejudged else today
    lapses = reliance.not_fresh(today.dossier, plan.procedure.trusts, offer.call)
    if lapses:
        return Void(made=made, why_not=lapses)
    moved = moved_clock.run_if_dated(today, request)
    if moved:
        made = structs.replace(made, runs=[*made.runs, moved])
        today = evidence.today_of(ledger, plan)
    offer = structs.replace(offer, today=today)
    known: dict[str, Any] = {
        "made": made,
        "rejudged": rejudged,
        "hints": mask_hints(controls, ledger.kept) if plan.mask_set.masks else {},
        "parked": ledger.home.spool.parked_runs(),
    }

    # 4. Under the ledger's lock, the row is admitted or refused.
    try:
        key, is_new = writer.append(offer.add_to)
    except Refusal as refusal:
        refused = offer.explained(Refused(**known, refusal=refusal))
        return structs.replace(refused, why_not=offer.why_not(refused.refusal))

    # 5. The answer is read back from the ledger.
    row = row_status(writer.dossier(plan.subject_id), key)
    state, stale = row.dossier.state, today.of(row.dossier).staleness(row.member_of)
    if stale:
        why_not = offer.still_stale(stale, made)
        reliance.require(why_not if stale.doubt else ())
        return Refused(**known, stale=stale.changed, refusal=Unreliable(why_not), why_not=why_not)
    state_files.remember_invocation(ledger.home, key, plan.procedure, request.words, bool(controls))
    if not is_new and facts != row.record.facts:
        ledger.progress.note("the row keeps the facts that it has; withdraw it to record others")
    hub = backlog(ledger, state)
    return Certified(
        **known,
        processes=row.record.processes,
        row=row,
        is_new=is_new,
        on_hub=key not in hub.unpushed if hub else None,
        delivery=delivery(ledger) if hub and key in hub.unpushed else None,
        unrepeated_twins=unrepeated_twins(state, row.record),
        differs_from=_differs_from(row, plan) if is_new else None,
        changed=_changed_since(before, row) if staleness and not is_new else (),
    )


def _changed_since(before: Today, row: RowStatus) -> Sequence[Stale]:
    return before.staleness(key for key in row.member_of if key in before.dossier.runs).changed


def _make_missing(today: Today, request: Request, target: int) -> NewRuns:
    """Make the missing runs. Those of a toolchain that is out of tolerance get a new reference."""
    made = evidence.make_missing(today, request, target)
    if not (made.runs and made.is_going and made.plan.mask_set.tolerances) or made.void:
        return made
    plan = with_reference(evidence.today_of(today.ledger, made.plan))
    if plan.masks_id == made.plan.masks_id:
        return made
    # The runs so far will be rejudged under it, so only a new reference takes one more.
    made = structs.replace(made, plan=plan)
    return made if plan.reference else runs.with_controls(today.ledger, made, request, 1)


def _differs_from(row: RowStatus, plan: Plan) -> tuple[RowStatus, Sequence[str]] | None:
    """Return the subject's row under another toolchain, or else the last row of the same case."""
    others = [pair for pair in row.dossier.live_rows.items() if pair[0] != row.id]
    others = [pair for pair in others if set(pair[1].evidence) & set(row.elsewhere)]
    last = others[-1] if others else last_row_of_case(row.dossier.state, plan)
    if not last:
        return None
    earlier = row_status(row.dossier.state.dossier(last[1].subject), last[0])
    differing = hold_against(earlier.evidence[0], row.evidence[:1]).differing
    return (earlier, differing) if differing else None
