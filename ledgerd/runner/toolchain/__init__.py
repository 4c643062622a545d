"""A run's toolchain: what it used beyond its subject, as names with values."""

from collections.abc import Iterable

from ledgerd.records.model import Run
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import Stale
from ledgerd.store.kept import Kept


def today(plan: Plan, runs: Iterable[Run], kept: Kept) -> dict[str, str]:
    """Return what a run of the plan would note now, for each name that these runs have."""
    return {}


def changes_since(plan: Plan, run: Run, now: dict[str, str], kept: Kept) -> list[Stale]:
    """Return how `now`, from `today`, conflicts with a run's toolchain, in words for people."""
    return []
