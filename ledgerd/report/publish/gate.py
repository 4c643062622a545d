"""The answer of `gate`."""

from collections.abc import Iterator

from ledgerd.base.text import listed, short
from ledgerd.report.lines import Line, Styled, green, red, yellow
from ledgerd.report.parts import tolerances
from ledgerd.report.reply import Json, Reply
from ledgerd.workflows.inspecting.gate.commit import Gated, Passage


class PassageJson(Json):
    name: str
    params: dict[str, str | list[str]]
    ok: bool
    certified: bool
    exact: bool
    row: str | None
    cause: str | None
    next: str | None
    definition: str | None
    changed: list[str]
    as_recorded: list[str]
    warnings: list[str]


class GateJson(Json):
    ok: bool
    commit: str
    since: str | None
    procedures: list[PassageJson]
    notes: list[str]


def gate_reply(done: Gated, name: str) -> Reply:
    since = done.since.id if done.since else None
    data = GateJson(not done.code, done.commit.id, since, [*map(_json, done.passages)], done.notes)
    return Reply(done.code, data, _lines(done, name))


def _json(one: Passage) -> PassageJson:
    given = {name: v[0] if len(v) == 1 else v for name, v in one.step.given.items()}
    row, ok = one.rows[-1].id if one.rows else None, not one.code
    return PassageJson.of(
        one,
        name=one.step.name,
        params=given,
        ok=ok,
        certified=ok,
        row=row,
        exact=not any(each.record.mask_set.tolerances for each in one.rows),
    )


def _lines(done: Gated, name: str) -> Iterator[Line]:
    what = f"commit {done.commit}" if done.commit.id.startswith(name) else f"{name} ({done.commit})"
    yield [green(f"{what} passes"), red(f"{what} is refused"), yellow(f"cannot tell of {what}")][
        done.code
    ]
    shown: set[tuple[str, str | Styled]] = set()
    for one in done.passages:
        said = one.cause or f"row {short(one.rows[-1].id)}, definition {one.definition}"
        yield f"  {one.step}: {said}"
        # The cases of a sweep would all say the same.
        remarks = [(one.step.name, line) for line in _remarks(done, one)]
        yield from (pair[1] for pair in remarks if pair not in shown)
        shown.update(remarks)
        if one.next:
            yield f"    next: {one.next}"
    yield from (f"note: {text}" for text in done.notes)


def _remarks(done: Gated, one: Passage) -> Iterator[str | Styled]:
    if one.changed:
        yield yellow(f"    its definition changed since {done.since}: {listed(one.changed)}")
    yield from (f"    {text}" for row in one.rows[-1:] for text in tolerances.remarks(row))
    if one.as_recorded:
        yield f"    taken as the row recorded them: {listed(one.as_recorded)}"
    yield from (yellow(f"    warning: {text}") for text in one.warnings)
