from typing import Any

from ledgerd.cli import evidence_options, options
from ledgerd.report.record.outcomes import outcomes_reply
from ledgerd.report.reply import Reply
from ledgerd.workflows.running.outcomes import DEFAULT_RUNS, outcomes


@options.procedure_arguments
@evidence_options.declare(f"Processes wanted, in all. Default: {DEFAULT_RUNS}.")
@options.value("--why", "The cause of the split, if you know it.")
def command(why: str | None, **given: Any) -> Reply:
    """Record that a procedure has a few outcomes, each of which repeats.

    The set is signed, and never certified. Exits 1 if none can be recorded.

    Example: ledgerd outcomes fleets -n 20 --why "heap order"
    """
    session = options.session()
    return outcomes_reply(outcomes(session, evidence_options.request(**given), why))
