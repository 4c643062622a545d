"""How runs differ, as text and as JSON: the groups of leaves, where runs part, and what splits."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from ledgerd.base.text import clip, count, excerpts, listed, short
from ledgerd.explain.causes import Cause
from ledgerd.explain.difference import Spread, pointer_of
from ledgerd.explain.groups import Group, Size
from ledgerd.explain.parting import Parting
from ledgerd.explain.suggestions import TOO_LARGE, is_too_large
from ledgerd.queries.subjects import Split
from ledgerd.records.model import OutputSpec
from ledgerd.render.lines import Grid, Line, Styled, indented, paragraph, yellow

MOST_SHOWN, MOST_IN_A_DIFF = 20, 50
_MOST_IN_JSON = 1000
_WIDTH = 60
_POINTS_SHOWN = 5
# Three names for where a run was made. The first that splits is the one that people use.
_PLACES = ("signer", "node", "host")


class ExampleInfo(Struct):
    path: str
    values: list[str | None]


class DraftInfo(Struct):
    path: str
    pattern: str | None
    unordered: bool


class ArrayInfo(Struct):
    type: str
    shape: list[int]
    elements: int
    ulps: int | None
    region: list[tuple[int, int]] | None


class GroupInfo(Struct):
    """The leaves that differ at one path, their likely cause, and the two values of the first."""

    output: str
    path: str
    count: int
    change: str
    cause: str
    basis: str
    shown_by: list[str]
    cures: list[str]
    size: Size | None
    example: ExampleInfo
    note: str | None
    masks: list[DraftInfo]
    array: ArrayInfo | None

    @property
    def values(self) -> tuple[str | None, str | None]:
        """The first leaf on each side, or None where it is absent."""
        return self.example.values[0], self.example.values[1]


def group_infos(groups: list[Group]) -> list[GroupInfo]:
    return [_group_info(group) for group in groups[:_MOST_IN_JSON]]


def _group_info(group: Group) -> GroupInfo:
    first, array, change = group.example, None, str(group.example.form)
    if first.form == "changed" and None in (first.a, first.b):
        change = "appeared" if first.a is None else "vanished"
    spread = first.spread
    if spread:
        element, region = spread.element.name, spread.region or None
        array = ArrayInfo(element, list(spread.shape), spread.total, _ulps(group), region)
    return GroupInfo(
        output=group.output,
        path=group.path,
        count=group.count,
        change=change,
        cause=group.cause.value,
        basis=group.basis,
        shown_by=group.shown_by,
        cures=group.cures,
        size=group.size,
        example=ExampleInfo(first.pointer, _excerpts(group, 300)),
        note=first.note or None,
        masks=[
            DraftInfo(d.path, "|".join(d.patterns) or None, d.is_unordered) for d in group.drafts
        ],
        array=array,
    )


def group_lines(
    groups: list[Group], most: int = MOST_SHOWN, named: bool = True, is_noise: bool = True
) -> Iterator[Line]:
    """Yield a table of the groups, with their outputs if `named`, and cures if `is_noise`."""
    header, skip = ["output", "path", "count", "cause", "example"], 0 if named else 1
    every = for_reading(groups) if named else [[one] for one in groups]
    groups = [first for first, *_ in every]
    rows = [_cells(*some)[skip:] for some in every[:most]]
    if rows:
        yield from paragraph(Grid(rows, header[skip:], indent=2))
    rest = groups[most:]
    if rest:
        yield f"  and {count(len(rest), 'more path')}; --json lists up to {_MOST_IN_JSON}"
    cures = cure_lines([one for one in groups[:most] if not one.shown_by]) if is_noise else []
    if cures:
        yield from paragraph("To cure it at the source:", *indented(cures))


def for_reading(groups: Sequence[Group]) -> list[list[Group]]:
    """Return the groups of each line: metrics first, and all of one checkpoint together."""
    lines: dict[object, list[Group]] = {}
    for one in sorted(groups, key=lambda one: not one.is_metric or one.checkpoint is not None):
        lines.setdefault(
            one if one.checkpoint is None else (one.output, one.checkpoint), []
        ).append(one)
    return [sorted(some, key=lambda one: not one.cause.may_be_state) for some in lines.values()]


def _cells(found: Group, *others: Group) -> tuple[str, str, str, Styled, str]:
    causes = Styled(cause_text(found), "red" if found.cause.may_be_state else "")
    if others:
        every, file = (found, *others), pointer_of(found.checkpoint or ())
        gaps = [one.size.absolute for one in every if one.size and _ulps(one) is not None]
        said = f"a checkpoint, at {listed([one.path.removeprefix(file) for one in every], 3)}"
        said += f" (by up to {max(gaps):.3g})" if gaps else ""
        return found.output, file or "(all)", str(sum(one.count for one in every)), causes, said
    return found.output, found.path or "(all)", str(found.count), causes, example(found)


def cause_text(found: Group) -> str:
    """Return the causes and how they are known, which "unknown" and "looks like" say already."""
    causes = ", ".join(found.shown_by or found.causes)
    is_plain = not found.shown_by and all(cause.may_be_state for cause in found.causes)
    return causes if is_plain else f"{causes} ({'shown' if found.shown_by else 'guessed'})"


def brief(
    groups: list[Group], declared: Mapping[str, OutputSpec], most: int = 3, in_order: bool = False
) -> str:
    """Return one line, as 'reach: 192 against 193'. `in_order` sorts runs with no first one."""

    def one(found: Group) -> str:
        is_signal = found.output in declared and declared[found.output].pattern
        sides = sorted(values(found), key=lambda v: (len(v), v)) if in_order else values(found)
        place = "" if is_signal else clip(found.example.pointer, 80)
        return f"{found.output}{place}: {' against '.join(sides)}"

    return listed([*map(one, groups)], most)


def values(found: Group, width: int = _WIDTH) -> list[str]:
    """Return the text of the group's first leaf, on each side."""
    return ["(absent)" if text is None else text or "(empty)" for text in _excerpts(found, width)]


