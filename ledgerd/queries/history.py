"""How a procedure's result has moved from one row to the next."""

from typing import NamedTuple

from ledgerd.queries import lookup
from ledgerd.queries.claims import RowStatus
from ledgerd.records.model import Run
from ledgerd.rules import findings


class Change(NamedTuple):
    row: str
    before: Run
    after: Run
    outputs: list[str]
    """Those that differ."""


def change_since_last(new: RowStatus) -> Change | None:
    """Since the procedure's last row for the same case, if digests can tell."""
    state, after = new.dossier.state, new.evidence[0]
    for key, row in lookup.recent_rows(state, new.record.procedure):
        if row.subject == after.subject or row.definition.params != after.definition.params:
            continue
        dossier = state.dossier(row.subject)
        before = dossier.get(Run, row.evidence[0])
        if before and key in dossier.live_rows and _given_files(before) == _given_files(after):
            differing = differing_outputs(before, after)

            return Change(key, before, after, differing) if differing else None
    return None


def differing_outputs(before: Run, after: Run) -> list[str] | None:
    """None if digests cannot tell."""
    is_alike = findings.judges_alike(before.mask_set, after.mask_set)
    # Under a tolerance, each subject has a reference of its own.
    is_alike &= not before.mask_set.tolerances or before.masks == after.masks
    return findings.contrast(before, after)[1] if is_alike else None


def _given_files(run: Run) -> dict[str, str]:
    """Another procedure's output is the same case, whichever run made it."""
    return {
        k: text.partition(":")[2] if text[:1] == "@" else text for k, text in run.sources.items()
    }
