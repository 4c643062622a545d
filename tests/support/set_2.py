"""The helpers of `judging`, for decoder set 2 and for tolerances."""

from decimal import Decimal
from pathlib import Path

import judging
from judging import fetcher, raw
from msgspec import structs

from ledgerd.outputs.decoders.sets import SET_2
from ledgerd.outputs.diff.outputs import compare
from ledgerd.outputs.judge import Judge
from ledgerd.outputs.masks.select import select_in
from ledgerd.records import references
from ledgerd.records.model import Mask
from ledgerd.store.blob import Blob
from ledgerd.workflows.explain import grouped

SAMPLES = Path(__file__).parents[1] / "samples/formats"


def sample(name):
    return (SAMPLES / name).read_bytes()


def mask_set(masks=(), decode="auto"):
    return structs.replace(judging.mask_set(masks, decode), decoders=SET_2.versions)


def judged(data, masks=(), decode="auto"):
    return Judge(mask_set(masks, decode), fetcher(data)).output("o", raw(data))


def differences(a, b, masks=(), decode="auto"):
    judge = Judge(mask_set(masks, decode), fetcher(a, b))
    return compare(judge, {"o": raw(a)}, {"o": raw(b)}).found


def agree(a, b, masks=(), decode="auto"):
    """Also checks that `diff` says the same, and names a leaf."""
    same = judged(a, masks, decode).digest == judged(b, masks, decode).digest
    found = differences(a, b, masks, decode)
    assert same != bool(found), found
    assert not any(each.note.startswith("they are judged") for each in found)
    return same


def groups(a, b, masks=()):
    return grouped(differences(a, b, masks))


def counts(a, b, masks=()):
    return {found.path: found.count for found in groups(a, b, masks)}


def leaves(data, path="/**"):
    return {at: leaf.text for at, leaf in select_in(Blob.of(data), path, SET_2)[0]}


def tolerance(rtol=0, atol=0):
    rtol, atol = (references.spelt(Decimal(repr(bound))) for bound in (rtol, atol))
    return Mask(action="tolerance", rtol=rtol, atol=atol)


def held_against(reference, data, masks):
    """Both, as they are judged."""
    first = judged(reference, masks)
    fixed = structs.replace(mask_set(masks), reference=references.of({"o": first}))
    return first, Judge(fixed, fetcher(reference, data), rereads=True).output("o", raw(data))


def is_within(reference, data, rtol=0, atol=0, more=None):
    """Also checks that `diff` says the same."""
    masks = {"/**": tolerance(rtol, atol)} | (more or {})
    first, second = held_against(reference, data, masks)
    assert (first.digest == second.digest) != bool(differences(reference, data, masks))
    return first.digest == second.digest
