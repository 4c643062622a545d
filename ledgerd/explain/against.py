"""Checks that an output equals an input, but for the changes that were declared."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from msgspec import structs

from ledgerd.base.text import clip, count
from ledgerd.explain import align, changes
from ledgerd.explain.changes import exact_number, is_doubtful
from ledgerd.explain.difference import LeafDifference
from ledgerd.explain.walk import MOST, Enough, Walker
from ledgerd.formats import paths
from ledgerd.formats.judge import Judge
from ledgerd.formats.masking import Spec
from ledgerd.records.messages import Why
from ledgerd.records.model import Against, Change, MaskSet, Output, Subject, change_key
from ledgerd.store.kept import Fetch

_WORDS = ("true", "false", "null")


@dataclass
class AgainstCheck:
    hits: Counter[str] = field(default_factory=Counter)
    """How many differences each change explains, by its path."""
    unexplained: list[LeafDifference] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)


def first_broken(
    mask_set: MaskSet, subject: Subject, outputs: Mapping[str, Output], fetch: Fetch
) -> tuple[str | None, dict[str, int]]:
    """Return the cause for which the run fails, or None, and the leaves that each change bound."""
    hits: dict[str, int] = {}
    for name, against in sorted(mask_set.against.items()):
        source, output = changes.input_named(subject, against.input), outputs.get(name)
        if not (source and output and output.type == "file"):
            return f"{Why.AGAINST} {name}: it takes one input file and one output file", hits
        checked = check(mask_set, name, source, output, fetch)
        hits |= {change_key(name, path): checked.hits[path] for path in against.changes}
        if checked.complaints:
            return f"{Why.AGAINST} {name}: {checked.complaints[0]}", hits
    return None, hits


def check(
    mask_set: MaskSet, name: str, source: Output, output: Output, fetch: Fetch
) -> AgainstCheck:
    """Return how the output `name` stands against its `source`, by the declared changes."""
    against, checked = mask_set.against[name], AgainstCheck()
    walker = Walker(align.plain)
    walker.output = name
    # The paths take part in choosing a decoder, as masks do.
    judge = Judge(mask_set, fetch, [Spec(path, "look") for path in against.changes])
    sides = [structs.replace(source, decoded=source.decoded or output.decoded), output]
    a, b = (next(judge.pieces(name, side)) for side in sides)
    try:
        with judge.masks.watch.watching():
            walker.files((), a.file.decoded(), b.file.decoded(), (a.part.raw, b.part.raw))
    except Enough:
        checked.complaints.append(f"over {MOST:,} leaves changed; mask the part that is derived")
    _account(against, walker.found, checked)
    return checked


def _account(against: Against, differences: list[LeafDifference], checked: AgainstCheck) -> None:
    declared = sorted(against.changes.items())
    matcher = paths.Matcher([path for path, _ in declared])
    met: set[str] = set()
    for found in differences:
        covering = [declared[number] for number in _covering(matcher, found)]
        met.update(path for path, _ in covering)
        fitting = [path for path, change in covering if _fits(change, found)]
        checked.hits.update(dict.fromkeys(fitting, found.leaves))
        if not fitting:
            if not checked.unexplained:
                checked.complaints.append(_unexplained(found, [change for _, change in covering]))
            checked.unexplained.append(found)
    idle = [path for path, _ in declared if path not in met]
    if checked.unexplained and idle:
        checked.complaints[-1] += f"; nothing changed at {idle[0]}"
    for path, change in declared:
        seen = checked.hits[path]
        if seen != change.count and (
            change.count is not None or not (seen or changes.is_free(change))
        ):
            wanted = "at least 1" if change.count is None else change.count
            said = changes.describe_change(structs.replace(change, count=None))
            holds = f"holds for {count(seen, 'leaf')}, and must for {wanted}"
            checked.complaints.append(f"{path} ({said}) {holds}")


def _covering(matcher: paths.Matcher, found: LeafDifference) -> list[int]:
    position = matcher.start(range(len(matcher.segments)))
    is_xml = found.origin and found.origin.format == "xml"
    for segment in found.path[:-1] if found.form == "bytes" else found.path:
        name = segment.key.partition("[")[0] if is_xml else segment.key
        alias = segment.key if name != segment.key else f"{name}[0]"
        # An item of an unordered list has no number that a path could name.
        if segment.is_loose:
            name, alias = name if is_xml else "", ""
        position = position.step(name, alias if is_xml else None)
    span = paths.span_of(found.path[-1].key) if found.form == "bytes" else None
    if not span:
        return position.matched
    declared = {n: paths.span_of(rest[0]) for n, rest in position.ahead if len(rest) == 1}
    around = [n for n, each in declared.items() if each and each[0] <= span[0] < span[1] <= each[1]]
    return position.matched + around


def _fits(change: Change, found: LeafDifference) -> bool:
    if changes.is_free(change):
        return True
    if not (found.form == "changed" and found.texts and found.a and found.b):
        return False
    a, b = found.texts
    x, y = exact_number(a), exact_number(b)
    # 4 to "0" is a change of type as well.
    quoted = [leaf.text for leaf in (found.a, found.b) if leaf.base == "string"]
    if len(quoted) == 1 and (exact_number(quoted[0]) is not None or quoted[0].lower() in _WORDS):
        return False
    if change.add is not None:
        return x is not None and y is not None and changes.is_sum(change, Fraction(x), Fraction(y))
    return changes.is_value(change.before, a) and changes.is_value(change.after, b)


def _unexplained(found: LeafDifference, covering: list[Change]) -> str:
    a, b = ("(absent)" if text is None else clip(text, 40) for text in found.shown())
    text = f"{clip(found.pointer, 80) or 'the file'} went from {a} to {b}"
    if found.note:
        return f"{text} ({found.note})"
    if not covering:
        return f"{text}, which is not declared"
    if any(map(is_doubtful, found.texts or ())):
        return f"{text}, where the comma may be a decimal one or not"
    return f"{text}, not {changes.describe_change(covering[0])}"
