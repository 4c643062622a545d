"""`abort`: gives up an open capture."""

from msgspec import structs

from ledgerd.commands import options
from ledgerd.commands.end import close
from ledgerd.render.result import Result


@options.capture_arguments
def command(capture: str | None, wait: float) -> Result:
    """Give up the open capture.

    The run is void if it wrote no output. Otherwise it is recorded, and can dissent.

    Example: ledgerd abort
    """
    return structs.replace(close(options.ledger(), capture, wait, aborted=True), code=0)
