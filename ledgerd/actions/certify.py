"""`certify`, step by step: make the missing runs, rejudge, offer the rules a row, and explain.

It decides nothing itself. The rules say whether there may be a row, and `reliance.answer` whether
it may be relied on.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from ledgerd.actions import runs
from ledgerd.actions.runs import NewRuns, Request
from ledgerd.base.errors import Reason, ReasonKind, Refusal, Rule
from ledgerd.base.text import count, listed, short
from ledgerd.explain.groups import Group
from ledgerd.host import stamps, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.queries import claims, reliance
from ledgerd.queries.changes import Staleness, last_row_of_case
from ledgerd.queries.claims import RowStatus, row_status
from ledgerd.queries.contrast import explain, hold_against, mask_hints
from ledgerd.queries.planner import Planner, for_a_claim
from ledgerd.queries.reliance import ProcedureCall, Unreliable
from ledgerd.queries.subjects import Split, splits, unrepeated_twins
from ledgerd.queries.view import Delivery, View, backlog, delivery, writers_view
from ledgerd.records.model import Rejudgement, Row
from ledgerd.repo.writer import Batch
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections, Verdict, counted_runs
from ledgerd.rules.state import Dossier
from ledgerd.runner.plan import Plan
from ledgerd.runner.run_record import Facts, gather_facts
from ledgerd.runner.trace_listing import Stale

# Keeps a record within its limit. Agreeing runs beyond it count as later ones.
_MOST_CITED = 1000


class Attempt(Struct, kw_only=True):
    """What is known however a certification ends."""

    made: NewRuns
    stale: Sequence[Stale] = ()
    rejudged: dict[str, Rejudgement] = {}
    hints: dict[str, str] = {}
    """For the masks that matched nothing."""
    parked: list[Path] = []
    processes: int = 0
    why_not: list[Reason] = []


class Certified(Attempt, kw_only=True):
    row: RowStatus
    is_new: bool
    on_hub: bool | None
    delivery: Delivery | None
    unrepeated_twins: list[str]
    differs_from: tuple[RowStatus, Sequence[str]] | None
    """The procedure's last row for the same case, and the outputs that have changed since."""


class Refused(Attempt, kw_only=True):
    refusal: Refusal
    groups: list[Group] = []
    splits: list[Split] = []
    is_pin_unproven: bool = False


class Void(Attempt, kw_only=True):
    """A run was void, so there is no verdict."""


Attempted = Certified | Refused | Void


def certify(planner: Planner, request: Request) -> Attempted:
    """Hash the named procedure's inputs, and certify it. Raises as `certify_plan` does."""
    with planner.plan_named(request.words) as plan:
        return certify_plan(planner.ledger, plan, request)


def certify_plan(ledger: LocalLedger, plan: Plan, request: Request) -> Attempted:
    """Make the runs that are missing, and then the row, unless it is there already.

    Raises Unsure if something pending could overturn it, and Problem if a run cannot be made.
    """
    # 1. Whatever can be refused without a run is looked at first.
    facts, writer = gather_facts(plan, list(request.facts)), ledger.writer
    target = request.number or writer.state().policy.min_processes
    plan = for_a_claim(plan, writer.state(), Row)
    staleness = runs.staleness_before_runs(ledger, plan, request)
    offer = _Offer(ledger, plan, request, target, facts, staleness)
    refusal = offer.refusal_before_runs()
    if refusal:
        made, why_not = NewRuns(plan), offer.why_not(refusal)
        return Refused(made=made, stale=staleness.changed, refusal=refusal, why_not=why_not)

    # 2. Each run is spooled and committed as it ends, whatever it gives.
    made = runs.make_missing(ledger, plan, request, target, staleness)
    if made.void:
        again = f"`{offer.call.command('certify')}`, once that is mended"
        reason = Reason(ReasonKind.UNKNOWN, f"a run is void: {made.void.run.cause}", again)
        return Void(made=made, stale=staleness.changed, why_not=[reason])

    # 3. Runs made under other masks count too, so they are judged under today's.
    plan, controls = made.plan, [result.run for result in made.controls]
    rejudged = runs.rejudge_others(ledger, plan)
    if controls or made.traces:
        staleness = runs.staleness_before_runs(ledger, plan, request)
    offer = structs.replace(offer, plan=plan, staleness=staleness)
    known: dict[str, Any] = {
        "made": made,
        "stale": staleness.changed,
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
    state = row.dossier.state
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
    )


def _differs_from(row: RowStatus, plan: Plan) -> tuple[RowStatus, Sequence[str]] | None:
    last = last_row_of_case(row.dossier.state, plan)
    if not last:
        return None
    earlier = row_status(row.dossier.state.dossier(last[1].subject), last[0])
    differing = hold_against(earlier.evidence[0], row.evidence[:1]).differing
    return (earlier, differing) if differing else None


