"""ledgerd certifies that a run repeats.

The public interface is the `ledgerd` command. Every module in this package is private.
"""

__version__ = "0.1.0"
