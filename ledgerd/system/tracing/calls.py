"""The system calls that the tracer stops at, and the seccomp filter that lets all others pass."""

import os
import struct
from collections.abc import Iterable
from typing import NamedTuple


class Call(NamedTuple):
    action: str
    x86_64: int | None
    aarch64: int | None
    paths: tuple[tuple[int | None, int], ...] = ()
    """For each path, the places of its folder's descriptor and of its text among the arguments."""
    detail: int | str | None = None
    """The place of the flags or of the address, or what the call hides from the tracer."""
    needs: int | None = None
    """The place of an argument that must not be zero, for the call to be stopped at."""
    bits: int = 0
    """If set, that argument must have one of these bits."""


FIRST, _SECOND, AT_FOLDER, _TO = (None, 0), (None, 1), (0, 1), (2, 3)
_MOUNTS = "it changed its view of the file system"
ALWAYS = {
    "open": Call("open", 2, None, (FIRST,), 1),
    "creat": Call("write", 85, None, (FIRST,)),
    "openat": Call("open", 257, 56, (AT_FOLDER,), 2),
    "openat2": Call("open2", 437, 437, (AT_FOLDER,), 2),
    "execve": Call("exec", 59, 221, (FIRST,)),
    "execveat": Call("exec", 322, 281, (AT_FOLDER,)),
    "truncate": Call("write", 76, 45, (FIRST,)),
    "mkdir": Call("write", 83, None, (FIRST,)),
    "mkdirat": Call("write", 258, 34, (AT_FOLDER,)),
    "symlink": Call("write", 88, None, (_SECOND,)),
    "symlinkat": Call("write", 266, 36, ((1, 2),)),
    "chmod": Call("write", 90, None, (FIRST,)),
    "fchmodat": Call("write", 268, 53, (AT_FOLDER,)),
    "unlink": Call("remove", 87, None, (FIRST,)),
    "rmdir": Call("remove", 84, None, (FIRST,)),
    "unlinkat": Call("remove", 263, 35, (AT_FOLDER,)),
    "rename": Call("move", 82, None, (FIRST, _SECOND)),
    "renameat": Call("move", 264, 38, (AT_FOLDER, _TO)),
    "renameat2": Call("move", 316, 276, (AT_FOLDER, _TO)),
    "link": Call("link", 86, None, (FIRST, _SECOND)),
    "linkat": Call("link", 265, 37, (AT_FOLDER, _TO)),
    "connect": Call("address", 42, 203, (), 1),
    "sendto": Call("address", 44, 206, (), 4),
    "sendmsg": Call("message", 46, 211, (), 1),
    "sendmmsg": Call("message", 307, 269, (), 1),
    "bind": Call("bind", 49, 200, (), 1),
    "io_uring_setup": Call("gap", 425, 425, (), "it used io_uring, which opens files unseen"),
    "open_by_handle_at": Call("gap", 304, 265, (), "it opened a file by its handle"),
    "mount": Call("gap", 165, 40, (), _MOUNTS),
    "move_mount": Call("gap", 429, 429, (), _MOUNTS),
    "chroot": Call("gap", 161, 51, (), _MOUNTS),
    "pivot_root": Call("gap", 155, 41, (), _MOUNTS),
    "setns": Call("gap", 308, 268, (), _MOUNTS),
}
_LOOKING = {
    "stat": Call("look", 4, None, (FIRST,)),
    "lstat": Call("look", 6, None, (FIRST,)),
    "access": Call("look", 21, None, (FIRST,)),
    "chdir": Call("look", 80, 49, (FIRST,)),
    "newfstatat": Call("look", 262, 79, (AT_FOLDER,)),
    "statx": Call("look", 332, 291, (AT_FOLDER,)),
    "faccessat": Call("look", 269, 48, (AT_FOLDER,)),
    "faccessat2": Call("look", 439, 439, (AT_FOLDER,)),
}
MACHINE = os.uname().machine
ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}.get(MACHINE)

_LOAD, _IF_EQUAL, _IF_ANY, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _TRACE = 0x7FFF0000, 0x7FF00000


