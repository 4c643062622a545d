""" """

from msgspec import structs

from ledgerd.actions.capture import close
from ledgerd.commands import options
from ledgerd.render.recorded import captured_reply
from ledgerd.render.result import Reply


@options.capture_arguments
def command(capture: str | None, wait: float) -> Reply:
    """Give up the open capture.

    The run is void if it wrote no output. Otherwise it is recorded, and can dissent.

    Example: ledgerd abort
    """
    return structs.replace(captured_reply(*close(options.session(), capture, True, wait)), code=0)
