"""The seccomp filter, which stops a run at the calls that matter and lets all others pass."""

import ctypes
import errno
import struct
from collections.abc import Iterable

from ledgerd.system.tracing.calls import ARCH, LAST_KNOWN, MACHINE, Call, by_number
from ledgerd.system.tracing.tracee import libc

X32 = 0x40000000
"""This bit in a call's number asks for x86-64's other set of calls."""

_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16
_Step = tuple[int, int, int, int]
_ALLOW, _STOP, _NOTIFY, _ABSENT = (
    (_RETURN, 0, 0, verdict)
    for verdict in (0x7FFF0000, 0x7FF00000, 0x7FC00000, 0x50000 | errno.ENOSYS)
)
_IO_URING_SETUP = 425
_SECCOMP, _SET_FILTER = 317 if MACHINE == "x86_64" else 277, 1
# Without the first, older kernels turn off store speculation, which slows the whole program.
_KEEP_SPEED, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
# A 32-bit program is not followed, and need not stop for its commonest calls, which name no file:
# read, write, close, lseek, brk, munmap, _llseek, poll, mmap2, futex and clock_gettime, twice.
_PLAIN_I386 = (3, 4, 6, 19, 45, 91, 140, 168, 192, 240, 265, 403) if MACHINE == "x86_64" else ()


class Filter:
    """Stops under ptrace at `stopped`, and at any other use of `notified` tells a listener.

    io_uring would open files unseen, and so might a call that is newer than the table. Both fail
    as on an older kernel, which programs are ready for.
    """

    def __init__(self, stopped: Iterable[Call], notified: Iterable[Call] = ()) -> None:
        rules = [*(_rule(call, _STOP) for call in stopped), *(_rule(c, _NOTIFY) for c in notified)]
        self._flags = _KEEP_SPEED | (_NEW_LISTENER | _WAIT_KILLABLE if notified else 0)
        foreign = [(_LOAD, 0, 0, _NUMBER)]
        foreign += (step for n in _PLAIN_I386 for step in ((_IF_EQUAL, 0, 1, n), _ALLOW))
        steps = [
            *((_LOAD, 0, 0, _ARCH), (_IF_EQUAL, len(foreign) + 1, 0, ARCH or 0), *foreign, _STOP),
            *((_LOAD, 0, 0, _NUMBER), (_IF_ABOVE, 0, 1, 2 * X32 - 1), _ALLOW),  # No call at all.
            *((_IF_ANY, 0, 1, X32), _STOP),
            *((_IF_ABOVE, 1, 0, LAST_KNOWN), (_IF_EQUAL, 0, 1, _IO_URING_SETUP), _ABSENT),
            *(step for rule in rules for step in rule),
            _ALLOW,
        ]
        self._steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in steps))
        self._program = struct.pack("HP", len(steps), ctypes.addressof(self._steps))

    def install(self) -> int:
        """Put it on this process. Return the listener's descriptor, 0 if it has none, or -1."""
        numbers = map(ctypes.c_long, (_SECCOMP, _SET_FILTER, self._flags))
        return int(libc.syscall(*numbers, self._program))


def _rule(call: Call, verdict: _Step) -> list[_Step]:
    """Return classic BPF that gives the verdict, or else goes on with the call's number loaded."""
    then = [verdict]
    if call.needs is not None:
        low, high = ((_LOAD, 0, 0, _ARGUMENTS + 8 * call.needs + half) for half in (0, 4))
        if call.bits:
            test = [(_IF_ANY, 0, 1, call.bits)]
        elif call.among:
            last = len(call.among) - 1
            test = [(_IF_EQUAL, last - n, int(n == last), one) for n, one in enumerate(call.among)]
        else:
            test = [(_IF_EQUAL, 0, 2, 0), high, (_IF_EQUAL, 1, 0, 0)]
        then = [low, *test, verdict, (_LOAD, 0, 0, _NUMBER)]
    return [step for n in by_number([call]) for step in ((_IF_EQUAL, 0, len(then), n), *then)]
