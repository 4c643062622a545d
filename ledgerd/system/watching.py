"""Watches files: to wake when a folder changes, and to catch a passing write."""

import io
import os
import select
import signal
import socket
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ledgerd.system import IS_LINUX, IS_WINDOWS, disk

if IS_LINUX:
    from inotify_simple import INotify

_MODIFY, _ATTRIB, _OVERFLOW = 0x2, 0x4, 0x4000
_SWAPPED = 0x400 | 0x800
# Half of the least that Linux allows an account. Past it, any change of a file's times counts.
_MOST_WATCHES = 4096


class FolderEvents:
    """Sleeps until a folder changes, a signal arrives or time is up. Whoever wakes must rescan."""

    def __init__(self, reader: io.RawIOBase) -> None:
        self._reader = reader
        self.watching = False
        self.overflows = 0

    def wait(self, seconds: float) -> bool:
        """Sleep for up to so long, and return whether anything happened."""
        if not select.select([self._reader], [], [], max(0, seconds))[0]:
            return False
        self._reader.read(1 << 16)
        return True


def _channel() -> tuple[io.RawIOBase, io.RawIOBase]:
    """Return an end that `select` can wait for, and one to write to that never waits."""
    if IS_WINDOWS:  # It selects no pipe.
        reader, writer = socket.socketpair()
        with reader, writer:  # Each stays open until its file is closed.
            writer.setblocking(False)
            return reader.makefile("rb", 0), writer.makefile("wb", 0)
    ends = os.pipe()
    os.set_blocking(ends[1], False)
    return io.FileIO(ends[0], "r"), io.FileIO(ends[1], "w")


@contextmanager
def watch_folders(folders: Sequence[Path], recursive: bool = False) -> Iterator[FolderEvents]:
    """Yield their events. With no folders, or no events, `watching` is false: poll instead."""
    from watchdog import events
    from watchdog.observers import Observer

    class Waker(events.FileSystemEventHandler):
        def dispatch(self, event: events.FileSystemEvent) -> None:
            if isinstance(event, events.EventsLostEvent):
                seen.overflows += 1
            with suppress(OSError, ValueError):  # It is closed by now.
                writer.write(b"!")

    # Not opening or reading, or every rescan would cause the next. Lost events must be asked for.
    wanted: list[type[events.FileSystemEvent]] = [
        events.FileCreatedEvent,
        events.FileMovedEvent,
        events.FileClosedEvent if IS_LINUX else events.FileModifiedEvent,
        events.FileDeletedEvent,
        events.DirCreatedEvent,
        events.EventsLostEvent,
    ]
    with ExitStack() as stack:
        reader, writer = map(stack.enter_context, _channel())
        usual = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        stack.callback(signal.set_wakeup_fd, usual)
        seen, observer, waker = FolderEvents(reader), Observer(), Waker()
        stack.callback(observer.stop)
        with suppress(OSError):
            for folder in folders:
                observer.schedule(waker, str(folder), recursive=recursive, event_filter=wanted)
            observer.start()
            seen.watching = bool(folders)
        yield seen


class WriteWatch:
    """Tells whether files were written or swapped, even if they are as they were again.

    A file's times show that something happened, and inotify whether it was only a chmod, a touch
    or a new link. Without inotify, any change of the times counts.
    """

    def __init__(self, inotify: "INotify | None") -> None:
        self._inotify = inotify
        self._before: dict[str, tuple[str, os.stat_result]] = {}
        self._watches: dict[str, int] = {}

    def add(self, name: str, path: str) -> None:
        """Watch a path, with the folders and links on the way to it, which can all be swapped."""
        if path in self._before:
            return
        with suppress(OSError):
            found = disk.status(path, follow_symlinks=False)
            self._before[path] = name, found
            if stat.S_ISLNK(found.st_mode):
                self.add(name, os.path.join(os.path.dirname(path), os.readlink(path)))
            elif self._inotify and len(self._watches) < _MOST_WATCHES:
                written = _MODIFY | _ATTRIB if stat.S_ISREG(found.st_mode) else 0
                with suppress(OSError):
                    self._watches[path] = self._inotify.add_watch(path, _SWAPPED | written)
            self.add(name, os.path.dirname(path))

    def disturbed(self) -> str | None:
        """Return the name of the first file that was written or swapped, or None."""
        events: dict[int, int] = defaultdict(int)
        if self._inotify:
            for event in self._inotify.read(timeout=0):
                events[event.wd] |= event.mask
        has_overflowed = events[-1] & _OVERFLOW
        for path, (name, before) in self._before.items():
            try:
                now = disk.status(path, follow_symlinks=False)
            except FileNotFoundError:
                return name
            seen = events[self._watches.get(path, -1)]
            if seen & (_MODIFY | _SWAPPED) or not os.path.samestat(now, before):
                return name
            is_touched = not stat.S_ISDIR(now.st_mode) and now.st_ctime_ns != before.st_ctime_ns
            if is_touched and (has_overflowed or not seen & _ATTRIB):
                return name
        return None


@contextmanager
def watch_writes(files: Iterable[tuple[str, Path]]) -> Iterator[WriteWatch]:
    """Yield a watch on files and folders, each of which comes with the name to report it by."""
    with ExitStack() as stack:
        try:
            watch = WriteWatch(stack.enter_context(INotify()) if IS_LINUX else None)
        except OSError:
            watch = WriteWatch(None)
        for name, path in files:
            watch.add(name, str(path.absolute()))
        yield watch
