"""What the Python API returns. docs/reference/python.md describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Standing = Literal["certified", "contested", "unsupported", "unresolved", "withdrawn"]


@dataclass(frozen=True, kw_only=True)
class Run:
    """One process: how it ended, and the ID of what it made or the cause of its failure."""

    id: str | None
    """None for a run that was not recorded."""
    end: Literal["complete", "failed", "void"]
    outcome: str | None
    cause: str | None


@dataclass(frozen=True, kw_only=True)
class Row:
    """A claim that runs agree, and how it stands today."""

    id: str
    procedure: str
    route: str
    standing: Standing
    processes: int
    outcome: str
    exact: bool = True
    """False if its runs agree only within a tolerance."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    """The leaves that differ at one path, and the two values of the first."""

    output: str
    path: str
    count: int
    cause: str
    values: tuple[str | None, str | None]


@dataclass(frozen=True, kw_only=True)
class Result:
    """True where the command would exit 0, so that `assert result` can fail."""

    ok: bool
    runs: tuple[Run, ...]
    differences: tuple[Difference, ...]
    text: str = field(repr=False)
    """What the command prints."""
    data: Mapping[str, Any] = field(repr=False)
    """What it prints with --json."""

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, kw_only=True)
class Certification(Result):
    """Has the row, or the name of the rule that refused it."""

    row: Row | None
    refused_by: str | None


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """Has the ID of the finding, unless the verdict is `unreadable`."""

    verdict: Literal["effect", "no-effect", "unreadable"]
    finding: str | None


@dataclass(frozen=True, kw_only=True)
class Case:
    """One oracle, by its ID, and how many of its leaves the procedure's run matched."""

    oracle: str
    name: str
    matches: bool | None
    """None if it could not be scored."""
    leaves: int
    matched: int
    first: str | None
    """The output and the path of the first leaf that differs."""


@dataclass(frozen=True, kw_only=True)
class Conformance(Result):
    """True if every case matches."""

    cases: tuple[Case, ...]


@dataclass(frozen=True, kw_only=True)
class Check(Result):
    """`repeats` is None if the runs could not tell. `sensitive_to` names what `vary` found."""

    repeats: bool | None
    sensitive_to: tuple[str, ...]
    sites: tuple[tuple[str, str | None, int | None], ...] = ()
    """What `locate` found: each factor, file and line."""


@dataclass(frozen=True, kw_only=True)
class Status(Result):
    """True if no row is in doubt or, of a procedure, if one is certified."""

    rows: tuple[Row, ...]
