""" """

from ledgerd.actions.corrections import withdraw
from ledgerd.commands import options
from ledgerd.commands.set_aside import corrections_reply
from ledgerd.render.result import Reply


@options.id_argument("ID")
@options.why_option
def command(identifier: str, why: str) -> Reply:
    """End a row, outcome set, finding or set-aside, for a signed reason.

    Example: ledgerd withdraw 3f9a1c --why "the mask hid real state"
    """
    session = options.session()
    return corrections_reply(session, withdraw(session, identifier, why), "withdrawn")
