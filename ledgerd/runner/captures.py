"""An open capture: the run of a program that ledgerd cannot launch, between `begin` and `end`.

Its files hold all that `end` needs, so ledgerd.toml may change meanwhile:

captures/<nonce>/record.toml    the run so far; the capture is open while this exists
captures/<nonce>/setup.json     what `begin` saw
captures/<nonce>/seen.json      what the watcher has seen since
"""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.host import state_files
from ledgerd.records.ids import sha256
from ledgerd.records.model import OutputSpec
from ledgerd.runner.collector import Collector, EarlierFiles
from ledgerd.system import processes
from ledgerd.system.files import BadFile, Found, look
from ledgerd.system.process_info import ProcessId

WRITING = 2
"""The closest `tie` of a Sighting."""


class CaptureStart(Struct, frozen=True):
    boot: str
    ticks: int

    @classmethod
    def now(cls) -> "CaptureStart":
        return cls(processes.boot_and_namespace()[0], processes.now())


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
    process: ProcessId
    is_fresh: bool
    started_ns: int
    executable: str
    script: str
    gone_ns: int | None = None
    tie: int = 0
    """2 if it was seen writing in the folder, 1 if it worked in or just above it or named it."""
    parts: list[str] = []
    """Its program, its script, and the libraries from their folders that it has loaded."""

    def program(self, called: str) -> str:
        """Return the file that is called so. Under Wine, the executable is only Wine's loader."""
        names = {called.lower(), f"{called.lower()}.exe"}
        own = (path for path in self.parts if os.path.basename(path).lower() in names)
        return next(own, self.executable)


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
        setup = state_files.load(self.path / "setup.json", CaptureSetup)
        if setup:
            return setup
        raise Problem(f"capture {self.id[:8]} has already ended")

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
    """Return them with `setup` read, so another command may end one. Raise Problem for damage."""
    found = []
    for record in sorted(captures_folder(ledger).glob("*/record.toml")):
        capture = Capture(record.parent)
        try:
            _ = capture.setup
            found.append(capture)
        except Problem:
            if record.exists():
                raise
    return found


def version_of(files: list[Found]) -> str:
    return sha256(ascii([(found.name, found.written) for found in files]).encode())
