"""The answers of `status` and `certify` for a pipeline or a sweep."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ledgerd.actions.session import Session
from ledgerd.base.text import count, listed, short
from ledgerd.queries import changes, steps
from ledgerd.queries.steps import Selection, StepStatus
from ledgerd.queries.view import delivery
from ledgerd.render import hub, rows
from ledgerd.render.lines import Grid, Line, Styled, as_text, green, paragraph, red, yellow
from ledgerd.render.result import Json, Reply, reply_of

if TYPE_CHECKING:
    from ledgerd.actions.certify import Certification
    from ledgerd.actions.evidence import Request


_MOST_EXPLAINED = 3


class StepJson(Json):
    name: str
    params: dict[str, str | list[str]]
    certified: bool
    row: str | None
    subject: str | None
    changed: list[str]
    stale: list[rows.StaleJson]
    cause: str | None
    new_runs: int


class StepsJson(Json):
    certified: bool
    procedures: list[StepJson]
    skipped: dict[str, list[str]]


def status_all_reply(session: Session, selection: Selection, words: Sequence[str]) -> Reply:
    state = session.state()
    every = [steps.look(session, step, state) for step in selection.steps]
    each = [f"--each={name}={','.join(values)}" for name, values in selection.each.items()]
    command = session.command("certify", "--all", *words, *each)
    after = [f"next: `{command}`"] if any(one.code == 1 for one in every) else []
    return _reply(selection, every, [], after)


def certify_all_reply(
    session: Session, selection: Selection, request: "Request", jobs: int
) -> Reply:
    from ledgerd.actions.sweep import Sweep

    done = Sweep(session, selection, request, _remarks).carry_out(jobs)
    lines: list[Line] = []
    failures = [(one, said) for one, said in done if said and not one.certified]
    for one, said in failures[:_MOST_EXPLAINED]:
        lines += paragraph(red(f"{one.step}:"), *said)
    remarks = [f"{one.step}: {t}" for one, said in done if one.certified for t in said or ()]
    after: list[Line] = []
    for one, _ in failures[_MOST_EXPLAINED:][:1]:
        after += [f"`{session.command('certify', *one.step.line, '--no-run')}` explains the next"]
    if any(one.new_runs for one, _ in done):
        after += hub.sync_next(delivery(session), "runs of other hosts may still refuse these rows")
    before = [*lines, *([""] if lines else []), *map(yellow, remarks)]
    return _reply(selection, [one for one, _ in done], before, after)


def _remarks(done: "Certification") -> list[str]:
    """All that `certify` says of a refusal. Of a new row, only its warnings."""
    from ledgerd.commands import certify

    if not done.row:
        return as_text(certify.certification_reply(done).lines).split("\n")
    warnings = certify.certification_warnings(done) if done.is_new else []
    return [*(f"warning: {text}" for text in warnings), *[*certify.change_lines(done)][:1]]


def _reply(
    selection: Selection, every: list[StepStatus], before: Sequence[Line], after: Sequence[Line]
) -> Reply:
    codes = {one.code for one in every}
    code = 1 if 1 in codes else max(codes)
    listing = [
        StepJson.of(one, name=one.step.name, stale=[*map(rows.StaleJson.of, one.stale)])
        for one in every
    ]
    lines = [*before, *_lines(selection, every), *after]
    return reply_of(code, StepsJson(code == 0, listing, selection.skipped), lines)


def _lines(selection: Selection, every: list[StepStatus]) -> Iterator[Line]:
    words = (green("certified"), red("not certified"), yellow("cannot tell"))
    table: list[list[str | Styled]] = [
        [str(one.step), words[one.code], short(one.row or "-"), _note(one)] for one in every
    ]
    yield Grid(table, ["procedure", "standing", "row", "note"])
    for name, lacking in selection.skipped.items():
        yield f"left out: {name}, which needs a value for {listed(lacking)}"
    made, good = sum(one.new_runs for one in every), sum(one.certified for one in every)
    said = f"{good} of {len(every)} certified" + (f" ({count(made, 'new run')})" if made else "")
    yield green(said) if good == len(every) else red(said)


def _note(one: StepStatus) -> str:
    if one.cause:
        return one.cause
    changed = f"; changed: {listed(one.changed, 3)}" if one.changed else ""
    stale = f"warning: since it ran: {changes.stale_text(one.stale)}" if one.stale else ""
    return count(one.new_runs, "new run") + changed if one.new_runs else stale
