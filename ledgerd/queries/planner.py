"""From a procedure and its words to a plan: its inputs hashed, and what the ledger adds to that."""

import re
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import structs

from ledgerd.base import secrets
from ledgerd.base.errors import Problem, Reason, ReasonKind
from ledgerd.formats.parts import TREES
from ledgerd.formats.sets import SETS, named_by
from ledgerd.host.home import state_folder
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.project.pipeline import Pipeline, Step
from ledgerd.project.procedure import Procedure
from ledgerd.project.project import Project
from ledgerd.project.source_repo import SourceCommit
from ledgerd.queries import kept_bytes, kept_outputs, lookup, overlooked, reliance
from ledgerd.queries.reliance import Answer, ProcedureCall, Unsure
from ledgerd.queries.today import Staleness, Today
from ledgerd.queries.view import View, current_view
from ledgerd.records import ids
from ledgerd.records.model import ABSENT, Claim, Input, OutcomeSet, Rejudgement, Row, Run
from ledgerd.repo.index import summaries
from ledgerd.rules import rows, standing
from ledgerd.rules.dissent import Objections
from ledgerd.rules.state import Dossier, State
from ledgerd.runner.inputs import Fetched
from ledgerd.runner.plan import HERE, TRACED, Plan, declared_variant, make_plan
from ledgerd.runner.toolchain import REST
from ledgerd.system import disk


class NotReady(Unsure):
    """A step upstream may not be relied on, or its output is not on this host."""

    def __init__(self, step: Step, reason: Reason, *, lacks_bytes: bool = False) -> None:
        super().__init__([reason])
        self.step, self.lacks_bytes = step, lacks_bytes


class Assessed(NamedTuple):
    """A plan, and whether its result may be relied on."""

    plan: Plan
    answer: Answer
    staleness: Staleness


