"""Turns an open capture into a run, from files that have stopped changing."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.base.progress import Progress
from ledgerd.base.text import listed
from ledgerd.formats.decoders import compression
from ledgerd.host import spool, stamps
from ledgerd.records.messages import one_line
from ledgerd.records.model import Process, Run
from ledgerd.runner import capture_watcher, run_record, toolchain
from ledgerd.runner.capture_watcher import ProcessLookout
from ledgerd.runner.captures import WRITING, Capture, Sighting, WatcherNotes, version_of
from ledgerd.runner.collector import Collector
from ledgerd.runner.conclusion import Conclusion
from ledgerd.runner.run_record import hash_program
from ledgerd.runner.toolchain import watched
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept
from ledgerd.system import disk, processes, wine
from ledgerd.system.files import Found

# How long files must stand still. A writer on another machine shows in no other way.
_SETTLE, _SETTLE_POLLED = 0.5, 3.0
# File times come from a coarse clock, and a process is only looked for now and then.
_SLACK_NS = 50_000_000


def finish(capture: Capture, aborted: bool, patience: float, kept: Kept, progress: Progress) -> Run:
    """Return the capture's run. Raise Problem if its files still change after `patience` s."""
    opened, setup = spool.read_run(capture.record_file)[1], capture.setup
    settle = _SETTLE_POLLED if setup.poll else _SETTLE
    deadline = time.monotonic() + patience
    if not (aborted or Path(setup.folder).is_dir()):
        raise Problem(f"the watched folder {setup.folder} is gone. Put it back, or abort.")
    while True:
        collector = capture.collector()
        new = collector.new_files()
        time.sleep(settle if new else 0)
        busy = _unsettled(collector, new)
        if not busy:
            conclusion = Conclusion(collector, Path(setup.root), setup.not_kept, kept, progress)
            run = _conclude(capture, opened, conclusion, new, aborted)
            busy = _unsettled(collector, new)
            if not busy and run.end == "failed":
                busy = _writer_in(collector.folder)
            if not busy:
                return run
            time.sleep(settle)
        if time.monotonic() > deadline:
            advice = "let the program finish, or quit it, and run the command again"
            raise Problem(f"{busy}. The capture stays open: {advice}.")


def _unsettled(collector: Collector, earlier: list[Found]) -> str | None:
    """Return why the outputs may not be whole yet, or None."""
    paths = {found.path: found.name for found in earlier}
    for who, path in processes.writers(paths) if paths else ():
        return f"{who} still has {paths[path]!r} open for writing"
    was, now = ({(f.name, f.written) for f in found} for found in (earlier, collector.new_files()))
    return f"{min(was ^ now)[0]!r} is still changing" if was != now else None


def _writer_in(folder: Path) -> str | None:
    """Name a process that writes in the folder: a missing output may be on its way."""
    own = {*processes.files_being_written(os.getpid()), disk.path_of(1), disk.path_of(2)}
    for who, path in processes.writers([folder]):
        if path not in own:
            return f"an output is missing, and {who} is writing {path.name!r}"
    return None


def _conclude(
    capture: Capture, run: Run, conclusion: Conclusion, new: list[Found], aborted: bool
) -> Run:
    run, seen = structs.replace(run, ended=stamps.now()), capture.seen()
    if aborted and not (new or seen.written):
        return run_record.ended(run, "void", "aborted before any output was written")
    doubt = "the capture was aborted" if aborted else None
    outputs = {found.path for found in new}
    last_write = max((found.stat.st_ctime_ns for found in new), default=0)
    for name, digest in capture.setup.inputs.items():
        path = Path(name)
        if path in outputs:  # An autosave is loaded, and then written over.
            continue
        changed_at = seen.edited.get(name)
        if _hash(path) != digest:
            changed_at = changed_at or (path.stat().st_ctime_ns if path.exists() else None)
        elif not (changed_at or capture.was_written(name)):
            continue
        doubt = f"input {path.name!r} changed during the capture"
        # Only a change that came first can explain the outputs. A later one excuses nothing.
        if changed_at and changed_at <= last_write:
            return run_record.ended(run, "void", doubt)
    run = conclusion.of(run, lambda: _failure(capture, seen, new))
    chosen = conclusion.collector.chosen if run.outcome else new
    found = doubt or _writer(capture, seen, chosen, new)
    if isinstance(found, str):
        return structs.replace(run, conditions=run.conditions | {"attested": one_line(found, 300)})
    program = found.program(os.path.basename(capture.setup.process or ""))
    digest = _hash(Path(program if wine.is_windows_program(program) else found.executable))
    noted = run.conditions | ({"executable": digest} if digest else {})
    process = Process(**structs.asdict(found.process))
    run = structs.replace(run, grade="observed", process=process, conditions=noted)
    own = watched.names(capture.setup, found)
    run = structs.replace(run, toolchain=toolchain.for_record(own, run.toolchain))
    return run_record.without_secrets([], run)


