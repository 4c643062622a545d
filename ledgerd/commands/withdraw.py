"""`withdraw`: takes back a claim or a set-aside."""

from ledgerd.commands import options
from ledgerd.commands.set_aside import CorrectionResult, correct
from ledgerd.records.model import WITHDRAWABLE


@options.id_argument("ID")
@options.why_option
def command(identifier: str, why: str) -> CorrectionResult:
    """End a row, outcome set, finding or set-aside, for a signed reason.

    Example: ledgerd withdraw 3f9a1c --why "the mask hid real state"
    """
    return correct([identifier], list(WITHDRAWABLE.values()), why, "withdrawn")
