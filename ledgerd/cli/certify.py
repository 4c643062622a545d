import click

from ledgerd.cli import options
from ledgerd.report.lines import Reply
from ledgerd.report.verdicts import certification_reply
from ledgerd.workflows.certify import Request, certify
from ledgerd.workflows.runs import DEFAULT_GAP


@click.command("certify", options.SlurmCommand)
@options.procedure_argument
@options.params_argument
@click.option(
    "-n",
    "number",
    type=click.IntRange(1),
    metavar="N",
    help="Processes wanted. Default: the policy's, 2.",
)
@click.option("--again", is_flag=True, help="Make N more runs, however many there are.")
@click.option("--no-run", is_flag=True, help="Use the recorded runs only.")
@options.gap_option(DEFAULT_GAP)
@options.fact_option
@options.slurm_options
@options.shared_options
def command(
    procedure: str,
    params: tuple[str, ...],
    number: int | None,
    again: bool,
    no_run: bool,
    gap: float,
    facts: tuple[str, ...],
    slurm: bool,
    sbatch: tuple[str, ...],
) -> Reply:
    """Make the missing runs, then certify that they agree.

    Example: ledgerd certify one-turn save=t20.sav.xz
    """
    if again and no_run:
        raise click.UsageError("--again makes runs and --no-run forbids them; choose one.")
    words = options.sbatch_words(slurm, sbatch)
    request = Request([procedure, *params], number, again, no_run, gap, facts, words)
    session = options.session()
    return certification_reply(session, certify(session, request))
