"""A Git-native ledger that certifies that a run repeats.

The names in `__all__` are the public Python interface. Every module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ledgerd.base import __version__ as __version__

if TYPE_CHECKING:
    from ledgerd.api import Check, Difference, Ledger, Reason, Row, Run, check
    from ledgerd.base.errors import Problem, Refusal
    from ledgerd.commands.add import Added
    from ledgerd.commands.bisect import Bisection
    from ledgerd.commands.certify import Certification
    from ledgerd.commands.compare import Comparison
    from ledgerd.commands.conform import Case, Conformance
    from ledgerd.commands.gate import GateResult
    from ledgerd.commands.status import Status
    from ledgerd.render.result import Result
    from ledgerd.render.steps import StepsResult

__all__ = [
    "Added",
    "Bisection",
    "Case",
    "Certification",
    "Check",
    "Comparison",
    "Conformance",
    "Difference",
    "GateResult",
    "Ledger",
    "Problem",
    "Reason",
    "Refusal",
    "Result",
    "Row",
    "Run",
    "Status",
    "StepsResult",
    "check",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Load the API when it is first used, since every command and hook imports this package."""
        if name not in __all__:
            raise AttributeError(f"module 'ledgerd' has no attribute {name!r}")
        return getattr(import_module("ledgerd.api"), name)
