"""`check --vary`: provokes nondeterminism, and names its cause."""

from collections.abc import Collection
from typing import NamedTuple

CORE = (
    *("clock", "hash-seed", "aslr", "folder", "timezone"),
    *("locale", "umask", "cpus", "file-order"),
)
"""Plain --vary fails on these alone, and for good: scripts depend on its exit status."""
EXTRA = ("entropy", "readdir", "hostname", "user", "file-times", "file-modes")
FACTORS = CORE + EXTRA

ELSEWHERE = ", and that process was not varied"
SHAM = "vary:sham"
FORWARDS = "vary:file-order:forwards"
"""On another file system, whose path and order may both differ from the control's."""


class Asked(NamedTuple):
    factors: tuple[str, ...] = ()
    counted: tuple[str, ...] = ()
    """Those that decide the exit status."""
    is_all: bool = False
    locates: bool = False


def asked_for(vary: bool, vary_all: bool, named: Collection[str], locate: bool) -> Asked:
    if chosen := tuple(factor for factor in FACTORS if factor in named):
        return Asked(chosen, chosen, vary_all, locate)
    if vary or vary_all or locate:
        return Asked(FACTORS, FACTORS if vary_all else CORE, vary_all, locate)
    return Asked()
