"""Checks that an output equals an input, but for the changes that were declared."""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from msgspec import structs

from ledgerd.base.text import clip, count
from ledgerd.explain import align, changes
from ledgerd.explain.changes import as_float, exact_number, is_doubtful
from ledgerd.explain.difference import LeafDifference
from ledgerd.explain.walk import MOST, Enough, Walker
from ledgerd.formats import paths
from ledgerd.formats.judge import Judge
from ledgerd.formats.masking import Spec
from ledgerd.records.messages import Why
from ledgerd.records.model import Against, AllowedChange, MaskSet, Output, Subject, change_key
from ledgerd.store.kept import Fetch

_WORDS = ("true", "false", "null")


class AgainstCheck(NamedTuple):
    hits: Counter[str]
    """How many differences each change explains, by its path."""
    complaints: list[str]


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
    against, walker = mask_set.against[name], Walker(align.plain)
    walker.output = name
    # The paths take part in choosing a decoder, as masks do.
    judge = Judge(mask_set, fetch, [Spec(path, "look") for path in against.changes])
    sides = [structs.replace(source, decoded=source.decoded or output.decoded), output]
    a, b = (next(judge.pieces(name, side)) for side in sides)
    try:
        with judge.masks.watch.watching():
            walker.files((), a.file.decoded(), b.file.decoded(), (a.part.raw, b.part.raw))
    except Enough:
        checked = _account(against, walker.found)
        checked.complaints.insert(0, f"over {MOST:,} leaves changed; mask the part that is derived")
        return checked
    return _account(against, walker.found)


def _account(against: Against, differences: list[LeafDifference]) -> AgainstCheck:
    declared = sorted(against.changes.items())
    matcher = paths.Matcher([path for path, _ in declared])
    hits, complaints, idle = Counter[str](), list[str](), dict(declared)
    for found in differences:
        covering = [declared[number] for number in _covering(matcher, found)]
        for path, _ in covering:
            idle.pop(path, None)
        fitting = [path for path, change in covering if _fits(change, found)]
        hits.update(dict.fromkeys(fitting, found.leaves))
        if not (fitting or complaints):
            complaints.append(_unexplained(found, [change for _, change in covering]))
    if complaints and idle:
        complaints[0] += f"; nothing changed at {next(iter(idle))}"
    for path, change in declared:
        is_enough = change.count is None and (hits[path] or _is_free(change))
        if not (is_enough or hits[path] == change.count):
            wanted = "at least 1" if change.count is None else change.count
            terms = changes.describe_change(structs.replace(change, count=None))
            holds = f"holds for {count(hits[path], 'leaf')}, and must for {wanted}"
            complaints.append(f"{path} ({terms}) {holds}")
    return AgainstCheck(hits, complaints)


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


def _fits(change: AllowedChange, found: LeafDifference) -> bool:
    if _is_free(change):
        return True
    if not (found.form == "changed" and found.texts and found.a and found.b):
        return False
    a, b = found.texts
    # 4 to "0" is a change of type as well.
    quoted = [leaf.text for leaf in (found.a, found.b) if leaf.base == "string"]
    if len(quoted) == 1 and (exact_number(quoted[0]) is not None or quoted[0].lower() in _WORDS):
        return False
    if change.add is not None:
        return _is_sum(a, change.add, b, change.within or "0")
    return _is_value(change.before, a) and _is_value(change.after, b)


def _is_free(change: AllowedChange) -> bool:
    return change.before is change.after is change.add is None


def _is_value(wanted: str | None, text: str) -> bool:
    """Return whether a leaf's text is the `from` or the `to` that is wanted, if any is."""
    if wanted is None or wanted == text or (wanted in ("true", "false") and wanted == text.lower()):
        return True
    value = exact_number(text)
    return value is not None and value == exact_number(wanted)


def _is_sum(before: str, add: str, after: str, within: str) -> bool:
    x, step, y, slack = map(exact_number, (before, add, after, within))
    if x is None or step is None or y is None or slack is None:
        return False
    # A program that adds in binary floating point prints 0.30000000000000004.
    if Fraction(y).denominator > 10**9 and as_float(x) + as_float(step) == as_float(y):
        return True
    return abs(Fraction(y) - Fraction(x) - Fraction(step)) <= Fraction(slack)


def _unexplained(found: LeafDifference, covering: list[AllowedChange]) -> str:
    a, b = ("(absent)" if text is None else clip(text, 40) for text in found.shown())
    text = f"{clip(found.pointer, 80) or 'the file'} went from {a} to {b}"
    if found.note:
        return f"{text} ({found.note})"
    if not covering:
        return f"{text}, which is not declared"
    if any(map(is_doubtful, found.texts or ())):
        return f"{text}, where the comma may be a decimal one or not"
    return f"{text}, not {changes.describe_change(covering[0])}"
