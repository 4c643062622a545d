"""The system calls that the tracer stops at, with their numbers and what their arguments mean."""

import os
from collections.abc import Generator, Iterable
from typing import NamedTuple

MACHINE = os.uname().machine
ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}.get(MACHINE)
LAST_KNOWN = 469
"""Every call up to this one, which came with Linux 6.17, was considered for the table below."""
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

Arguments = tuple[int, ...]
Steps = Generator[None, int, None]
"""What comes before `yield` runs as a call starts. The rest gets its result."""


class Call(NamedTuple):
    action: str
    x86_64: int | None
    aarch64: int | None
    paths: tuple[tuple[int | None, int | None], ...] = ()
    """For each path, the places of its folder's descriptor and of its text among the arguments."""
    detail: int | str | None = None
    """The place of the flags, the mode or the address, or what the call hides from the tracer."""
    follows: bool = True
    """Whether it follows a link at the end of its first path. None follows one in its second."""
    unless: tuple[int, int] = (0, 0)
    """The place of some flags, and the bit among them that turns `follows` round."""
    needs: int | None = None
    """The place of an argument that must not be zero, for the call to be stopped at."""
    bits: int = 0
    """If set, that argument must have one of these bits."""
    among: tuple[int, ...] = ()
    """If set, that argument must be one of these."""


_FIRST, _AT, _OPENED = ((None, 0),), ((0, 1),), ((0, None),)
_BOTH, _BOTH_AT = ((None, 0), (None, 1)), ((0, 1), (2, 3))
_NO_FOLLOW, _FOLLOW, _WATCH_LINK = 0x100, 0x400, 0x2000000
# FS_IOC_SETFLAGS, FS_IOC_SETVERSION, FS_IOC_FSSETXATTR and FS_IOC_ENABLE_VERITY.
_SETTING_FLAGS = (0x40086602, 0x40087602, 0x401C5820, 0x40806685)
_NEW_LISTENER = 8
_MOUNTS = "it changed its view of the file system"
_KERNEL = "it changed the kernel's own state"
_KEYS = "it used the kernel's keyrings"
_QUEUE = "it used a POSIX message queue"

