"""The tracer's own process. It stands beside the command, which stays a child of ledgerd.

It follows the run with ptrace. Where it can, a second thread hears of the calls that only read.

It reads the command's PID from its standard input, which is a socket, and answers with an errno.
"""

import ctypes
import os
import pickle
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ledgerd.system.tracing import START, calls, listener, tracee
from ledgerd.system.tracing.calls import Arguments, Call
from ledgerd.system.tracing.events import TraceSettings
from ledgerd.system.tracing.filters import X32
from ledgerd.system.tracing.guard import BlockedCall, Guard, Protected
from ledgerd.system.tracing.interception import Interception
from ledgerd.system.tracing.recorder import Recorder
from ledgerd.system.tracing.resolver import Resolver
from ledgerd.system.tracing.tracee import CALL_STOP, CONTINUE, UNTIL_CALL, ptrace

_SEIZE, _LISTEN, _GET_CALL = 0x4206, 0x4208, 0x420E
# Mark call stops; follow fork, vfork and clone; report exec and seccomp; kill all if we die.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_FORKS, _EXEC, _STOP = (1, 2, 3), 4, 128
_SET_DEATH_SIGNAL = 1
_ENTERING = 1
_FOREIGN = "it ran code of another architecture, such as a 32-bit program"
FINISH = signal.SIGALRM
OUTLIVED = "a process outlived the run"


class Handler(Protocol):
    needs_parents: bool
    """Whether a new thread must wait until `forked` has been told of it."""
    watches: dict[int, Callable[[int, Arguments], bool]]
    """By thread, what is shown its every call for as long as it returns True."""

    def enter(self, pid: int, call: Call, arguments: Arguments) -> Any:
        """Return what `leave` needs, or None if the call's result does not matter."""

    def leave(self, pid: int, entered: Any, result: int) -> None: ...
    def executed(self, pid: int) -> None: ...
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
        self._resolver, self._calls = Resolver(), settings.calls()
        self.handler = _handler_for(settings, self._resolver)
        self._has_started = not settings.waits_for_start
        self._is_handled = not isinstance(settings, TraceSettings) or settings.takes_notes
        self._guard = Guard(protected, self._resolver) if protected else None
        self._guarded = protected.calls() if protected else {}
        self._notified = notified_calls(settings)
        self.refused: list[BlockedCall] = []
        """The first of each sort."""
        self.lock = threading.Lock()
        """Held by whichever thread is looking at a call."""
        self._entered: dict[int, Any] = {}
        self._known, self._held = {first}, set[int]()
        self._info = ctypes.create_string_buffer(88)

    def listen(self, channel: socket.socket) -> None:
        """Handle each notification. If this fails all ends, or the run would wait for ever."""
        recorder, notified = self.handler, self._notified
        if not isinstance(recorder, Recorder):
            return

        def on_call(pid: int, number: int, arguments: Arguments) -> None:
            try:
                if self._has_started:
                    recorder.glance(pid, notified[number], arguments)
                else:
                    self._look_for_start(pid, notified[number], arguments)
            except OSError as error:
                self._failed(error)

        signal.pthread_sigmask(signal.SIG_BLOCK, [FINISH])
        try:
            listener.serve(channel, self.lock, on_call)
        except Exception:
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    def follow(self) -> None:
        """Handle each stop, until no process is left."""
        watches = self.handler.watches
        while True:
            try:
                pid, status = tracee.next_stop()
            except ChildProcessError:
                return
            if not os.WIFSTOPPED(status):
                self._entered.pop(pid, None)
                watches.pop(pid, None)
                self._known.discard(pid)
                continue
            number, event = os.WSTOPSIG(status), status >> 16
            if event == _STOP and number != signal.SIGTRAP:  # It stays stopped until SIGCONT.
                ptrace(_LISTEN, pid, None, None)
                continue
            if event == _STOP and self.handler.needs_parents and pid not in self._known:
                self._held.add(pid)
                continue
            with self.lock:
                try:
                    self._look(pid, number, event)
                except OSError as error:
                    self._failed(error)
            passed_on = 0 if event or number == CALL_STOP else number
            is_awaited = self._entered.get(pid) or pid in watches
            ptrace(UNTIL_CALL if is_awaited else CONTINUE, pid, None, passed_on)

    def _failed(self, error: OSError) -> None:
        if isinstance(error, PermissionError):
            self.handler.gap("a process closed itself or a file to the tracer")
        # One that was killed makes no use of its call.
        elif not isinstance(error, FileNotFoundError | ProcessLookupError):
            self.handler.gap(f"a call could not be followed: {error.strerror}")

    def _look(self, pid: int, number: int, event: int) -> None:
        if event == tracee.SECCOMP_EVENT and self._read_call(pid):
            call, arguments = self._call()
            if self._is_foreign() or call & X32:
                self.handler.gap(_FOREIGN)
            else:
                self._entered[pid] = self._enter(pid, call, arguments)
        elif number == CALL_STOP and self._read_call(pid):
            if self._info.raw[0] != _ENTERING:
                self._leave(pid, struct.unpack_from("q", self._info, 24)[0])
            elif pid in self.handler.watches and not self.handler.watches[pid](*self._call()):
                del self.handler.watches[pid]
        elif event in _FORKS:
            child = _message(pid)
            self._known.add(child)
            self.handler.forked(pid, child)
            if child in self._held:
                self._held.remove(child)
                ptrace(CONTINUE, child, None, None)
        elif event == _EXEC:
            # A thread that execs takes on the ID of its process.
            self._entered.pop(_message(pid), None)
            self._entered.pop(pid, None)
            if self._read_call(pid) and self._is_foreign():
                self.handler.gap(_FOREIGN)
            if self._has_started and self._is_handled:
                self.handler.executed(pid)
        elif not event and self._notified:
            listener.restart(pid, self._notified, self._resolver)

    def _enter(self, pid: int, number: int, arguments: Arguments) -> Any:
        known, call = self._calls.get(number), self._guarded.get(number)
        if not self._has_started:
            if known:
                self._look_for_start(pid, known, arguments)
            return None
        refused = call and self._guard and self._guard.refusal(pid, call, arguments)
        if call and refused:
            if not refused.is_unnoticed and all(one[1:] != refused[1:] for one in self.refused):
                self.refused.append(refused)
            # Neither a pointer nor a descriptor, so the kernel does nothing.
            place = (call.paths[0][1] if call.paths else 0) or 0
            tracee.set_register(pid, tracee.ARGUMENTS[place], -1)
            return _Spoilt(tracee.ARGUMENTS[place], arguments[place], refused.error)
        return self.handler.enter(pid, known, arguments) if known and self._is_handled else None

    def _leave(self, pid: int, result: int) -> None:
        entered = self._entered.pop(pid, None)
        if isinstance(entered, _Spoilt):
            tracee.set_register(pid, entered.register, entered.was)
            tracee.set_register(pid, tracee.RESULT, -entered.error)
        elif entered:
            self.handler.leave(pid, entered, result)

    def _look_for_start(self, pid: int, call: Call, arguments: Arguments) -> None:
        if call.action == "open" and START in tracee.paths(pid, call, arguments):
            self._resolver.take_root_of(pid)
            self._resolver.forget()
            self._has_started = True

    def _read_call(self, pid: int) -> bool:
        return bool(ptrace(_GET_CALL, pid, len(self._info), self._info) > 0)

    def _call(self) -> tuple[int, Arguments]:
        values = struct.unpack_from("7Q", self._info, 24)
        return values[0], values[1:]

    def _is_foreign(self) -> bool:
        return bool(struct.unpack_from("I", self._info, 4)[0] != calls.ARCH)


