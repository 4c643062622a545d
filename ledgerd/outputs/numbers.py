"""Reads the text of a leaf as an exact number."""

import re
from decimal import Decimal
from fractions import Fraction

_NUMBER = re.compile(
    r"[-+]?([0-9]{1,400}([.,][0-9]{0,400})?|\.[0-9]{1,400})([eE][-+]?[0-9]{1,3})?",
)
_HUGE = 10**308
# A decimal comma, or one between thousands?
_DOUBTFUL = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def number(text: str) -> Decimal | None:
    if not _NUMBER.fullmatch(text := text.strip()) or is_doubtful(text):
        return None
    return Decimal(text.replace(",", "."))


def is_doubtful(text: str) -> bool:
    return _DOUBTFUL.fullmatch(text.strip()) is not None


def as_float(value: Decimal | Fraction) -> float:
    """Never infinite, which JSON cannot hold."""
    return float(value) if -_HUGE < value < _HUGE else 1e308 if value > 0 else -1e308
