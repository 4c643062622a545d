"""An open capture: the run of a program that ledgerd cannot launch, between `begin` and `end`.

Its files hold all that `end` needs, so ledgerd.toml may change meanwhile:

captures/<nonce>/record.toml    the run so far; the capture is open while this exists
captures/<nonce>/setup.json     what `begin` saw
captures/<nonce>/seen.json      what the watcher has seen since
"""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.host import state_files
from ledgerd.records.ids import sha256
from ledgerd.records.model import OutputSpec
from ledgerd.runner.collector import Collector, EarlierFiles
from ledgerd.system import machine
from ledgerd.system.files import BadFile, Found, look

_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|node|lua|mono|wine|bash|dash|sh)[0-9.]*")
_COMM_LENGTH = 15
_WRITING = 2
# File times come from a coarse clock, and a process is only looked for now and then.
_SLACK_NS = 50_000_000
# A process may exec its way to the name, so one that is this young is looked at every time.
_YOUNG_SECONDS = 2


class CaptureStart(Struct, frozen=True):
    boot: str
    ticks: int

    @classmethod
    def now(cls) -> "CaptureStart":
        return cls(machine.boot_and_namespace()[0], machine.ticks_since_boot())


class CaptureSetup(Struct, frozen=True, kw_only=True):
    procedure: str
    subject: str
    host: str
    folder: str
    root: str
    """The project's folder, where `decode` commands run."""
    process: str | None
    poll: bool
    start: CaptureStart
    outputs: dict[str, OutputSpec]
    not_kept: list[str]
    before: EarlierFiles
    inputs: dict[str, str]
    """Each input file's real path, and its hash."""
    input_stamps: dict[str, tuple[int, int, int]] = {}


class Sighting(Struct):
    process: machine.ProcessId
    is_fresh: bool
    started_ns: int
    executable: str
    script: str
    gone_ns: int | None = None
    tie: int = 0
    """2 if it was seen writing in the folder, 1 if it worked in or just above it or named it."""


class WatcherNotes(Struct):
    written: list[str] = []
    """Some of the outputs that have appeared, whether or not they are still there."""
    sightings: list[Sighting] = []
    version: str = ""
    version_ns: int = 0
    """What `version_of` gave for the outputs, and when by this host's clock it first did."""
    overwritten: list[str] = []
    """The inputs that were seen with other content, as outputs."""
    edited: dict[str, int] = {}
    """Any that were seen with other content, and the time of that change."""


class Capture(Struct, frozen=True, dict=True):
    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def record_file(self) -> Path:
        return self.path / "record.toml"

    @property
    def seen_file(self) -> Path:
        return self.path / "seen.json"

    @property
    def watcher_lock(self) -> Path:
        return self.path / "watcher.lock"

    @cached_property
    def setup(self) -> CaptureSetup:
        if setup := state_files.load(self.path / "setup.json", CaptureSetup):
            return setup
        raise Problem(f"capture {self.id[:8]} has already ended")

    def is_open(self) -> bool:
        """Whether it is open. This reads `setup`, so another command may end it afterwards."""
        try:
            return bool(self.setup)
        except Problem:
            if self.record_file.exists():
                raise
            return False

    def seen(self) -> WatcherNotes:
        return state_files.load(self.seen_file, WatcherNotes) or WatcherNotes()

    def collector(self) -> Collector:
        return Collector(Path(self.setup.folder), self.setup.outputs, set(), self.setup.before)

    def was_written(self, path: str) -> bool:
        """Whether an input has been written since `begin`, even with the bytes that it had."""
        with suppress(BadFile):
            return self.setup.input_stamps.get(path) not in (None, look(path, path).written)
        return False

    def has_outputs(self) -> bool:
        return bool(self.seen().written or self.collector().new_files())


def captures_folder(ledger: Path) -> Path:
    return ledger / "captures"


