"""`begin`, `end` and `abort`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from ledgerd.actions.runs import Recording
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.host import spool, stamps, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.project.procedure import Value
from ledgerd.records import codec
from ledgerd.runner import capture_watcher, collector, run_record
from ledgerd.runner.capture_end import finish
from ledgerd.runner.captures import (
    Capture,
    CaptureSetup,
    CaptureStart,
    captures_folder,
    open_captures,
)
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Plan
from ledgerd.runner.run_record import conditions
from ledgerd.system import disk, process_control
from ledgerd.system.files import BadFile


class Begun(Struct, frozen=True):
    capture: Capture
    steps: list[str]


def begin(
    session: Session,
    words: list[str],
    folder: Path,
    process: str | None,
    poll: bool,
    instrument: str | None,
) -> Begun:
    procedure, folder = session.procedure(words[0]), folder.resolve()
    if not procedure.steps:
        run = session.command("run", *words)
        raise procedure.problem("steps", f"is missing, so ledgerd launches this itself: `{run}`")
    if not folder.is_dir():
        raise Problem(f"--watch {folder}: there is no such folder")
    signer = Recording(session).signer
    with _locked(session) as captures:
        for other in open_here(session):
            theirs = Path(other.setup.folder)
            if folder.is_relative_to(theirs) or theirs.is_relative_to(folder):
                raise Problem(
                    f"{theirs} is watched by capture {other.id[:8]} of {other.setup.procedure}. "
                    f"Close it first with `{session.command('end', other.id[:8])}`, or with abort."
                )
        capture = Capture(disk.make_folder(captures / stamps.new_nonce()))
        try:
            with session.plan(procedure, words[1:], capture.path, instrument) as plan:
                session.require_recordable(plan)
                run_record.require_reference(plan, session.kept)
                run_record.keep_inputs(plan, session.kept)
                noted = conditions(procedure, plan.values, os.environ, "")
                opening = run_record.opening_record(plan, signer, noted)
                state_files.save(capture.path / "setup.json", _setup(plan, folder, process, poll))
                disk.write_atomically(capture.record_file, codec.dump(opening))
                capture_watcher.start(capture)
        except BaseException:
            disk.remove_tree(capture.path)
            raise
    return Begun(capture, _steps(plan))


def close(
    session: Session, which: str | None, aborted: bool, patience: float
) -> tuple[RunResult, Recording]:
    recording, home = Recording(session), session.home
    with _locked(session):
        capture = _pick(session, which)
        with session.progress.working("waiting for the outputs to be whole"):
            run = finish(capture, aborted, patience, session.kept, session.progress)
        with process_control.deferred_stop():
            # One rename both closes the capture and spools the run.
            disk.write_atomically(capture.record_file, data := codec.dump(run))
            home.spool.promote(capture.record_file, data)
            capture_watcher.wait_for_exit(capture)
            disk.remove_tree(capture.path)
    result = RunResult(run, spooled=True)
    recording.deliver(result)
    session.progress.recorded(result.id, run)
    return result, recording


def open_here(ledger: LocalLedger) -> list[Capture]:
    return [c for c in open_captures(ledger.home.path) if c.setup.host == spool.this_host()]


@contextmanager
def _locked(ledger: LocalLedger) -> Iterator[Path]:
    folder = disk.make_folder(captures_folder(ledger.home.path))
    with disk.locked(folder / "lock"):
        yield folder


def _pick(ledger: LocalLedger, which: str | None) -> Capture:
    every = open_here(ledger)
    named = [c for c in every if not which or c.id.startswith(which) or which == c.setup.procedure]
    if len(named) == 1:
        return named[0]
    if not every:
        raise Problem("no capture is open on this host. `ledgerd begin` opens one.")
    each = listed([f"{c.id[:8]} ({c.setup.procedure} in {c.setup.folder})" for c in every])
    raise Problem(f"name one of the open captures: {each}")


def _setup(plan: Plan, folder: Path, process: str | None, poll: bool) -> CaptureSetup:
    try:
        before = collector.snapshot(folder, plan.outputs).for_capture(own_clock=not poll)
    except BadFile as error:
        raise plan.procedure.problem("outputs", f"output {error}") from error
    inputs = {
        str(found.path.resolve()): (source.members[name].sha256, found.written)
        for source in plan.sources
        for name, found in source.found.items()
        if not found.is_folder
    }
    return CaptureSetup(
        procedure=plan.procedure.name,
        subject=plan.subject_id,
        host=spool.this_host(),
        folder=str(folder),
        root=str(plan.procedure.root),
        process=process,
        poll=poll,
        start=CaptureStart.now(),
        outputs=plan.outputs,
        not_kept=sorted(plan.procedure.not_kept),
        before=before,
        inputs={path: digest for path, (digest, _) in inputs.items()},
        input_stamps={path: stamp for path, (_, stamp) in inputs.items()},
    )


def _steps(plan: Plan) -> list[str]:
    """A person needs a file's real path, since nothing is staged."""
    values: dict[str, Value] = dict(plan.values)
    for param in {source.param for source in plan.sources if source.param}:
        values[param] = [str(s.top.path) for s in plan.sources if s.param == param]
    return [params.fill(step, values) for step in plan.procedure.steps]
