import re
from typing import Any

import click

from ledgerd.cli import completing, evidence_options, options
from ledgerd.queries import instruments
from ledgerd.report.reply import Reply
from ledgerd.report.start.certify import certification_reply
from ledgerd.workflows.inspecting import steps
from ledgerd.workflows.running.certify import certify


def _share(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text)
    if not found or not 1e-6 <= (share := float(found[1]) / (100 if found[2] else 1)) <= 0.5:
        raise click.BadParameter("give a share of up to a half, as in 10% or 0.1")
    return share


@click.argument(
    "procedure", required=False, metavar="PROCEDURE", shell_complete=completing.procedures
)
@options.words("params", "[NAME=VALUE]...")
@evidence_options.declare("Processes wanted. Default: the policy's, 2.")
@options.value(
    "--rule-out SHARE",
    "Want enough processes to exclude a divergence this frequent, with 95% confidence.",
    callback=_share,
)
@options.flag("--trace", "First see what one run reads, writes and runs outside its folder.")
@options.sweep_options
@options.value(
    "-j --jobs N", "Certify this many subjects at a time.", click.IntRange(1, 1024), default=1
)
def command(
    rule_out: float | None, every: bool, each: dict[str, list[str]], jobs: int, **given: Any
) -> Reply:
    """Make the missing runs, then certify that they agree.

    Example: ledgerd certify one-turn save=t20.sav.xz
    """
    if not (every or given["procedure"]):
        raise click.UsageError("name a procedure, or add --all.")
    session = options.session()
    if rule_out:
        given["number"] = max(given["number"] or 0, instruments.runs_to_rule_out(rule_out))
        session.progress.note(f"ruling out {rule_out * 100:g}% takes {given['number']} processes")
    request = evidence_options.request(**given)
    if selection := steps.select(session, [*filter(None, request.words)], each, every):
        from ledgerd.report.start.steps import certify_all_reply

        return certify_all_reply(session, selection, request, jobs)
    return certification_reply(certify(session, request))