def open_captures(ledger: Path) -> list[Capture]:
    records = sorted(captures_folder(ledger).glob("*/record.toml"))
    captures = [Capture(file.parent) for file in records]
    return [capture for capture in captures if capture.is_open()]


def version_of(files: list[Found]) -> str:
    return sha256(ascii([(found.name, found.written) for found in files]).encode())


class Sightings:
    """Watches for processes of the name that a capture was given."""

    def __init__(self, setup: CaptureSetup, known: Sequence[Sighting]) -> None:
        self._name, self._folder = _base(setup.process or ""), Path(setup.folder)
        self._start = setup.start
        self._sightings = {sighting.process: sighting for sighting in known}
        self._first_seen: dict[int, float] = {}

    @property
    def sightings(self) -> list[Sighting]:
        return list(self._sightings.values())

    def scan(self, everyone: bool = True) -> None:
        now, alive = time.monotonic(), set()
        self._first_seen = {pid: self._first_seen.get(pid, now) for pid in machine.pids()}
        known = {process.pid for process in self._sightings}
        for pid, since in self._first_seen.items():
            if everyone or pid in known or now - since < _YOUNG_SECONDS:
                with suppress(OSError, ValueError, IndexError):
                    alive.add(self._look_at(pid))
        for process, sighting in self._sightings.items():
            if process not in alive and sighting.gone_ns is None:
                sighting.gone_ns = time.time_ns()

    def _look_at(self, pid: int) -> machine.ProcessId | None:
        found = machine.describe_process(pid)
        process = found.process
        if process not in self._sightings:
            if not self._is_named(found):
                return None
            after = process.boot != self._start.boot or process.start > self._start.ticks
            if after and found.is_fork:  # It has its parent's memory, and so is as old as that.
                return None
            started, script = machine.wall_time_ns(process.start), _script(found)
            self._sightings[process] = Sighting(process, after, started, found.executable, script)
        sighting = self._sightings[process]
        sighting.tie = max(sighting.tie, self._tie(found))
        return None if found.is_zombie else process

    def _is_named(self, found: machine.ProcessInfo) -> bool:
        words = [_base(word) for word in found.words[:6]]
        if "ledgerd" in words[:2] or any(word.startswith("ledgerd.") for word in words):
            return False  # ledgerd is a Python process too.
        names = {_base(found.executable), *words[:1], _script(found)}
        return self._name in names or self._name[:_COMM_LENGTH] == found.name

    def _tie(self, found: machine.ProcessInfo) -> int:
        written = machine.files_being_written(found.process.pid)
        if any(path.is_relative_to(self._folder) for path in written):
            return _WRITING
        is_above = found.cwd == str(self._folder.parent)
        works_here = is_above or Path(found.cwd).is_relative_to(self._folder)
        return int(works_here or any(str(self._folder) in word for word in found.words))


def choose_writer(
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
    if rival := next((s for s in old if not best or _could_be(s, best)), None):
        return f"{name} (pid {rival.process.pid}) was running before `begin`"
    if best:
        return best
    if any(s.is_fresh for s in sightings):
        return f"no one process named {name} was running while the outputs were written"
    return f"no process named {name} was seen to start after `begin`"


def _could_be(old: Sighting, fresh: Sighting) -> bool:
    """Whether the old one may have written: starting a program again may only wake it."""
    is_same_program = old.script == fresh.script
    return old.tie >= fresh.tie or (is_same_program and fresh.tie < _WRITING)


def _script(found: machine.ProcessInfo) -> str:
    """Return the name of what an interpreter is running, or "" for another program."""
    if not _INTERPRETER.fullmatch(_base(found.words[0])):
        return ""
    return _base(next((word for word in found.words[1:] if not word.startswith("-")), ""))


def _base(word: str) -> str:
    """Return the last part of a path, also of a Windows path as Wine shows it."""
    return os.path.basename(word.replace("\\", "/"))
