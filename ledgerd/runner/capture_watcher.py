"""The process that `begin` leaves behind. It exits when its capture ends.

It sees what `end` no longer could: a process that has exited, and an output that was removed.
"""

import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from ledgerd.base.errors import Problem
from ledgerd.formats import parts
from ledgerd.host import state_files
from ledgerd.runner.captures import (
    WRITING,
    Capture,
    CaptureSetup,
    Sighting,
    WatcherNotes,
    version_of,
)
from ledgerd.system import disk, files, process_control, processes, watching, wine
from ledgerd.system.files import BadFile, Found
from ledgerd.system.process_info import ProcessId, ProcessInfo

_TICK = 0.02
RESCAN = 0.5
_MOST_NAMES = 5
_INTERPRETER = re.compile(
    r"(python|pypy|perl|ruby|node|lua|mono|wine|bash|dash|sh)[0-9.]*(\.?exe)?"
)
_SHARED = {"", "/", "/usr"}
_COMM_LENGTH = 15
# A process may exec its way to the name, so one that is this young is looked at every time.
_YOUNG_SECONDS = 2


def start(capture: Capture) -> None:
    """Start a capture's watcher, and return once it is watching. Raise Problem if it fails."""
    line = [sys.executable, "-P", "-m", "ledgerd.runner.capture_watcher", str(capture.path)]
    child = Popen(
        line, cwd="/", stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, **process_control.APART
    )
    assert child.stdout
    with child.stdout:
        if not child.stdout.readline():
            raise Problem(f"the capture's watcher could not start: `{' '.join(line)}` failed")


def wait_for_exit(capture: Capture) -> None:
    """Wait, but not for long: a stuck watcher must not hold up a record that is safe."""
    for _ in range(500):
        if not disk.is_locked(capture.watcher_lock):
            return
        time.sleep(_TICK)


def _note_outputs(capture: Capture, seen: WatcherNotes, new: list[Found], hashed: set[str]) -> None:
    seen.written = seen.written or [found.name for found in new[:_MOST_NAMES]]
    version = version_of(new)
    if version != seen.version:
        seen.version, seen.version_ns = version, time.time_ns()
    elif version not in hashed:  # It has stood still since the last look.
        hashed.add(version)
        for found in new:
            path = str(found.path)
            if path in capture.setup.inputs and path not in seen.overwritten:
                with suppress(BadFile):
                    if parts.member_for(found, path).sha256 != capture.setup.inputs[path]:
                        seen.overwritten.append(path)


def _note_inputs(
    capture: Capture, seen: WatcherNotes, stamps: dict[str, tuple[int, int, int]]
) -> None:
    for path in stamps.keys() - seen.edited.keys():
        with suppress(BadFile, OSError):
            found = files.look(path, path)
            if found.written != stamps[path]:
                stamps[path] = found.written
                if parts.member_for(found, path).sha256 != capture.setup.inputs[path]:
                    seen.edited[path] = found.stat.st_ctime_ns


def _watch(capture: Capture) -> None:
    seen, saved, rescan_at, stirred = WatcherNotes(), b"", 0.0, False
    collector = capture.collector()
    sightings = ProcessLookout(capture.setup, []) if capture.setup.process else None
    hashed: set[str] = set()
    stamps = dict(capture.setup.input_stamps)
    folders = [] if capture.setup.poll else [collector.folder]
    with disk.locked(capture.watcher_lock), watching.watch_folders(folders, True) as events:
        print("watching", flush=True)
        while capture.record_file.exists():
            is_due = time.monotonic() >= rescan_at
            if is_due:
                rescan_at = time.monotonic() + RESCAN
                _note_inputs(capture, seen, stamps)
            if sightings:
                seen.sightings = sightings.scan(everyone=is_due)
            if is_due or (stirred and not seen.written):
                _note_outputs(capture, seen, collector.new_files(), hashed)
            now = state_files.encode(seen)
            if now != saved:
                with suppress(OSError):  # A full disk. It is tried again.
                    disk.write_atomically(capture.seen_file, now)
                    saved = now
            # A busy folder must not keep this busy too.
            time.sleep(_TICK)
            stirred = events.wait(_TICK if sightings else 5 * _TICK)


