""" """

from ledgerd.actions.capture import close
from ledgerd.commands import options
from ledgerd.render.recorded import captured_reply
from ledgerd.render.result import Reply


@options.capture_arguments
def command(capture: str | None, wait: float) -> Reply:
    """Record the open capture as a run.

    With several open, name one by its ID or its procedure.

    Example: ledgerd end
    """
    return captured_reply(*close(options.session(), capture, False, wait))
