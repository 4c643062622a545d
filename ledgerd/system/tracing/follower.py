"""The tracer's own process. It stands beside the command, which stays a child of ledgerd.

It uses ptrace, since a seccomp notification would let a signal interrupt an open.

It reads the command's PID from its standard input, and answers with an errno.
"""

import ctypes
import json
import os
import signal
import struct
import sys

from ledgerd.system.tracing import calls
from ledgerd.system.tracing.events import Entered, Events, Kind, Order

_CONTINUE, _SYSCALL, _GET_MESSAGE = 7, 24, 0x4201
_SEIZE, _LISTEN, _GET_CALL = 0x4206, 0x4208, 0x420E
# Mark call stops; follow fork, vfork and clone; report exec and seccomp; kill all if we die.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_EXEC, _SECCOMP, _STOP = 4, 7, 128
_CALL_STOP, _ALL_THREADS, _SET_DEATH_SIGNAL = signal.SIGTRAP | 0x80, 0x40000000, 1
FINISH = signal.SIGUSR1

_libc = ctypes.CDLL(None, use_errno=True)
_ptrace = _libc.ptrace
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class _Follower:
    def __init__(self, events: Events, with_looks: bool) -> None:
        self._events, self._calls = events, calls.by_number(with_looks)
        self._entered: dict[int, Entered | None] = {}
        self._info = ctypes.create_string_buffer(88)

    def follow(self) -> None:
        """Until no process is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, _ALL_THREADS)
            except ChildProcessError:
                return
            if not os.WIFSTOPPED(status):
                self._entered.pop(pid, None)
                continue
            number, event = os.WSTOPSIG(status), status >> 16
            if event == _STOP and number != signal.SIGTRAP:  # It stays stopped until SIGCONT.
                _ptrace(_LISTEN, pid, None, None)
                continue
            try:
                self._look(pid, number, event)
            except (FileNotFoundError, ProcessLookupError):
                pass  # It was killed, and so makes no use of the call.
            except OSError:
                self._events.note(Kind.GAP, "a process closed itself to the tracer")
            passed_on = 0 if event or number == _CALL_STOP else number
            _ptrace(_SYSCALL if self._entered.get(pid) else _CONTINUE, pid, None, passed_on)

    def _look(self, pid: int, number: int, event: int) -> None:
        if event == _SECCOMP and self._read_call(pid):
            call, *arguments = struct.unpack_from("7Q", self._info, 24)
            if known := self._calls.get(call):
                self._entered[pid] = self._events.enter(pid, known, tuple(arguments))
        elif number == _CALL_STOP and (entered := self._entered.pop(pid, None)):
            if self._read_call(pid):
                self._events.leave(pid, entered, struct.unpack_from("q", self._info, 24)[0])
        elif event == _EXEC:
            # A thread that execs takes on the ID of its process.
            _ptrace(_GET_MESSAGE, pid, None, ctypes.byref(former := ctypes.c_ulong()))
            self._entered[pid], entered = None, self._entered.pop(former.value, None)
            self._events.executed(pid, entered)
            if self._read_call(pid) and struct.unpack_from("I", self._info, 4)[0] != calls.ARCH:
                self._events.note(Kind.GAP, "it ran a program of another architecture")

    def _read_call(self, pid: int) -> bool:
        return bool(_ptrace(_GET_CALL, pid, len(self._info), self._info) > 0)


def main(order_file: str, events_file: str) -> None:
    _libc.prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
    signal.signal(FINISH, lambda *_: sys.exit())
    with open(order_file, "rb") as file:
        order = Order(*json.load(file))
    if not (pid := os.read(0, 32)):
        return
    failed = _ptrace(_SEIZE, int(pid), None, _OPTIONS)
    os.write(1, b"%d" % (ctypes.get_errno() if failed else 0))
    with open(events_file, "wb") as out:
        events = Events(order, out)
        try:
            _Follower(events, order.misses).follow()
        except SystemExit:
            events.note(Kind.GAP, "a process outlived the run, and was killed")
        signal.signal(FINISH, signal.SIG_IGN)
