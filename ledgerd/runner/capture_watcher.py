"""The process that `begin` leaves behind. It exits when its capture ends.

It sees what `end` no longer could: a process that has exited, and an output that was removed.
"""

import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from ledgerd.base.errors import Problem
from ledgerd.formats import parts
from ledgerd.host import state_files
from ledgerd.runner.captures import Capture, Sightings, WatcherNotes, version_of
from ledgerd.system import disk, files
from ledgerd.system.files import BadFile, Found

_TICK = 0.02
RESCAN = 0.5
_MOST_NAMES = 5


def start(capture: Capture) -> None:
    """Start a capture's watcher, and return once it is watching. Raise Problem if it fails."""
    line = [sys.executable, "-P", "-m", "ledgerd.runner.capture_watcher", str(capture.path)]
    child = Popen(line, cwd="/", stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, start_new_session=True)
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
    from ledgerd.system import watching

    seen, saved, rescan_at, stirred = WatcherNotes(), b"", 0.0, False
    collector = capture.collector()
    sightings = Sightings(capture.setup, []) if capture.setup.process else None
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
                sightings.scan(everyone=is_due)
                seen.sightings = sightings.sightings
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


if __name__ == "__main__":
    files.ensure_utf8()
    _watch(Capture(Path(sys.argv[1])))
