"""The answers of `run`, `end` and `abort`."""

from collections.abc import Iterable

from ledgerd.base.text import short
from ledgerd.report.lines import Line, warning_lines, yellow
from ledgerd.report.parts import masks, runs
from ledgerd.report.parts.runs import RunJson
from ledgerd.report.record import consequences
from ledgerd.report.refusals import ErrorJson
from ledgerd.report.reply import Json, Reply
from ledgerd.runner.execute import RunResult, Unjudged
from ledgerd.runner.run_record import why_unjudged
from ledgerd.workflows.running.effect import effect_of
from ledgerd.workflows.running.runs import Recording
from ledgerd.workflows.session import Session


class NewRunJson(RunJson):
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
                from ledgerd.workflows.running.tracing import void_at_commit

                void = void_at_commit(session, plan)
            results = [void] if void else recording.runs(plan, number)
        except Unjudged as error:
            results = error.results
    return recorded_reply(results, recording, runs.trouble_lines(plan, results))


def recorded_reply(results: list[RunResult], recording: Recording, lines: Iterable[Line]) -> Reply:
    session, first = recording.session, results[0].run
    effect = effect_of(session, results)
    said, rows = consequences.lines_of(session, effect, bool(recording.daemon))
    read = {}
    if first.instrument or first.definition.pinned_to:
        read = consequences.readings(session, results)
    warnings = list(masks.undecoded([result.run for result in results]))
    lines = [*lines, *said, *warning_lines(warnings)]
    lines += [yellow(f"{short(key)}: {text}") for key, (_, text) in read.items()]
    readings = {key: reading for key, (reading, _) in read.items()}
    made = [NewRunJson.of(r, reading=readings.get(r.id or "")) for r in runs.runs_json(results)]
    data, last = RunsJson(made, effect.contested, warnings), results[-1].run
    if why_unjudged(last):
        message = str(Unjudged(results))
        code = 1 if effect.contested else 2
        return Reply(
            code, [data, TroubleJson(ErrorJson(message))], [*lines, *rows, yellow(message)]
        )
    if effect.contested or last.end == "failed":
        return Reply(1, data, [*lines, *rows])
    return Reply(2 if effect.unjudged or last.end == "void" else 0, data, [*lines, *rows])


def captured_reply(result: RunResult, recording: Recording) -> Reply:
    run, lines = result.run, list[Line]()
    if run.process:
        lines.append(f"observed: process {run.process.pid} started after `begin`")
    elif why := run.conditions.get("attested"):
        lines.append(yellow(f"attested, so it can dissent but not support a row: {why}"))
    reply = recorded_reply([result], recording, lines)
    return Reply(reply.code, [*reply.parts, GradeJson(run.grade)], reply.lines)
