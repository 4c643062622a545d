from pathlib import Path

import click

from ledgerd.cli import completing, options
from ledgerd.project.gate_settings import Needs, parse_pin
from ledgerd.project.source_repo import SourceRepo
from ledgerd.report.publish.gate import gate_reply
from ledgerd.report.reply import Reply
from ledgerd.workflows.inspecting.gate.commit import Gate


@click.argument("rev")
@options.words("words", "[PROCEDURE [NAME=VALUE]...]...", completing.procedures)
@options.value("--ref REF", "Ask for what the settings ask of this ref, such as refs/heads/main.")
@options.value("--since REV", "Say how the definitions differ from this commit's.")
@options.repeated("--pin PROCEDURE=DIGEST", "Refuse any other definition.", to="pins")
@options.offline_option
@options.summary_option
def command(
    rev: str,
    words: tuple[str, ...],
    ref: str | None,
    since: str | None,
    pins: tuple[str, ...],
    offline: bool,
    summary: Path | None,
) -> Reply:
    """Say whether a commit's own files have rows that stand.

    It reads the commit, not the checkout, and executes nothing from it. `hooks install --source`
    makes it a hook, and says which refs need which procedures.

    Example: ledgerd gate v1.2 build
    """
    asked = Needs([], [*map(parse_pin, pins)])
    for word in words:
        if "=" not in word:
            asked.procedures.append([])
        elif not asked.procedures:
            raise click.UsageError(f"{word} must follow the name of its procedure.")
        asked.procedures[-1].append(word)
    gate = Gate(options.session(), SourceRepo.around(Path.cwd(), as_hook=True), offline)
    reply = gate_reply(gate.judge(rev, asked, ref, since), rev)
    if not summary:
        return reply
    from ledgerd.report.summary import with_summary

    return with_summary(reply, summary, f"ledgerd gate {rev}")
