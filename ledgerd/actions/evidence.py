"""Makes the runs that a claim still lacks: a traced one if that is due, and then the controls."""

from msgspec import structs

from ledgerd.actions import runs
from ledgerd.actions.runs import NewRuns, Request
from ledgerd.host import stamps
from ledgerd.ledger import LocalLedger
from ledgerd.queries import reliance
from ledgerd.queries.reliance import Unsure
from ledgerd.queries.today import Staleness, Today
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Run
from ledgerd.rules import rows, standing
from ledgerd.runner import freshness, run_record
from ledgerd.runner.plan import Plan

_MOST_PROCESSES = 6
"""For a quick command, which is run again while the gap passes."""


def today_of(ledger: LocalLedger, plan: Plan) -> Today:
    """Commit the spool, and return the plan's subject as this host sees it."""
    return Today(ledger, plan, runs.flushed(ledger, plan))


def staleness_before_runs(today: Today, request: Request) -> Staleness:
    """Return what has changed since the runs that a row would cite.

    Raises Unsure if that is not known, unless it can be traced anew with no row at stake.
    """
    plan, found = today.plan, today.staleness(today.objections.member_of)
    may_renew = request.again or plan.procedure.origin.commit_folder or not today.dossier.live_rows
    if found.doubt and (request.no_run or not may_renew):
        raise Unsure(reliance.stale_reasons(found, request.call(today.ledger, plan)))
    return found


def make_missing(
    today: Today, request: Request, target: int, *, is_for_a_set: bool = False
) -> NewRuns:
    """Make the runs that a claim still lacks, for `target` processes in all.

    With `request.again`, that many are new. Raises as `runs.make_runs` does.
    """
    ledger, plan = today.ledger, today.plan
    run_record.keep_inputs(plan, ledger.kept)
    ledger.writer.who.require_enrolled()
    made = NewRuns(plan)
    if request.no_run or plan.procedure.steps:
        return made

    # The first run shows what today's toolchain gives, and so which recorded runs it can join.
    if is_trace_due(today, request, target):
        made = runs.with_trace(ledger, made, request)
        if not made.void and freshness.needs_second_trace(
            [*_after(today, made).dossier.runs.values()]
        ):
            made = runs.with_trace(ledger, made, request)
    elif today.staleness(today.objections.member_of):
        made = runs.with_controls(ledger, made, request, 1)
    complete = [one.run for one in made.runs if one.run.outcome]
    if made.void or freshness.of_runs(complete, plan.procedure.trusts):
        return runs.seconded(ledger, made, request)

    today = _after(today, made)
    if request.again:
        number = max(target - sum(bool(one.run.outcome) for one in made.runs), not made.controls)
    else:
        number = max(missing(today, target), _has_failed_trace(made))
    if number and made.is_going:
        ended, spare = _gap(today, request, number)
        made = runs.with_controls(ledger, made, request, number, ended, spare)
    if made.traces and made.is_going and not is_for_a_set:
        made = _settled(ledger, made, request, target)
    elif made.traces and made.is_going and not request.again:
        number = missing(today_of(ledger, made.plan), target)
        made = runs.with_controls(ledger, made, request, number) if number else made
    return runs.seconded(ledger, made, request)


def missing(today: Today, target: int) -> int:
    """Return how many controls a claim still lacks."""
    dossier = today.dossier
    have = [key for keys in today.borne_out.values() for key in keys] or today.commonest[1]
    processes, signers = standing.strength(dossier, have, masks=today.plan.masks_id)
    is_wanted = signers < dossier.state.policy.min_signers
    name = today.ledger.writer.name
    must_sign = is_wanted and not any(_is_by(dossier.runs[key], name, today.plan) for key in have)
    return max(target - processes, must_sign, not today.has_control(have))


def _is_by(run: Run, signer: str, plan: Plan) -> bool:
    return (run.signer, run.masks) == (signer, plan.masks_id)


