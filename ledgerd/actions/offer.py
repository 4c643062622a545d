"""Builds a row from the recorded runs, offers it to the rules, and explains a refusal."""

from typing import Any

from msgspec import Struct, structs

from ledgerd.actions import evidence
from ledgerd.actions.attempt import Refused
from ledgerd.actions.runs import NewRuns, Request
from ledgerd.base.errors import Reason, ReasonKind, Refusal, Rule
from ledgerd.base.text import count, listed, short
from ledgerd.host import stamps
from ledgerd.ledger import LocalLedger
from ledgerd.queries import claims, reliance
from ledgerd.queries.contrast import explain
from ledgerd.queries.reliance import ProcedureCall, Unreliable
from ledgerd.queries.subjects import splits
from ledgerd.queries.today import Staleness, Today
from ledgerd.queries.view import View, writers_view
from ledgerd.records.messages import Why, one_line, why_ended
from ledgerd.records.model import Row
from ledgerd.repo.writer import Batch
from ledgerd.rules import rows, standing
from ledgerd.rules.dissent import Objections, Verdict, counted_runs
from ledgerd.rules.state import Dossier
from ledgerd.runner.facts import Facts
from ledgerd.runner.plan import Plan
from ledgerd.system import CAN_TRACE, NO_TRACER

# Keeps a record within its limit. Agreeing runs beyond it count as later ones.
_MOST_CITED = 1000


class Offer(Struct, frozen=True):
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
        if (
            has_row
            and staleness
            and staleness.is_risky
            and not (again or plan.procedure.origin.commit_folder)
        ):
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
                raise _dissent(today)
            raise nothing_to_cite(dossier, plan)
        if not today.objections.against:
            reliance.require(reliance.untraceable(today, today.objections, self.call))
        old = claims.row_for(
            dossier, plan.procedure.route, plan.masks_id, outcome, plan.procedure.trusts
        )
        try:
            key = old or batch.add_record(self._row(today, outcome, cite(dossier, agreeing)))
        except rows.EmptyOutputs:
            if today.objections.dissent:  # That another run did write something is the news.
                raise _dissent(today) from None
            raise
        if processes < self.target:
            message = f"the evidence comes from {count(processes, 'process')}"
            raise Refusal(Rule.PROCESSES, f"{message}, and {self.target} are wanted", "", agreeing)
        view = structs.replace(view, state=batch.state)
        today = today.of(batch.state.dossier(plan.subject_id))
        reliance.require(reliance.of_plan(view, today, self.call, key).why_not)
        return key, old is None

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
        if self.plan.procedure.trace and not CAN_TRACE:
            return NO_TRACER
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
        cited = [row.trace or row.evidence[0] for row in dossier.live_rows.values()]
        cited = [key for key in (*cited, *said.alone, *said.elsewhere) if said.changed(key)]
        base, *rest = (dossier.runs[k] for k in (*cited[-1:], agreeing[-1], *refusal.runs))
        contrast = base, rest
        return structs.replace(
            refused,
            refusal=refusal,
            groups=groups,
            splits=found,
            contrast=contrast,
            is_noise=not (all(map(said.changed, refusal.runs)) or reliance.blind_runs(said)),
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


def _dissent(today: Today) -> Refusal:
    (outcome, agreeing), said = today.commonest, today.objections
    message = f"run {listed([*map(short, agreeing)], 3)} gave outcome {short(outcome)}, but "
    return Refusal(Rule.DISSENT, message + said.described(5, said.dissent), "", said.dissent)
