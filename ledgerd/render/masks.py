"""What each mask of a record did, warnings of those that did nothing, and tolerances."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, structs

from ledgerd.base.text import clip, count, listed, short
from ledgerd.explain.changes import describe_change
from ledgerd.queries.claims import RowStatus
from ledgerd.records import messages
from ledgerd.records.model import UNCHECKED, Judged, Mask, MaskSet, Row, Run
from ledgerd.rules import requirements


class MaskInfo(Struct):
    key: str
    action: str
    rule: str | None
    why: str
    leaves: int | None


def decoded_runs(status: RowStatus) -> list[Run]:
    """Return the evidence that was made under the row's masks, and so says what they met."""
    cited = (status.dossier.runs[key] for key in status.record.evidence)
    return [run for run in cited if run.masks == status.record.masks]


def accounts(record: Judged, runs: Sequence[Run]) -> list[MaskInfo]:
    """Return each mask and declared change, with the most leaves that it met in one run."""
    rules: dict[str, tuple[str, str]]
    rules = {key: (mask.action, mask.pattern) for key, mask in record.mask_set.masks.items()}
    rules |= {key: ("tolerance", bounds_text(m)) for key, m in record.mask_set.tolerances.items()}
    rules |= {key: ("against", describe_change(c)) for key, c in record.mask_set.changes.items()}
    met = {key: max((run.mask_hits.get(key, 0) for run in runs), default=None) for key in rules}
    return [
        MaskInfo(key, action, rule or None, record.reasons[key], met[key])
        for key, (action, rule) in rules.items()
    ]


def account_line(account: MaskInfo) -> str:
    key, action, rule, why, leaves = structs.astuple(account)
    how = {"pattern": f" matching {rule}", "unordered": " in any order", "against": f" ({rule})"}
    how |= {"tolerance": f" within {rule}", "names": f" in names, matching {rule}"}
    noun = "item" if action == "unordered" else "byte" if "/bytes" in key else "leaf"
    noun = "file" if action == "names" or (action == "ignore" and key.endswith(":/")) else noun
    met = "" if leaves is None else f" ({count(leaves, noun) if leaves else 'matched nothing'})"
    return f"{key}{how.get(action, '')}: {why}{met}"


def summary(record: Judged) -> Iterator[str]:
    """Yield one line on what is hidden, if anything is. A tolerance has a remark of its own."""
    hiding = (one for one in accounts(record, []) if one.action != "tolerance")
    texts = [f"{one.key} ({clip(one.why, 60)})" for one in hiding]
    if texts:
        yield f"masked: {listed(texts, 3)}"


def given_bounds(mask: Mask) -> dict[str, str]:
    """Return a tolerance's `rtol` and `atol` as they are recorded, less one that is zero."""
    return {name: at for name, at in (("rtol", mask.rtol), ("atol", mask.atol)) if at != "0"}


def bounds_text(mask: Mask) -> str:
    return ", ".join(f"{name} {at.removesuffix('e0')}" for name, at in given_bounds(mask).items())


def decoder_set(record: Judged) -> int | None:
    """Return the number of the record's decoder set, or None if nothing is decoded."""
    return record.mask_set.decoders.get("set", 1) if record.mask_set.decoders else None


def unchecked(row: Row) -> Iterator[str]:
    for key, why in row.reasons.items():
        if UNCHECKED in why:
            yield f"mask {key} {UNCHECKED}, by its own reason"


def warnings(runs: Sequence[Run], hints: Mapping[str, str] | None = None) -> Iterator[str]:
    """Yield a warning of each mask that did nothing: it is misspelt, or cannot see its output."""
    complete = [run for run in runs if run.outcome]
    if any(map(messages.was_decoded, complete)):
        outputs = (pair for run in complete for pair in run.outputs.items())
        read = {f"{name} as {out.decoder}": None for name, out in outputs if out.decoder}
        how = f" (read {listed(list(read), 3)})" if read else ""
        for key in complete[0].mask_set.masks:
            if not any(run.mask_hits.get(key) for run in complete):
                yield idle(key, complete[0].mask_set, how, hints or {})
    yield from undecoded(complete)


def idle(key: str, mask_set: MaskSet, how: str, hints: Mapping[str, str]) -> str:
    is_tolerance = key in mask_set.tolerances
    said = f"tolerance {key} reached no float" if is_tolerance else f"mask {key} matched nothing"
    return said + how + (f"; {hints[key]}" if key in hints else "")


def undecoded(runs: Sequence[Run]) -> Iterator[str]:
    """Yield a warning of each output read as bytes. Binaries in a folder are too usual for it."""
    unread = {
        (name, out.decoder): None
        for run in runs
        for name, out in run.outputs.items()
        if re.search(r"bytes \((?!it has decode)", out.decoder)
        and (out.type == "file" or re.search(r"bytes \((?!it is binary)", out.decoder))
    }
    for name, decoder in unread:
        yield f"masks cannot see inside output {name!r}, which is compared as {decoder}"


class BoundInfo(Struct):
    key: str
    rtol: float
    atol: float


class ToleranceInfo(Struct):
    bounds: list[BoundInfo]
    reference: str
    absolute: float
    relative: float


def tolerance_info(status: RowStatus) -> ToleranceInfo | None:
    """Return a row's bounds and the largest differences seen, or None if it has no tolerance."""
    masks = status.record.mask_set.tolerances
    if not masks:
        return None
    dossier, masks_id = status.dossier, status.record.masks
    again = {one.run: one for one in dossier.rejudgements.values() if one.masks == masks_id}
    agreeing = (again.get(key, dossier.runs[key]) for key in status.member_of)
    outputs = [out for one in agreeing if one.masks == masks_id for out in one.outputs.values()]
    return ToleranceInfo(
        bounds=[BoundInfo(key, float(mask.rtol), float(mask.atol)) for key, mask in masks.items()],
        reference=status.record.evidence[0],
        absolute=max((float(out.absolute) for out in outputs), default=0),
        relative=max((float(out.relative) for out in outputs), default=0),
    )


def tolerance_remarks(status: RowStatus) -> Iterator[str]:
    """Yield what makes a row within tolerance a weaker claim, if it is one."""
    seen = tolerance_info(status)
    if seen:
        every = map(bounds_text, status.record.mask_set.tolerances.values())
        bounds = listed(list(dict.fromkeys(every)), 3)
        among = "among the runs that agree" if status.against else "seen"
        is_exact = requirements.is_exact(status.evidence, status.record.mask_set)
        yield (
            f"{'' if is_exact else 'not exact: '}within tolerance ({bounds}) of run "
            f"{short(seen.reference)}; the largest difference {among} is {seen.absolute:.3g}, or "
            f"{seen.relative:.3g} of a value"
        )
