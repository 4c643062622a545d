"""The runs that wait for another signer."""

from collections.abc import Iterator, Sequence

from ledgerd.base.text import count, listed
from ledgerd.queries.waiting import Waiting
from ledgerd.report.lines import Line
from ledgerd.report.parts.claims import Printed, table
from ledgerd.report.parts.names import call_of
from ledgerd.report.reply import Json

_MOST = 20


class WaitingJson(Json):
    id: str
    subject: str
    procedure: str
    route: str
    masks: str
    outcome: str | None
    runs: list[str]
    signers: list[str]
    needs: int


def waiting_json(one: Waiting) -> WaitingJson:
    return WaitingJson.of(one, one.record)


def need_of(one: Waiting) -> str:
    return count(one.needs, "more signer") if one.needs else "only its row"


def need_text(one: Waiting) -> str:
    return f"needs {need_of(one)}" if one.needs else "has its signers, and is still to be made"


def printed(one: Waiting) -> Printed:
    return Printed(one.id, "waiting", [call_of(one.record), listed(one.signers), need_of(one)])


def waiting_table(every: Sequence[Printed]) -> Iterator[Line]:
    yield from table(["run", "standing", "procedure", "signed by", "needs"], every[-_MOST:])
    if len(every) > _MOST:
        yield f"and {len(every) - _MOST} earlier, which --json lists"