class _Offer(Struct, frozen=True):
    """A row that is wanted, with `target` processes behind it."""

    ledger: LocalLedger
    plan: Plan
    request: Request
    target: int
    facts: Facts
    staleness: Staleness

    @property
    def call(self) -> ProcedureCall:
        return self.request.call(self.ledger, self.plan)

    def refusal_before_runs(self) -> Refusal | None:
        """Return a refusal if no run that is made now could lead to a yes."""
        plan, again = self.plan, self.request.again
        dossier = self.ledger.writer.dossier(plan.subject_id)
        policy = dossier.state.policy
        barred = claims.unmeetable(policy, plan.subject, plan.mask_set)
        if barred:
            return barred
        if "committed" in policy.require:
            have = claims.citable_runs(dossier, plan.procedure.route, plan.masks_id)
            is_short = again or standing.strength(dossier, have)[0] < self.target
            if is_short and not (plan.revision and plan.revision.clean):
                return _not_clean(plan)
        has_row = any(row.masks == plan.masks_id for row in dossier.live_rows.values())
        if has_row and self.staleness.changed and plan.procedure.trace and not again:
            return Unreliable(reliance.stale_reasons(plan, self.call, self.staleness))
        return None

    def add_to(self, batch: Batch) -> tuple[str, bool]:
        """Return the row's ID, and whether it is new. Raises unless it may be relied on."""
        plan, view = self.plan, writers_view(self.ledger, batch.state)
        dossier = batch.state.dossier(plan.subject_id)
        outcome, agreeing = runs.commonest(dossier, plan)
        processes = standing.strength(dossier, agreeing)[0]
        if processes < self.target:  # What waits may be the runs that are missing.
            reliance.require(reliance.doubts(view, [plan.subject_id], plan.masks_id, ()))
        if not agreeing:
            raise nothing_to_cite(dossier, plan)
        old = standing.holder(dossier, Row, plan.procedure.route, plan.masks_id)
        key = old or batch.add_record(self._row(dossier, outcome, cite(dossier, agreeing)))
        if processes < self.target:
            message = f"the evidence comes from {count(processes, 'process')}"
            raise Refusal(Rule.PROCESSES, f"{message}, and {self.target} are wanted", "", agreeing)
        view = structs.replace(view, state=batch.state)
        found = reliance.of_plan(view, plan, self.call, self.staleness)
        reliance.require(found.why_not)
        return found.row.id if old and found.row else key, old is None

    def _row(self, dossier: Dossier, outcome: str, cited: list[str]) -> Row:
        plan = self.plan
        return Row(
            **claim_fields(dossier, plan, cited, self.ledger.writer.name, self.facts),
            outcome=outcome,
            processes=standing.strength(dossier, cited)[0],
            evidence=cited,
            set_aside=Objections(dossier, plan.masks_id, [outcome]).excused,
            pin=claims.pin_for(dossier, plan.subject, cited[0]),
            require=dossier.state.policy.require,
            trace=runs.citable_trace(dossier, plan),
        )

    def why_not(self, refusal: Refusal) -> list[Reason]:
        """Return the refusal as a reason, of the kind that `status` would now give."""
        if isinstance(refusal, Unreliable):
            return refusal.why_not
        view = View(self.ledger.writer.state())
        found = reliance.of_plan(view, self.plan, self.call, self.staleness)
        kind = found.why_not[0].kind if found.code == 1 else ReasonKind.POLICY
        return [Reason(kind, refusal.message, refusal.advice)]

    def explained(self, refused: Refused) -> Refused:
        """Return it with where the runs differ, and with the commands to paste."""
        plan, refusal, kept = self.plan, refused.refusal, self.ledger.kept
        dossier = self.ledger.writer.dossier(plan.subject_id)
        outcome, agreeing = runs.commonest(dossier, plan)
        refused = structs.replace(refused, processes=standing.strength(dossier, agreeing)[0])
        if isinstance(refusal, Unreliable):
            return refused
        if refusal.rule not in (Rule.DISSENT, Rule.EVIDENCE):
            return structs.replace(refused, refusal=self._with_advice(refusal, dossier, agreeing))
        if refusal.rule is Rule.EVIDENCE and agreeing:  # Sound runs are refused only for their pin.
            natural, first = claims.natural_run(dossier.state, plan.subject), agreeing[0]
            groups = explain(natural, [dossier.runs[first]], plan.mask_set, kept) if natural else []
            return structs.replace(refused, groups=groups, is_pin_unproven=bool(natural))

        said, call = Objections(dossier, plan.masks_id, [outcome]), self.call
        advice = f"{reliance.against_dissent(call, said, refusal.runs)}; then run {self._again}"
        if not agreeing:
            return structs.replace(refused, refusal=reworded(refusal, advice))
        differing = [key for key in refusal.runs if said.verdicts[key] is Verdict.DIFFERS]
        others = (dossier.runs[key] for key in differing)
        groups = explain(dossier.runs[agreeing[0]], others, plan.mask_set, kept, dossier)
        where = list(dict.fromkeys(found.path or found.output for found in groups))
        if differing and plan.procedure.relabel.ids:
            ask = call.paths.command("diff", short(agreeing[0]), short(differing[0]), "--relabel")
            advice = f"`{ask}` says whether only IDs differ; {advice}. "
            advice += f"`{call.command('outcomes')}` records a small set of outcomes"
        refusal = reworded(refusal, advice, f"; they differ at {listed(where, 3)}" if where else "")
        found = splits(dossier, plan.masks_id, outcome)
        return structs.replace(refused, refusal=refusal, groups=groups, splits=found)

    @property
    def _again(self) -> str:
        is_more = self.target > self.ledger.writer.state().policy.min_processes
        return f"`{self.call.command('certify', *(['-n', str(self.target)] if is_more else []))}`"

    def _with_advice(self, refusal: Refusal, dossier: Dossier, agreeing: list[str]) -> Refusal:
        call, again, is_captured = self.call, self._again, bool(self.plan.procedure.steps)
        traced = claims.newest_trace(dossier, ())
        if refusal.rule is Rule.REQUIRED and traced:
            show = call.paths.command("show", short(traced))
            advice = f"see `{show}`, mend that, and run {again}"
            return reworded(refusal, advice, f": {claims.trace_shortfall(dossier, traced)}")
        if refusal.rule is Rule.REQUIRED and self.request.no_run and not is_captured:
            return reworded(refusal, f"make the runs that it needs: {again}")
        if refusal.rule is Rule.MASKS:
            return reworded(refusal, f"{refusal.advice}, then run {again}")
        if refusal.rule is not Rule.PROCESSES:
            return refusal
        wanted = max(self.target, dossier.state.policy.min_processes)
        is_short = standing.strength(dossier, agreeing)[0] < wanted
        if not is_captured:
            if is_short:
                return reworded(refusal, f"make the missing runs: {again}")
            there = f"sync, run `ledgerd cosign {short(agreeing[0])}` and sync again"
            return reworded(refusal, f"sync; then, on another signer's host, {there}")
        if not is_short:
            return refusal
        begin = call.command("begin", "--watch", "DIR", "--process", "NAME")
        attested = sum(run.grade == "attested" for run in dossier.runs.values())
        more = f"; {count(attested, 'attested run')} cannot count" if attested else ""
        return reworded(refusal, f"capture each missing run from `{begin}`, then run {again}", more)


