"""Do these runs agree, and if not, at which leaves do they differ?"""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.explain import idle_masks, outcome, suggestions, tools
from ledgerd.explain.comparison import Outputs, compare, is_raw_equal
from ledgerd.explain.difference import LeafDifference
from ledgerd.explain.groups import Group, group, in_context
from ledgerd.explain.outcome import Judgement
from ledgerd.formats import patterns
from ledgerd.formats.judge import Judge
from ledgerd.formats.nodes import TooSlow
from ledgerd.formats.sets import SETS
from ledgerd.records import ids, messages
from ledgerd.records.model import MaskSet, Output, Rejudgement, Run
from ledgerd.rules import findings
from ledgerd.rules.dissent import raw_outputs
from ledgerd.rules.state import Dossier
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept

# More than one pair, since a leaf that varies may well agree in any single pair.
_MOST_COMPARED = 8
MOST_DRAFTED = 100


class Contrast(NamedTuple):
    """How some runs compare with a baseline, in the outputs that both have."""

    agrees: bool | None
    """None if that cannot be told."""
    shared: Sequence[str] = ()
    differing: Sequence[str] = ()
    doubt: str = ""
    """Why there was nothing to compare."""


def hold_against(
    base: Run, others: Iterable[Run | Rejudgement], kept: Kept | None = None
) -> Contrast:
    """Return whether these complete runs, which agree among themselves, agree with `base`.

    They are judged under its masks, and its tolerance's reference. Where their digests were not
    made so, that takes their kept bytes.
    """
    found, masks = [], base.mask_set
    for other in others:
        theirs = other.mask_set
        # Under a tolerance, each subject has a reference of its own.
        if findings.judges_alike(masks, theirs) and masks.reference == theirs.reference:
            found.append(_contrast(*findings.contrast(base, other)))
            continue
        outputs = other.outputs
        if theirs.commands != masks.commands:
            outputs = {name: structs.replace(out, decoded=None) for name, out in outputs.items()}
        found.append(hold_outputs_against(base, outputs, kept))
    if {one.agrees for one in found} == {True, False}:
        return Contrast(None, doubt="only some of its runs are within tolerance of the baseline")
    return min(found, key=lambda one: one.agrees is not None)


def hold_outputs_against(base: Run, outputs: Mapping[str, Output], kept: Kept | None) -> Contrast:
    """Return whether these outputs, with whatever digests, agree with `base` under its masks."""
    shared = [name for name in base.outputs if name in outputs]
    unequal = [name for name in shared if not is_raw_equal(base.outputs[name], outputs[name])]
    if not unequal:
        return _contrast(shared, [])
    try:
        if kept is None:
            raise NotKept
        judge = Judge(with_decoders(base.mask_set), kept.fetch)
        judged = {name: judge.output(name, outputs[name]) for name in unequal}
    except NotKept:
        return Contrast(None, doubt="its bytes, or those of the reference, are not kept here")
    return _contrast(shared, findings.contrast(base, structs.replace(base, outputs=judged))[1])


def _contrast(shared: list[str], differing: list[str]) -> Contrast:
    if not shared:
        return Contrast(False, doubt="it has no output with the same name")
    return Contrast(not differing, shared, differing)


def explain(
    reference: Run,
    others: Iterable[Run],
    mask_set: MaskSet,
    kept: Kept,
    dossier: Dossier | None = None,
) -> list[Group]:
    """Return the leaves at which the complete ones of `others` differ from `reference`."""
    judge = Judge(with_decoders(mask_set), kept.fetch)
    distinct = {raw_outputs(run): run for run in others if run.end == "complete"}
    found: list[LeafDifference] = []
    recorded = dossier.runs.values() if dossier else ()
    for other in islice(distinct.values(), _MOST_COMPARED):
        ours, theirs = (readable(run, mask_set, dossier) for run in (reference, other))
        found += compare(judge, unsettled(ours, reference, other, mask_set), theirs).found
    return grouped(found, ran=tools.ran_in([reference, *distinct.values(), *recorded]))


def with_decoders(mask_set: MaskSet) -> MaskSet:
    """Return the masks with the decoder set that a mask would get, whose paths drafts need."""
    return structs.replace(mask_set, decoders=mask_set.decoders or SETS[-1].versions)


def mask_hints(runs: Iterable[Run], kept: Kept) -> dict[str, str]:
    """Return, for each mask that matched nothing in these runs, what it may have meant."""
    complete = [run for run in runs if run.outcome and messages.was_decoded(run)]
    if not complete:
        return {}
    first = complete[0]
    idle = [key for key in first.mask_set.masks if not any(r.mask_hits.get(key) for r in complete)]
    return idle_masks.hints(idle, first.mask_set, first.outputs, kept.fetch) if idle else {}


def grouped(
    found: list[LeafDifference], most: int = MOST_DRAFTED, ran: Set[str] = frozenset()
) -> list[Group]:
    """Return differences as groups, of which the first `most` have drafts of masks."""
    groups = in_context(group(found), ran)
    suggestions.add_drafts(groups[:most], found)
    return groups


def readable(run: Run, mask_set: MaskSet, dossier: Dossier | None = None) -> dict[str, Output]:
    """Return a run's outputs, with what these masks' `decode` commands printed, if known."""

    def decoded(name: str, out: Output) -> str | None:
        command = mask_set.commands.get(name)
        if run.mask_set.commands.get(name) == command:
            return out.decoded
        for record in dossier.rejudgements.values() if dossier and command else ():
            own = record.outputs.get(name)
            if own and is_raw_equal(own, out) and record.mask_set.commands.get(name) == command:
                return own.decoded
        return None

    return {k: structs.replace(out, decoded=decoded(k, out)) for k, out in run.files.items()}


def unsettled(outputs: Outputs, a: Run, b: Run, mask_set: MaskSet) -> dict[str, Output]:
    """Return the outputs that equal digests do not settle, as they do with no bytes kept."""
    if not (a.masks == b.masks == ids.masks_id(mask_set)):
        return dict(outputs)
    digests = [{name: (out.type, out.digest) for name, out in r.outputs.items()} for r in (a, b)]
    settled = {name for name, _ in digests[0].items() & digests[1].items()}
    return {name: out for name, out in outputs.items() if name not in settled}


def recompute(
    run: Run, raw: Mapping[str, Output], mask_set: MaskSet, kept: Kept, rereads: bool = False
) -> Judgement:
    """Return how a complete run fares under these masks. It runs nothing. Raises NotKept."""

    def log(name: str) -> Blob:
        digest = next((value for key, value in run.logs.items() if key == name), "unknown")
        return kept.fetch(digest)

    try:
        fail_on = "" if mask_set.fail_on == run.mask_set.fail_on else mask_set.fail_on
        failure = patterns.first_failure(fail_on, log)
        if failure:
            return Judgement({}, failure[0])
        done = outcome.judge(raw, mask_set, run.definition, kept.fetch, rereads=rereads)
    except (re.error, TooSlow) as error:
        raise Problem(f"masks {ids.masks_id(mask_set)} have a bad pattern: {error}") from error
    return Judgement({}, done.cause) if done.cause else done
