"""`begin`: opens a capture of a program that the user drives."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import structs

from ledgerd.actions.runs import Recorder, require_recordable
from ledgerd.base.errors import Problem
from ledgerd.commands import options
from ledgerd.host import spool, stamps, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.project.params import fill
from ledgerd.project.procedure import Value
from ledgerd.records import codec
from ledgerd.records.model import Run
from ledgerd.render.lines import Line, green
from ledgerd.render.result import Result
from ledgerd.runner import capture_watcher, collector, run_record, toolchain
from ledgerd.runner.captures import (
    Capture,
    CaptureSetup,
    CaptureStart,
    captures_folder,
    open_captures,
)
from ledgerd.runner.plan import Plan
from ledgerd.system import disk
from ledgerd.system.files import BadFile


class BeginResult(Result):
    capture: str
    subject: str
    watch: str
    steps: list[str]


@options.procedure_arguments
@options.value(
    "--watch DIR", "Where the program writes its outputs.", options.PATH, to="folder", required=True
)
@options.value("--process NAME", "The program's name. Without it the run cannot support a row.")
@options.flag("--poll", "For a network folder, which sends no events.")
@options.instrument_option
def command(
    *,
    procedure: str,
    params: tuple[str, ...],
    folder: Path,
    process: str | None,
    poll: bool,
    instrument: str | None,
) -> Result:
    """Start to capture a program that you drive yourself.

    Start the program after this, follow the steps, then run `ledgerd end`.

    Example: ledgerd begin end-turn save=t20.sav --watch ~/saves --process game.exe
    """
    planner, folder = options.planner(), folder.resolve()
    ledger, declared = planner.ledger, planner.project.procedure(procedure)
    if not declared.steps:
        run = ledger.command("run", procedure, *params)
        raise declared.problem("steps", f"is missing, so ledgerd launches this itself: `{run}`")
    if not folder.is_dir():
        raise Problem(f"--watch {folder}: there is no such folder")
    signer = Recorder(ledger).signer
    with locked_captures(ledger) as others:
        _require_unwatched(ledger, folder, others)
        capture = Capture(disk.make_folder(captures_folder(ledger.home.path) / stamps.new_nonce()))
        try:
            with planner.plan(
                declared, params, instrument=instrument, lasting=capture.path
            ) as plan:
                require_recordable(ledger, plan)
                run_record.require_reference(plan, ledger.kept)
                run_record.keep_inputs(plan, ledger.kept)
                noted = run_record.conditions(declared, plan.values, os.environ, "")
                opening = run_record.opening_record(plan, signer, noted)
                used = toolchain.today(plan, _earlier(ledger, plan), ledger.kept)
                opening = structs.replace(opening, toolchain=toolchain.for_record(used))
                opening = run_record.without_secrets([], opening)
                state_files.save(capture.path / "setup.json", _setup(plan, folder, process, poll))
                disk.write_atomically(capture.record_file, codec.dump(opening))
                capture_watcher.start(capture)
        except BaseException:
            disk.remove_tree(capture.path)
            raise
    key, steps = capture.id[:8], _steps(plan)
    lines: list[Line] = [green(f"capture {key} of {procedure} is watching {folder}")]
    if process:
        lines.append(f"Start {process} now: one that is already running does not count.")
    else:
        lines.append("Without --process this run can dissent, but cannot support a row.")
    lines += [f"  {number}. {step}" for number, step in enumerate(steps, 1)]
    lines.append(f"next: `{ledger.command('end', key)}`")
    return BeginResult(capture.id, plan.subject_id, str(folder), steps, lines=lines)


@contextmanager
def locked_captures(ledger: LocalLedger) -> Iterator[list[Capture]]:
    """Yield this host's open captures, while no other command can open or close one."""
    with disk.locked(disk.make_folder(captures_folder(ledger.home.path)) / "lock"):
        yield [c for c in open_captures(ledger.home.path) if c.setup.host == spool.this_host()]


def _earlier(ledger: LocalLedger, plan: Plan) -> list[Run]:
    return list(ledger.state().dossier(plan.subject_id).runs.values())


def _require_unwatched(ledger: LocalLedger, folder: Path, others: list[Capture]) -> None:
    for other in others:
        theirs = Path(other.setup.folder)
        if folder.is_relative_to(theirs) or theirs.is_relative_to(folder):
            raise Problem(
                f"{theirs} is watched by capture {other.id[:8]} of {other.setup.procedure}. "
                f"Close it first with `{ledger.command('end', other.id[:8])}`, or with abort."
            )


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
    return [fill(step, values) for step in plan.procedure.steps]