NOTED = {
    "open": Call("open", 2, None, _FIRST, 1, unless=(1, os.O_NOFOLLOW)),
    "openat": Call("open", 257, 56, _AT, 2, unless=(2, os.O_NOFOLLOW)),
    "openat2": Call("open2", 437, 437, _AT, 2),
    "creat": Call("creat", 85, None, _FIRST),
    "execve": Call("exec", 59, 221, _FIRST),
    "execveat": Call("exec", 322, 281, _AT, unless=(4, _NO_FOLLOW)),
    "getdents": Call("list", 78, None, _OPENED),
    "getdents64": Call("list", 217, 61, _OPENED),
    "readlink": Call("readlink", 89, None, _FIRST, follows=False),
    "readlinkat": Call("readlink", 267, 78, _AT, follows=False),
    # These learn that a path is there.
    "stat": Call("look", 4, None, _FIRST),
    "lstat": Call("look", 6, None, _FIRST, follows=False),
    "newfstatat": Call("look", 262, 79, _AT, unless=(3, _NO_FOLLOW)),
    "statx": Call("look", 332, 291, _AT, unless=(2, _NO_FOLLOW)),
    "statfs": Call("look", 137, 43, _FIRST),
    "access": Call("look", 21, None, _FIRST),
    "faccessat": Call("look", 269, 48, _AT),
    "faccessat2": Call("look", 439, 439, _AT, unless=(3, _NO_FOLLOW)),
    "chdir": Call("look", 80, 49, _FIRST),
    "getxattr": Call("look", 191, 8, _FIRST),
    "lgetxattr": Call("look", 192, 9, _FIRST, follows=False),
    "getxattrat": Call("look", 464, 464, _AT, unless=(2, _NO_FOLLOW)),
    "listxattr": Call("look", 194, 11, _FIRST),
    "llistxattr": Call("look", 195, 12, _FIRST, follows=False),
    "listxattrat": Call("look", 465, 465, _AT, unless=(2, _NO_FOLLOW)),
    "file_getattr": Call("look", 468, 468, _AT, unless=(4, _NO_FOLLOW)),
    "inotify_add_watch": Call("look", 254, 27, ((None, 1),), unless=(2, _WATCH_LINK)),
    "name_to_handle_at": Call("look", 303, 264, _AT, follows=False, unless=(4, _FOLLOW)),
    # These change a folder's entries.
    "mkdir": Call("make", 83, None, _FIRST, follows=False),
    "mkdirat": Call("make", 258, 34, _AT, follows=False),
    "mknod": Call("make", 133, None, _FIRST, follows=False),
    "mknodat": Call("make", 259, 33, _AT, follows=False),
    "symlink": Call("symlink", 88, None, ((None, 1),), follows=False),
    "symlinkat": Call("symlink", 266, 36, ((1, 2),), follows=False),
    "unlink": Call("remove", 87, None, _FIRST, follows=False),
    "rmdir": Call("remove", 84, None, _FIRST, follows=False),
    "unlinkat": Call("remove", 263, 35, _AT, follows=False),
    "rename": Call("move", 82, None, _BOTH, follows=False),
    "renameat": Call("move", 264, 38, _BOTH_AT, follows=False),
    "renameat2": Call("move", 316, 276, _BOTH_AT, 4, follows=False),
    "link": Call("link", 86, None, _BOTH, follows=False),
    "linkat": Call("link", 265, 37, _BOTH_AT, follows=False, unless=(4, _FOLLOW)),
    # These change a file, and need no descriptor that may write to it.
    "truncate": Call("change", 76, 45, _FIRST),
    "chmod": Call("chmod", 90, None, _FIRST, 1),
    "fchmod": Call("chmod", 91, 52, _OPENED, 1),
    "fchmodat": Call("chmod", 268, 53, _AT, 2),
    "fchmodat2": Call("chmod", 452, 452, _AT, 2, unless=(3, _NO_FOLLOW)),
    "chown": Call("change", 92, None, _FIRST),
    "fchown": Call("change", 93, 55, _OPENED),
    "lchown": Call("change", 94, None, _FIRST, follows=False),
    "fchownat": Call("change", 260, 54, _AT, unless=(4, _NO_FOLLOW)),
    "utime": Call("change", 132, None, _FIRST),
    "utimes": Call("change", 235, None, _FIRST),
    "futimesat": Call("change", 261, None, _AT),
    "utimensat": Call("change", 280, 88, _AT, unless=(3, _NO_FOLLOW)),
    "setxattr": Call("change", 188, 5, _FIRST),
    "lsetxattr": Call("change", 189, 6, _FIRST, follows=False),
    "fsetxattr": Call("change", 190, 7, _OPENED),
    "setxattrat": Call("change", 463, 463, _AT, unless=(2, _NO_FOLLOW)),
    "removexattr": Call("change", 197, 14, _FIRST),
    "lremovexattr": Call("change", 198, 15, _FIRST, follows=False),
    "fremovexattr": Call("change", 199, 16, _OPENED),
    "removexattrat": Call("change", 466, 466, _AT, unless=(2, _NO_FOLLOW)),
    "file_setattr": Call("change", 469, 469, _AT, unless=(4, _NO_FOLLOW)),
    "ioctl": Call("change", 16, 29, _OPENED, needs=1, among=_SETTING_FLAGS),
    # These may reach another process.
    "bind": Call("bind", 49, 200, (), 1),
    "listen": Call("listen", 50, 201),
    "connect": Call("connect", 42, 203, (), 1),
    "sendto": Call("sendto", 44, 206, (), 4, needs=4),
    "sendmsg": Call("sendmsg", 46, 211),
    "sendmmsg": Call("sendmmsg", 307, 269),
    "kill": Call("process", 62, 129, (), 0, needs=1),
    "tkill": Call("process", 200, 130, (), 0, needs=1),
    "tgkill": Call("process", 234, 131, (), 0, needs=2),
    "rt_sigqueueinfo": Call("process", 129, 138, (), 0, needs=1),
    "rt_tgsigqueueinfo": Call("process", 297, 240, (), 0, needs=2),
    "ptrace": Call("process", 101, 117, (), 1),
    "process_vm_readv": Call("process", 310, 270, (), 0),
    "process_vm_writev": Call("process", 311, 271, (), 0),
    "pidfd_send_signal": Call("pidfd", 424, 424, needs=1),
    "pidfd_getfd": Call("pidfd", 438, 438),
    "shmget": Call("ipc_get", 29, 194, (), "shm"),
    "shmat": Call("ipc", 30, 196, (), "shm"),
    "shmctl": Call("ipc", 31, 195, (), "shm"),
    "semget": Call("ipc_get", 64, 190, (), "sem"),
    "semop": Call("ipc", 65, 193, (), "sem"),
    "semctl": Call("ipc", 66, 191, (), "sem"),
    "semtimedop": Call("ipc", 220, 192, (), "sem"),
    "msgget": Call("ipc_get", 68, 186, (), "msg"),
    "msgsnd": Call("ipc", 69, 189, (), "msg"),
    "msgrcv": Call("ipc", 70, 188, (), "msg"),
    "msgctl": Call("ipc", 71, 187, (), "msg"),
    # If one of these succeeds, the trace is not complete.
    "open_by_handle_at": Call("gap", 304, 265, (), "it opened a file by its handle"),
    "uselib": Call("gap", 134, None, (), "it loaded a library with uselib"),
    "fanotify_init": Call("gap", 300, 262, (), "it used fanotify, which opens files unseen"),
    "seccomp": Call("gap", 317, 277, (), "it answered its own calls", needs=1, bits=_NEW_LISTENER),
    "mq_open": Call("gap", 240, 180, (), _QUEUE),
    "mq_unlink": Call("gap", 241, 181, (), _QUEUE),
    "add_key": Call("gap", 248, 217, (), _KEYS),
    "request_key": Call("gap", 249, 218, (), _KEYS),
    "keyctl": Call("gap", 250, 219, (), _KEYS),
    "mount": Call("gap", 165, 40, (), _MOUNTS),
    "umount2": Call("gap", 166, 39, (), _MOUNTS),
    "open_tree": Call("gap", 428, 428, (), _MOUNTS),
    "open_tree_attr": Call("gap", 467, 467, (), _MOUNTS),
    "move_mount": Call("gap", 429, 429, (), _MOUNTS),
    "fsopen": Call("gap", 430, 430, (), _MOUNTS),
    "fspick": Call("gap", 433, 433, (), _MOUNTS),
    "mount_setattr": Call("gap", 442, 442, (), _MOUNTS),
    "chroot": Call("gap", 161, 51, (), _MOUNTS),
    "pivot_root": Call("gap", 155, 41, (), _MOUNTS),
    "setns": Call("gap", 308, 268, (), _MOUNTS),
    "acct": Call("gap", 163, 89, (), _KERNEL),
    "swapon": Call("gap", 167, 224, (), _KERNEL),
    "swapoff": Call("gap", 168, 225, (), _KERNEL),
    "quotactl": Call("gap", 179, 60, (), _KERNEL),
    "quotactl_fd": Call("gap", 443, 443, (), _KERNEL),
    "init_module": Call("gap", 175, 105, (), _KERNEL),
    "finit_module": Call("gap", 313, 273, (), _KERNEL),
    "delete_module": Call("gap", 176, 106, (), _KERNEL),
    "bpf": Call("gap", 321, 280, (), _KERNEL),
}
QUICK = frozenset({"open", "exec", "list", "readlink", "look", "process", "pidfd"})
"""The actions whose result the tracer can work out as they start, unless they open to write."""
START_CALL = NOTED["openat"]._replace(needs=2, bits=os.O_NOCTTY)
"""How a sandbox opens START. Few other opens have that flag, so a guard need not stop at them."""
SENDING = frozenset({"connect", "sendto", "sendmsg", "sendmmsg"})


def by_number(every: Iterable[Call]) -> dict[int, Call]:
    """Return those calls that this machine has, by their numbers on it."""
    return {getattr(call, MACHINE): call for call in every if getattr(call, MACHINE) is not None}


def if_writing(call: Call) -> Call:
    """Return an open that is stopped at only if it may write or create. Others stay as they are."""
    return (
        call._replace(needs=int(call.detail or 0), bits=WRITING) if call.action == "open" else call
    )


# The calls through which each factor reaches a program.
_WATCHED = [
    *(NOTED[name] for name in ("open", "openat", "openat2")),
    *(NOTED[name] for name in ("bind", "listen", "connect", "sendto")),
]
# The detail is the place of the buffer.
_STATS = [
    Call("stat", 4, None, _FIRST, 1),
    Call("stat", 5, 80, (), 1),
    Call("stat", 6, None, _FIRST, 1),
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
    "entropy": [_GETRANDOM, NOTED["sendmsg"], NOTED["sendmmsg"]],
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
