"""The answer of `outcomes`."""

from collections.abc import Iterator

from ledgerd.base.text import count, short
from ledgerd.report.lines import Grid, Line, Styled, indented, red
from ledgerd.report.parts import claims, differences, hub, names, runs
from ledgerd.report.parts.runs import RunJson
from ledgerd.report.refusals import RefusalJson, refusal_lines
from ledgerd.report.reply import Json, Reply
from ledgerd.workflows.running.outcomes import Outcomes


class OutcomesJson(Json):
    id: str | None
    standing: str | None
    new_set: bool
    members: list[claims.CountJson]
    instrumented: list[RunJson]
    one_state: bool | None
    relabellings: dict[str, dict[str, str]]
    refusal: RefusalJson | None
    subject: str
    runs: list[RunJson]
    groups: list[differences.GroupJson]


def outcomes_reply(done: Outcomes) -> Reply:
    found = done.recorded
    counts = found.counts if found else {m.outcome: m.processes for m in done.members}
    data = OutcomesJson.of(
        done,
        id=found and found.id,
        standing=found and found.standing,
        new_set=done.is_new,
        members=[claims.CountJson(*pair) for pair in counts.items()],
        instrumented=[runs.run_json(*pair) for pair in done.instrumented.items()],
        subject=done.plan.subject_id,
        runs=runs.runs_json(done.new_runs),
        groups=differences.groups_json(done.groups),
    )
    next_step = hub.sync_next(done.delivery, "runs of other hosts may still refuse it")
    code = 0 if found else 1 if done.refusal else 2
    return Reply(code, data, [*_lines(done, counts), *next_step])


def _lines(done: Outcomes, counts: dict[str, int]) -> Iterator[Line]:
    yield from runs.trouble_lines(done.plan, done.new_runs)
    if found := done.recorded:
        yield Styled(f"not certified: {names.claim_of(found.record)}: {claims.seen(found)}", "cyan")
        word = "recorded" if done.is_new else "already recorded"
        yield f"  {word} as set {short(found.id)} ({count(len(done.new_runs), 'new run')})"
    elif done.refusal:
        yield red(refusal_lines(done.refusal)[0])
    else:
        yield runs.NO_VERDICT
        return
    if table := [[short(key), count(number, "process")] for key, number in counts.items()]:
        yield Grid(table[: differences.MOST_SHOWN], indent=2)
    remarks = list(claims.set_remarks(found)) if found else []
    remarks += claims.one_state(done.one_state, done.relabellings)
    yield from indented(dict.fromkeys(remarks))
    yield from differences.group_lines([] if done.one_state else done.groups)
    if done.refusal:
        yield f"next: {done.refusal.advice}"
