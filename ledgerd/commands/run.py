""" """

from ledgerd.commands import options
from ledgerd.render.recorded import run_reply
from ledgerd.render.result import Reply


@options.procedure_arguments
@options.number(1, "How many runs.", 1)
@options.instrument_option
@options.rev_option
def command(procedure: str, params: tuple[str, ...], number: int, instrument: str | None) -> Reply:
    """Run a procedure, and record each run as a signed commit.

    Exits 1 if a run fails, which ends the series, or dissents from a row.

    Example: ledgerd run one-turn save=t20.sav.xz -n 3
    """
    return run_reply(options.session(), procedure, list(params), number, instrument)
