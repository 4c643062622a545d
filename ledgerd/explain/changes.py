"""The changes that an `against` table declares, and the exact numbers that they speak of.

Checking a table is in `against`, which most commands never import.
"""

import re
from decimal import Decimal
from fractions import Fraction

from ledgerd.base.text import count
from ledgerd.records.model import Change, Output, Subject

_NUMBER = re.compile(r"[-+]?([0-9]{1,400}([.,][0-9]{0,400})?|\.[0-9]{1,400})([eE][-+]?[0-9]{1,3})?")
_HUGE = 10**308
# A decimal comma, or one between thousands?
_DOUBTFUL = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def input_named(subject: Subject, name: str) -> Output | None:
    """Return the input file with this parameter or staged name, as an output, or else None."""
    staged = subject.params.get(name, name)
    for item in subject.inputs:
        if item.name in (staged, name) and item.type == "file":
            sha = item.sha256
            return Output(type="file", raw=sha, size=item.size, digest=sha, leaves=0, hidden=0)
    return None


def describe_change(change: Change) -> str:
    terms = {"from": change.before, "to": change.after, "add": change.add, "within": change.within}
    words = [f"{word} {value}" for word, value in terms.items() if value is not None]
    times = "" if change.count is None else f", exactly {count(change.count, 'leaf')}"
    return (" ".join(words) or "derived") + times


def exact_number(text: str) -> Decimal | None:
    """Return the number that a leaf's text is, or None if it is none or its comma is in doubt."""
    if not _NUMBER.fullmatch(text.strip()) or is_doubtful(text):
        return None
    return Decimal(text.strip().replace(",", "."))


def is_doubtful(text: str) -> bool:
    return _DOUBTFUL.fullmatch(text.strip()) is not None


def as_float(value: Decimal | Fraction) -> float:
    """Return the nearest float that is not infinite, which JSON cannot hold."""
    return float(value) if -_HUGE < value < _HUGE else 1e308 if value > 0 else -1e308


def is_free(change: Change) -> bool:
    return change.before is change.after is change.add is None


def is_value(wanted: str | None, text: str) -> bool:
    """Return whether a leaf's text is the `from` or the `to` that is wanted, if any is."""
    if wanted is None or wanted == text or (wanted in ("true", "false") and wanted == text.lower()):
        return True
    value = exact_number(text)
    return value is not None and value == exact_number(wanted)


def is_sum(change: Change, x: Fraction, y: Fraction) -> bool:
    """Return whether `y` is `x` plus the change's `add`, within its slack."""
    step, slack = exact_number(change.add or ""), exact_number(change.within or "0")
    if step is None or slack is None:
        return False
    # A program that adds in binary floating point prints 0.30000000000000004.
    is_float_sum = y.denominator > 10**9 and as_float(x) + as_float(step) == as_float(y)
    return abs(y - x - Fraction(step)) <= Fraction(slack) or is_float_sum
