"""The answers of `run`, `end` and `abort`."""

from collections.abc import Iterable

from ledgerd.report import hub, masks, rows, runs
from ledgerd.report.lines import Line, Reply, Styled
from ledgerd.runner.execute import Result
from ledgerd.workflows.runs import Recording
from ledgerd.workflows.status import rows_in_doubt


def recorded_reply(results: list[Result], recording: Recording, lines: Iterable[Line]) -> Reply:
    """A contested row changes no exit code: with a daemon, it is not known yet."""
    contests, doubted = None, []
    if not recording.daemon:
        subject, made = results[0].run.subject, [result.id for result in results]
        doubted = rows_in_doubt(recording.session, subject, made)
        contests = [row.id for row in doubted if row.found.dissent]
        lines = [*lines, *hub.sync_next(recording.session, "other hosts do not count it")]
    else:
        status = recording.session.command("status")
        lines = [*lines, f"the daemon commits it; `{status}` says whether the rows still stand"]
    warnings = list(masks.undecoded([result.run for result in results]))
    lines = [*lines, *(Styled(f"warning: {text}", "yellow") for text in warnings)]
    data = {"runs": [runs.run_json(r.id, r.run) for r in results], "contests": contests}
    return Reply(
        runs.exit_code(results), data | {"warnings": warnings}, [*lines, *rows.table_lines(doubted)]
    )


def captured_reply(result: Result, recording: Recording) -> Reply:
    run, lines = result.run, list[Line]()
    if run.process:
        lines.append(f"observed: process {run.process.pid} started after `begin`")
    elif why := run.conditions.get("attested"):
        lines.append(Styled(f"attested, so it can dissent but not support a row: {why}", "yellow"))
    reply = recorded_reply([result], recording, lines)
    return Reply(reply.code, reply.data | {"grade": run.grade}, reply.lines)
