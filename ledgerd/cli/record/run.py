from ledgerd.cli import options
from ledgerd.report.record.run import run_reply
from ledgerd.report.reply import Reply


@options.procedure_arguments
@options.number(1, "How many runs.", 1)
@options.instrument_option
@options.rev_option
def command(procedure: str, params: tuple[str, ...], number: int, instrument: str | None) -> Reply:
    """Run a procedure, and record each run as a signed commit.

    Stops at the first run that fails, and exits 1. `status` says whether the rows still stand.

    Example: ledgerd run one-turn save=t20.sav.xz -n 3
    """
    return run_reply(options.session(), procedure, list(params), number, instrument)