def notified_calls(settings: TracerSettings) -> dict[int, Call]:
    """Return the calls that a listener is to hear of, in place of a stop."""
    if not (isinstance(settings, TraceSettings) and settings.takes_notes and settings.listens):
        return {}
    return {number: call for number, call in settings.calls().items() if call.action in calls.QUICK}


def _message(pid: int) -> int:
    message = ctypes.c_ulong()
    ptrace(tracee.GET_MESSAGE, pid, None, ctypes.byref(message))
    return message.value


def _handler_for(settings: TracerSettings, resolver: Resolver) -> Handler:
    if isinstance(settings, TraceSettings):
        return Recorder(resolver, settings.private)
    from ledgerd.system.tracing.interceptor import Interceptor

    return Interceptor(settings, resolver)


def main(settings_file: str) -> None:
    """Follow a run, and then write the handler's report and the refusals to standard output.

    Those are held in memory, so that a run that fills the disk is still followed to its end.
    """
    tracee.libc.prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
    signal.signal(FINISH, lambda *_: sys.exit())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # The command would die with it, and save nothing.
    with open(settings_file, "rb") as file:
        settings, protected = pickle.load(file)
    channel = socket.socket(fileno=0)
    pid = channel.recv(32)
    if not pid:
        return
    failed = ptrace(_SEIZE, int(pid), None, _OPTIONS)
    channel.send(b"%d" % (ctypes.get_errno() if failed else 0))
    follower = _Follower(settings, protected, int(pid))
    threading.Thread(target=follower.listen, args=[channel], daemon=True).start()
    try:
        follower.follow()
    except SystemExit:
        follower.handler.gap(OUTLIVED)
    signal.signal(FINISH, signal.SIG_IGN)
    with follower.lock:
        pickle.dump((follower.handler.report(), follower.refused), sys.stdout.buffer)
        sys.stdout.flush()
        os._exit(0)
