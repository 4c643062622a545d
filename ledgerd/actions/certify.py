"""`certify`, step by step: make the missing runs, rejudge, offer the rules a row, and explain.

It decides nothing itself. The rules say whether there may be a row, and `reliance.answer` whether
it may be relied on.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from ledgerd.actions import evidence, runs
from ledgerd.actions.runs import NewRuns, Request
from ledgerd.base.errors import Reason, ReasonKind, Refusal, Rule
from ledgerd.base.text import count, listed, short
from ledgerd.explain.groups import Group
from ledgerd.host import stamps, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.queries import claims, reliance
from ledgerd.queries.changes import last_row_of_case
from ledgerd.queries.claims import RowStatus, row_status
from ledgerd.queries.contrast import explain, hold_against, mask_hints
from ledgerd.queries.planner import Planner, for_a_claim, with_reference
from ledgerd.queries.reliance import ProcedureCall, Unreliable
from ledgerd.queries.subjects import Split, splits, unrepeated_twins
from ledgerd.queries.today import Staleness, Today
from ledgerd.queries.view import Delivery, View, backlog, delivery, writers_view
from ledgerd.records.messages import Why, one_line, why_ended
from ledgerd.records.model import Rejudgement, Row, Run
from ledgerd.repo.writer import Batch
from ledgerd.rules import rows, standing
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
    changed: Sequence[Stale]
    """What had changed on this host before the new runs."""


class Refused(Attempt, kw_only=True):
    refusal: Refusal
    groups: list[Group] = []
    splits: list[Split] = []
    contrast: tuple[Run, list[Run]] | None = None
    """A run that a row cites or would, and those that are at odds."""
    is_pin_unproven: bool = False
    is_noise: bool = True
    """False if the runs that differ have other toolchains, for which a mask is no cure."""


class Void(Attempt, kw_only=True):
    """A run was void, or was not fresh, so there is no verdict."""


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
    today = before = evidence.today_of(ledger, plan)
    staleness = evidence.staleness_before_runs(today, request)
    offer = _Offer(today, request, target, facts)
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

    # 3. A trace may have shown that the runs were not fresh.
    today = evidence.today_of(ledger, plan) if made.runs or rejudged else today
    lapses = reliance.not_fresh(today.dossier, plan.procedure.trusts, offer.call)
    if lapses:
        return Void(made=made, why_not=lapses)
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
    # The runs so far will be rejudged under it, so one more is enough.
    return runs.with_controls(today.ledger, structs.replace(made, plan=plan), request, 1)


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


class _Offer(Struct, frozen=True):
    """A row that is wanted, with `target` processes behind it."""

    today: Today
    request: Request
    target: int
    facts: Facts

    @property
    def ledger(self) -> LocalLedger:
        return self.today.ledger

    @property
    def plan(self) -> Plan:
        return self.today.plan

    @property
    def call(self) -> ProcedureCall:
        return self.request.call(self.ledger, self.plan)

    def refusal_before_runs(self, staleness: Staleness) -> Refusal | None:
        """Return a refusal if no run that is made now could lead to a yes."""
        plan, again = self.plan, self.request.again
        dossier = self.ledger.writer.dossier(plan.subject_id)
        policy = dossier.state.policy
        barred = claims.unmeetable(
            policy, plan.subject, plan.mask_set, map(self.today.judged, self.today.commonest[1])
        )
        if barred:
            return barred
        if "committed" in policy.require:
            have = claims.citable_runs(dossier, plan.procedure.route, plan.masks_id)
            is_short = again or standing.strength(dossier, have)[0] < self.target
            if is_short and not (plan.revision and plan.revision.clean):
                return _not_clean(plan)
        has_row = any(row.masks == plan.masks_id for row in dossier.live_rows.values())
        if has_row and staleness.is_risky and not (again or plan.procedure.origin.commit_folder):
            return Unreliable(reliance.stale_reasons(staleness, self.call))
        return None

    def still_stale(self, staleness: Staleness, made: NewRuns) -> list[Reason]:
        """Return why a row that has just been offered does not answer for this host."""
        if not made.traces or staleness.doubt or staleness.failure:
            return reliance.stale_reasons(staleness, self.call)
        step = f"keep that still, or the command away from it, and run {self._again}"
        return [Reason(ReasonKind.STALE, f"what it used has changed again: {staleness}", step)]

    def add_to(self, batch: Batch) -> tuple[str, bool]:
        """Return the row's ID, and whether it is new. Raises unless it may be relied on."""
        plan, view = self.plan, writers_view(self.ledger, batch.state)
        dossier = batch.state.dossier(plan.subject_id)
        today = self.today.of(dossier)
        outcome, agreeing = today.commonest
        processes = standing.strength(dossier, agreeing)[0]
        if processes < self.target:  # What waits may be the runs that are missing.
            reliance.require(reliance.doubts(view, [plan.subject_id], plan.masks_id, ()))
        if not today.has_control(agreeing):
            if agreeing and today.objections.dissent:
                reliance.require(reliance.untraceable(today, today.objections, self.call))
            raise nothing_to_cite(dossier, plan)
        if not today.objections.against:
            reliance.require(reliance.untraceable(today, today.objections, self.call))
        old = claims.row_for(
            dossier, plan.procedure.route, plan.masks_id, outcome, plan.procedure.trusts
        )
        key = old or batch.add_record(self._row(today, outcome, cite(dossier, agreeing)))
        if processes < self.target:
            message = f"the evidence comes from {count(processes, 'process')}"
            raise Refusal(Rule.PROCESSES, f"{message}, and {self.target} are wanted", "", agreeing)
        view = structs.replace(view, state=batch.state)
        # A row that this host's toolchain does not fit is true all the same.
        found = reliance.of_plan(
            view, today.of(batch.state.dossier(plan.subject_id)), self.call, anywhere=True
        )
        reliance.require(found.why_not)
        same = (row.id for row in found.rows if old and row.record.outcome == outcome)
        return next(same, key), old is None

    def _row(self, today: Today, outcome: str, cited: list[str]) -> Row:
        plan, dossier, trace = self.plan, today.dossier, evidence.citable_trace(today)
        return Row(
            **claim_fields(dossier, plan, cited, self.ledger.writer.name, self.facts),
            outcome=outcome,
            processes=standing.strength(dossier, cited)[0],
            evidence=cited,
            **rows.derived_fields(dossier, plan.masks_id, [outcome]),
            pin=claims.pin_for(dossier, plan.subject, cited[0]),
            require=dossier.state.policy.require,
            trace=trace,
            untraced=None if trace or plan.procedure.steps else self._why_untraced(dossier),
        )

    def _why_untraced(self, dossier: Dossier) -> str:
        key = claims.newest_trace(dossier, ())
        if key and why_ended(dossier.runs[key]) is Why.UNTRACED:
            return one_line(f"it {dossier.runs[key].cause}", 300)
        if key:
            return one_line(claims.trace_shortfall(dossier, key), 300)
        return (
            "it was made of runs that were already there"
            if self.plan.procedure.trace
            else "trace = false"
        )

    def why_not(self, refusal: Refusal) -> list[Reason]:
        """Return the refusal as a reason, of the kind that `status` would now give."""
        if isinstance(refusal, Unreliable):
            return refusal.why_not
        view = View(self.ledger.writer.state(), git=self.ledger.git)
        found = reliance.of_plan(
            view, self.today.of(view.state.dossier(self.plan.subject_id)), self.call
        )
        kind = found.why_not[0].kind if found.code == 1 else ReasonKind.POLICY
        return [Reason(kind, refusal.message, refusal.advice)]

    def explained(self, refused: Refused) -> Refused:
        """Return it with where the runs differ, and with the commands to paste."""
        plan, refusal, kept = self.plan, refused.refusal, self.ledger.kept
        dossier = self.ledger.writer.dossier(plan.subject_id)
        outcome, agreeing = self.today.of(dossier).commonest
        refused = structs.replace(refused, processes=standing.strength(dossier, agreeing)[0])
        if isinstance(refusal, Unreliable):
            return refused
        if refusal.rule not in (Rule.DISSENT, Rule.EVIDENCE):
            return structs.replace(refused, refusal=self._with_advice(refusal, dossier, agreeing))
        # Sound runs are refused only for their pin.
        if refusal.rule is Rule.EVIDENCE and self.today.of(dossier).has_control(agreeing):
            natural, first = claims.natural_run(dossier.state, plan.subject), agreeing[0]
            groups = explain(natural, [dossier.runs[first]], plan.mask_set, kept) if natural else []
            return structs.replace(refused, groups=groups, is_pin_unproven=bool(natural))

        said, call = Objections(dossier, plan.masks_id, [outcome]), self.call
        advice = f"{reliance.against_dissent(call, said, refusal.runs)}; then run {self._again}"
        if not agreeing:
            return structs.replace(refused, refusal=reworded(refusal, advice))
        differing = [key for key in refusal.runs if said.verdicts[key] is Verdict.DIFFERS]
        others = (dossier.runs[key] for key in differing)
        groups = explain(
            self.today.of(dossier).judged(agreeing[0]), others, plan.mask_set, kept, dossier
        )
        where = list(dict.fromkeys(found.path or found.output for found in groups))
        if differing and plan.procedure.relabel.ids:
            ask = call.paths.command("diff", short(agreeing[0]), short(differing[0]), "--relabel")
            advice = f"`{ask}` says whether only IDs differ; {advice}. "
            advice += f"`{call.command('outcomes')}` records a small set of outcomes"
        refusal = reworded(refusal, advice, f"; they differ at {listed(where, 3)}" if where else "")
        found = splits(dossier, plan.masks_id, outcome)
        cited = [row.evidence[0] for row in dossier.live_rows.values()]
        base, *rest = (dossier.runs[k] for k in (*cited[-1:], agreeing[-1], *refusal.runs))
        contrast = base, rest
        return structs.replace(
            refused,
            refusal=refusal,
            groups=groups,
            splits=found,
            contrast=contrast,
            is_noise=not all(map(said.changed, refusal.runs)),
        )

    @property
    def _again(self) -> str:
        is_more = self.target > self.ledger.writer.state().policy.min_processes
        return f"`{self.call.command('certify', *(['-n', str(self.target)] if is_more else []))}`"

    def _with_advice(self, refusal: Refusal, dossier: Dossier, agreeing: list[str]) -> Refusal:
        call, again, is_captured = self.call, self._again, bool(self.plan.procedure.steps)
        traced = claims.newest_trace(dossier, ())
        lacks_trace = "traced" in dossier.state.policy.require and not evidence.citable_trace(
            self.today.of(dossier)
        )
        if refusal.rule is Rule.REQUIRED and traced and lacks_trace:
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
        "trusts": plan.procedure.trusts,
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
