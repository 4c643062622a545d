"""The changes that an `against` table declares, and the exact numbers that they speak of.

Checking a table is in `against`, which most commands never import.
"""

import re
from decimal import Decimal

from ledgerd.base.text import count
from ledgerd.records.model import AllowedChange, Output, Subject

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


def describe_change(change: AllowedChange) -> str:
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


def as_float(value: Decimal) -> float:
    """Return the nearest float that is not infinite, which JSON cannot hold."""
    return float(value) if -_HUGE < value < _HUGE else 1e308 if value > 0 else -1e308
