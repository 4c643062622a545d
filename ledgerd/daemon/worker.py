"""Carries out one job. If it is stopped, the job stays open, and goes on where it left off."""

import os
from contextlib import ExitStack
from pathlib import Path

from msgspec import structs

from ledgerd.actions import evidence
from ledgerd.actions.attempt import Attempted, Certified, Refused, Void
from ledgerd.actions.certify import certify
from ledgerd.actions.replay import cosign, differing_elsewhere, own_replay, still_waiting
from ledgerd.actions.runs import NewRuns, Request, flushed, make_runs
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, count, short
from ledgerd.daemon import children
from ledgerd.host import state_files
from ledgerd.host.queue import Ended, Job, Queue
from ledgerd.ledger import LocalLedger
from ledgerd.project.procedure import Procedure
from ledgerd.queries.claims import doubted_by, waiting_of
from ledgerd.queries.planner import Planner, for_a_claim
from ledgerd.records.model import Row, Run
from ledgerd.runner import RunProgress
from ledgerd.runner.execute import Unjudged
from ledgerd.runner.plan import Plan
from ledgerd.runner.run_record import why_unjudged
from ledgerd.system import disk


class _Tally(RunProgress):
    def __init__(self, queue: Queue, number: int) -> None:
        self._queue, self._number = queue, number

    def recorded(self, run_id: str | None, run: Run) -> None:
        children.log.info("job %d: %s (%s)", self._number, run.summary, run_id)
        with self._queue.changing(self._number) as job:
            if job and run_id and run.end != "void" and not why_unjudged(run):
                job.runs.append(run_id)

    def note(self, text: str) -> None:
        children.log.warning("job %d: %s", self._number, text)


def main(daemon: LocalLedger, words: list[str]) -> None:
    queue, number = Queue(daemon.home), int(words[0])
    with queue.working_on(number):
        with queue.changing(number) as job:
            if job is None or job.state not in ("queued", "running"):
                return
            job.state = "running"
        config = Path(job.invocation.config)
        planner = Planner(LocalLedger(daemon.paths._replace(config=config), _Tally(queue, number)))
        try:
            state, message = _carry_out(planner, queue, job)
        except (Problem, Refusal, OSError) as error:
            if isinstance(error, Unjudged) and error.results[-1].stopped:
                raise KeyboardInterrupt from error
            if disk.is_full(error):
                raise
            state, message = "failed", str(error)
        message = clip(message, 2000)
        if queue.end(number, state, message):
            print(f"{state}: {message}")


def _carry_out(planner: Planner, queue: Queue, job: Job) -> tuple[Ended, str]:
    ledger, words = planner.ledger, job.invocation.words
    name, procedure = words[0], planner.project.procedure(words[0])
    if job.reverifies and not procedure.reverify:
        return "skipped", f"{name} is no longer registered"
    _become_the_caller(job, procedure)
    if job.cosigns:
        return _cosign(planner, queue, job)
    with planner.plan(procedure, words[1:]) as plan:
        if job.reverifies and plan.subject_id != job.subject:
            return "skipped", f"today's {name} is not the subject of row {short(job.reverifies)}"
        if job.certify:
            plan = for_a_claim(plan, ledger.writer.state(), Row)
        runs = _made_before(ledger, queue, job, plan)
        made = _make_the_rest(ledger, job, plan, list(runs.values()))
    if made.void and not made.controls:
        return "failed", f"its traced run is void: {made.void.run.cause}"
    runs |= made.runs_by_id
    bad = next((run for run in runs.values() if not (run.outcome or run.trace)), None)
    if bad:
        return "failed", f"a run is {bad.end}: {bad.cause}"
    if job.reverifies and doubted_by(flushed(ledger, plan), list(runs))[0]:
        return "done", f"its run puts row {short(job.reverifies)} in doubt"
    if not job.certify:
        outcomes = {run.outcome for run in runs.values()}
        return "done", f"{count(len(runs), 'run')}, {count(len(outcomes), 'outcome')}"
    done = certify(planner, Request(words, no_run=True, facts=job.facts))
    if isinstance(done, Certified):
        state_files.remember_invocation(ledger.home, done.row.id, procedure, words, ran=True)
    return _row_of(queue, job, done)


