"""`set-aside`, and the answer that it shares with `withdraw`."""

from ledgerd.actions.corrections import Correction, correct
from ledgerd.base.text import short
from ledgerd.commands import options
from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import rows_of
from ledgerd.records.model import Run
from ledgerd.render import rows
from ledgerd.render.result import Result


class CorrectionResult(Result):
    ids: list[str]
    rows: list[rows.RowInfo]


@options.words("runs", "RUN...", options.claims, required=True)
@options.why_option
def command(runs: tuple[str, ...], why: str) -> CorrectionResult:
    """Stop counting runs, for a signed reason that every row shows.

    A failed run needs the role certify, and a complete one the role admin.

    Example: ledgerd set-aside 3f9a1c --why "the disk was full"
    """
    ledger = options.ledger()
    return correction_result(ledger, correct(ledger, runs, [Run], why), "set aside")


def correction_result(ledger: LocalLedger, made: list[Correction], verb: str) -> CorrectionResult:
    state, subjects = ledger.writer.state(), dict.fromkeys(one.subject for one in made)
    touched = [row for subject in subjects for row in rows_of(state.dossier(subject))]
    said = {True: f"is {verb}", False: f"was already {verb}"}
    news = [f"{short(one.target)} {said[one.is_new]}, by {short(one.id)}" for one in made]
    lines = [*news, *rows.table_lines(touched)]
    return CorrectionResult([one.id for one in made], rows.row_infos(touched), lines=lines)