class Planner:
    """Plans the procedures of one project, against one ledger, which need not exist."""

    def __init__(self, ledger: LocalLedger, project: Project | None = None) -> None:
        self.ledger, self.project = ledger, project or Project(ledger.paths.config)
        self.pipeline = Pipeline(self.project.procedure, self._is_procedure)
        self.reliable: dict[Step, Assessed] = {}
        """The steps that have been found reliable. Every step downstream asks again."""

    @contextmanager
    def at(self, rev: str | SourceCommit | None) -> Iterator["Planner"]:
        """Yield a planner for the project as that commit has it, or this one for None."""
        if rev is None:
            yield self
        else:
            with self.project.at(rev, self.ledger.progress) as project:
                yield Planner(self.ledger, project)

    def call(self, words: Sequence[str]) -> ProcedureCall:
        return ProcedureCall(self.ledger.paths, words, self.project.rev)

    def plan_named(self, words: Sequence[str]) -> AbstractContextManager[Plan]:
        """Plan the procedure that the first word names, with the others as its parameters."""
        return self.plan(self.project.procedure(words[0]), words[1:])

    @contextmanager
    def plan(
        self,
        procedure: Procedure,
        words: Sequence[str],
        *,
        instrument: str | None = None,
        will_run: bool = True,
        asks_ledger: bool = True,
        lasting: Path | None = None,
    ) -> Iterator[Plan]:
        """Yield the plan of a procedure with these K=V words.

        Kept outputs that they name last as long as the plan, or stay in `lasting`. Raises NotReady
        if it needs a step that is not certified, and Problem if a word or an input is bad.
        """
        ledger, stack = self.ledger, ExitStack()

        def folder() -> Path:
            parent = lasting or stack.enter_context(disk.scratch_folder())
            return Path(tempfile.mkdtemp(prefix="ledgerd-", dir=parent))

        def fetch(reference: str) -> Fetched:
            if reference in needed:
                return self._output_of(needed[reference], reference, folder, will_run)
            return kept_outputs.fetch_named(ledger.state(), ledger.kept, reference, folder())

        variant = declared_variant(procedure, instrument) if instrument is not None else None
        if procedure.pinned_to:
            procedure = with_whole_pin(procedure, ledger.state())
        if procedure.origin.is_typed and ledger.exists() and ledger.home.bucket_file.exists():
            procedure = procedure.with_origin(withheld=secrets.BUCKET_CREDENTIALS)
        given, needed = self._upstream(procedure, params.parse(words))
        with stack:
            with ledger.progress.working("hashing the inputs"):
                plan = make_plan(procedure, given, fetch, own_files(ledger))
            for name in params.unfilled(procedure, plan.values):
                hint = f"if it is a parameter, add {name}=VALUE"
                ledger.progress.note(f"{{{name}}} stays as it is; {hint}")
            plan = hiding_secrets(structs.replace(plan, variant=variant), ledger)
            if asks_ledger and not procedure.origin.is_typed and ledger.exists():
                plan = _as_the_ledger_has_it(plan, ledger)
            yield plan

    def assess(self, step: Step, view: View | None = None) -> Assessed:
        """Return whether a step may be relied on for today's inputs. Raises as `plan` does."""
        if step in self.reliable:
            return self.reliable[step]
        with self.plan(self.pipeline.load(step.name), step.words, will_run=False) as plan:
            found = self.assess_plan(plan, step.line, view or current_view(self.ledger))
        if not found.answer.why_not:
            self.reliable[step] = found
        return found

    def assess_plan(self, plan: Plan, words: Sequence[str], view: View) -> Assessed:
        """Return whether a plan's result may be relied on. `words` name it in the advice."""
        today = Today(self.ledger, plan, view.state.dossier(plan.subject_id))
        reliance.require(overlooked.other_variables(plan))
        found = reliance.of_plan(view, today, self.call(words))
        staleness = today.staleness(found.row.member_of) if found.row else Staleness()
        return Assessed(plan, found, staleness)

    @cached_property
    def _names(self) -> set[str]:
        return set(self.project.names())

    def _is_procedure(self, text: str) -> bool:
        # An ID wins over a name that looks like it.
        if lookup.looks_like_id(text) and lookup.is_known(self.ledger.state(), text):
            return False
        return text in self._names or self.project.lends(text)

    def _upstream(
        self, procedure: Procedure, given: dict[str, list[str]]
    ) -> tuple[dict[str, list[str]], dict[str, Step]]:
        """Return its own parameters, and the reliable steps whose outputs they name."""
        if not any("=@" in word for word in params.as_words({**procedure.params, **given})):
            return given, {}
        self.pipeline.require_used_as_inputs(procedure, given)
        needed, name = self.pipeline.upstream(procedure, given), procedure.name
        for step in self.pipeline.ordered(needed.values(), self.reliable):
            try:
                why_not = self.assess(step).answer.why_not
            except NotReady:
                raise
            except Problem as error:
                raise Problem(f"{name} needs an output of {step.name}: {error}") from error
            if why_not:
                cause = f"{name} needs an output of {shlex.join(step.line)}"
                cause += f", which is not certified for today's inputs: {why_not[0].message}"
                both = self.call(["--all", *Step.of(name, given).line]).command("certify")
                is_new = why_not[0].kind is ReasonKind.NO_ROW
                cure = f"`{both}` certifies both" if is_new else why_not[0].next
                raise NotReady(step, reliance.held_up(why_not, cause, cure))
        return self.pipeline.own(procedure, given), needed

    def _output_of(
        self, step: Step, reference: str, folder: Callable[[], Path], will_run: bool
    ) -> Fetched:
        """Return '@PROCEDURE:OUTPUT'. If nothing will run, a file's hash is enough."""
        plan, found, _ = self.reliable[step]
        assert found.row
        name, kept, runs = reference.partition(":")[2], self.ledger.kept, found.row.controls
        # Under masks, runs that agree have other bytes, and only some may be on this host.
        firsts = {run.outputs[name].raw: key for key, run in reversed(runs.items())}
        here = (k for k in runs if k in firsts.values() and kept.has(runs[k].outputs[name].raw))
        key = next(iter(runs)) if len(firsts) == 1 else next(here, next(iter(runs)))
        output = runs[key].outputs[name]
        is_tree = output.type in TREES
        kind: Literal["folder", "file"] = "folder" if is_tree else "file"
        promise = Fetched(
            Path(kept_outputs.name_of(output)),
            f"@{key}:{name}",
            Input(name="", type=kind, sha256=output.raw, size=output.size),
            is_clean=lambda: bool(plan.revision and plan.revision.clean),
            secrets=kept_bytes.variables_in(runs[key], name),
        )
        if output.has_bytes and not (will_run or is_tree):
            return promise
        try:
            copy = kept_outputs.copy_of(kept, key, runs[key], reference, folder())
            return promise._replace(path=copy, promised=None)
        except kept_outputs.NotHere:
            if not will_run:
                return promise
            if name in plan.procedure.not_kept:
                cure = f"Take `keep = false` off that output of {step.name}, and run it once more"
                raise Problem(f"{reference}: its bytes are not kept. {cure}.") from None
            cause = f"{reference}: its bytes are not on this host"
            cure = f"`{self.call(step.line).command('run')}` makes them"
            reason = Reason(ReasonKind.UNKNOWN, cause, cure)
            raise NotReady(step, reason, lacks_bytes=True) from None


