"""A Git-native ledger that certifies that a run repeats.

The names in `api.__all__` are the public Python interface. Every module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ledgerd.base import __version__ as __version__

if TYPE_CHECKING:
    from ledgerd.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Load the API when it is first used, since every command and hook imports this package."""
        api = import_module("ledgerd.api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'ledgerd' has no attribute {name!r}")
        return getattr(api, name)