def wants_trace(today: Today, request: Request) -> bool:
    procedure = today.plan.procedure
    is_required = "traced" in today.dossier.state.policy.require and not procedure.steps
    return (
        request.trace or procedure.is_traced or bool(procedure.origin.commit_folder) or is_required
    )


def citable_trace(today: Today) -> str | None:
    """Return the newest traced run that agrees, and is complete if any is."""
    dossier = today.dossier
    agreeing = rows.agreeing_traces(dossier, today.plan.masks_id, today.commonest[0])
    whole = [key for key in agreeing if rows.has_complete_trace(dossier.runs[key])]
    is_required = "traced" in dossier.state.policy.require
    return next(reversed(whole if whole or is_required else agreeing), None)


def is_trace_due(today: Today, request: Request, target: int) -> bool:
    """Return whether the claim wants a trace, and none fits this host today."""
    dossier = today.dossier
    if not wants_trace(today, request):
        return bool(today.staleness(today.objections.member_of).doubt)
    traces = today.traces(today.objections.member_of)
    if traces and today.staleness(today.objections.member_of):
        return True
    if freshness.needs_second_trace([*dossier.runs.values()]):
        return True
    is_short = "traced" in dossier.state.policy.require and not citable_trace(today)
    will_run = request.again or missing(today, target)
    if traces:  # Another host's trace says nothing of the files that only this one has.
        return is_short or request.again or bool(will_run and not today.is_own(traces[-1]))
    # Where the tracer could not start, or no trace can agree, it is not tried at every call.
    tried = (key for key, run in dossier.runs.items() if run.trace and key not in dossier.aside)
    is_hopeless = any(_is_hopeless(today, key) for key in tried)
    return is_short or request.again or request.trace or not is_hopeless


def _is_hopeless(today: Today, key: str) -> bool:
    run = today.dossier.runs[key]
    if run.format < 3 or not (today.is_own(key) and today.is_here(run)):
        return False
    if run.end == "void":
        return why_ended(run) is Why.UNTRACED and bool(today.dossier.live_rows)
    is_not_neutral = run.trace and not run.trace.given and today.dossier.live_rows
    return bool(is_not_neutral or today.objections.dissent)


def _after(today: Today, made: NewRuns) -> Today:
    return today_of(today.ledger, made.plan) if made.runs else today


def _has_failed_trace(made: NewRuns) -> bool:
    return any(one.run.end == "failed" for one in made.traces)


def _gap(today: Today, request: Request, number: int) -> tuple[str | None, int]:
    """Return when the first of today's runs ended, and how many more may fill the gap after it."""
    every = (today.dossier.runs[key] for keys in today.by_outcome.values() for key in keys)
    here = sorted(filter(today.is_here, every), key=lambda run: run.at)
    ended = here[0].ended if here else None
    is_slow = any(stamps.seconds_between(r.at, r.ended or r.at) >= request.gap for r in here)
    spare = 0 if request.number or is_slow else _MOST_PROCESSES - len(here) - number
    return ended, max(spare, 0)


def _settled(ledger: LocalLedger, made: NewRuns, request: Request, target: int) -> NewRuns:
    """If the new trace differs from the controls, find out whether the tracer is to blame."""
    traced = made.traces[-1]
    if traced.run.end == "void":
        return made
    runs.rejudge_others(ledger, made.plan)
    today = today_of(ledger, made.plan)
    said = today.objections
    if traced.id in said.member_of or said.dissent or not said.member_of or said.changed(traced.id):
        return made
    ledger.progress.note("the traced run differs, so it and a control are made again")
    once = structs.replace(request, gap=0, job=None)
    made = runs.with_controls(ledger, made, once, max(missing(today, target), 1))
    is_open = made.is_going and not today_of(ledger, made.plan).objections.dissent
    return runs.with_trace(ledger, made, once) if is_open else made
