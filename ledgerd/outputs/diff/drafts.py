"""Drafts the narrowest masks that would hide each group, and checks what else they would hide."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate, islice

from ledgerd.outputs import patterns
from ledgerd.outputs.diff import causes, fields, ranges
from ledgerd.outputs.diff.causes import Cause
from ledgerd.outputs.diff.difference import Difference
from ledgerd.outputs.diff.groups import Draft, Group
from ledgerd.outputs.files import File
from ledgerd.outputs.masking import shown_text
from ledgerd.outputs.node import Node, Undecodable
from ledgerd.outputs.select import select
from ledgerd.records.text import is_unicode

_MOST_DRAFTS = 8
_MOST_MEMBERS = 5_000
_MOST_AGREEING = 100_000


def add_drafts(groups: Iterable[Group], everything: Iterable[Difference]) -> None:
    differing = {(found.output, found.pointer) for found in everything}
    opened: list[tuple[File, Node]] = []

    def tree_of(file: File) -> Node:
        if not (opened and opened[0][0] is file):
            opened[:] = [(file, file.open().tree)]
        return opened[0][1]

    for found in groups:
        if is_unicode(found.path + found.output):
            _draft(found, cache(partial(_agreeing, found, differing, tree_of)))


def _agreeing(
    found: Group, differing: set[tuple[str, str]], tree_of: Callable[[File], Node]
) -> list[str]:
    """The leaves that the group's path also matches, in the example's file."""
    if not (origin := found.example.origin):
        return []
    prefix = "".join("/" + segment.text for segment in found.example.path[: origin.depth])
    inner = "".join("/" + segment for segment in found.path.split("/")[1 + origin.depth :])
    same: list[str] = []
    with suppress(Undecodable), origin.file.masks.watch.watching():
        for at, leaf in islice(select(origin.tree or tree_of(origin.file), inner), _MOST_AGREEING):
            # A row may be numbered otherwise on this side, or differ as a whole.
            starts = accumulate(at.split("/"), "{}/{}".format)
            if not any((found.output, prefix + start) in differing for start in starts):
                same.append(shown_text(leaf))
    return same


def _draft(found: Group, agreeing: Callable[[], list[str]]) -> None:
    first = found.example
    if first.form == "order":
        is_leaf = found.path.endswith("/#order")
        found.drafts = [Draft(found.path or "/", is_unordered=not is_leaf)]
    elif first.form == "bytes" and first.note != ranges.MOVED:
        found.drafts = [_byte_draft(first)]
    elif first.form == "changed":
        is_line = bool(first.a and first.b and first.a.base == "line")
        parts = _pattern_drafts(found, agreeing) if is_line or _is_prose(found) else None
        # To ignore `/*` would hide the whole text.
        if parts or is_line:
            found.drafts = parts or []
        else:
            _ignore(found, agreeing)


def _is_prose(found: Group) -> bool:
    """A message that holds a time or a path, and more."""
    texts = found.example.texts
    if not texts or found.cause in (Cause.REAL, Cause.ORDER) or found.path.endswith("/mtime"):
        return False
    return len(fields.words(texts[0])) > 1 + (found.cause is Cause.IDS) or (
        found.cause is Cause.FOLDER and fields.patterns_for(*texts) == ["{folder}"]
    )


def _ignore(found: Group, agreeing: Callable[[], list[str]]) -> None:
    places = list(dict.fromkeys(member.pointer for member in found.members))
    found.drafts = [Draft(found.path)]
    if places == [found.path]:
        return
    key = causes.key_of(found.example)
    is_noise = found.cause is not Cause.REAL
    others = sum(not (is_noise and causes.is_like(found.cause, key, text)) for text in agreeing())
    if others and len(places) <= _MOST_DRAFTS:
        found.drafts = [Draft(place) for place in places]
    else:
        found.also_hides = others


def _byte_draft(found: Difference) -> Draft:
    shapes = fields.patterns_for(*found.texts) if found.texts and found.a else None
    if shapes and found.a and found.a.base == "line" and not any(s[0] == "^" for s in shapes):
        return Draft(found.pointer.rpartition("/")[0], tuple(shapes))
    return Draft(found.pointer)


def _pattern_drafts(found: Group, agreeing: Callable[[], list[str]]) -> list[Draft] | None:
    """Hides the fields that vary, or else single leaves."""
    drafts: dict[str, dict[str, None]] = defaultdict(dict)

    @cache
    def is_too_wide(pattern: str) -> bool:
        return any(map(re.compile(patterns.expand(pattern)).search, agreeing()))

    for member in found.members[:_MOST_MEMBERS]:
        texts = member.texts
        shapes = fields.patterns_for(*texts) if texts else None
        if shapes == [] or (texts and texts[0] == texts[1]):
            return None
        for pattern in shapes or [""]:
            is_own = not pattern or (is_too_wide(pattern) and not _is_clock(pattern, found))
            drafts[member.pointer if is_own else found.path][pattern] = None
        if sum(map(len, drafts.values())) > _MOST_DRAFTS:
            return None
    return [Draft(key, () if "" in each else tuple(each)) for key, each in drafts.items()]


def _is_clock(pattern: str, found: Group) -> bool:
    """The time at the start of each line of a log may have agreed in some of them by luck."""
    return pattern.startswith("^") and pattern.endswith("{time}") and found.count > _MOST_DRAFTS
