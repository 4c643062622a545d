"""Says at which leaves recorded runs differ."""

from collections.abc import Iterable
from itertools import islice

from msgspec import structs

from ledgerd.explain import idle_masks, suggestions
from ledgerd.explain.comparison import Outputs, compare, is_raw_equal
from ledgerd.explain.difference import Difference
from ledgerd.explain.groups import Group, group, in_context
from ledgerd.formats.judge import Judge
from ledgerd.formats.sets import SETS
from ledgerd.records import ids, messages
from ledgerd.records.model import MaskSet, Output, Run
from ledgerd.rules.dissent import raw_outputs
from ledgerd.rules.state import Dossier
from ledgerd.store.kept import Kept

# More than one pair, since a leaf that varies may well agree in any single pair.
_MOST_COMPARED = 8
MOST_DRAFTED = 100


def explain(
    reference: Run,
    others: Iterable[Run],
    mask_set: MaskSet,
    kept: Kept,
    dossier: Dossier | None = None,
) -> list[Group]:
    judge = Judge(with_decoders(mask_set), kept.fetch)
    distinct = {raw_outputs(run): run for run in others if run.end == "complete"}
    found: list[Difference] = []
    for other in islice(distinct.values(), _MOST_COMPARED):
        ours, theirs = (readable(run, mask_set, dossier) for run in (reference, other))
        found += compare(judge, unsettled(ours, reference, other, mask_set), theirs).found
    return grouped(found)


def with_decoders(mask_set: MaskSet) -> MaskSet:
    """With the set that a mask would get, so that drafts have its paths."""
    decoders = mask_set.decoders or SETS[-1].versions
    return structs.replace(mask_set, decoders=decoders)


def mask_hints(runs: Iterable[Run], kept: Kept) -> dict[str, str]:
    """For the masks that matched nothing in any of these runs."""
    if not (complete := [run for run in runs if run.outcome and messages.was_decoded(run)]):
        return {}
    first = complete[0]
    idle = [key for key in first.mask_set.masks if not any(r.mask_hits.get(key) for r in complete)]
    return idle_masks.hints(idle, first.mask_set, first.outputs, kept.fetch) if idle else {}


def grouped(found: list[Difference], most: int = MOST_DRAFTED) -> list[Group]:
    groups = in_context(group(found))
    suggestions.add_drafts(groups[:most], found)
    return groups


def readable(run: Run, mask_set: MaskSet, dossier: Dossier | None = None) -> dict[str, Output]:
    """Its outputs, with what these masks' `decode` commands printed for them, if that is known."""
    outputs = {}
    for name, out in run.files.items():
        command = mask_set.commands.get(name)
        records = [run, *(dossier.rejudgements.values() if dossier and command else ())]
        known = (
            own.decoded
            for record in records
            if record.mask_set.commands.get(name) == command
            and (own := out if record is run else record.outputs.get(name))
            and is_raw_equal(own, out)
        )
        outputs[name] = structs.replace(out, decoded=next(known, None))
    return outputs


def unsettled(outputs: Outputs, a: Run, b: Run, mask_set: MaskSet) -> dict[str, Output]:
    """Equal digests settle an output even when its bytes are gone."""
    if not (a.masks == b.masks == ids.masks_id(mask_set)):
        return dict(outputs)
    digests = [{name: (out.type, out.digest) for name, out in r.outputs.items()} for r in (a, b)]
    settled = {name for name, _ in digests[0].items() & digests[1].items()}
    return {name: out for name, out in outputs.items() if name not in settled}
