"""Gives a run what `reads` names in the home, or among the ignored files, at its usual place."""

from pathlib import Path
from typing import NamedTuple

from ledgerd.runner.plan import Plan


class Lent(NamedTuple):
    places: dict[str, str]
    """Each place in the run's folder or home, and the user's own path that it stands for."""


def lend(plan: Plan, folder: Path, home: Path) -> Lent:
    """Put them in the run's folder and home. A run in the user's own gets nothing."""
    return Lent({})
