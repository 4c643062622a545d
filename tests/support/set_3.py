"""The helpers of `judging`, for decoder set 3."""

from functools import partial

import judging

from ledgerd.formats.sets import SET_3

agree = partial(judging.agree, decoders=SET_3)
groups = partial(judging.groups, decoders=SET_3)
leaves = partial(judging.leaves, decoders=SET_3)


def judged(data, masks=(), decode="auto"):
    return judging.judged(data, masks, decode, SET_3)[0]


def shown(a, b, masks=()):
    """Each difference, as its two values by its place."""
    return {one.pointer: one.shown() for one in judging.differences(a, b, masks, decoders=SET_3)}
