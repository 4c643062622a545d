"""All that `status` lists when it is given no argument, without reading every subject again."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

from msgspec import Struct

from ledgerd.queries import claims
from ledgerd.queries.claims import FindingStatus, RowStatus, SetStatus
from ledgerd.queries.waiting import Waiting, waiting_of
from ledgerd.records.model import Run, subjects_of
from ledgerd.repo.index import summaries
from ledgerd.rules.state import Dossier, State
from ledgerd.workflows.inspecting.status import Status, with_spool
from ledgerd.workflows.inspecting.survey import Item, unclaimed
from ledgerd.workflows.session import Session

Listable = RowStatus | SetStatus | FindingStatus | Item | Waiting
Show = Callable[[Listable], Any]
"""Gives plain lists, dictionaries and values."""


class Listed(Struct, array_like=True, gc=False):
    at: str
    id: str
    subject: str
    likeness: str
    """Those that are alike bear on the answer in the same way."""
    rests_on: list[str]
    shown: Any


class Overview(Struct, array_like=True, gc=False):
    """Of one subject, or of all."""

    runs: int = 0
    rows: list[Listed] = []
    sets: list[Listed] = []
    findings: list[Listed] = []
    unclaimed: list[Listed] = []
    unsigned: list[Listed] = []


def overview(session: Session, state: State, name: str, show: Show) -> Overview:
    """`name` stands for `show`."""

    def listed(one: Listable) -> Listed:
        record, likeness, others = one.record, "", list[str]()
        if isinstance(one, Waiting):
            likeness = repr([one.signers, one.needs])
        elif not isinstance(one, Item):
            likeness = f"{one.standing} {one.in_doubt}"
            others = sorted(subjects_of(one.record) - {record.subject})
        return Listed(record.at, one.id, record.subject, likeness, others, show(one))

    def of_subject(dossier: Dossier) -> Overview:
        return Overview(
            len(dossier.ids(Run)),
            [*map(listed, claims.rows_of(dossier))],
            [*map(listed, claims.sets_of(dossier))],
            [*map(listed, claims.findings_of(dossier))],
            [*map(listed, filter(None, [unclaimed(dossier)]))],
            [*map(listed, waiting_of(dossier))],
        )

    parts = summaries(session.git, state, name, Overview, of_subject).values()
    by_time = attrgetter("at", "id")
    return Overview(
        sum(part.runs for part in parts),
        sorted((one for part in parts for one in part.rows), key=by_time),
        [one for part in parts for one in part.sets],
        sorted((one for part in parts for one in part.findings), key=by_time),
        sorted((one for part in parts for one in part.unclaimed), key=attrgetter("at")),
        sorted((one for part in parts for one in part.unsigned), key=by_time),
    )


def deciding(session: Session, state: State, whole: Overview) -> Status:
    """With only as many claims as decide the answer, each of them read from the ledger."""
    found = with_spool(session, state, [])
    affected = {one.subject for one in found.waiting}
    unpushed = found.hub.unpushed if found.hub else ()

    def telling(every: list[Listed]) -> Iterator[tuple[Dossier, str]]:
        met = set()
        for one in every:
            is_affected = one.subject in affected or not affected.isdisjoint(one.rests_on)
            if one.likeness not in met or is_affected or one.id in unpushed:
                met.add(one.likeness)
                yield state.dossier(one.subject), one.id

    found.runs = whole.runs
    found.rows = [claims.row_status(*one) for one in telling(whole.rows)]
    found.sets = [claims.set_status(*one) for one in telling(whole.sets)]
    found.findings = [claims.finding_status(*one) for one in telling(whole.findings)]
    found.unsigned = [one for at, _ in telling(whole.unsigned) for one in waiting_of(at)]
    return found