def reworded(refusal: Refusal, advice: str, more: str = "") -> Refusal:
    """Return a refusal of the same type with other advice, and with `more` after its message."""
    return type(refusal)(refusal.rule, refusal.message + more, advice, refusal.runs)


def _not_clean(plan: Plan) -> Refusal:
    cause = "differs from its commit" if plan.revision else "is not in a Git checkout"
    return Refusal(
        Rule.REQUIRED,
        f"the policy requires clean source, and {plan.procedure.name} {cause}",
        "commit ledgerd.toml and the inputs, or have Git ignore those that are data. If "
        "`git status` shows nothing, look for a sparse checkout, a missing submodule, an LFS "
        "pointer or converted line ends, or certify it with --rev HEAD",
    )


def cite(dossier: Dossier, agreeing: list[str], among: int = 1) -> list[str]:
    """Return the runs to cite for one of `among` outcomes: the first, and one of each signer."""
    one_each = {dossier.runs[key].signer: key for key in reversed(agreeing)}
    return list(dict.fromkeys([*agreeing[: _MOST_CITED // among], *one_each.values()]))


def claim_fields(
    dossier: Dossier, plan: Plan, cited: list[str], signer: str, facts: Facts
) -> dict[str, Any]:
    """Return the fields that a row and an outcome set have in common."""
    names, policy = [dossier.runs[key].procedure for key in cited], dossier.state.policy
    name = plan.procedure.name if plan.procedure.name in names else names[0]
    return {
        **stamps.heading(signer, name, plan.subject_id),
        "masks": plan.masks_id,
        "mask_set": plan.mask_set,
        "reasons": plan.procedure.judging.reasons,
        "route": plan.procedure.route,
        "min_processes": policy.min_processes,
        "min_signers": policy.min_signers,
        "definition": plan.subject,
        "facts": facts,
        "fact_sources": plan.procedure.facts,
    }


def nothing_to_cite(dossier: Dossier, plan: Plan) -> Refusal:
    """Return the refusal for a claim of which no run could be the evidence."""
    failed = [key for key, run in counted_runs(dossier).items() if run.end == "failed"]
    if not failed:
        message = f"0 processes have run this subject via {plan.procedure.route!r}"
        return Refusal(Rule.PROCESSES, f"{message} under today's masks", "")
    # A traced one would dissent as soon as another agrees, so it is set aside with them.
    traced = (key for key, run in dossier.runs.items() if run.trace and run.end == "failed")
    failed += [key for key in traced if key not in dossier.aside]
    each = Objections(dossier, "", [""]).described(5, failed)
    return Refusal(Rule.EVIDENCE, f"there is no complete run to cite: {each}", "", failed)
