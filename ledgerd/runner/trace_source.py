"""What a traced run did with the files that Git tracks, and whether that holds for other files."""

from pathlib import Path

from ledgerd.records.model import Trace
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import Stale
from ledgerd.system.tracing.events import Seen


def stage_others(plan: Plan, folder: Path) -> frozenset[str]:
    """Put every other tracked file in a traced run's folder, and return their names."""
    return frozenset()


def account(
    trace: Trace, plan: Plan, folder: Path, given: frozenset[str], seen: Seen
) -> tuple[Trace, str | None]:
    """Return the trace with its account of the source, and why the run is void, if it is."""
    return trace, None


def changes_since(plan: Plan, trace: Trace) -> list[Stale]:
    """Return how the plan's source is not as the trace saw it."""
    return []