def _make_the_rest(ledger: LocalLedger, job: Job, plan: Plan, earlier: list[Run]) -> NewRuns:
    if not all(run.outcome or run.trace for run in earlier):
        return NewRuns(plan)
    words, done = job.invocation.words, [run for run in earlier if run.outcome]
    number = max(job.number - len(done), 0)
    request = Request(words, job.number, again=not earlier, gap=job.gap, job=job.nonce)
    today = evidence.today_of(ledger, plan)
    if job.certify:
        evidence.staleness_before_runs(today, request)
    if job.certify and not earlier:
        made = evidence.make_missing(today, request, number)
    elif job.reverifies and number and today.staleness(today.objections.member_of):
        made = evidence.make_missing(today, structs.replace(request, again=False), 1)
    else:
        made = make_runs(ledger, plan, request, number, done[0].ended if done else None)
    if made.was_stopped:
        raise KeyboardInterrupt
    return made


def _cosign(planner: Planner, queue: Queue, job: Job) -> tuple[Ended, str]:
    writer = planner.ledger.writer
    writer.flush()
    every = waiting_of(writer.dossier(job.subject or ""))
    one = next((one for one in every if one.id == job.cosigns), None)
    if not (one and one.is_open_to(writer.name)):
        return "skipped", "it no longer waits for this signer"
    with ExitStack() as stack:
        own = own_replay(planner, one, stack)
        if not own:
            see = f"See `ledgerd cosign {short(one.id)}`"
            return "skipped", f"this checkout does not yield it. {see}"
        replay, words = own
        if replay.obstacles:
            return "skipped", "; ".join(replay.obstacles)
        done = cosign(planner.ledger, replay.plan, words)
    if done.made.was_stopped:
        raise KeyboardInterrupt
    if differing_elsewhere(planner.ledger, done, one):
        return "done", "it ends otherwise under this host's toolchain, so those runs still wait"
    waits = still_waiting(planner.ledger, done)
    return ("done", waits) if waits else _row_of(queue, job, done)


def _row_of(queue: Queue, job: Job, done: Attempted) -> tuple[Ended, str]:
    if isinstance(done, Refused):
        refusal = done.refusal
        return "failed", f"refused ({refusal.rule}): {refusal.message}. Next: {refusal.advice}"
    if isinstance(done, Void):
        return "failed", done.why_not[0].message
    with queue.changing(job.id) as current:
        if current:
            current.row = done.row.id
    return "done", f"certified, as row {short(done.row.id)}"


def _become_the_caller(job: Job, procedure: Procedure) -> None:
    """Take on the caller's folder and variables, or a run could fail for being the daemon's."""
    called = job.invocation
    if not (job.reverifies or os.path.isdir(called.cwd)):
        raise Problem(f"it was submitted from {called.cwd}, which is gone")
    os.chdir(called.cwd if os.path.isdir(called.cwd) else procedure.root)
    if called.umask is not None:
        os.umask(called.umask)
    if called.env is not None:
        for name in {*state_files.CARRIED_VARIABLES, *procedure.pass_env} - set(called.passed):
            os.environ.pop(name, None)
        os.environ.update(called.env)
    if job.secrets:
        os.environ.update(state_files.load(Path(job.secrets), dict[str, str]) or {})
    wanted = procedure.pass_env if called.env is None else called.passed
    state_files.require_passed(wanted, "the daemon's")


def _made_before(ledger: LocalLedger, queue: Queue, job: Job, plan: Plan) -> dict[str, Run]:
    """Return the job's runs from the ledger, since a crash can fall before its note of one."""
    runs = flushed(ledger, plan).runs if job.subject == plan.subject_id else {}
    own = ((key, run) for key, run in runs.items() if run.extra.get("job") == job.nonce)
    made = {key: run for key, run in own if run.end != "void" and not why_unjudged(run)}
    with queue.changing(job.id) as current:
        if current:
            current.subject, current.runs = plan.subject_id, list(made)
    return made


if __name__ == "__main__":
    children.as_child(main)
