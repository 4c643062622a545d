"""The helpers of `judging`, for decoder set 2 and for tolerances."""

from decimal import Decimal
from functools import partial
from pathlib import Path

import judging
from judging import fetcher, raw
from msgspec import structs

from ledgerd.formats.judge import Judge
from ledgerd.formats.sets import SET_2
from ledgerd.records import ids
from ledgerd.records.model import Mask

SAMPLES = Path(__file__).parents[1] / "samples/formats"


def sample(name):
    return (SAMPLES / name).read_bytes()


mask_set = partial(judging.mask_set, decoders=SET_2)
differences = partial(judging.differences, decoders=SET_2)
agree = partial(judging.agree, decoders=SET_2)
groups = partial(judging.groups, decoders=SET_2)
counts = partial(judging.counts, decoders=SET_2)
leaves = partial(judging.leaves, decoders=SET_2)


def judged(data, masks=(), decode="auto"):
    return judging.judged(data, masks, decode, SET_2)[0]


def tolerance(rtol=0, atol=0):
    rtol, atol = (ids.bound_text(Decimal(repr(bound))) for bound in (rtol, atol))
    return Mask(action="tolerance", rtol=rtol, atol=atol)


def held_against(reference, data, masks):
    """Both, as they are judged."""
    first = judged(reference, masks)
    fixed = structs.replace(mask_set(masks), reference=ids.reference_of({"o": first}))
    return first, Judge(fixed, fetcher(reference, data), rereads=True).output("o", raw(data))


def is_within(reference, data, rtol=0, atol=0, more=None):
    """Also checks that `diff` says the same."""
    masks = {"/**": tolerance(rtol, atol)} | (more or {})
    first, second = held_against(reference, data, masks)
    assert (first.digest == second.digest) != bool(differences(reference, data, masks))
    return first.digest == second.digest
