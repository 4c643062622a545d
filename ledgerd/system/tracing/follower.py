"""The tracer's own process. It stands beside the command, which stays a child of ledgerd.

It uses ptrace, since a seccomp notification would let a signal interrupt an open.

It reads the command's PID from its standard input, and answers with an errno.
"""

import ctypes
import os
import pickle
import signal
import struct
import sys
from typing import Any, NamedTuple, Protocol

from ledgerd.system.tracing import START, calls, guard, tracee
from ledgerd.system.tracing.calls import Call
from ledgerd.system.tracing.events import EventRecorder, TraceSettings
from ledgerd.system.tracing.guard import BlockedCall, Protected
from ledgerd.system.tracing.interception import Interception
from ledgerd.system.tracing.tracee import CALL_STOP, CONTINUE, UNTIL_CALL, ptrace

_SEIZE, _LISTEN, _GET_CALL = 0x4206, 0x4208, 0x420E
# Mark call stops; follow fork, vfork and clone; report exec and seccomp; kill all if we die.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_FORKS, _EXEC, _STOP = (1, 2, 3), 4, 128
_SET_DEATH_SIGNAL = 1
FINISH = signal.SIGALRM
OUTLIVED = "a process outlived the run"


class Handler(Protocol):
    needs_parents: bool
    """Whether a new thread must wait until `forked` has been told of it."""

    def enter(self, pid: int, call: Call, arguments: tuple[int, ...]) -> Any:
        """Return what `leave` needs, or None if the call's result does not matter."""

    def leave(self, pid: int, entered: Any, result: int) -> None: ...
    def executed(self, pid: int, entered: Any) -> None: ...
    def forked(self, parent: int, child: int) -> None: ...
    def gap(self, why: str) -> None: ...
    def report(self) -> bytes: ...


TracerSettings = TraceSettings | Interception


class _Spoilt(NamedTuple):
    """A call that the guard has made to fail."""

    register: int
    was: int
    error: int


class _Follower:
    def __init__(self, settings: TracerSettings, protected: Protected | None, first: int) -> None:
        self.handler, self._calls = _handler_for(settings), settings.calls()
        self._has_started, self._protected = not settings.waits_for_start, protected
        self._guarded = protected.calls() if protected else {}
        self.refused: dict[bool, BlockedCall] = {}
        """The first that is harmless, and the first that is not."""
        self._entered: dict[int, Any] = {}
        self._known, self._held = {first}, set[int]()
        self._info = ctypes.create_string_buffer(88)

    def follow(self) -> None:
        """Handle each stop, until no process is left."""
        while True:
            try:
                pid, status = tracee.next_stop()
            except ChildProcessError:
                return
            if not os.WIFSTOPPED(status):
                self._entered.pop(pid, None)
                self._known.discard(pid)
                continue
            number, event = os.WSTOPSIG(status), status >> 16
            if event == _STOP and number != signal.SIGTRAP:  # It stays stopped until SIGCONT.
                ptrace(_LISTEN, pid, None, None)
                continue
            if event == _STOP and self.handler.needs_parents and pid not in self._known:
                self._held.add(pid)
                continue
            try:
                self._look(pid, number, event)
            except (FileNotFoundError, ProcessLookupError):
                pass  # It was killed, and so makes no use of the call.
            except OSError:
                self.handler.gap("a process closed itself to the tracer")
            passed_on = 0 if event or number == CALL_STOP else number
            ptrace(UNTIL_CALL if self._entered.get(pid) else CONTINUE, pid, None, passed_on)

    def _look(self, pid: int, number: int, event: int) -> None:
        if event == tracee.SECCOMP_EVENT and self._read_call(pid):
            call, *arguments = struct.unpack_from("7Q", self._info, 24)
            self._entered[pid] = self._enter(pid, call, tuple(arguments))
        elif number == CALL_STOP:
            entered = self._entered.pop(pid, None)
            if isinstance(entered, _Spoilt):
                tracee.set_register(pid, entered.register, entered.was)
                tracee.set_register(pid, tracee.RESULT, -entered.error)
            elif entered and self._read_call(pid):
                self.handler.leave(pid, entered, struct.unpack_from("q", self._info, 24)[0])
        elif event in _FORKS:
            child = _message(pid)
            self._known.add(child)
            self.handler.forked(pid, child)
            if child in self._held:
                self._held.remove(child)
                ptrace(CONTINUE, child, None, None)
        elif event == _EXEC:
            # A thread that execs takes on the ID of its process.
            self._entered[pid], entered = None, self._entered.pop(_message(pid), None)
            if self._read_call(pid) and struct.unpack_from("I", self._info, 4)[0] != calls.ARCH:
                self.handler.gap("it ran a program of another architecture")
            if self._has_started:
                self.handler.executed(pid, entered)

    def _enter(self, pid: int, number: int, arguments: tuple[int, ...]) -> Any:
        call = self._guarded.get(number)
        refused = call and self._protected and guard.refusal(self._protected, pid, call, arguments)
        if call and refused:
            if not refused.is_unnoticed:
                self.refused.setdefault(refused.is_harmless, refused)
            # Neither a pointer nor a descriptor, so the kernel does nothing.
            place = call.paths[0][1] if call.paths else 0
            tracee.set_register(pid, tracee.ARGUMENTS[place], -1)
            return _Spoilt(tracee.ARGUMENTS[place], arguments[place], refused.error)
        known = self._calls.get(number)
        if known and self._has_started:
            return self.handler.enter(pid, known, arguments)
        if known and known.action.startswith("open"):
            self._has_started = START in tracee.paths(pid, known, arguments)
        return None

    def _read_call(self, pid: int) -> bool:
        return bool(ptrace(_GET_CALL, pid, len(self._info), self._info) > 0)


def _message(pid: int) -> int:
    message = ctypes.c_ulong()
    ptrace(tracee.GET_MESSAGE, pid, None, ctypes.byref(message))
    return message.value


def _handler_for(settings: TracerSettings) -> Handler:
    if isinstance(settings, TraceSettings):
        return EventRecorder(settings)
    from ledgerd.system.tracing.interceptor import Interceptor

    return Interceptor(settings)


def main(settings_file: str) -> None:
    """Write the answer to standard output, and at the end the handler's report and any refusal.

    Those are held in memory, so that a run that fills the disk is still followed to its end.
    """
    tracee.libc.prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
    signal.signal(FINISH, lambda *_: sys.exit())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # The command would die with it, and save nothing.
    with open(settings_file, "rb") as file:
        settings, protected = pickle.load(file)
    pid = os.read(0, 32)
    if not pid:
        return
    failed = ptrace(_SEIZE, int(pid), None, _OPTIONS)
    os.write(1, b"%d" % (ctypes.get_errno() if failed else 0))
    follower = _Follower(settings, protected, int(pid))
    try:
        follower.follow()
    except SystemExit:
        follower.handler.gap(OUTLIVED)
    signal.signal(FINISH, signal.SIG_IGN)
    refused = follower.refused.get(False) or follower.refused.get(True)
    pickle.dump((follower.handler.report(), refused), sys.stdout.buffer)
