"""The smallest round tolerance that covers the float noise in some differences."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from ledgerd.outputs.diagnosis.causes import Cause
from ledgerd.outputs.diagnosis.groups import Group, numbers_in
from ledgerd.records import ids
from ledgerd.records.model import Mask

TOO_LARGE = "too large to call noise"
_NOISE_IN_TEXT = 2e-5


def is_too_large(found: Group) -> bool:
    spread = found.example.spread
    return bool(spread and spread.element.is_float and found.cause is Cause.REAL)


def by_output(groups: Iterable[Group]) -> dict[str, list[Group]]:
    noisy = defaultdict(list)
    for found in groups:
        if found.cause is Cause.FLOAT:
            noisy[found.output].append(found)
    return noisy


def covering(groups: Iterable[Group], old: Mask | None = None) -> Mask:
    """Near zero, noise is a large share of a value. That takes `atol`, and the rest `rtol`."""
    rtol, atol = (float(old.rtol), float(old.atol)) if old else (0.0, 0.0)
    gaps = [
        (abs(gap), share, share > (one.spread.noise if one.spread else _NOISE_IN_TEXT))
        for found in groups
        for one in found.members
        for gap, share in numbers_in(one)
    ]
    atol = max(atol, _round(max((gap for gap, _, is_near_zero in gaps if is_near_zero), default=0)))
    share = max((share for gap, share, _ in gaps if gap > atol), default=0)
    rtol = max(rtol, _round(share / (1 - share)))  # Either side may be the reference.
    if not (rtol or atol):  # Zeros of other signs.
        rtol = 1e-16
    spelt = [ids.bound_text(Decimal(repr(bound))) for bound in (rtol, atol)]
    return Mask(action="tolerance", rtol=spelt[0], atol=spelt[1])


def _round(bound: float) -> float:
    """Up to a power of ten."""
    power = float(f"1e{Decimal(repr(bound)).adjusted()}")
    return (
        0
        if not bound
        else power
        if power >= bound
        else float(f"1e{Decimal(repr(bound)).adjusted() + 1}")
    )