def _hash(path: Path) -> str:
    return hash_program(str(path), Path("/"), {})


def _failure(capture: Capture, seen: WatcherNotes, new: list[Found]) -> str | None:
    if seen.written and not new:
        return f"{listed(list(map(repr, seen.written)))} was written, and then removed"
    for name in seen.overwritten:
        if _hash(Path(name)) == capture.setup.inputs[name]:
            return f"{Path(name).name!r} was written, and then put back as it was before `end`"
    # A killed writer's file is closed and still, too. Only its content can show that.
    for found in new:
        if found.path.is_file() and compression.is_cut_short(Blob.of(found.path)):
            return f"{found.name!r} is half written: its compressed stream is cut short"
    return None


def _writer(
    capture: Capture, seen: WatcherNotes, chosen: list[Found], new: list[Found]
) -> Sighting | str:
    """Return the process that wrote the outputs, or why none can be named."""
    setup = capture.setup
    if not disk.is_locked(capture.watcher_lock):
        # Nobody saw when these ended. The scan finds again any that have not.
        seen.sightings = [s for s in seen.sightings if s.gone_ns or not s.is_fresh]
    if not setup.process:
        return "no --process was named"
    sightings = ProcessLookout(setup, seen.sightings).scan()
    times, late = [found.stat.st_mtime_ns for found in chosen], 0
    if setup.poll:  # A network folder's times are another machine's.
        times = [seen.version_ns if seen.version == version_of(new) else time.time_ns()]
        late = int(1.5 * capture_watcher.RESCAN * 10**9)
    return _choose_writer(setup.process, sightings, times, late)


def _choose_writer(
    name: str, sightings: Sequence[Sighting], written: Sequence[int], late_ns: int = 0
) -> Sighting | str:
    """Return the process that wrote the outputs at these times, or why none can be named.

    The times may be up to `late_ns` after the writes.
    """

    def was_alive(sighting: Sighting) -> bool:
        gone = (sighting.gone_ns or time.time_ns()) + late_ns
        return all(sighting.started_ns - _SLACK_NS <= at <= gone + _SLACK_NS for at in written)

    fresh = [s for s in sightings if s.is_fresh and was_alive(s)]
    first_write = min(written, default=0) - late_ns
    old = [s for s in sightings if not s.is_fresh and (s.gone_ns or first_write) >= first_write]
    # The earliest, so that two captures that saw the same processes name the same one.
    best = min(fresh, key=lambda s: (-s.tie, s.process.start, s.process.pid), default=None)
    rival = next((s for s in old if not best or _could_be(s, best)), None)
    if rival:
        return f"{name} (pid {rival.process.pid}) was running before `begin`"
    if best:
        return best
    if any(s.is_fresh for s in sightings):
        return f"no one process named {name} was running while the outputs were written"
    return f"no process named {name} was seen to start after `begin`"


def _could_be(old: Sighting, fresh: Sighting) -> bool:
    """Whether the old one may have written: starting a program again may only wake it."""
    is_same_program = old.script == fresh.script
    return old.tie >= fresh.tie or (is_same_program and fresh.tie < WRITING)
