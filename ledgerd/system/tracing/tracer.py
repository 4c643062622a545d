"""Starts the tracer, attaches a child to it, and reads back what it saw."""

import ctypes
import os
import pickle
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ledgerd.system import disk
from ledgerd.system.tracing import Untraceable, calls
from ledgerd.system.tracing.calls import Call
from ledgerd.system.tracing.events import Kind, TraceSettings, seen_in
from ledgerd.system.tracing.follower import FINISH, TracerSettings
from ledgerd.system.tracing.guard import BlockedCall, Protected
from ledgerd.system.tracing.tracee import libc

_SET_PTRACER, _NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER = 0x59616D61, 38, 22, 2
_LEAST_LINUX = (5, 3)
_LAST_PROCESSES_SECONDS = 2
# With no site and no PYTHONPATH, so that it starts quickly, and from this very ledgerd.
_START = (
    "import sys; sys.path.append(sys.argv[1]); from {0}.follower import main; main(*sys.argv[2:])"
)


class Tracer:
    def __init__(
        self, process: subprocess.Popen[bytes], folder: Path, stopped_at: dict[int, Call]
    ) -> None:
        self._process, self._folder = process, folder
        self.refused: BlockedCall | None = None
        """What the guard kept the run from, once it has finished."""
        steps = calls.seccomp_filter(stopped_at)
        self._filter = ctypes.create_string_buffer(steps)
        self._program = struct.pack("HP", len(steps) // 8, ctypes.addressof(self._filter))

    def attach(self) -> None:
        """Put this process under the tracer. Call it in the child, last before its exec."""
        assert self._process.stdin and self._process.stdout
        prctl, zero = libc.prctl, ctypes.c_ulong(0)
        prctl(_SET_PTRACER, ctypes.c_ulong(self._process.pid), zero, zero, zero)  # For Yama.
        self._process.stdin.write(b"%d" % os.getpid())
        error = int(self._process.stdout.read(32))
        if error:
            self._refuse(f"ptrace: {os.strerror(error)}")
        prctl(_NO_NEW_PRIVILEGES, ctypes.c_ulong(1), zero, zero, zero)
        if prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER), self._program, zero, zero):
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
        raise Untraceable(f"it knows x86-64 and AArch64, and this is {calls.MACHINE}")
    if tuple(map(int, os.uname().release.replace("-", ".").split(".")[:2])) < _LEAST_LINUX:
        raise Untraceable("it needs Linux 5.3 or later")
    with disk.scratch_folder() as folder:
        (folder / "settings").write_bytes(pickle.dumps((settings, protected)))
        words = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _START.format(__package__)]
        words += map(str, [Path(__file__).parents[3], folder / "settings"])
        pipe = subprocess.PIPE
        with subprocess.Popen(
            words, bufsize=0, stdin=pipe, stdout=pipe, start_new_session=True
        ) as process:
            guarded = protected.calls() if protected else {}
            tracer = Tracer(process, folder, guarded | settings.calls())
            try:
                yield tracer
            except subprocess.SubprocessError as error:
                raise Untraceable(tracer.why_refused()) from error
            finally:
                process.kill()


def why_unavailable() -> str | None:
    """Return why nothing can be traced on this host, or None if it can."""
    try:
        with tracing(TraceSettings("/nowhere/", [], False, False)) as tracer:
            subprocess.run(["/bin/sh", "-c", ":"], preexec_fn=tracer.attach)
            return None if seen_in(tracer.finish())[Kind.PROGRAM] else "it saw no program start"
    except Untraceable as error:
        return str(error)
