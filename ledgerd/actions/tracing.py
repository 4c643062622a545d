"""The traced runs that go with a certification: one before the controls, and one if it differs."""

from collections.abc import Iterable

from msgspec import Struct, structs

from ledgerd.actions import evidence
from ledgerd.actions.runs import Recording
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.queries import changes, claims
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Run
from ledgerd.rules import rows
from ledgerd.rules.dissent import Objections
from ledgerd.rules.state import Dossier
from ledgerd.runner import trace_listing
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import TRACED, Plan
from ledgerd.runner.trace_listing import Stale


def bars_controls(plan: Plan, traced: Run) -> bool:
    """Whether they would be in vain. In the checkout, a tracer that cannot start is no bar."""
    is_excused = why_ended(traced) is Why.UNTRACED and not plan.procedure.origin.commit_folder
    return traced.end == "void" and not is_excused


def void_at_commit(session: Session, plan: Plan) -> RunResult | None:
    """For a command that otherwise makes no trace: the traced run, if it bars the others."""
    if not plan.procedure.origin.commit_folder:
        return None
    (traced,) = Recording(session).runs(structs.replace(plan, variant=TRACED), 1)
    return traced if bars_controls(plan, traced.run) else None


def fitting_traces(dossier: Dossier, plan: Plan, among: Iterable[str]) -> list[str]:
    """The traced runs that saw the project's undeclared files as they are for this plan."""
    traced = ((key, dossier.runs[key].trace) for key in among if key not in dossier.aside)
    whole = ((key, trace) for key, trace in traced if trace and trace.has_every_source_file)
    return [
        key for key, trace in whole if not trace_listing.changed_source_files(trace, plan.procedure)
    ]


class Tracing(Struct):
    session: Session
    plan: Plan
    request: evidence.Request
    made: list[RunResult] = []
    _known: Dossier | None = None
    _is_lost: bool = False

    @property
    def is_wanted(self) -> bool:
        required = "traced" in self.session.writer.state().policy.require
        asked = (
            self.request.trace
            or self.plan.procedure.trace
            or bool(self.plan.procedure.origin.commit_folder)
        )
        return asked or (required and not self.plan.procedure.steps)

    @property
    def is_void(self) -> bool:
        return any(bars_controls(self.plan, result.run) for result in self.made)

    def stale(self) -> list[Stale]:
        """Raises ListingLost, unless the run can be traced anew with no row at stake."""
        dossier, request = self._dossier, self.request
        try:
            agreeing = list(self._said(dossier).member_of)
            return changes.stale(self.session, self.plan, dossier, agreeing)
        except changes.ListingLost:
            may_renew = (
                request.again or self.plan.procedure.origin.commit_folder or not dossier.live_rows
            )
            if request.no_run or not may_renew:
                raise
            self._is_lost = True
            return []

    def refusal(self, stale: list[Stale]) -> Refusal | None:
        """With `trace = true`, a row does not answer for other files than those that it ran."""
        rows = self._dossier.live_rows.values()
        has_row = any(row.masks == self.plan.masks_id for row in rows)
        if not (stale and has_row and self.plan.procedure.trace) or self.request.again:
            return None
        again = self.request.command(self.session, "certify", "--again")
        return Refusal(
            Rule.EVIDENCE,
            f"its trace is stale: {changes.stale_text(stale)}",
            changes.stale_advice(stale, again),
        )

    def first(self, stale: list[Stale], controls: int = 0) -> None:
        """Unless this host has a trace of the subject that is not stale.

        Only a trace shows that a run of another commit is not running the checkout's files, so
        one comes before any such controls.
        """
        dossier = self._dossier
        own = changes.own_traces(self.session, dossier)
        is_short = "traced" in dossier.state.policy.require and not self.citable(dossier)
        is_due = not own or stale or self.request.again or is_short
        if self.plan.procedure.origin.commit_folder:
            fitting = fitting_traces(dossier, self.plan, self._said(dossier).member_of)
            is_due = bool(controls or stale or is_short or not fitting)
        is_renewal = self._is_lost or (own and stale and self.request.again)
        if not self.request.no_run and ((self.is_wanted and is_due) or is_renewal):
            self._trace()
            return
        key = claims.newest_trace(dossier, own) if self.is_wanted else None
        if key and why_ended(run := dossier.runs[key]) is Why.SHADOWED:
            cause = f"its controls may not have run the subject: {run.cause}"
            raise Problem(f"{cause}. Cure that, and certify it without --no-run.")

    def settle(self) -> list[RunResult]:
        """If one trace differs from controls that agree: one more control, and one more trace."""
        if self.request.no_run or not self.is_wanted:
            return []
        dossier = self._dossier
        said, own = self._said(dossier), changes.own_traces(self.session, dossier)
        is_open = len(own) == 1 and said.member_of and not (said.against or said.tracer_is_neutral)
        if not is_open:
            return []
        self.session.progress.note("the traced run differs, so it and a control are made again")
        controls = evidence.make(self.session, self.plan, self.request, 1)
        if all(result.run.outcome for result in controls):
            self._trace()
        return controls

    def citable(self, dossier: Dossier) -> str | None:
        """The newest traced run that agrees, and is complete if any is."""
        agreeing = evidence.commonest(dossier, self.plan)
        outcome = dossier.runs[agreeing[0]].outcome or "" if agreeing else ""
        traces = rows.agreeing_traces(dossier, self.plan.masks_id, outcome)
        whole = [key for key in traces if rows.has_complete_trace(dossier.runs[key])]
        is_required = "traced" in dossier.state.policy.require
        return next(reversed(whole if whole or is_required else traces), None)

    @property
    def _dossier(self) -> Dossier:
        self.session.writer.flush()
        state = self.session.writer.state()
        if not (self._known and self._known.state.commit == state.commit):
            self._known = state.dossier(self.plan.subject_id)
        return self._known

    def _said(self, dossier: Dossier) -> Objections:
        first = evidence.commonest(dossier, self.plan)[:1]
        return Objections(
            dossier, self.plan.masks_id, [dossier.runs[k].outcome or "" for k in first]
        )

    def _trace(self) -> None:
        self.session.writer.who.require_enrolled()
        plan = structs.replace(self.plan, variant=TRACED)
        self.made += evidence.make(self.session, plan, self.request, 1)
