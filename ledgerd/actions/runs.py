"""Makes a series of runs, and gets each into the ledger as it ends."""

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import short
from ledgerd.host import state_files
from ledgerd.records.model import Run
from ledgerd.repo import storage
from ledgerd.runner import environment
from ledgerd.runner.execute import RunResult, execute, series
from ledgerd.runner.plan import Plan
from ledgerd.runner.run_record import why_unjudged


class Recording:
    """Gets spooled runs into the ledger: through the daemon if one is up, and else by itself."""

    def __init__(self, session: Session, job: str | None = None) -> None:
        self.session, self._job = session, job
        self.daemon = None if session.paths.key else state_files.running_daemon(session.home)
        if self.daemon:
            self.signer = self.daemon.signer
            if self.daemon.trouble:
                session.progress.note(f"runs wait in the spool, because {self.daemon.trouble}")
        else:
            session.writer.require_role("run")
            self.signer = session.writer.name
            if session.writer.who.waits:
                session.progress.note(f"runs wait in the spool: {session.writer.who.not_enrolled}")

    def runs(
        self, plan: Plan, number: int, gap: float = 0, first_ended: str | None = None
    ) -> list[RunResult]:
        home, progress = self.session.home, self.session.progress
        self.session.require_recordable(plan)

        def make(plan: Plan) -> RunResult:
            result = execute(
                plan, self.signer, self.session.kept, home.spool, progress, job=self._job
            )
            self.deliver(result)
            return result

        results = series(plan, number, make, progress, gap=gap, first_ended=first_ended)
        # In a job, other nodes may be reading the packs that this would remove.
        is_free = not (environment.slurm_job() or any(result.stopped for result in results))
        if is_free and storage.seems_untidy(home.path) and not state_files.running_daemon(home):
            storage.repack(home.path, progress)
        return results

    def deliver(self, result: RunResult) -> None:
        session = self.session
        if self.daemon and state_files.running_daemon(session.home):
            return
        try:
            session.writer.flush()
            if session.writer.who.waits:
                return
            if held := session.writer.held.get(result.id):
                raise Problem(held[1])
        except (Problem, Refusal, OSError) as error:
            raise Problem(
                f"run {short(result.id)} is safe in the spool, but is not in the ledger yet: "
                f"{error}. Once that is mended, `{session.command('flush')}` commits it."
            ) from error
        subject = result.run.subject
        if result.id in session.writer.renamed:
            return
        if not (dossier := session.writer.dossier(subject)).get(Run, result.id):
            parked = session.home.spool.parked
            raise Problem(f"run {short(result.id)} was parked; see why in {parked}")
        if why_unjudged(result.run) or result.stopped:
            return
        is_held = result.run.definition.pinned_to and result.run.mask_set.tolerances
        if is_held or any(
            claim.masks != result.run.masks for claim in dossier.live_claims.values()
        ):
            from ledgerd.actions.rejudge import rejudge_for_rows

            rejudge_for_rows(session, subject, {result.id: result.run})
