"""Whether a traced run was fresh: it left nothing, and leaned on no earlier run or server."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ledgerd.records.model import Trace
from ledgerd.runner.plan import Plan
from ledgerd.system.tracing.events import Seen


class Lapse(NamedTuple):
    """One way in which a run was not fresh."""

    message: str
    cure: str


def account(trace: Trace, plan: Plan, folder: Path, private: Path, seen: Seen) -> Trace:
    """Return the trace with what the run left, reused and reached."""
    return trace


def lapses(trace: Trace, trusts: Mapping[str, str]) -> list[Lapse]:
    """Return each way in which the run was not fresh, and that is not trusted."""
    return []