def own_files(ledger: LocalLedger) -> list[Path]:
    """Return what ledgerd itself writes to, which is never an input unless it is named."""
    paths = [disk.path_of(1), disk.path_of(2), ledger.paths.ledger]
    return [path.resolve() for path in (*paths, disk.scratch_root()) if path]


def hiding_secrets(plan: Plan, ledger: LocalLedger) -> Plan:
    """Return the plan with the ledger and the keys listed, for a sandbox and a trace to skip."""
    if plan.procedure.origin.is_typed or not ledger.exists():
        return structs.replace(plan, secrets=[state_folder()])
    return structs.replace(plan, secrets=[ledger.home.path, state_folder(), *ledger.key_files()])


def with_whole_pin(procedure: Procedure, state: State) -> Procedure:
    """Return it with the whole ID of the run that it is pinned to. Raises Problem for a bad one."""
    if not procedure.pinned_to:
        return procedure
    try:
        key, run, named = lookup.named_run(state, procedure.pinned_to)
    except Problem as error:
        raise procedure.problem("pinned_to", str(error)) from error
    if isinstance(named, Row) and run.trace:  # It is the reference of the row's tolerance.
        runs = state.dossier(run.subject).runs
        key, run = next((k, runs[k]) for k in named.evidence if not runs[k].instrument)
    if run.end != "complete" or run.definition.pinned_to or run.instrument:
        cause = standing.natural_fault(state.dossier(run.subject), key)
        raise procedure.problem("pinned_to", str(cause))
    return structs.replace(procedure, pinned_to=key)


def for_a_claim(plan: Plan, state: State, kind: type[Row | OutcomeSet]) -> Plan:
    """Return the plan under the newest decoder set, unless its claim is there already, and holds.

    An older set gives some different files one digest, so no new claim is made under it.
    """
    decoders, dossier = plan.mask_set.decoders, state.dossier(plan.subject_id)
    if not decoders or named_by(decoders) is SETS[-1]:
        return plan
    if standing.holder(dossier, kind, plan.procedure.route, plan.masks_id):
        return plan
    newest = plan.procedure.read_with(SETS[-1]).with_judging(decoders=None)
    return structs.replace(plan, procedure=newest, reference={})


def _as_the_ledger_has_it(plan: Plan, ledger: LocalLedger) -> Plan:
    """Return the plan with the subject for its modes, its decoder set, and any reference."""
    if plan.modes:
        plan = _apart_from_other_modes(plan, ledger.committed_state())
    is_settled = plan.procedure.judging.names_its_set and not plan.mask_set.lacks_reference
    if is_settled or not plan.mask_set.decoders:
        return plan
    plan = plan if plan.procedure.judging.names_its_set else _on_its_decoder_set(plan, ledger)
    if plan.mask_set.tolerances:
        # A run that the daemon is about to commit may be the reference.
        return with_reference(Today(ledger, plan, ledger.state().dossier(plan.subject_id)))
    return plan


def _on_its_decoder_set(plan: Plan, ledger: LocalLedger) -> Plan:
    """Return the plan with the decoder set of its subject's live claims, unless that is mended."""
    dossier = ledger.committed_state().dossier(plan.subject_id)
    claims = (one for one in dossier.live_claims.values() if plan.declares(one.mask_set))
    sets = [named_by(one.mask_set.decoders) for one in claims if not _is_mended(one, dossier)]
    sets = [one for one in sets if one.number >= plan.procedure.judging.oldest_set]
    chosen = max(sets, key=lambda one: one.number, default=SETS[-1])
    return structs.replace(plan, procedure=plan.procedure.with_judging(decoder_set=chosen))


