"""The answers of `set-aside` and `withdraw`."""

from ledgerd.actions.corrections import Correction, rows_touched
from ledgerd.base.text import short
from ledgerd.ledger import LocalLedger
from ledgerd.render import rows
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.rows import RowJson


class CorrectionsJson(Json):
    ids: list[str]
    rows: list[RowJson]


def corrections_reply(ledger: LocalLedger, made: list[Correction], verb: str) -> Reply:
    touched = rows_touched(ledger, made)
    said = {True: f"is {verb}", False: f"was already {verb}"}
    lines = [f"{short(one.target)} {said[one.is_new]}, by {short(one.id)}" for one in made]
    data = CorrectionsJson([one.id for one in made], rows.rows_json(touched))
    return reply_of(0, data, [*lines, *rows.table_lines(touched)])
