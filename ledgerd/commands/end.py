"""`end`: records an open capture as a run."""

from msgspec import structs

from ledgerd.actions.runs import Recorder
from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.commands import options
from ledgerd.commands.begin import locked_captures
from ledgerd.commands.run import RecordedResult, result_of
from ledgerd.ledger import LocalLedger
from ledgerd.records import codec
from ledgerd.render.lines import Line, yellow
from ledgerd.render.result import Result
from ledgerd.runner import capture_watcher
from ledgerd.runner.capture_end import finish
from ledgerd.runner.captures import Capture
from ledgerd.runner.execute import RunResult
from ledgerd.system import disk, process_control


class CapturedResult(RecordedResult, kw_only=True):
    grade: str


@options.capture_arguments
def command(capture: str | None, wait: float) -> Result:
    """Record the open capture as a run.

    With several open, name one by its ID or its procedure.

    Example: ledgerd end
    """
    return close(options.ledger(), capture, wait, aborted=False)


def close(ledger: LocalLedger, which: str | None, wait: float, *, aborted: bool) -> CapturedResult:
    """Record the capture with this ID or procedure, after up to `wait` seconds for its files."""
    recorder = Recorder(ledger)
    with locked_captures(ledger) as every:
        capture = _pick(every, which)
        with ledger.progress.working("waiting for the outputs to be whole"):
            run = finish(capture, aborted, wait, ledger.kept, ledger.progress)
        with process_control.deferred_stop():
            # One rename both closes the capture and spools the run.
            data = codec.dump(run)
            disk.write_atomically(capture.record_file, data)
            ledger.home.spool.promote(capture.record_file, data)
            capture_watcher.wait_for_exit(capture)
            disk.remove_tree(capture.path)
    made = RunResult(run, spooled=True)
    recorder.deliver(made)
    ledger.progress.recorded(made.id, run)
    lines: list[Line] = []
    if run.process:
        lines.append(f"observed: process {run.process.pid} started after `begin`")
    elif run.conditions.get("attested"):
        why = run.conditions["attested"]
        lines.append(yellow(f"attested, so it can dissent but not support a row: {why}"))
    return CapturedResult(**structs.asdict(result_of(ledger, [made], lines)), grade=run.grade)


def _pick(every: list[Capture], which: str | None) -> Capture:
    named = [c for c in every if not which or c.id.startswith(which) or which == c.setup.procedure]
    if len(named) == 1:
        return named[0]
    if not every:
        raise Problem("no capture is open on this host. `ledgerd begin` opens one.")
    each = listed([f"{c.id[:8]} ({c.setup.procedure} in {c.setup.folder})" for c in every])
    raise Problem(f"name one of the open captures: {each}")
