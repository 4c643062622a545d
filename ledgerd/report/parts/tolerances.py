"""What makes a row within tolerance a weaker claim."""

from collections.abc import Iterator

from ledgerd.base.text import listed, short
from ledgerd.queries.claims import RowStatus
from ledgerd.records.model import Output
from ledgerd.report.parts.masks import bounds_text
from ledgerd.report.reply import Json


class BoundJson(Json):
    key: str
    rtol: float
    atol: float


class ToleranceJson(Json):
    bounds: list[BoundJson]
    reference: str
    absolute: float
    relative: float


def tolerance_json(status: RowStatus) -> ToleranceJson | None:
    if not (masks := status.record.mask_set.tolerances):
        return None
    outputs = list(_agreeing_outputs(status))
    return ToleranceJson(
        [BoundJson(key, float(mask.rtol), float(mask.atol)) for key, mask in masks.items()],
        status.record.evidence[0],
        max((float(out.absolute) for out in outputs), default=0),
        max((float(out.relative) for out in outputs), default=0),
    )


def remarks(status: RowStatus) -> Iterator[str]:
    if seen := tolerance_json(status):
        bounds = listed(
            [*dict.fromkeys(map(bounds_text, status.record.mask_set.tolerances.values()))], 3
        )
        largest = (
            f"the largest difference seen is {seen.absolute:.3g}, or {seen.relative:.3g} of a value"
        )
        yield f"not exact: within tolerance ({bounds}) of run {short(seen.reference)}; {largest}"


def _agreeing_outputs(status: RowStatus) -> Iterator[Output]:
    dossier, masks = status.dossier, status.record.masks
    again = {one.run: one for one in dossier.rejudgements.values() if one.masks == masks}
    for key in status.member_of:
        if (judged := again.get(key, dossier.runs[key])).masks == masks:
            yield from judged.outputs.values()
