"""The answer of `add`."""

from pathlib import Path
from typing import Any

from ledgerd.report.lines import Line, red
from ledgerd.report.parts import runs
from ledgerd.report.reply import Json, Reply
from ledgerd.report.start.certify import certification_reply
from ledgerd.report.start.check import check_reply
from ledgerd.runner.vary import Asked
from ledgerd.workflows.running.add import Added


class AddJson(Json):
    name: str
    file: Path
    procedure: dict[str, Any] | None
    new_ledger: Path | None


class NoRowJson(Json):
    row: None = None


class TrialJson(Json):
    runs: list[runs.RunJson]


def added_reply(done: Added) -> Reply:
    data = AddJson(
        done.name, done.file, done.declared or None, done.ledger.path if done.ledger else None
    )
    lines: list[Line] = []
    if new := done.ledger:
        lines += [f"new ledger at {new.path}, with its only admin key at {new.host.key}"]
    if done.certification:
        reply = certification_reply(done.certification)
        return Reply(reply.code, [data, *reply.parts], [*lines, *reply.lines])
    if done.checked:
        reply = check_reply(done.checked, Asked(), is_trial=True)
        after = f"next: mend that or {done.file.name}, then run `{done.next_step}`"
        return Reply(reply.code, [data, NoRowJson(), *reply.parts], [*reply.lines, after])
    plan, result = done.trial.plan, done.trial.result
    lines += runs.trouble_lines(plan, [result])
    lines += [red(f"its trial is {runs.ending(result.run)}, so nothing was written")]
    code = 1 if result.run.end == "failed" else 2
    return Reply(code, [data, NoRowJson(), TrialJson(runs.runs_json([result]))], lines)
