"""Holds a batch of an array's floats against the reference's. It is plain IEEE arithmetic."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledgerd.formats import arrays
from ledgerd.formats.arrays import Element
from ledgerd.formats.tolerance import Deviation, Tolerance

Numbers = NDArray[Any]


def bits_of(element: Element, data: bytes) -> Numbers:
    kind = "<u" if element.size in (1, 2, 4, 8) else "V"
    return np.frombuffer(data, f"{kind}{element.size}")


def values_of(element: Element, bits: Numbers) -> Numbers:
    """Return the exact values of the bits. A float of one or two bytes becomes one of four."""
    if element.is_float and element.size < 4:
        return _table(element)[bits]
    return bits.view(f"<{element.code}")


@cache
def _table(element: Element) -> Numbers:
    return np.array(arrays.float_table(element), np.float32)


def _bound(sizes: Numbers, tolerances: Sequence[Tolerance]) -> Numbers:
    first, *rest = (sizes * float(one.rtol) + float(one.atol) for one in tolerances)
    for other in rest:
        np.maximum(first, other, out=first)
    return first


@np.errstate(all="ignore")
def is_within(values: Numbers, reference: Numbers, tolerances: Sequence[Tolerance]) -> Numbers:
    """Return which are near the reference's. A NaN is near a NaN, and an infinity only itself."""
    theirs = reference.astype(np.float64, copy=False)
    gaps = np.abs(values - theirs)
    near: Numbers = gaps <= _bound(np.abs(theirs), tolerances)
    if not np.isfinite(gaps.max(initial=0)):
        near &= np.isfinite(gaps)
        near |= (np.isnan(values) & np.isnan(theirs)) | (values == theirs)
    return near


@np.errstate(all="ignore")
def snapped(
    element: Element, data: bytes, theirs: bytes, tolerances: Sequence[Tolerance], seen: Deviation
) -> bytes:
    """Return `data`, with the reference's float in place of each that is within tolerance of it."""
    ours, reference = bits_of(element, data), bits_of(element, theirs)
    wide = values_of(element, reference).astype(np.float64, copy=False)
    sizes = np.abs(wide)
    may_vanish = (sizes <= _bound(sizes, tolerances)) & (sizes > 0) & (sizes < np.inf)
    seen.hidden += int(np.count_nonzero(may_vanish))
    if data == theirs:
        return data
    values = values_of(element, ours)
    gaps = np.abs(values - wide)
    is_finite = np.isfinite(gaps)
    shares = (gaps / sizes).max(where=is_finite & (sizes > 0), initial=0)
    seen.note(float(gaps.max(where=is_finite, initial=0)), float(shares))
    near = is_within(values, wide, tolerances)
    return theirs if near.all() else np.where(near, reference, ours).tobytes()
