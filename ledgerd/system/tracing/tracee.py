"""The memory and registers of a thread that the tracer has stopped."""

import ctypes
import os
import signal
import struct
from collections import deque

from ledgerd.system.tracing.calls import MACHINE, Arguments, Call

CONTINUE, UNTIL_CALL, GET_MESSAGE = 7, 24, 0x4201
SECCOMP_EVENT, CALL_STOP = 7, signal.SIGTRAP | 0x80
AT_CWD = -100

_GET_REGISTERS, _SET_REGISTERS, _GET_MASK, _SET_MASK = 0x4204, 0x4205, 0x420A, 0x420B
_ALL_THREADS = 0x40000000
FRAME = 4 if MACHINE == "x86_64" else 29
# Places in the kernel's user_regs_struct.
RESULT, STACK, COUNTER, ARGUMENTS, _REGISTERS = (
    (10, 19, 16, (14, 13, 12, 7, 9, 8), 27) if MACHINE == "x86_64" else (0, 31, 32, range(6), 34)
)

libc = ctypes.CDLL(None, use_errno=True)
ptrace = libc.ptrace
ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_read_memory, _ONE = libc.process_vm_readv, ctypes.c_void_p(1)
_short = ctypes.create_string_buffer(256)
_ours, _theirs = ((ctypes.c_uint64 * 2)(at, len(_short)) for at in (ctypes.addressof(_short), 0))
_put_off: deque[tuple[int, int]] = deque()


def next_stop() -> tuple[int, int]:
    """Return the next thread to stop, and its status. Raise ChildProcessError if none is left."""
    return _put_off.popleft() if _put_off else os.waitpid(-1, _ALL_THREADS)


def read(pid: int, address: int, size: int) -> bytes:
    """Return as much of the memory as is mapped. The kernel refuses a call with a bad pointer."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        try:
            return os.pread(memory.fileno(), size, address)
        except (OSError, OverflowError):
            return b""


def write(pid: int, address: int, data: bytes) -> None:
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        os.pwrite(memory.fileno(), data, address)


def word(pid: int, address: int) -> int:
    return int.from_bytes(read(pid, address, 8), "little")


def text(pid: int, address: int) -> str:
    """Return a path. This is done at nearly every stop, so a short one takes a single call."""
    _theirs[0] = address
    size = _read_memory(pid, _ours, _ONE, _theirs, _ONE, None)
    found = _short.value
    if len(found) >= size:
        found = read(pid, address, 4096).partition(b"\0")[0]
    return found.decode("utf-8", "surrogateescape")


def register(pid: int, place: int) -> int:
    return int(_registers(pid, _GET_REGISTERS)[place])


def set_register(pid: int, place: int, value: int) -> None:
    values = _registers(pid, _GET_REGISTERS)
    values[place] = value
    _registers(pid, _SET_REGISTERS, values)


def _registers(
    pid: int, request: int, values: "ctypes.Array[ctypes.c_uint64] | None" = None
) -> "ctypes.Array[ctypes.c_uint64]":
    values = values or (ctypes.c_uint64 * _REGISTERS)()
    if ptrace(request, pid, 1, struct.pack("PN", ctypes.addressof(values), ctypes.sizeof(values))):
        raise ProcessLookupError
    return values


def paths(pid: int, call: Call, arguments: Arguments) -> list[str]:
    """Return the absolute paths that a call names, with their links left as they are."""
    found = []
    for descriptor, place in call.paths:
        name = place is not None and text(pid, arguments[place])
        if name:
            at = AT_CWD if descriptor is None else arguments[descriptor]
            start = "" if name.startswith("/") else opened(pid, at)
            found.append(os.path.normpath(os.path.join(start, name)))
    return found


def open_flags(pid: int, call: Call, arguments: Arguments) -> int:
    if call.action == "creat":
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    flags = arguments[int(call.detail or 0)]
    return word(pid, flags) if call.action == "open2" else flags


def opened(pid: int, descriptor: int) -> str:
    """Return the path of a descriptor, or of the working folder for AT_CWD, or else nothing."""
    descriptor &= 0xFFFFFFFF
    is_cwd = descriptor == AT_CWD & 0xFFFFFFFF
    try:
        return os.readlink(f"/proc/{pid}/cwd" if is_cwd else f"/proc/{pid}/fd/{descriptor}")
    except FileNotFoundError:  # The call is about to fail.
        return ""


def handle_signal(process: int, pid: int, number: int) -> None:
    """Have a thread that is leaving a call run its handler, and come back to where it was.

    The seccomp filter must stop at rt_sigreturn, and at no call that the handler makes.
    """
    usual, only_this = ctypes.c_uint64(), ctypes.c_uint64(~(1 << number - 1))
    ptrace(_GET_MASK, pid, 8, ctypes.byref(usual))
    ptrace(_SET_MASK, pid, 8, ctypes.byref(only_this))
    libc.tgkill(process, pid, number)
    ptrace(CONTINUE, pid, None, None)
    status = _stop_of(pid)
    while os.WSTOPSIG(status) != CALL_STOP:
        stop, event = os.WSTOPSIG(status), status >> 16
        ptrace(UNTIL_CALL if event == SECCOMP_EVENT else CONTINUE, pid, None, 0 if event else stop)
        status = _stop_of(pid)
    ptrace(_SET_MASK, pid, 8, ctypes.byref(usual))


def _stop_of(pid: int) -> int:
    # Waiting for this thread alone would hang if another ended their process.
    stop = os.waitpid(-1, _ALL_THREADS)
    while stop[0] != pid:
        _put_off.append(stop)
        stop = os.waitpid(-1, _ALL_THREADS)
    if not os.WIFSTOPPED(stop[1]):
        _put_off.append(stop)
        raise ProcessLookupError
    return stop[1]
