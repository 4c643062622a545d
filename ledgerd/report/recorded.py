"""The answers of `run`, `end` and `abort`."""

from collections.abc import Iterable

from ledgerd.records.text import short
from ledgerd.report import claims, hub, instruments, masks, rows, runs
from ledgerd.report.lines import Line, Reply, Styled
from ledgerd.rules.instruments import Reading, reading
from ledgerd.runner.execute import Result
from ledgerd.workflows import pinning
from ledgerd.workflows.claims import sets_of
from ledgerd.workflows.runs import Recording
from ledgerd.workflows.session import Session
from ledgerd.workflows.status import rows_in_doubt


def recorded_reply(results: list[Result], recording: Recording, lines: Iterable[Line]) -> Reply:
    """A contested row changes no exit code: with a daemon, it is not known yet."""
    contests, doubted = None, []
    if not recording.daemon:
        subject, keys = results[0].run.subject, [result.id for result in results]
        doubted = rows_in_doubt(recording.session, subject, keys)
        dossier = recording.session.writer.state().dossier(subject)
        sets = [one for one in sets_of(dossier) if set(one.found.dissent) & set(keys)]
        contests = [row.id for row in doubted if row.found.dissent] + [one.id for one in sets]
        lines = [*lines, *claims.set_table(sets)]
        lines = [*lines, *hub.sync_next(recording.session, "other hosts do not count it")]
    else:
        status = recording.session.command("status")
        lines = [*lines, f"the daemon commits it; `{status}` says whether the rows still stand"]
    warnings = list(masks.undecoded([result.run for result in results]))
    lines = [*lines, *(Styled(f"warning: {text}", "yellow") for text in warnings)]
    read = readings(recording.session, results)
    lines += [Styled(f"{short(key)}: {text}", "yellow") for key, (_, text) in read.items()]
    made = [
        runs.run_json(r.id, r.run) | {"reading": read[r.id][0] if r.id in read else None}
        for r in results
    ]
    data = {"runs": made, "contests": contests}
    return Reply(
        runs.exit_code(results), data | {"warnings": warnings}, [*lines, *rows.table_lines(doubted)]
    )


def readings(session: Session, results: list[Result]) -> dict[str, tuple[Reading, str]]:
    """For the runs that are no plain controls. Only they make `run` read the ledger."""
    first = results[0].run
    if not (first.instrument or first.definition.pinned_to):
        return {}
    dossier, found = session.state().dossier(first.subject), {}
    for result in (result for result in results if result.run.end != "void"):
        if fault := pinning.why_unreadable(dossier.state, result.run):
            found[result.id] = (Reading.UNREADABLE, f"unreadable: {fault}")
        elif first.instrument:
            said = reading(dossier, result.id) if result.id in dossier.runs else None
            said = said or Reading.UNREADABLE
            found[result.id] = (said, instruments.READINGS[said])
    return found


def captured_reply(result: Result, recording: Recording) -> Reply:
    run, lines = result.run, list[Line]()
    if run.process:
        lines.append(f"observed: process {run.process.pid} started after `begin`")
    elif why := run.conditions.get("attested"):
        lines.append(Styled(f"attested, so it can dissent but not support a row: {why}", "yellow"))
    reply = recorded_reply([result], recording, lines)
    return Reply(reply.code, reply.data | {"grade": run.grade}, reply.lines)
