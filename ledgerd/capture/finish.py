"""Turns an open capture into a run, from files that have stopped changing."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from ledgerd import stamps
from ledgerd.capture import lookout, watcher
from ledgerd.capture.state import Capture
from ledgerd.errors import Problem
from ledgerd.outputs.decoders import compression
from ledgerd.progress import Progress
from ledgerd.records.model import Run
from ledgerd.records.text import clip, listed
from ledgerd.repo.kept import Kept
from ledgerd.repo.spool import read_run
from ledgerd.runner import files, harvest, linux
from ledgerd.runner.collect import Collector
from ledgerd.runner.conditions import hash_program
from ledgerd.runner.files import BadFile, Found

# How long files must stand still. A writer on another machine shows in no other way.
_SETTLE, _SETTLE_POLLED = 0.5, 3.0


def finish(capture: Capture, aborted: bool, patience: float, kept: Kept, progress: Progress) -> Run:
    opened, setup = read_run(capture.record_file)[1], capture.setup
    settle = _SETTLE_POLLED if setup.poll else _SETTLE
    deadline = time.monotonic() + patience
    while True:
        collector = capture.collector()
        new = collector.new_files()
        time.sleep(settle if new else 0)
        if not (busy := _unsettled(collector, new)):
            run = _conclude(capture, opened, collector, new, aborted)
            run = harvest.keep(run, collector, {}, setup.not_kept, kept, progress)
            if not (busy := _unsettled(collector, new)):
                return run
        if time.monotonic() > deadline:
            raise Problem(
                f"{busy}. The capture stays open: let the program finish, or quit it, "
                "and run the command again."
            )


def _unsettled(collector: Collector, earlier: list[Found]) -> str | None:
    paths = {found.path: found.name for found in earlier}
    for pid in linux.pids() if paths else ():
        for path in paths.keys() & linux.writing(pid):
            return f"process {pid} still has {paths[path]!r} open for writing"
    was, now = ({(f.name, f.written) for f in found} for found in (earlier, collector.new_files()))
    return f"{min(was ^ now)[0]!r} is still changing" if was != now else None


def _conclude(
    capture: Capture, run: Run, collector: Collector, new: list[Found], aborted: bool
) -> Run:
    run = structs.replace(run, ended=stamps.now())
    seen = capture.seen().written
    if aborted and not (new or seen):
        return harvest.ended(run, "void", "aborted before any output was written")
    if changed := _changed_input(capture, {found.path for found in new}):
        return harvest.ended(run, "void", f"input {changed!r} changed during the capture")
    return harvest.judged(_graded(capture, run, new, aborted), collector, {}, _failure(new, seen))


def _failure(new: list[Found], seen: list[str]) -> Callable[[], str | None]:
    def cause() -> str | None:
        if seen and not new:
            return f"{listed(list(map(repr, seen)))} was written, and then removed"
        # A killed writer's file is closed and still, too. Only its content can show that.
        for found in new:
            if found.path.is_file() and compression.is_cut_short(found.path):
                return f"{found.name!r} is half written: its compressed stream is cut short"
        return None

    return cause


def _changed_input(capture: Capture, outputs: set[Path]) -> str | None:
    for name, digest in capture.setup.inputs.items():
        path, now = Path(name), None
        if path not in outputs:  # An autosave is loaded, and then written over.
            with suppress(BadFile):
                now = files.member(files.look(path, name), name).sha256
            if now != digest:
                return path.name
    return None


def _graded(capture: Capture, run: Run, new: list[Found], aborted: bool) -> Run:
    setup = capture.setup
    found: lookout.Sighting | str = "no --process was named"
    if aborted:
        found = "the capture was aborted"
    elif watch := watcher.lookout_for(capture, capture.seen()):
        watch.scan()
        # A network folder's times are another machine's.
        times = [] if setup.poll else [item.stat.st_mtime_ns for item in new]
        found = lookout.choose(setup.process or "", watch.sightings, times)
    if isinstance(found, str):
        return structs.replace(run, conditions=run.conditions | {"attested": clip(found, 300)})
    digest = hash_program(found.executable, Path("/"), {})
    noted = run.conditions | ({"executable": digest} if digest else {})
    return structs.replace(run, grade="observed", process=found.process, conditions=noted)
