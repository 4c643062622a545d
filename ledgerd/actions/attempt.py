"""The three ways in which a certification ends."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from ledgerd.actions.runs import NewRuns
from ledgerd.base.errors import Reason, Refusal
from ledgerd.explain.groups import Group
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.subjects import Split
from ledgerd.queries.view import Delivery
from ledgerd.records.model import Rejudgement, Run
from ledgerd.runner.trace_listing import Stale


class Attempt(Struct, kw_only=True):
    """What is known however a certification ends."""

    made: NewRuns
    stale: Sequence[Stale] = ()
    rejudged: dict[str, Rejudgement] = {}
    hints: dict[str, str] = {}
    """For the masks that matched nothing."""
    parked: list[Path] = []
    processes: int = 0
    why_not: list[Reason] = []


class Certified(Attempt, kw_only=True):
    row: RowStatus
    is_new: bool
    on_hub: bool | None
    delivery: Delivery | None
    unrepeated_twins: list[str]
    differs_from: tuple[RowStatus, Sequence[str]] | None
    """The procedure's last row for the same case, and the outputs that have changed since."""
    changed: Sequence[Stale]
    """What had changed on this host before the new runs."""


class Refused(Attempt, kw_only=True):
    refusal: Refusal
    groups: list[Group] = []
    splits: list[Split] = []
    contrast: tuple[Run, list[Run]] | None = None
    """A run that a row cites or would, and those that are at odds."""
    is_pin_unproven: bool = False
    is_noise: bool = True
    """False if the runs that differ have other toolchains, for which a mask is no cure."""


class Void(Attempt, kw_only=True):
    """A run was void, or was not fresh, so there is no verdict."""


Attempted = Certified | Refused | Void
