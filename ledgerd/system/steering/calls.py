"""The system calls through which each factor reaches a program."""

from ledgerd.system.tracing.calls import ALWAYS, Call, by_number

_PATH, _AT = ((None, 0),), ((0, 1),)
_WATCHED = [
    *(ALWAYS[name] for name in ("open", "openat", "openat2", "bind")),
    Call("connect", 42, 203),
    Call("sendto", 44, 206, needs=4),
    Call("io_uring_setup", 425, 425),
]
# The detail is the place of the buffer.
_STATS = [
    Call("stat", 4, None, _PATH, 1),
    Call("stat", 5, 80, (), 1),
    Call("stat", 6, None, _PATH, 1),
    Call("stat", 262, 79, _AT, 2),
    Call("statx", 332, 291, _AT, 4),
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


def needed_by(factors: set[str], takes_stacks: bool) -> dict[int, Call]:
    own = (call for factor in factors for call in _BY_FACTOR.get(factor, ()))
    return by_number([*_WATCHED, *own, *[Call("rt_sigreturn", 15, 139)] * takes_stacks])
