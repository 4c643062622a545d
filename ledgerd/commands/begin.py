""" """

from typing import Any

from ledgerd.actions.capture import begin
from ledgerd.commands import options
from ledgerd.render.lines import Line, green
from ledgerd.render.result import Json, Reply, reply_of


class BeginJson(Json):
    capture: str
    subject: str
    watch: str
    steps: list[str]


@options.procedure_arguments
@options.value(
    "--watch DIR", "Where the program writes its outputs.", options.PATH, to="folder", required=True
)
@options.value("--process NAME", "The program's name. Without it the run cannot support a row.")
@options.flag("--poll", "For a network folder, which sends no events.")
@options.instrument_option
def command(procedure: str, params: tuple[str, ...], process: str | None, **given: Any) -> Reply:
    """Start to capture a program that you drive yourself.

    Start the program after this, follow the steps, then run `ledgerd end`.

    Example: ledgerd begin end-turn save=t20.sav --watch ~/saves --process game.exe
    """
    session = options.session()
    begun = begin(session, [procedure, *params], process=process, **given)
    setup, key = begun.capture.setup, begun.capture.id[:8]
    lines: list[Line] = [green(f"capture {key} of {procedure} is watching {setup.folder}")]
    if process:
        lines.append(f"Start {process} now: one that is already running does not count.")
    else:
        lines.append("Without --process this run can dissent, but cannot support a row.")
    lines += [f"  {number}. {step}" for number, step in enumerate(begun.steps, 1)]
    lines.append(f"next: `{session.command('end', key)}`")
    return reply_of(0, BeginJson(begun.capture.id, setup.subject, setup.folder, begun.steps), lines)
