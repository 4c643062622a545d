from pathlib import Path
from typing import Any

import click

from ledgerd.cli import completing, options
from ledgerd.report.record.compare import comparison_reply
from ledgerd.report.reply import Reply
from ledgerd.report.summary import with_summary
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.workflows.running.compare import Question, compare

_VERDICT = click.Choice(["effect", "no-effect"])


@click.argument("base", shell_complete=completing.procedures)
@options.words("rest", "[OTHER] [NAME=VALUE]...", completing.procedures)
@options.repeated("--set NAME=VALUE", "A parameter for the changed side alone.", to="changes")
@options.value("--expect", "Exit 1 if the verdict is the other one.", _VERDICT)
@options.number(2, "Runs of each side. Default: 2.")
@options.flag("--reuse", "Count recorded runs, and make only those missing.")
@options.mask_options
@options.gap_option(DEFAULT_GAP)
@options.fact_option
@options.value("--base-rev REV", "Take the baseline from this commit.")
@options.rev_option
@options.summary_option
def command(
    base: str, rest: tuple[str, ...], expect: str | None, summary: Path | None, **given: Any
) -> Reply:
    """Run the baseline twice, then the changed side, and record whether they differ.

    Exits 2, and records no finding, if either side does not repeat. For the changed side,
    NAME=@base:OUTPUT is an output of the baseline. With --base-rev, the changed side is the
    checkout, or --rev.

    Example: ledgerd compare boot --set memcpy=zero --expect effect
    """
    other = rest[0] if rest and "=" not in rest[0] else None
    if not (other or given["changes"] or given["base_rev"]):
        how = "name a second procedure, or change a parameter with --set"
        raise click.UsageError(f"{how}, or name an earlier commit with --base-rev.")
    # The verdict is the first line, so the runs are listed apart.
    session = options.session(runs_to_stderr=True)
    done = compare(session, Question(base, other, rest[bool(other) :], **given))
    return with_summary(comparison_reply(done, expect), summary, f"ledgerd compare {base}")
