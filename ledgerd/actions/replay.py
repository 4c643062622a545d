"""The one way to run a recorded thing again: prepare it, show it to its owner, and carry it out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from ledgerd.actions import recorded_inputs
from ledgerd.actions.attempt import Attempted, Refused
from ledgerd.actions.certify import certify_plan
from ledgerd.actions.rejudge import rejudge_for_rows
from ledgerd.actions.runs import Request, make_runs
from ledgerd.base.errors import Problem, Rule
from ledgerd.base.progress import Progress
from ledgerd.base.text import count, listed
from ledgerd.explain.groups import Group
from ledgerd.formats import decode_commands
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.project.pipeline import Step
from ledgerd.queries.changes import between, changed_tools, hash_on_this_host, text_change
from ledgerd.queries.claims import Waiting, waiting_of
from ledgerd.queries.contrast import explain
from ledgerd.queries.planner import Planner, hiding_secrets
from ledgerd.records.ids import bounded
from ledgerd.records.model import DAMAGED, Input, Run, as_list
from ledgerd.rules.dissent import Objections
from ledgerd.runner import environment, toolchain
from ledgerd.runner.execute import DEFAULT_GAP, RunResult, require_launched
from ledgerd.runner.packages import declared_versions
from ledgerd.runner.plan import Plan
from ledgerd.runner.recorded import Rebuilt
from ledgerd.store.kept import Kept
from ledgerd.system import disk
from ledgerd.system.files import BadFile

_MOST_REMARKS = 8


class Replay(Struct, frozen=True):
    """A recorded run, planned for this host, and the new runs once it has been carried out."""

    recorded: Run
    rebuilt: Rebuilt
    obstacles: list[str]
    """How this host differs in ways that may well contest the row for nothing."""
    remarks: list[str]
    whence: dict[str, str] = {}
    """For each input that is not a file of the user's: where it was found."""
    runs: list[RunResult] = []
    groups: list[Group] = []

    @property
    def plan(self) -> Plan:
        return self.rebuilt.plan

    @property
    def warnings(self) -> list[str]:
        return self.obstacles + self.remarks

    @property
    def agrees(self) -> bool | None:
        """None if nothing ran, or every run is void."""
        outcomes = {one.run.outcome for one in self.runs if one.run.end != "void"}
        return outcomes == {self.recorded.outcome} if outcomes else None

    def with_remarks(self, texts: Iterable[str]) -> "Replay":
        return structs.replace(self, remarks=[*self.remarks, *texts])


class Consent(NamedTuple):
    """What --yes and --anyway have agreed to in advance."""

    yes: bool
    anyway: bool

    def allows(self, progress: Progress, missing: list[Input], obstacles: list[str]) -> bool:
        """Return whether commands from a ledger may run, once they have been shown."""
        is_ready = not missing and (self.anyway or not obstacles)
        return is_ready and (self.yes or progress.confirm("Run it?"))


@contextmanager
def prepared(
    ledger: LocalLedger, run: Run, places: Sequence[Path], timeout: float | None
) -> Iterator[Replay]:
    """Yield a replay with the inputs that can be found. Raise Problem if the record cannot run."""
    with recorded_inputs.located(ledger, run, places, timeout) as inputs:
        rebuilt = structs.replace(inputs.rebuilt, plan=hiding_secrets(inputs.rebuilt.plan, ledger))
        yield structs.replace(
            replay_of(run, rebuilt, inputs.changed, ledger.kept), whence=inputs.whence
        )


def replay_of(run: Run, rebuilt: Rebuilt, changed: list[str], kept: Kept) -> Replay:
    """Return a replay with all in which this host differs from the run's.

    `changed` are the undeclared files that a trace of it saw, and that are otherwise here.
    """
    plan, obstacles = rebuilt.plan, list(_obstacles(rebuilt.plan, run))
    if changed:
        obstacles.append(f"it read {listed(changed, 3)}, undeclared, and not as it is here")
    tools = changed_tools(plan, [run], lambda tool: hash_on_this_host(plan, tool) or None)
    remarks = [f"{tool.name} is another build here than in the recorded run" for tool in tools]
    now = toolchain.today(plan, [run], kept)
    for one in toolchain.changes_since(plan, run, now, kept):
        if now.get(one.name) == DAMAGED:
            obstacles.append(f"it needs {one.name}, of which this host has lost a file")
        else:
            remarks.append(f"{one.name} is {one.now} here, and was {one.was}")
    return Replay(run, rebuilt, obstacles, remarks[:_MOST_REMARKS])


def _obstacles(plan: Plan, run: Run) -> Iterator[str]:
    procedure = plan.procedure
    for word in as_list(procedure.run):
        for name in params.named_at_root(word):
            if not os.path.lexists(procedure.root / name):
                yield f"the command names {procedure.root / name}, which is not there"
    for name in str(run.conditions.get("passed", "")).split():
        if name in procedure.pass_env and name not in os.environ:
            yield f"{name} was set for the recorded run, and is not set here"
    for name in sorted(procedure.origin.withheld & {*procedure.pass_env} & os.environ.keys()):
        yield f"the record asks for your {name}, which your ledgerd.toml does not pass to it"
    there = run.conditions.get("scratch")
    if there and there != bounded(str(disk.scratch_root()), 500):
        yield f"its folder is fixed, and was elsewhere: set LEDGERD_SCRATCH={there}"


