"""How two arrays of one type and shape differ. It is for people, and feeds no digest."""

import math

import numpy as np

from ledgerd.explain.difference import MOST_PLACES, Spread
from ledgerd.formats.arrays import BATCH, Array
from ledgerd.formats.floats import Numbers, bits_of, is_within, values_of

_MOST_STEPS = 200


@np.errstate(all="ignore")
def measure(a: Array, b: Array, with_region: bool = False) -> Spread:
    """Return how the elements differ that are not within `a`'s tolerances."""
    element, found = a.element, Spread(a.element, a.shape)
    is_partial = a.tolerances or a.nulls or b.nulls
    found.step = -(-a.shape[0] // _MOST_STEPS)
    for number, (ours, theirs) in enumerate(zip(a.batches(), b.batches(), strict=True)):
        if ours == theirs:
            continue
        x, y, start = bits_of(element, ours), bits_of(element, theirs), number * BATCH
        differs = x != y
        for nulls in filter(None, (a.nulls, b.nulls)):
            differs &= ~np.frombuffer(nulls.read(start, BATCH), bool)
        if a.tolerances:
            differs &= ~is_within(values_of(element, y), values_of(element, x), a.tolerances)
        count = int(np.count_nonzero(differs))
        if not count:
            continue
        found.count += count
        room = MOST_PLACES - len(found.places)
        if room or with_region:
            places = np.flatnonzero(differs) + start
            found.places += places[:room].tolist()
            if with_region:
                _widen(found, places)
        gaps = None
        if element.code or element.is_float:
            gaps = _gaps(found, x, np.where(differs, y, x) if is_partial else y)
        _grow(found, start, differs, count, gaps)
    return found


def other_nulls(a: Array, b: Array) -> Numbers:
    """Return the places at which only one of them is null."""
    if not (a.nulls or b.nulls):
        return np.empty(0)
    ours, theirs = (np.frombuffer(s.nulls.read(), bool) if s.nulls else False for s in (a, b))
    return np.flatnonzero(ours ^ theirs)


def _gaps(found: Spread, x: Numbers, y: Numbers) -> Numbers:
    element = found.element
    ours, theirs = values_of(element, x), values_of(element, y)
    if not element.is_float:
        gaps: Numbers = (np.maximum(ours, theirs) - np.minimum(ours, theirs)).view(x.dtype)
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    else:
        gaps = np.abs(ours - theirs)
    if element.is_float and not np.isfinite(gaps.max()):
        is_finite = np.isfinite(gaps)
        found.not_finite += int(np.count_nonzero(~is_finite & (x != y)))
        return _gaps(found, np.where(is_finite, x, 0), np.where(is_finite, y, 0))
    sizes = np.maximum(np.abs(ours), np.abs(theirs))
    found.absolute = max(found.absolute, float(gaps.max()))
    found.scale = max(found.scale, float(sizes.max()))
    found.relative = max(found.relative, float(np.fmax.reduce(gaps / sizes, initial=0)))
    if element.is_float:
        found.ulps = max(found.ulps, _ulps(x, y))
    return gaps


def _ulps(x: Numbers, y: Numbers) -> int:
    """Return the most steps between any pair. Floats of one sign are in their bits' order."""
    steps, sign = np.maximum(x, y) - np.minimum(x, y), 1 << 8 * x.itemsize - 1
    mixed = x ^ y
    if mixed.max() >= sign:
        steps = np.where(mixed >= sign, (x & sign - 1) + (y & sign - 1), steps)
    return int(steps.max())


def _grow(found: Spread, start: int, differs: Numbers, count: int, gaps: Numbers | None) -> None:
    size = found.step * math.prod(found.shape[1:])
    for first in range(start - start % size, start + len(differs), size):
        part = slice(max(first - start, 0), first + size - start)
        is_all = first <= start and part.stop >= len(differs)
        here = count if is_all else int(np.count_nonzero(differs[part]))
        if here:
            item = first // size * found.step
            before, gap = found.growth.get(item, (0, 0.0))
            largest = 0 if gaps is None else float(gaps[part].max())
            found.growth[item] = before + here, max(gap, largest)


def _widen(found: Spread, places: Numbers) -> None:
    ends = [(int(axis.min()), int(axis.max())) for axis in np.unravel_index(places, found.shape)]
    pairs = zip(ends, found.region or ends, strict=True)
    found.region = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in pairs]
