"""`withdraw`: takes back a claim or a set-aside."""

from ledgerd.actions.corrections import correct
from ledgerd.commands import options
from ledgerd.commands.set_aside import CorrectionResult, correction_result
from ledgerd.records.model import WITHDRAWABLE


@options.id_argument("ID")
@options.why_option
def command(identifier: str, why: str) -> CorrectionResult:
    """End a row, outcome set, finding or set-aside, for a signed reason.

    Example: ledgerd withdraw 3f9a1c --why "the mask hid real state"
    """
    ledger = options.ledger()
    made = correct(ledger, [identifier], list(WITHDRAWABLE.values()), why)
    return correction_result(ledger, made, "withdrawn")
