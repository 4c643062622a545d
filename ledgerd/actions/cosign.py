"""`cosign`: adds this host's run to those that wait for another signer, and makes the row."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.actions import recorded_inputs, replay
from ledgerd.actions.certify import Certification, certify_plan
from ledgerd.actions.evidence import Request
from ledgerd.actions.replay import Reproduction
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import short
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.project.pipeline import Step
from ledgerd.queries import lookup
from ledgerd.queries.claims import Waiting, waiting_in, waiting_of
from ledgerd.records.model import Run, as_list
from ledgerd.runner import readiness
from ledgerd.runner.plan import Plan
from ledgerd.runner.recorded import Rebuilt


class Options(Struct, frozen=True):
    places: Sequence[Path] = ()
    timeout: float | None = None
    facts: Sequence[str] = ()


class Cosigned(Struct):
    waiting: Waiting
    shown: Reproduction | None = None
    certification: Certification | None = None
    problem: str | None = None
    still_needs: int | None = None
    """How many signers it waits for now, if it does."""


def chosen(ledger: LocalLedger, names: Sequence[str]) -> list[Waiting]:
    """By a procedure's name, or the ID of a subject or a run. With no names, all."""
    ledger.writer.flush()
    ledger.writer.who.require_enrolled()
    every, picked = waiting_in(ledger.state()), set()
    for name in names:
        if not (found := {one.id for one in every if _is_called(one, name)}):
            known = {one.record.procedure for one in every}
            hint = did_you_mean(name, known, "procedures that wait") if known else "nothing does"
            raise Problem(
                f"{name} does not wait for a signer; {hint}. "
                f"If its runs are new, `{ledger.command('sync')}` fetches them"
            )
        picked |= found
    return [one for one in every if not names or one.id in picked]


def _is_called(one: Waiting, name: str) -> bool:
    keys = [one.record.subject, *one.runs] if lookup.looks_like_id(name) else []
    return name == one.record.procedure or any(key.startswith(name.lower()) for key in keys)


def cosign(
    session: Session, one: Waiting, options: Options, may_run: Callable[[Reproduction], bool]
) -> Cosigned:
    """Nothing that comes from the ledger runs before `may_run` has seen it."""
    done, run = Cosigned(one), one.record
    try:
        with ExitStack() as stack:
            if own := own_step(session, one):
                words, done.shown = own
            else:
                found = replay.prepared(session, one.id, options.places, options.timeout)
                words = [run.procedure, *params.as_words(run.definition.params)]
                done.shown = stack.enter_context(found)
            if not may_run(done.shown):
                return done
            # A plan of this host's own has what a record lacks: facts, and the source's commit.
            plan = _plan_of(session, one, words, stack, timeout=options.timeout)
            if not plan:
                plan = _from_record(session, run, done.shown.rebuilt.plan, words)
            _certify(session, done, plan, Request(words, facts=options.facts))
    except Problem as error:
        done.problem = str(error)
    return done


def cosign_own(session: Session, one: Waiting) -> Cosigned | None:
    """None unless this host's own ledgerd.toml and checkout yield it. The ledger only selects."""
    if not (own := own_step(session, one)):
        return None
    words, done = own[0], Cosigned(one, own[1])
    with ExitStack() as stack:
        if not own[1].obstacles and (plan := _plan_of(session, one, words, stack)):
            _certify(session, done, plan, Request(words))
    return done


def own_step(session: Session, one: Waiting) -> tuple[list[str], Reproduction] | None:
    """The words that yield it here, from a procedure's own defaults and sweeps."""
    run = one.record
    for step in _likely_steps(session, run):
        with ExitStack() as stack:
            if plan := _plan_of(session, one, step.line, stack, will_run=False):
                found = list(readiness.differences(plan, run))
                changed = recorded_inputs.changed_since(one.dossier, run, plan.procedure)
                found += replay.undeclared_changes(changed)
                inputs = {source.name: source.top.path for source in plan.sources}
                named = lookup.NamedRun(one.id, run, run)
                return list(step.line), Reproduction(named, Rebuilt(plan, [], inputs), found, {})
    return None


def _likely_steps(session: Session, run: Run) -> Iterator[Step]:
    """Planning a case hashes its inputs, so those with other values are passed over."""
    files = {how.param for how in run.staged.values()}
    plain = {k: as_list(v) for k, v in run.definition.params.items() if k not in files}
    steps: list[Step] = []
    with suppress(Problem):
        if run.procedure in session.procedure_names():
            steps = session.pipeline.cases(Step(run.procedure))
    return (step for step in steps if all(plain.get(k, v) == v for k, v in step.given.items()))


def _plan_of(
    session: Session,
    one: Waiting,
    words: Sequence[str],
    stack: ExitStack,
    will_run: bool = True,
    timeout: float | None = None,
) -> Plan | None:
    run = one.record
    with suppress(Problem):
        own = session.procedure(words[0])
        own = structs.replace(own, timeout=timeout or own.timeout).with_origin(is_untried=True)
        if not own.steps:
            plan = stack.enter_context(session.plan(own, list(words[1:]), will_run=will_run))
            if (plan.subject_id, own.route, plan.masks_id) == (run.subject, run.route, run.masks):
                return plan
    return None


def _from_record(ledger: LocalLedger, run: Run, plan: Plan, words: Sequence[str]) -> Plan:
    if "committed" in ledger.state().policy.require:
        at = ["--rev", short(run.source.commit)] if run.source and run.source.commit else []
        cause = "the policy requires clean source, and this checkout does not yield that subject"
        raise Problem(f"{cause}. Fetch its commit; then `{ledger.command('certify', *words, *at)}`")
    readiness.require_same_versions(plan)
    return plan


def _certify(session: Session, done: Cosigned, plan: Plan, request: Request) -> None:
    readiness.require_programs(plan)
    done.certification = certify_plan(session, plan, request)
    now = waiting_of(session.writer.dossier(plan.subject_id))
    signer = session.writer.name
    done.still_needs = next((o.needs for o in now if o.needs and signer in o.signers), None)
