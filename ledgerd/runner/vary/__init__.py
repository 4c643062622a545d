"""`check --vary`: provokes nondeterminism, and names its cause. This file needs no tracer."""

from collections.abc import Collection
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.system import CAN_TRACE, NO_TRACER

FACTORS = (
    *("clock", "hash-seed", "aslr", "folder", "timezone", "locale", "umask", "cpus"),
    *("file-order", "entropy", "readdir", "hostname", "user", "file-times", "file-modes"),
    *("cpu-features", "heap"),
)

FORWARDS = "vary:file-order:forwards"
"""On another file system, whose path and order may both differ from the control's."""


class Asked(NamedTuple):
    factors: tuple[str, ...] = ()
    locates: bool = False


def asked_for(vary: bool, named: Collection[str], locate: bool) -> Asked:
    if (vary or named or locate) and not CAN_TRACE:
        raise Problem(f"a factor is varied by the tracer, and {NO_TRACER}. Use a Linux host.")
    if named:
        return Asked(tuple(factor for factor in FACTORS if factor in named), locate)
    return Asked(FACTORS if vary or locate else (), locate)