class ProcessLookout:
    """Watches for processes of the name that a capture was given."""

    def __init__(self, setup: CaptureSetup, known: Sequence[Sighting]) -> None:
        self._name, self._folder = _base(setup.process or ""), Path(setup.folder)
        self._start = setup.start
        self._sightings = {sighting.process: sighting for sighting in known}
        self._first_seen: dict[int, float] = {}

    def scan(self, everyone: bool = True) -> list[Sighting]:
        """Look at all processes, or only the known and the young, and return all ever seen."""
        now, alive = time.monotonic(), set()
        self._first_seen = {pid: self._first_seen.get(pid, now) for pid in processes.pids()}
        known = {process.pid for process in self._sightings}
        for pid, since in self._first_seen.items():
            if everyone or pid in known or now - since < _YOUNG_SECONDS:
                with suppress(OSError, ValueError, IndexError):
                    alive.add(self._look_at(pid, everyone or now - since < _YOUNG_SECONDS))
        for process, sighting in self._sightings.items():
            if process not in alive and sighting.gone_ns is None:
                sighting.gone_ns = time.time_ns()
        return list(self._sightings.values())

    def _look_at(self, pid: int, is_thorough: bool) -> ProcessId | None:
        found = processes.describe_process(pid)
        process = found.process
        if process not in self._sightings:
            if not self._is_named(found):
                return None
            after = process.boot != self._start.boot or process.start > self._start.ticks
            if after and found.is_fork:  # It has its parent's memory, and so is as old as that.
                return None
            started, script = processes.wall_time_ns(process.start), _script(found)
            self._sightings[process] = Sighting(process, after, started, found.executable, script)
        sighting = self._sightings[process]
        sighting.tie = max(sighting.tie, self._tie(found))
        if is_thorough:
            sighting.parts = sorted({*sighting.parts, *_parts(found)})
        return None if found.is_zombie else process

    def _is_named(self, found: ProcessInfo) -> bool:
        words = [_base(word) for word in found.words[:6]]
        if {"ledgerd", "ledgerd.exe"} & {*words[:2]} or any(
            word.startswith("ledgerd.") for word in words
        ):
            return False  # ledgerd is a Python process too.
        names = {_base(found.executable), *words[:1], _script(found)}
        wanted = {self._name, f"{self._name.lower()}.exe"}
        is_cut = _base(found.name).lower() == self._name[:_COMM_LENGTH] != self._name
        return not wanted.isdisjoint(names) or self._name[:_COMM_LENGTH] == found.name or is_cut

    def _tie(self, found: ProcessInfo) -> int:
        written = processes.files_being_written(found.process.pid)
        if any(path.is_relative_to(self._folder) for path in written):
            return WRITING
        is_above = Path(found.cwd) == self._folder.parent
        works_here = is_above or Path(found.cwd).is_relative_to(self._folder)
        return int(works_here or any(str(self._folder) in word for word in found.words))


def _script(found: ProcessInfo) -> str:
    """Return the name of what an interpreter is running, or "" for another program."""
    return _base(_script_word(found))


def _script_word(found: ProcessInfo) -> str:
    if not _INTERPRETER.fullmatch(_base(found.words[0])):
        return ""
    return next((word for word in found.words[1:] if not word.startswith("-")), "")


def _parts(found: ProcessInfo) -> Iterator[str]:
    """Yield a process's program and script, and the libraries that came with those."""
    script = os.path.realpath(os.path.join(found.cwd, _script_word(found)))
    mapped = processes.mapped_files(found.process.pid)
    # A launcher may have become another program since. Under Wine, that is one of those mapped.
    own = [p for p in mapped if p == found.executable or _base(p) == _base(found.words[0])]
    own += [script] if os.path.isfile(script) else []
    yield from own
    folders = {os.path.dirname(path) for path in own}
    tops = {re.sub(r"/(s?bin|games)$", "", folder) for folder in folders} - _SHARED
    yield from (path for path in mapped if any(files.is_inside(path, top) for top in tops))


def _base(word: str) -> str:
    """Return the last part of a path, also of a Windows path as Wine shows it."""
    name = os.path.basename(word.replace("\\", "/"))
    return name.lower() if wine.is_windows_program(name) else name


if __name__ == "__main__":
    files.ensure_utf8()
    _watch(Capture(Path(sys.argv[1])))
