"""The options of `certify` and `outcomes`, which say what runs to make and where."""

import shlex
from collections.abc import Sequence
from typing import Any

import click

from ledgerd.actions.evidence import Request
from ledgerd.commands import options
from ledgerd.runner.execute import DEFAULT_GAP


def declare(about_number: str) -> options.Decorator:
    sbatch = "Pass these to sbatch, as in --sbatch='-p gpu --time=30'. Implies --slurm."
    return options.stacked(
        options.number(1, about_number),
        options.flag("--again", "Make N more runs, however many there are."),
        options.flag("--no-run", "Use the recorded runs only."),
        options.gap_option(DEFAULT_GAP),
        options.fact_option,
        options.rev_option,
        options.flag("--slurm", "Make the runs as a Slurm job array."),
        options.repeated("--sbatch OPTIONS", sbatch),
    )


def request(
    procedure: str, params: Sequence[str], slurm: bool, sbatch: Sequence[str], **given: Any
) -> Request:
    if given["again"] and given["no_run"]:
        raise click.UsageError("--again makes runs and --no-run forbids them; choose one.")
    try:
        words = [word for text in sbatch for word in shlex.split(text)]
    except ValueError as error:
        raise click.UsageError(f"--sbatch: {str(error).lower()}.") from error
    return Request([procedure, *params], sbatch=words if slurm or sbatch else None, **given)
