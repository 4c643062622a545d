"""Hears of the calls that only read through seccomp's notifications, and lets them go on.

Since Linux 6.6 the kernel hands the processor straight to the listener and back, which takes a
seventh of the time of a ptrace stop. But a signal can cut short the wait for the listener, and
`stat` would then fail with EINTR. ptrace shows each signal first, and `restart` undoes that.
"""

import os
import select
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from fcntl import ioctl
from stat import S_ISCHR, S_ISFIFO

from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.calls import MACHINE, Arguments, Call
from ledgerd.system.tracing.resolver import Resolver

_RECEIVE, _SEND, _SET_FLAGS, _SAME_PROCESSOR = 0xC0502100, 0xC0182101, 0x40082104, 1
_HEARD = struct.Struct("8sI4xi12x")
_ARGUMENTS = struct.Struct("32x6Q")
_GO_ON = struct.pack("8xqiI", 0, 0, 1)
_CALL_NUMBER = 15
"""Its place among the registers."""
_RESTART_IF_ASKED, _RESTART_ALWAYS = 2**64 - 512, 2**64 - 513


def is_possible(linux: tuple[int, ...]) -> bool:
    # AArch64 has settled on EINTR before the tracer hears of the signal.
    return MACHINE == "x86_64" and linux >= (6, 6)


def hand_over(channel: socket.socket, listener: int) -> None:
    """Send the tracer a filter's listener. Nothing here may open a file, as an import would."""
    channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))])
    os.close(listener)


def serve(
    channel: socket.socket,
    lock: threading.Lock,
    on_call: Callable[[int, int, Arguments], None],
) -> None:
    """Wait for a listener. Then pass on each thread, call number and arguments, under the lock."""
    for listener in socket.recv_fds(channel, 1, 1)[1]:
        with suppress(OSError):
            ioctl(listener, _SET_FLAGS, _SAME_PROCESSOR)
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        heard, arguments = _HEARD.unpack_from, _ARGUMENTS.unpack_from
        blank, reply = bytearray(_ARGUMENTS.size), bytearray(_GO_ON)
        while True:
            try:
                notice = blank.copy()
                ioctl(listener, _RECEIVE, notice)
                reply[:8], pid, number = heard(notice)
                with lock:
                    on_call(pid, number, arguments(notice))
                ioctl(listener, _SEND, reply)
            except (FileNotFoundError, InterruptedError):  # A signal came first, or all have ended.
                if waiting.poll()[0][1] & select.POLLHUP:
                    return


def restart(pid: int, notified: dict[int, Call], resolver: Resolver) -> None:
    """Have a thread that is about to handle a signal make its call again, if that was cut short."""
    if tracee.register(pid, tracee.RESULT) != _RESTART_IF_ASKED:
        return
    call = notified.get(tracee.register(pid, _CALL_NUMBER))
    if call and not (call.action == "open" and _may_wait(pid, call, resolver)):
        tracee.set_register(pid, tracee.RESULT, _RESTART_ALWAYS)


def _may_wait(pid: int, call: Call, resolver: Resolver) -> bool:
    """Whether an open is of a FIFO or a serial line, which a signal cuts short in any run."""
    arguments = tuple(tracee.register(pid, place) for place in tracee.ARGUMENTS)
    (found,) = resolver.targets(pid, call, arguments)
    if not found or tracee.open_flags(pid, call, arguments) & (os.O_NONBLOCK | os.O_PATH):
        return False
    is_line = S_ISCHR(found.mode) and found.path.startswith("/dev/tty") and found.path != "/dev/tty"
    return S_ISFIFO(found.mode) or is_line
