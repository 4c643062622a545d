"""The answer of `diff`."""

from collections.abc import Iterator

from ledgerd.base.text import count, listed
from ledgerd.explain.causes import Cause
from ledgerd.explain.parting import Parting, parting
from ledgerd.explain.suggestions import doubt_about
from ledgerd.explain.walk import MOST
from ledgerd.report.lines import Line, green, paragraph, red, yellow
from ledgerd.report.parts import differences, partings, paste
from ledgerd.report.reply import Json, Reply
from ledgerd.workflows.inspecting.diff import Diffed

_MOST_NAMES = 12


class AgainstJson(Json):
    holds: bool
    broken: list[str]


class DiffJson(Json):
    identical: bool | None
    same_bytes: bool
    exact: bool
    first: str | None
    groups: list[differences.GroupJson]
    truncated: bool
    relabelling: dict[str, str] | None
    against: AgainstJson | None
    notes: list[str]
    parting: partings.PartingJson | None


def diff_reply(done: Diffed) -> Reply:
    groups, cut = differences.groups_json(done.groups), done.is_truncated
    first = done.groups[0].output if done.groups else None
    against = done.against and AgainstJson(not done.against.complaints, done.against.complaints)
    parted = parting(done.groups)
    data = DiffJson.of(
        done,
        parting=parted and partings.parting_json(parted),
        first=first,
        groups=groups,
        truncated=cut,
        exact=not done.mask_set.tolerances,
        against=against,
    )
    return Reply({True: 0, False: 1, None: 2}[done.identical], data, _diff_lines(done, parted))


def _diff_lines(done: Diffed, parted: Parting | None) -> Iterator[Line]:
    yield from (yellow(f"note: {text}") for text in done.notes)
    number = len(done.mask_set.masks)
    between = " and ".join(done.labels) + (f", under {count(number, 'mask')}" if number else "")
    if done.identical:
        yield from _identical_lines(done, between)
    elif done.identical is None:
        yield yellow(f"cannot tell: {between}: the bytes are not kept here")
    else:
        least = "at least " if done.is_truncated else ""
        total = f"{least}{sum(found.count for found in done.groups):,}"
        where = f", first in output {done.groups[0].output}" if len(done.outputs) > 1 else ""
        yield red(f"differ: {between}, in {total} {'place' if total == '1' else 'places'}{where}")
        yield from partings.parting_lines(parted, named=len(done.outputs) > 1)
        if done.tried_relabelling:
            yield "No one renaming of the IDs makes them identical. With the nearest, this is left:"
    is_one = all([found.output] == done.outputs for found in done.groups)
    yield from differences.group_lines(done.groups, differences.MOST_IN_A_DIFF, named=not is_one)
    if done.is_truncated:
        yield f"The comparison stopped after {MOST:,} differences."
    if done.against:
        broken = [red(f"against: {text}") for text in done.against.complaints]
        yield from paragraph(*broken or [green("against: each of these changes is as declared")])
    elif not done.tried_relabelling:
        noise = [
            found for found in done.groups if not doubt_about(found) or found.cause is Cause.FLOAT
        ]
        yield from paste.paste_lines(noise, done.procedure, done.outputs)


def _identical_lines(done: Diffed, between: str) -> Iterator[Line]:
    if names := done.relabelling:
        renamed = listed(differences.renamings(names), _MOST_NAMES)
        yield green(f"identical modulo {renamed}: {between}")
        return
    is_near = done.mask_set.tolerances and not done.same_bytes
    yield green(f"identical{' within tolerance' if is_near else ''}: {between}")
    if done.tried_relabelling and not done.same_bytes:
        yield "No ID had to be renamed."
    elif not (done.same_bytes or done.mask_set.masks):
        yield 'Their data agrees and their bytes do not. In a run, that takes decode = "auto".'
