"""Why a run did not complete. A record holds only a sentence, so its first words are frozen."""

from enum import StrEnum

from ledgerd.records.model import Run


class Why(StrEnum):
    EXIT = "exit"
    KILLED = "killed by"
    TIMEOUT = "timed out"
    STOPPED = "stopped"
    INPUT = "input"
    OUTPUT = "output"
    AGAINST = "against"
    SHADOWED = "shadowed"
    EXPORT = "the export"
    GUARDED = "it was kept"
    UNTRACED = "could not be traced"


def why_ended(run: Run) -> Why | None:
    """None for a complete run, and for any other cause."""
    return next((why for why in Why if (run.cause or "").startswith(f"{why} ")), None)