def carry_out(
    ledger: LocalLedger, replay: Replay, number: int, apart: Kept | None = None
) -> Replay:
    """Return the replay with `number` new runs, which are recorded unless their bytes go `apart`.

    Raise Problem if this host lacks a program, or would record them under other versions.
    """
    plan, first = replay.plan, replay.recorded
    assert not replay.rebuilt.missing, "the subject would name inputs that the run never got"
    _require_programs(plan)
    if apart:
        for text in _other_versions(plan):
            ledger.progress.note(text)
            replay = replay.with_remarks([text])
    else:
        require_same_versions(plan)
    plan = structs.replace(plan, earlier=[first])
    made, dossier = make_runs(ledger, plan, Request(apart=apart), number).shown, None
    if not apart:
        ledger.writer.flush()
        rejudge_for_rows(ledger, plan.subject_id, {result.id: result.run for result in made})
        dossier = ledger.writer.dossier(plan.subject_id)
    differing = [result.run for result in made if result.run.outcome != first.outcome]
    groups = explain(first, differing, plan.mask_set, apart or ledger.kept, dossier)
    return structs.replace(replay, runs=made, groups=groups)


def _require_programs(plan: Plan) -> None:
    """Raise Problem if this host lacks a program, for want of which a run would contest a row."""
    procedure = plan.procedure
    tools = [params.fill(tool, plan.values) for tool in procedure.tools]
    absent = [tool for tool in tools if not hash_on_this_host(plan, tool)]
    if absent:
        raise Problem(f"this host has not got {listed(absent)}, which the procedure uses")
    for name, command in procedure.judging.commands.items():
        with suppress(BadFile):
            if decode_commands.pin(command.run, procedure.root) == command:
                continue
        raise Problem(
            f"output {name!r} is decoded by {listed(list(command.files))}, "
            f"and {procedure.root} has not got those same files. Copy them there."
        )


def require_same_versions(plan: Plan) -> None:
    """Run the record's `versions` commands, and raise Problem if one prints something else."""
    cause = next(_other_versions(plan), None)
    if cause:
        raise Problem(f"{cause}. That would be another subject: install that version.")


def _other_versions(plan: Plan) -> Iterator[str]:
    recorded = plan.subject
    here = structs.replace(
        recorded,
        versions=recorded.versions | environment.printed_versions(plan.procedure, plan.values),
        packages=declared_versions(plan.procedure, plan.values),
    )
    for kind, name, was, now, _ in between(recorded, here):
        if kind == "package":
            yield f"{name} is {now} here, and {was} in the record"
        else:
            how = text_change(was or "", now or "")
            yield f"`{name}` prints otherwise here than in the record: {how}"


def cosign(
    ledger: LocalLedger, plan: Plan, words: Sequence[str], facts: Sequence[str] = ()
) -> Attempted:
    """Add this host's run of the plan to those that wait for a signer, and offer the row."""
    _require_programs(plan)
    return certify_plan(ledger, plan, Request(words, gap=DEFAULT_GAP, facts=facts))


def differing_elsewhere(ledger: LocalLedger, done: Attempted, one: Waiting) -> list[Run]:
    """Return the new runs that did not end as those that wait, for another toolchain's sake."""
    first, dossier = one.record, ledger.writer.dossier(one.record.subject)
    elsewhere = Objections(dossier, first.masks, [first.outcome or ""]).elsewhere
    return [run for key, run in done.made.runs_by_id.items() if key in elsewhere]


def still_waiting(ledger: LocalLedger, done: Attempted) -> str | None:
    """Return what to say if this host's run agrees, and the row only lacks other signers."""
    plan = done.made.plan
    if isinstance(done, Refused):
        for one in waiting_of(ledger.writer.dossier(plan.subject_id)):
            is_same = (one.record.route, one.record.masks) == (plan.procedure.route, plan.masks_id)
            if (
                is_same
                and done.refusal.rule is Rule.PROCESSES
                and not one.is_open_to(ledger.writer.name)
            ):
                return f"it agrees, and waits for {count(one.needs, 'more signer')}"
    return None


def own_replay(
    planner: Planner, one: Waiting, stack: ExitStack, timeout: float | None = None
) -> tuple[Replay, Sequence[str]] | None:
    """Return waiting runs as this checkout yields them, and the words for that, if it does.

    Only a procedure's own defaults and sweeps are tried, so the ledger does no more than select.
    """
    run = one.record
    files = {how.param for how in run.staged.values()}
    plain = {k: as_list(v) for k, v in run.definition.params.items() if k not in files}
    try:
        cases = planner.pipeline.cases(Step(run.procedure))
    except Problem:  # The checkout has no such procedure.
        return None
    for step in cases:
        # Planning a case hashes its inputs, so those with other values are passed over.
        is_likely = all(plain.get(k, v) == v for k, v in step.given.items())
        plan = own_plan(planner, run, step.line, stack, timeout) if is_likely else None
        if plan:
            changed = recorded_inputs.changed_since(one.dossier, run, plan.procedure)
            inputs = {source.name: source.place for source in plan.sources if source.found}
            return replay_of(
                run, Rebuilt(plan, [], inputs), changed, planner.ledger.kept
            ), step.line
    return None


def own_plan(
    planner: Planner, run: Run, words: Sequence[str], stack: ExitStack, timeout: float | None
) -> Plan | None:
    """Return the checkout's plan for these words, if it has the run's subject, route and masks."""
    try:
        own = planner.project.procedure(words[0])
        require_launched(own)
        own = structs.replace(own, timeout=timeout or own.timeout).with_origin(is_untried=True)
        plan = stack.enter_context(planner.plan(own, words[1:]))
    except Problem:  # Then the checkout does not yield it.
        return None
    is_same = (plan.subject_id, own.route, plan.masks_id) == (run.subject, run.route, run.masks)
    return plan if is_same else None
