from functools import partial

import click

from ledgerd.cli import completing, options
from ledgerd.report.record.bisect import bisection_reply
from ledgerd.report.reply import Reply
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.workflows.running.bisect import bisect
from ledgerd.workflows.running.evidence import Request


@click.argument("procedure", shell_complete=completing.procedures)
@options.words("rest", "GOOD BAD [NAME=VALUE]...")
@options.flag("--repeats", "Find the first commit that does not repeat.")
@options.number(2, "Processes wanted at each commit. Default: the policy's, 2.")
@options.gap_option(DEFAULT_GAP)
@options.fact_option
def command(
    procedure: str,
    rest: tuple[str, ...],
    repeats: bool,
    number: int | None,
    gap: float,
    facts: tuple[str, ...],
) -> Reply:
    """Find the first commit that changes the result, or that stops repeating.

    Each commit is certified before it is compared, and your checkout is left alone. If you stop it,
    the same command goes on from there. Exits 1 if GOOD and BAD are alike.

    Example: ledgerd bisect build v1.2 HEAD
    """
    words = [procedure, *(word for word in rest if "=" in word)]
    if len(ends := [word for word in rest if "=" not in word]) != 2:
        raise click.UsageError("name two commits: a good one, and a later one that is bad.")
    session, request = (
        options.session(runs_shown=False),
        Request(words, number, gap=gap, facts=facts),
    )
    done = bisect(session, request, ends[0], ends[1], repeats)
    return bisection_reply(done, repeats, partial(request.command, session, "bisect", *ends))