def by_number(every: Iterable[Call]) -> dict[int, Call]:
    """Return those calls that this machine has, by their numbers on it."""
    return {getattr(call, MACHINE): call for call in every if getattr(call, MACHINE) is not None}


def of_files(with_looks: bool) -> dict[int, Call]:
    return by_number([*ALWAYS.values(), *(_LOOKING.values() if with_looks else ())])


def seccomp_filter(calls: dict[int, Call]) -> bytes:
    """Return classic BPF over the call's number at offset 0, architecture at 4, arguments at 16."""
    allow, trace = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _TRACE)
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, ARCH or 0), allow, (_LOAD, 0, 0, 0)]
    for number, call in calls.items():
        then = [trace]
        if call.needs is not None:
            low, high = ((_LOAD, 0, 0, start + 8 * call.needs) for start in (16, 20))
            then = [low, (_IF_EQUAL, 0, 3, 0), high, (_IF_EQUAL, 0, 1, 0), allow, trace]
            if call.bits:
                then = [low, (_IF_ANY, 1, 0, call.bits), allow, trace]
        steps += [(_IF_EQUAL, 0, len(then), number), *then]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, allow])


# The calls through which each factor reaches a program.
_WATCHED = [
    *(ALWAYS[name] for name in ("open", "openat", "openat2", "bind")),
    Call("connect", 42, 203),
    Call("sendto", 44, 206, needs=4),
    Call("io_uring_setup", 425, 425),
]
# The detail is the place of the buffer.
_STATS = [
    Call("stat", 4, None, (FIRST,), 1),
    Call("stat", 5, 80, (), 1),
    Call("stat", 6, None, (FIRST,), 1),
    Call("stat", 262, 79, (AT_FOLDER,), 2),
    Call("statx", 332, 291, (AT_FOLDER,), 4),
]
# The detail has a digit for the place of each argument that is a user or a group.
_TAKING_IDS = [
    *(Call("take_ids", *numbers, (), "0") for numbers in ((105, 146), (106, 144))),
    *(Call("take_ids", *numbers, (), "01") for numbers in ((113, 145), (114, 143))),
    *(Call("take_ids", *numbers, (), "012") for numbers in ((117, 147), (119, 149))),
    *(Call("take_ids", x86, arm, (), "12") for x86, arm in ((92, None), (93, 55), (94, None))),
    Call("take_ids", 260, 54, (), "23"),
]
_GETRANDOM = Call("getrandom", 318, 278)
_BY_FACTOR = {
    "clock": [
        Call("clock_gettime", 228, 113),
        Call("gettimeofday", 96, 169),
        Call("time", 201, None),
        Call("futex", 202, 98, needs=3),
        Call("clock_nanosleep", 230, 115, needs=1),
        Call("timerfd_settime", 286, 86, needs=1),
    ],
    "entropy": [_GETRANDOM, Call("sendmsg", 46, 211), Call("sendmsg", 307, 269)],
    "hash-seed": [_GETRANDOM],
    "readdir": [Call("getdents64", 217, 61)],
    "hostname": [Call("uname", 63, 160)],
    "user": [
        Call("getuid", 102, 174),
        Call("geteuid", 107, 175),
        Call("getgid", 104, 176),
        Call("getegid", 108, 177),
        Call("getresuid", 118, 148),
        Call("getresgid", 120, 150),
        *_TAKING_IDS,
        *_STATS,
    ],
    "file-times": _STATS,
    "file-modes": _STATS,
    "cpus": [Call("sched_getaffinity", 204, 123), Call("sched_setaffinity", 203, 122)],
    "folder": [Call("getcwd", 79, 17)],
    "line": [Call("getpriority", 140, 141)],
}


def of_factors(factors: set[str], takes_stacks: bool) -> dict[int, Call]:
    own = (call for factor in factors for call in _BY_FACTOR.get(factor, ()))
    for_stacks = [Call("rt_sigreturn", 15, 139)] if takes_stacks else []
    return by_number([*_WATCHED, *own, *for_stacks])