def _is_mended(claim: Claim, dossier: Dossier) -> bool:
    """Return whether a later set has mended a decoder that read one of the claim's outputs."""
    later = SETS[named_by(claim.mask_set.decoders).number :]
    if not later or claim.mask_set.commands:
        return bool(later)
    judged: list[Run | Rejudgement] = [*dossier.runs.values(), *dossier.rejudgements.values()]
    outputs = (out for one in judged if one.masks == claim.masks for out in one.outputs.values())
    read = {name for out in outputs for name in re.findall(r"(?:^|, |\+)(\w+)", out.decoder)}
    return any(one.mends & read for one in later)


def _apart_from_other_modes(plan: Plan, state: State) -> Plan:
    """Return it with its files' modes in its subject, unless those came first. A hash has none."""
    apart = plan.with_modes()
    if state.dossier(apart.subject_id).ids(Run):
        return apart
    dossier = state.dossier(plan.subject_id)
    keys = [claim.evidence[0] for claim in dossier.live_claims.values()] or dossier.ids(Run)
    runs = (dossier.get(Run, key) for key in keys if key not in dossier.aside)
    owner = next((run for run in runs if run and run.end != "void"), None)
    return apart if owner and not plan.has_modes_of(owner) else plan


def with_reference(today: Today) -> Plan:
    """Return the plan with the oldest live row's reference, or else the oldest that could be one.

    One from which today's toolchain differs is passed over, so that this can have a row of its own.
    """
    dossier, plan = today.dossier, today.plan
    if not plan.mask_set.tolerances or plan.procedure.judging.mask_set.reference:
        return plan
    oldest = sorted(dossier.live_rows.values(), key=lambda row: row.at)
    wanted = plan.procedure.route, ids.without_reference(plan.mask_set)
    for key in dict.fromkeys([*(row.evidence[0] for row in oldest), *dossier.runs]):
        run = dossier.runs[key]
        fits = (run.route, ids.without_reference(run.mask_set)) == wanted
        if fits and rows.is_reference(dossier, key) and rows.can_be_cited(dossier, key):
            elsewhere = Objections(dossier, run.masks, [run.outcome or ""]).elsewhere
            if not any(today.is_here(dossier.runs[other]) for other in elsewhere):
                return structs.replace(plan, reference={**run.mask_set.reference})
    return structs.replace(plan, reference={})


def with_history(ledger: LocalLedger, plan: Plan) -> Plan:
    """Return the plan with what a new run must know of those that are recorded."""
    state = ledger.committed_state()
    earlier = [*state.dossier(plan.subject_id).runs.values(), *plan.earlier]
    if plan.variant not in (TRACED, HERE):
        return structs.replace(plan, earlier=earlier or _last_trace(state, plan.procedure))
    every = summaries(ledger.git, state, "left", dict[str, list[str]], _left_by_procedure).values()
    left = frozenset(path for one in every for path in one.get(plan.procedure.name, ()))
    return structs.replace(plan, earlier=earlier, left_before=left)


def _last_trace(state: State, procedure: Procedure) -> list[Run]:
    """Return the trace of the procedure's last row, for the names of its packages and programs.

    A subject's first run would otherwise note so few that it conflicts with no upgrade.
    """
    last = next(lookup.recent_rows(state, procedure.name), None) if procedure.is_traced else None
    run = state.dossier(last[1].subject).get(Run, last[1].trace) if last and last[1].trace else None
    if not run:
        return []
    used = (pair for pair in run.toolchain.items() if pair[1] != ABSENT)
    return [
        structs.replace(
            run, toolchain={k: v for k, v in used if not k.startswith(REST)}, trace=None
        )
    ]


def _left_by_procedure(dossier: Dossier) -> dict[str, list[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for run in dossier.runs.values():
        if run.trace and (run.trace.left or run.trace.reused):
            found[run.procedure].update(run.trace.left, run.trace.reused)
    return {name: sorted(paths) for name, paths in found.items()}
