"""The answers of `run`, `end` and `abort`.

MEND_ What new runs mean for the claims on their subject. It takes the ledger to say.
"""

from collections.abc import Iterable

from msgspec import structs

from ledgerd.actions.effect import Effect, effect_of
from ledgerd.actions.runs import Recording
from ledgerd.actions.session import Session
from ledgerd.base.text import short
from ledgerd.ledger import LocalLedger
from ledgerd.queries import claims
from ledgerd.queries.claims import doubted_by
from ledgerd.queries.instruments import Reading, reading
from ledgerd.queries.view import delivery
from ledgerd.render import hub, masks, runs
from ledgerd.render.lines import Line, red, warning_lines, yellow
from ledgerd.render.result import ErrorJson, Json, Reply, reply_of
from ledgerd.render.runs import RunInfo
from ledgerd.runner.execute import RunResult, Unjudged
from ledgerd.runner.run_record import why_unjudged


def lines_of(ledger: LocalLedger, effect: Effect, by_daemon: bool) -> tuple[list[Line], list[Line]]:
    """The lines to come before and after any warnings."""
    before: list[Line] = ["the daemon commits it"]
    if not by_daemon:
        before = [*hub.sync_next(delivery(ledger), "other hosts do not count it")]
    if not (effect.contested or effect.unjudged):
        return before, []
    from ledgerd.render import claim_tables, rows

    doubted, sets = doubted_by(ledger.state().dossier(effect.subject), effect.runs)
    after = rows.table_lines(doubted)
    for key in effect.contested:
        show = ledger.command("show", short(key))
        after.append(red(f"it dissents from {short(key)}: `{show}` says how"))
    for key in effect.unjudged:
        after.append(yellow(f"cannot tell whether it agrees with {short(key)}, whose masks differ"))
    return [*claim_tables.set_table(sets), *before], after


def _readings(ledger: LocalLedger, results: list[RunResult]) -> dict[str, tuple[Reading, str]]:
    """For runs that are no plain controls."""
    from ledgerd.render.rows import READINGS

    first = results[0].run
    dossier, found = ledger.state().dossier(first.subject), {}
    for result in (result for result in results if result.run.end != "void"):
        if fault := claims.pin_fault(dossier.state, result.run):
            found[result.id] = (Reading.UNREADABLE, f"unreadable: {fault}")
        elif first.instrument:
            said = reading(dossier, result.id) if result.id in dossier.runs else None
            said = said or Reading.UNREADABLE
            found[result.id] = (said, READINGS[said])
    return found


class NewRunJson(RunInfo):
    reading: str | None


class RunsJson(Json):
    runs: list[NewRunJson]
    contests: list[str]
    warnings: list[str]


class TroubleJson(Json):
    error: ErrorJson


class GradeJson(Json):
    grade: str


def run_reply(
    session: Session, name: str, params: list[str], number: int = 1, instrument: str | None = None
) -> Reply:
    with session.plan(session.procedure(name), params, instrument=instrument) as plan:
        recording = Recording(session)
        try:
            void = None
            if session.export:
                from ledgerd.actions.tracing import void_at_commit

                void = void_at_commit(session, plan)
            results = [void] if void else recording.runs(plan, number)
        except Unjudged as error:
            results = error.results
    return recorded_reply(results, recording, runs.trouble_lines(plan, results))


def recorded_reply(results: list[RunResult], recording: Recording, lines: Iterable[Line]) -> Reply:
    session, first = recording.session, results[0].run
    effect = effect_of(session, results)
    said, rows = lines_of(session, effect, bool(recording.daemon))
    read = {}
    if first.instrument or first.definition.pinned_to:
        read = _readings(session, results)
    warnings = list(masks.undecoded([result.run for result in results]))
    lines = [*lines, *said, *warning_lines(warnings)]
    lines += [yellow(f"{short(key)}: {text}") for key, (_, text) in read.items()]
    readings = {key: reading for key, (reading, _) in read.items()}
    made = [
        NewRunJson(**structs.asdict(r), reading=readings.get(r.id or ""))
        for r in runs.run_infos(results)
    ]
    data, last = RunsJson(made, effect.contested, warnings), results[-1].run
    if why_unjudged(last):
        message = str(Unjudged(results))
        code = 1 if effect.contested else 2
        return reply_of(
            code, [data, TroubleJson(ErrorJson(message))], [*lines, *rows, yellow(message)]
        )
    if effect.contested or last.end == "failed":
        return reply_of(1, data, [*lines, *rows])
    return reply_of(2 if effect.unjudged or last.end == "void" else 0, data, [*lines, *rows])


def captured_reply(result: RunResult, recording: Recording) -> Reply:
    run, lines = result.run, list[Line]()
    if run.process:
        lines.append(f"observed: process {run.process.pid} started after `begin`")
    elif why := run.conditions.get("attested"):
        lines.append(yellow(f"attested, so it can dissent but not support a row: {why}"))
    reply = recorded_reply([result], recording, lines)
    return reply_of(reply.code, [*reply.parts, GradeJson(run.grade)], reply.lines)
