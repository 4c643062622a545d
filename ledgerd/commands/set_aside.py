"""The answers of `set-aside` and `withdraw`.

MEND_
"""

from ledgerd.actions.corrections import Correction, rows_touched, set_aside
from ledgerd.base.text import short
from ledgerd.commands import options
from ledgerd.ledger import LocalLedger
from ledgerd.render import rows
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.rows import RowInfo


class CorrectionsJson(Json):
    ids: list[str]
    rows: list[RowInfo]


def corrections_reply(ledger: LocalLedger, made: list[Correction], verb: str) -> Reply:
    touched = rows_touched(ledger, made)
    said = {True: f"is {verb}", False: f"was already {verb}"}
    lines = [f"{short(one.target)} {said[one.is_new]}, by {short(one.id)}" for one in made]
    data = CorrectionsJson([one.id for one in made], rows.row_infos(touched))
    return reply_of(0, data, [*lines, *rows.table_lines(touched)])


@options.words("runs", "RUN...", options.claims, required=True)
@options.why_option
def command(runs: tuple[str, ...], why: str) -> Reply:
    """Stop counting runs, for a signed reason that every row shows.

    A failed run needs the role certify, and a complete one the role admin.

    Example: ledgerd set-aside 3f9a1c --why "the disk was full"
    """
    session = options.session()
    return corrections_reply(session, set_aside(session, runs, why), "set aside")
