"""`conform`: holds a procedure to certified results, or to the stretches of one long run."""

from collections.abc import Sequence
from pathlib import Path

import click

from ledgerd.base.errors import Problem
from ledgerd.commands import options
from ledgerd.commands.conform.cases import conform
from ledgerd.commands.conform.spot_checks import Asked, spot_check
from ledgerd.render.result import Result, with_summary


@click.argument("oracle", shell_complete=options.procedures)
@click.argument("mine", shell_complete=options.procedures)
@options.value("--chain GLOB", "Replay between these numbered files, which the run ORACLE wrote.")
@options.value("--sample N", "With --chain: only so many stretches, at random.", click.IntRange(1))
@options.slurm_options
@options.value(
    "--junit", "Also write the cases to this file, as JUnit XML.", options.FILE, to="xml"
)
@options.search_option
@options.rev_option
@options.summary_option
def command(
    oracle: str,
    mine: str,
    *,
    chain: str | None,
    sample: int | None,
    slurm: bool,
    sbatch: Sequence[str],
    xml: Path | None,
    places: tuple[Path, ...],
    summary: Path | None,
) -> Result:
    """Score your own program against certified results, or spot-check a long run.

    ORACLE is a procedure's name, or the ID of one row or outcome set. The procedure MINE is run on
    the parameters of each, and judged under its masks. Exits 1 unless all match.

    With --chain, ORACLE is one recorded run. MINE is given one of its checkpoints, and must make
    the next.

    Example: ledgerd conform train resume --chain 'out/step-*.pt' --sample 3
    """
    if xml and not xml.parent.is_dir():
        raise Problem(f"--junit: there is no folder {xml.parent}")
    if chain is None and (sample or slurm or sbatch):
        raise click.UsageError("--sample, --slurm and --sbatch go with --chain.")
    planner = options.planner(runs_shown=False)
    if chain is None:
        result = conform(planner, oracle, mine, places, xml)
    else:
        asked = Asked(chain, sample, places, options.for_sbatch(slurm, sbatch))
        result = spot_check(planner, oracle, mine, asked, xml)
    return with_summary(result, summary, f"ledgerd conform {oracle} {mine}")