def cure_lines(groups: list[Group]) -> list[str]:
    """Return each cure of these groups once."""
    return list(dict.fromkeys(cure for found in groups for cure in found.cures))


def example(found: Group) -> str:
    """Return the group's first leaf on both sides, as one line."""
    first = found.example
    a, b = values(found)
    where = f"{clip(first.pointer, 80)}: " if first.pointer != found.path else ""
    if first.form in ("inserted", "removed"):
        return f"{found.count} {first.form}, first {where}{b if first.a is None else a}"
    said = remark(found)
    return f"{where}{a} against {b}" + (f" ({said})" if said else "")


def remark(found: Group) -> str:
    """Return what is known of the group beyond its two values, such as how far apart they are."""
    first, size = found.example, found.size
    remarks = [first.note] if first.note else []
    if first.spread:
        remarks += _of_array(found, first.spread)
    elif size and not size.absolute:
        remarks.append("the same number, in another type or spelling")
    elif size and found.cause in (Cause.REAL, Cause.FLOAT, Cause.CLOCK):
        share = f", or {size.relative:.2g} of the value" if found.cause is Cause.FLOAT else ""
        by = "by up to" if len(found.members) > 1 else "by"
        remarks.append(f"{by} {size.absolute:.6g}{share}")
    return "; ".join(remarks)


def _ulps(found: Group) -> int | None:
    spreads = filter(None, (member.spread for member in found.members))
    return max((one.ulps for one in spreads if one.element.is_float), default=None)


def _of_array(found: Group, spread: Spread) -> Iterator[str]:
    yield f"{spread.count:,} of {spread.total:,} {spread.element.name}"
    if spread.region:
        (top, bottom), (left, right) = spread.region[:2]
        yield f"in x {left}-{right}, y {top}-{bottom}"
    size, ulps = found.size, _ulps(found)
    if size and ulps is not None:
        steps = "1 ULP" if ulps == 1 else f"{ulps:,} ULPs"
        yield f"by up to {size.absolute:.3g}, or {size.relative:.2g} of the value, or {steps}"
    elif size:
        yield f"by up to {size.absolute:.6g}"
    if spread.not_finite:
        yield f"{spread.not_finite:,} NaN or infinite"
    elif is_too_large(found):
        yield TOO_LARGE


def _excerpts(found: Group, width: int) -> list[str | None]:
    a, b = found.example.shown()
    cut = excerpts(a or "", b or "", width)
    return [None if text is None else part for text, part in zip((a, b), cut, strict=True)]


def parting_lines(found: Parting | None, named: bool = False) -> Iterator[str]:
    """Yield where two runs part and how that grows. Of one item, the table says enough."""
    if not found or len(found.points) < 2:
        return
    points = found.points
    where = f" of {found.output}" if named and found.output != found.first else ""
    yield f"They part at {clip(found.first, 80)}{where}."
    if not found.has_numbers and len({point.leaves for point in points}) == 1:
        return
    last = len(points) - 1
    places = {round(n * last / (_POINTS_SHOWN - 1)) for n in range(_POINTS_SHOWN)}
    sizes = []
    for point in (points[at] for at in sorted(places)):
        size = f"{point.absolute:.3g}" if found.has_numbers else count(point.leaves, "leaf")
        sizes.append(f"{size} at {clip(point.item.rpartition('/')[2], 40)}")
    yield f"{'By how much' if found.has_numbers else 'In how many'}: {', '.join(sizes)}"


def split_texts(found: list[Split]) -> Iterator[str]:
    """Yield a sentence for each condition that the outcomes split by."""
    place = next((split for name in _PLACES for split in found if split.factor == name), None)
    if place:
        noun, names = "node" if place.factor == "node" else "host", sorted(place.differing)
        who = f"{noun} {names[0]} differs" if len(names) == 1 else f"{noun}s {listed(names)} differ"
        yield f"only {who}; the runs of {listed(sorted(place.agreeing))} agree"
    for split in found:
        if split.factor not in _PLACES:
            is_hash = split.factor == "executable" or split.factor.startswith("tool ")
            ours, theirs = (
                listed([short(value) if is_hash else clip(value, 80) for value in sorted(side)], 3)
                for side in (split.differing, split.agreeing)
            )
            yield f"outcomes split by {split.factor}: {ours} against {theirs}"


def split_lines(found: list[Split]) -> Iterator[Line]:
    yield from (yellow(text) for text in split_texts(found))
    if found:
        fewest = min(sum(found[0].differing.values()), sum(found[0].agreeing.values()))
        if fewest < 3:
            yield f"  with {count(fewest, 'run')} on one side, that may be chance: make more there"
