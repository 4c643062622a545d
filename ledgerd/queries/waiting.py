"""Runs that agree, and would be a row but for the policy's `min_signers`."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from ledgerd.records.model import Row, Run
from ledgerd.rules import dissent, rows, standing
from ledgerd.rules.state import Dossier, State


class Waiting(Struct, frozen=True):
    dossier: Dossier
    runs: list[str]
    signers: list[str]
    needs: int
    """How many more signers. With none, only the row is still to be made."""

    @property
    def id(self) -> str:
        return self.runs[0]

    @property
    def record(self) -> Run:
        return self.dossier.runs[self.id]

    def is_open_to(self, signer: str) -> bool:
        return signer not in self.signers or not self.needs


def waiting_in(state: State, among: Iterable[Dossier] | None = None) -> list[Waiting]:
    """Oldest first."""
    dossiers = (among or state.dossiers()) if state.policy.min_signers > 1 else ()
    every = (one for dossier in dossiers for one in waiting_of(dossier))
    return sorted(every, key=lambda one: (one.record.at, one.id))


def waiting_of(dossier: Dossier) -> Iterator[Waiting]:
    policy = dossier.state.policy
    if policy.min_signers < 2:
        return
    controls = (run for run in dissent.counted_runs(dossier).values() if not run.instrument)
    # Earlier masks have been given up.
    for route, masks in {run.route: run.masks for run in controls if run.outcome}.items():
        able = standing.supporters(dossier, route, masks)
        able = [key for key in able if rows.can_be_cited(dossier, key)]
        if not able or _is_settled(dossier, route, masks):
            continue
        if dossier.runs[able[0]].mask_set.tolerances:
            able.sort(key=lambda key: not rows.is_reference(dossier, key))
        first = dossier.runs[able[0]]
        is_barred = ("sandboxed" in policy.require and not first.definition.sandbox) or (
            "exact" in policy.require and first.mask_set.tolerances
        )
        if not (is_barred or dissent.Objections(dossier, masks, [first.outcome or ""]).against):
            signers = sorted({dossier.runs[key].signer for key in able})
            yield Waiting(dossier, able, signers, max(policy.min_signers - len(signers), 0))


def _is_settled(dossier: Dossier, route: str, masks: str) -> bool:
    """A row that somebody withdrew comes back only if somebody certifies it."""
    same = [key for key, row in dossier.rows.items() if (row.route, row.masks) == (route, masks)]
    is_withdrawn = bool(same) and same[-1] in dossier.withdrawn
    return is_withdrawn or bool(standing.holder(dossier, Row, route, masks))
