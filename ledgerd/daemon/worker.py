"""Carries out one job. If it is stopped, the job stays open, and goes on where it left off."""

import os
from pathlib import Path

from ledgerd.actions.certify import Certification, certify
from ledgerd.actions.cosign import cosign_own
from ledgerd.actions.evidence import Request
from ledgerd.actions.runs import Recording
from ledgerd.actions.session import Session
from ledgerd.actions.tracing import Tracing
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, count, short
from ledgerd.daemon import children
from ledgerd.host import state_files
from ledgerd.host.queue import Ended, Job, Queue
from ledgerd.ledger import LocalLedger
from ledgerd.project.procedure import Procedure
from ledgerd.queries import judging
from ledgerd.queries.claims import doubted_by, waiting_of
from ledgerd.records import codec, ids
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
            if job and run_id and run.end != "void" and not (run.trace or why_unjudged(run)):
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
        session = Session(daemon.paths._replace(config=config), _Tally(queue, number))
        try:
            state, message = _carry_out(session, queue, job)
        except (Problem, Refusal, OSError) as error:
            if isinstance(error, Unjudged) and error.results[-1].stopped:
                raise KeyboardInterrupt from error
            if disk.is_full(error):
                raise
            state, message = "failed", str(error)
        message = clip(message, 2000)
        if queue.end(number, state, message):
            print(f"{state}: {message}")


def _carry_out(session: Session, queue: Queue, job: Job) -> tuple[Ended, str]:
    name, *params = job.invocation.words
    procedure = session.procedure(name)
    if job.reverifies and not procedure.reverify:
        return "skipped", f"{name} is no longer registered"
    _become_the_caller(job, procedure)
    if job.cosigns:
        return _cosign(session, queue, job)
    with session.plan(procedure, params) as plan:
        if job.reverifies and plan.subject_id != job.subject:
            return "skipped", f"today's {name} is not the subject of row {short(job.reverifies)}"
        plan = judging.for_a_claim(plan, session.writer.state(), Row) if job.certify else plan
        made = _made_before(session, queue, job, plan)
        tracing = Tracing(session, plan, Request(job.invocation.words, again=not made))
        if job.certify and (cause := _trace(tracing)):
            return "failed", f"its traced run is void: {cause}"
        if all(run.outcome for run in made) and (left := job.number - len(made)) > 0:
            first_ended = made[0].ended if made else None
            results = Recording(session, job.nonce).runs(plan, left, job.gap, first_ended)
            if results[-1].stopped:
                raise KeyboardInterrupt
            made += [result.run for result in results]
        if job.certify:
            tracing.settle()
    if bad := next((run for run in made if not run.outcome), None):
        return "failed", f"a run is {bad.end}: {bad.cause}"
    if job.reverifies:
        session.writer.flush()
        keys = [ids.sha256(codec.dump(run)) for run in made]
        if doubted_by(session.writer.dossier(plan.subject_id), keys)[0]:
            return "done", f"its run puts row {short(job.reverifies)} in doubt"
    if not job.certify:
        outcomes = {run.outcome for run in made}
        return "done", f"{count(len(made), 'run')}, {count(len(outcomes), 'outcome')}"
    return _certify(session, queue, job, procedure)


def _cosign(session: Session, queue: Queue, job: Job) -> tuple[Ended, str]:
    session.writer.flush()
    every = waiting_of(session.writer.dossier(job.subject or ""))
    one = next((one for one in every if one.id == job.cosigns), None)
    if not (one and one.is_open_to(session.writer.name)):
        return "skipped", "it no longer waits for this signer"
    if not (done := cosign_own(session, one)):
        return "skipped", f"this checkout does not yield it. See `ledgerd cosign {short(one.id)}`"
    if not (made := done.certification):
        obstacles = done.shown.obstacles if done.shown else []
        return "skipped", "; ".join(obstacles) or "the checkout has changed"
    if made.was_stopped:
        raise KeyboardInterrupt
    if done.still_needs:
        return "done", f"it agrees, and waits for {count(done.still_needs, 'more signer')}"
    if not (made.row or made.refusal):
        return "failed", f"a run is void: {[*made.traces, *made.new_runs][-1].run.cause}"
    return _row_of(queue, job, made)


def _trace(tracing: Tracing) -> str | None:
    """Why the job cannot go on, if it cannot."""
    tracing.first(tracing.stale())
    if any(result.stopped for result in tracing.made):
        raise KeyboardInterrupt
    return tracing.made[-1].run.cause if tracing.is_void else None


def _certify(session: Session, queue: Queue, job: Job, procedure: Procedure) -> tuple[Ended, str]:
    done = certify(session, Request(job.invocation.words, no_run=True, facts=job.facts))
    if done.row:
        state_files.remember_invocation(
            session.home, done.row.id, procedure, job.invocation.words, ran=True
        )
    return _row_of(queue, job, done)


def _row_of(queue: Queue, job: Job, done: Certification) -> tuple[Ended, str]:
    if refusal := done.refusal:
        return "failed", f"refused ({refusal.rule}): {refusal.message}. Next: {refusal.advice}"
    assert done.row, "with no runs to make, there is a row or a refusal"
    with queue.changing(job.id) as current:
        if current:
            current.row = done.row.id
    return "done", f"certified, as row {short(done.row.id)}"


def _become_the_caller(job: Job, procedure: Procedure) -> None:
    """Else a run could fail, and so contest a row, only because the daemon made it."""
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


def _made_before(ledger: LocalLedger, queue: Queue, job: Job, plan: Plan) -> list[Run]:
    """Counted in the ledger, since a crash can fall between a run and the job's note of it."""
    made = {}
    if job.subject == plan.subject_id:
        ledger.writer.flush()
        runs = ledger.writer.dossier(plan.subject_id).runs.items()
        own = ((key, run) for key, run in runs if run.extra.get("job") == job.nonce)
        made = {key: run for key, run in own if run.end != "void" and not why_unjudged(run)}
    with queue.changing(job.id) as current:
        if current:
            current.subject, current.runs = plan.subject_id, list(made)
    return list(made.values())


if __name__ == "__main__":
    children.as_child(main)
