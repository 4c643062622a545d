"""The daemon's own processes, and the log that they share with it.

They keep it small and responsive, and none outlives it.
"""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen

from ledgerd.base.errors import Problem
from ledgerd.base.text import visible
from ledgerd.host import stamps
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.system import disk, files, process_control

Child = Popen[bytes]

TRY_LATER = 75
_STOP_SECONDS = 10
_PRIORITIES = {logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class _LogLines(logging.Handler):
    """One line for each event, on stderr. Under journald it carries a priority and no time."""

    def emit(self, record: logging.LogRecord) -> None:
        text = visible(record.getMessage())
        with suppress(OSError):  # A full disk under the log must not stop the daemon.
            stream = os.fstat(2)
            if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
                line = f"<{_PRIORITIES[record.levelno]}>{text}"
            else:
                line = f"{stamps.now()[:19]}Z {record.levelname.lower()}: {text}"
            os.write(2, f"{line}\n".encode())


log = logging.Logger("ledgerd", logging.INFO)
log.addHandler(_LogLines())


def spawn(module: str, ledger: LocalLedger, *words: str) -> Child:
    """Start a module of this package. Its stdin is a pipe that closes when the daemon is gone."""
    paths = [str(path or "") for path in (ledger.home.path, ledger.paths.config, ledger.paths.key)]
    line = [sys.executable, "-P", "-m", f"ledgerd.daemon.{module}", *paths, *words]
    return Popen(line, stdin=PIPE, stdout=PIPE, **process_control.APART)


def reap(child: Child) -> bytes:
    """Return what a child that has exited printed. It must be little enough for a pipe."""
    return child.communicate()[0]


def stop(children: list[Child], still_alive: Callable[[], None]) -> None:
    """Ask them to end, and kill those that will not. `still_alive` is called while it waits."""
    deadline = time.monotonic() + _STOP_SECONDS
    for child in children:
        process_control.end_apart(child)
    while any(child.poll() is None for child in children) and time.monotonic() < deadline:
        still_alive()
        time.sleep(0.02)
    for child in children:
        process_control.end_apart(child, at_once=True)
        reap(child)


def as_child(main: Callable[[LocalLedger, list[str]], None]) -> None:
    """Call `main` with what `spawn` was given. Being stopped raises KeyboardInterrupt in it."""

    def outlive_nobody() -> None:
        process_control.wait_for_end_of_input()
        process_control.interrupt(signal.SIGTERM)

    files.ensure_utf8()
    paths = Paths(*(Path(word) if word else None for word in sys.argv[1:4]))
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        process_control.never_drop_interrupts()
        threading.Thread(target=outlive_nobody, daemon=True).start()
        try:
            main(LocalLedger(paths), sys.argv[4:])
        except Problem as error:  # Such as a ledger that has been moved.
            sys.exit(f"ledgerd: {error}")
        except OSError as error:
            if not disk.is_full(error):
                raise
            sys.exit(TRY_LATER)
