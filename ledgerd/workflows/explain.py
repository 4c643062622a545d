"""Says at which leaves recorded runs differ."""

from collections.abc import Iterable, Iterator
from itertools import islice

from ledgerd.outputs.diff import Difference, differences
from ledgerd.outputs.groups import Group, group
from ledgerd.outputs.judge import Judge
from ledgerd.records import ids
from ledgerd.records.model import MaskSet, Run
from ledgerd.repo.kept import Kept
from ledgerd.rules.standing import raw_outputs

# More than one pair, since a leaf that varies may well agree in any single pair.
_MOST_COMPARED = 8


def explain(reference: Run, others: Iterable[Run], mask_set: MaskSet, kept: Kept) -> list[Group]:
    judge, masks = Judge(mask_set, kept.read), ids.masks_id(mask_set)
    distinct = {raw_outputs(run): run for run in others if run.end == "complete"}

    def against(other: Run) -> Iterator[Difference]:
        # Equal digests settle an output even when its bytes are gone.
        comparable = reference.masks == other.masks == masks
        open_outputs = {
            name: out
            for name, out in reference.outputs.items()
            if not (comparable and out.digest == other.outputs[name].digest)
            or out.type != other.outputs[name].type
        }
        return differences(judge, open_outputs, other.outputs)

    compared = islice(distinct.values(), _MOST_COMPARED)
    return group(found for other in compared for found in against(other))
