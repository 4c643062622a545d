"""ledgerd's own trouble, which must never be signed as the failure of a program."""

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.outputs.node import TooSlow
from ledgerd.records.model import Run
from ledgerd.records.text import one_line
from ledgerd.store.kept import NotKept
from ledgerd.system.signals import CutShort

TROUBLE = (Exception, CutShort)
_CONDITION = "unjudged"


class NotStarted(Problem):
    """This host cannot make such a run at all, so there is nothing to record."""


def described(error: BaseException) -> str:
    if isinstance(error, CutShort):
        return "ledgerd was stopped"
    if isinstance(error, NotKept):
        return "the bytes that it is held against could not be had"
    if isinstance(error, MemoryError):
        return "ledgerd ran out of memory"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return (
        str(error)
        if isinstance(error, Problem | OSError | TooSlow)
        else f"a bug in ledgerd: {error!r}"
    )


def left_unjudged(run: Run, why: str) -> Run:
    """`run` is complete under no masks, and was meant to have some."""
    return structs.replace(run, conditions=run.conditions | {_CONDITION: one_line(why, 300)})


def why_unjudged(run: Run) -> str | None:
    return str(run.conditions.get(_CONDITION, "")) or None
