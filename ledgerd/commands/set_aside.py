""" """

from ledgerd.actions.corrections import set_aside
from ledgerd.commands import options
from ledgerd.render.corrections import corrections_reply
from ledgerd.render.result import Reply


@options.words("runs", "RUN...", options.claims, required=True)
@options.why_option
def command(runs: tuple[str, ...], why: str) -> Reply:
    """Stop counting runs, for a signed reason that every row shows.

    A failed run needs the role certify, and a complete one the role admin.

    Example: ledgerd set-aside 3f9a1c --why "the disk was full"
    """
    session = options.session()
    return corrections_reply(session, set_aside(session, runs, why), "set aside")
