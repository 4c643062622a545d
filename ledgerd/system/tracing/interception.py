"""Which of the kernel's answers the tracer is to change in one run, and what it then reports."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from ledgerd.system.tracing.calls import Call, of_factors


class Clock(NamedTuple):
    """What the clocks are to say, in nanoseconds."""

    starts_at: int | None = None
    """None is the real time."""
    ahead: int = 0
    tick: int = 0
    """How far each read moves a stopped clock, for a program that divides by a duration."""
    runs: bool = False
    only_dates: bool = False
    """The clocks that measure durations are left alone."""


class FileTimes(NamedTuple):
    new: int
    """The time, in seconds, of every file that was made or changed since the check began."""
    earlier: int = 0
    """How far to move the other times of files in the run's folder."""


class User(NamedTuple):
    name: str
    number: int


class Release(NamedTuple):
    """Gives one factor another value, but only at some sites."""

    factor: str
    value: Any
    sites: frozenset[str] | None
    """None is all of them."""


class Interception(NamedTuple):
    values: Mapping[str, Any]
    """By factor. With None, its reads are only counted."""
    scratch: str = ""
    """Where files that stand in for the system's go."""
    since: int = 0
    variables: tuple[str, ...] = ()
    """Each program that starts without one of these is noted."""
    watched: frozenset[str] = frozenset()
    """So is each that opens one of these."""
    release: Release | None = None
    folder: str = ""
    waits_for_start: bool = False

    @property
    def factors(self) -> set[str]:
        return {*self.values, *([self.release.factor] if self.release else ())}

    def calls(self) -> dict[int, Call]:
        return of_factors(self.factors, bool(self.release))


class Frame(NamedTuple):
    file: str | None
    line: int | None
    function: str
    library: str = ""
    """The file of machine code. Python's frames have none."""
    offset: int = 0


class Site(NamedTuple):
    """A place that reads a factor."""

    program: str
    command: str
    call: str
    stack: list[Frame]
    """From the innermost."""
    own: Frame | None
    """The innermost frame of the user's own code."""
    is_shown: bool = True
    """Or else it is only where two runs first part."""

    def within(self, *folders: str) -> "Site":
        """Return the site with the paths that its files have in the project."""

        def inside(text: str) -> str:
            return re.sub("|".join(re.escape(f"{folder}/") for folder in folders), "", text)

        def moved(frame: Frame) -> Frame:
            return frame._replace(file=frame.file and inside(frame.file))

        stack, own = [*map(moved, self.stack)], self.own and moved(self.own)
        return self._replace(stack=stack, own=own, command=inside(self.command))


class InterceptionReport:
    def __init__(self) -> None:
        self.reads: Counter[str] = Counter()
        self.started_without: dict[str, list[str]] = {}
        """For each variable, the programs."""
        self.opened: dict[str, str] = {}
        """For each watched file, the first program."""
        self.escapes: dict[str, str] = {}
        """By factor, how a program got away from it."""
        self.gap = ""
        """Why not every process was intercepted."""
        self.server = ""
        """A connection to a process that is no part of the run."""
        self.network = ""
        """An attempt to reach one by an Internet address, whether or not it got through."""
        self.was_kept_offline = False
        """Whether such an attempt was refused, since entropy was pinned."""
        self.sites: dict[str, Site] = {}
        self.ran: set[str] = set()
        """The programs that were started, and the Python packages that were imported."""
