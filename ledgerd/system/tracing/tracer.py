"""Starts the tracer, attaches a child to it, and reads back what it saw."""

import ctypes
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ledgerd.system import disk
from ledgerd.system.tracing import NotAttached, Untraceable, calls, listener
from ledgerd.system.tracing.events import Kind, TraceSettings, seen_in
from ledgerd.system.tracing.filters import Filter
from ledgerd.system.tracing.follower import FINISH, TracerSettings, notified_calls
from ledgerd.system.tracing.guard import BlockedCall, Protected
from ledgerd.system.tracing.tracee import libc

_SET_PTRACER, _NO_NEW_PRIVILEGES = 0x59616D61, 38
_LEAST_LINUX = (5, 3)
_LAST_PROCESSES_SECONDS = 2
# With no site and no PYTHONPATH, so that it starts quickly, and from this very ledgerd.
_START = (
    "import sys; sys.path.append(sys.argv[1]); from {0}.follower import main; main(*sys.argv[2:])"
)


class Tracer:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        channel: socket.socket,
        folder: Path,
        filters: list[Filter],
    ) -> None:
        self._process, self._channel, self._folder = process, channel, folder
        self._filters = filters
        self.refused: list[BlockedCall] = []
        """What the guard kept the run from, once it has finished."""

    def attach(self) -> None:
        """Put this process under the tracer. Call it in the child, last before its exec."""
        prctl, zero = libc.prctl, ctypes.c_ulong(0)
        prctl(_SET_PTRACER, ctypes.c_ulong(self._process.pid), zero, zero, zero)  # For Yama.
        self._channel.send(b"%d" % os.getpid())
        error = int(self._channel.recv(32))
        if error:
            self._refuse(f"ptrace: {os.strerror(error)}")
        prctl(_NO_NEW_PRIVILEGES, ctypes.c_ulong(1), zero, zero, zero)
        for one in self._filters:
            installed = one.install()
            if installed > 0:
                listener.hand_over(self._channel, installed)
            if installed >= 0:
                return
        self._refuse(f"seccomp: {os.strerror(ctypes.get_errno())}")

    def _refuse(self, cause: str) -> None:
        (self._folder / "refused").write_text(cause)  # The parent hears only that this raised.
        raise Untraceable(cause)

    def why_refused(self) -> str:
        with suppress(OSError):
            return (self._folder / "refused").read_text()
        return "its process did not start"

    def finish(self) -> bytes:
        """Return the handler's report, once the command has ended. Or raise Untraceable."""
        self._channel.close()
        try:
            told = self._process.communicate(timeout=_LAST_PROCESSES_SECONDS)[0]
        except subprocess.TimeoutExpired:
            self._process.send_signal(FINISH)
            told = self._process.communicate()[0]
        status = self._process.returncode
        if status:
            raise Untraceable(f"the tracer ended early, with status {status}")
        account, self.refused = pickle.loads(told)
        return bytes(account)


@contextmanager
def tracing(settings: TracerSettings, protected: Protected | None = None) -> Iterator[Tracer]:
    """Start a tracer. Raise Untraceable, also in place of a child's failure to attach."""
    if calls.ARCH is None:
        raise NotAttached(f"it knows x86-64 and AArch64, and this is {calls.MACHINE}")
    linux = tuple(map(int, os.uname().release.replace("-", ".").split(".")[:2]))
    if linux < _LEAST_LINUX:
        raise NotAttached("it needs Linux 5.3 or later")
    if isinstance(settings, TraceSettings) and not listener.is_possible(linux):
        settings = settings._replace(listens=False)
    ours, theirs = socket.socketpair()
    with ours, theirs, disk.scratch_folder() as folder:
        (folder / "settings").write_bytes(pickle.dumps((settings, protected)))
        words = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _START.format(__package__)]
        words += map(str, [Path(__file__).parents[3], folder / "settings"])
        with subprocess.Popen(
            words, bufsize=0, stdin=theirs.fileno(), stdout=subprocess.PIPE, start_new_session=True
        ) as process:
            theirs.close()
            tracer = Tracer(process, ours, folder, _filters(settings, protected))
            try:
                yield tracer
            except subprocess.SubprocessError as error:
                raise NotAttached(tracer.why_refused()) from error
            finally:
                process.kill()


def _filters(settings: TracerSettings, protected: Protected | None) -> list[Filter]:
    """Return them from the quickest. A process can have one listener, and a container may be it."""
    guarded = [*protected.calls().values()] if protected else []
    every, notified = settings.calls(), notified_calls(settings)
    plain = Filter([*guarded, *every.values()])
    if not notified:
        return [plain]
    stopped = [call for number, call in every.items() if number not in notified]
    stopped += (calls.if_writing(call) for call in notified.values() if call.action == "open")
    return [Filter([*guarded, *stopped], [*notified.values()]), plain]


def why_unavailable() -> str | None:
    """Return why nothing can be traced on this host, or None if it can."""
    try:
        with tracing(TraceSettings()) as tracer:
            subprocess.run(["/bin/sh", "-c", ":"], preexec_fn=tracer.attach)
            return None if seen_in(tracer.finish())[Kind.PROGRAM] else "it saw no program start"
    except Untraceable as error:
        return str(error)
