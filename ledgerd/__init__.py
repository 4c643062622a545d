"""A Git-native ledger that certifies that a run repeats.

The names in `__all__` are the public Python interface. Every module is private.
"""

from typing import TYPE_CHECKING

from ledgerd.base import __version__ as __version__

if TYPE_CHECKING:
    from ledgerd.api import Ledger, check
    from ledgerd.base.errors import Problem, Refusal
    from ledgerd.results import (
        Case,
        Certification,
        Check,
        Comparison,
        Conformance,
        Difference,
        Result,
        Row,
        Run,
        Status,
    )

__all__ = [
    "Case",
    "Certification",
    "Check",
    "Comparison",
    "Conformance",
    "Difference",
    "Ledger",
    "Problem",
    "Refusal",
    "Result",
    "Row",
    "Run",
    "Status",
    "check",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Lazily, since every command and hook imports this package."""
        if name not in __all__:
            raise AttributeError(f"module 'ledgerd' has no attribute {name!r}")
        from ledgerd import api
        from ledgerd.base import errors

        return getattr(errors if name == "Refusal" else api, name)
