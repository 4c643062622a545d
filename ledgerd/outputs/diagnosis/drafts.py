"""Drafts the narrowest masks that would hide each group, and checks what else they would hide."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import cache
from itertools import chain, islice

from ledgerd.outputs.decoders.named_patterns import NAMED
from ledgerd.outputs.diagnosis import causes, fields
from ledgerd.outputs.diagnosis.causes import Cause
from ledgerd.outputs.diagnosis.groups import Draft, Group
from ledgerd.outputs.diff import ranges
from ledgerd.outputs.diff.difference import Difference, Origin
from ledgerd.outputs.masks import masking, patterns
from ledgerd.outputs.masks.masked_file import File
from ledgerd.outputs.masks.select import select
from ledgerd.outputs.node import ARCHIVES, Node, Undecodable
from ledgerd.records.model import is_unicode

_MOST_DRAFTS = 8
_MOST_MEMBERS = 5_000
_MOST_AGREEING = 100_000
_TreeOf = Callable[[File], Node]


def add_drafts(groups: Iterable[Group], everything: Iterable[Difference]) -> None:
    differing = {(found.output, found.pointer) for found in everything}
    opened: list[tuple[File, Node]] = []

    def tree_of(file: File) -> Node:
        if not (opened and opened[0][0] is file):
            opened[:] = [(file, file.open().tree)]
        return opened[0][1]

    for found in groups:
        if is_unicode(found.path + found.output):
            origin = found.example.origin
            with origin.file.masks.watch.watching() if origin else nullcontext():
                _draft(found, _Agreeing(found, differing, tree_of))


class _Agreeing:
    """The leaves that the group's path also matches, in the example's file.

    They are read only as far as a question needs, and the first often settles it.
    """

    def __init__(self, found: Group, differing: set[tuple[str, str]], tree_of: _TreeOf) -> None:
        self._found, self._differing = found, differing
        origin = found.example.origin
        outer = found.example.path[: origin.depth if origin else 0]
        self._prefix = "".join("/" + segment.text for segment in outer)
        self._is_archive = bool(origin and origin.format in ARCHIVES)
        self._seen: list[tuple[str, str]] = []
        self._rest = self._read(origin, tree_of) if origin else iter(())

    def where(self, test: Callable[[str], object]) -> Iterator[str]:
        """The places of those whose text passes."""
        if self._is_archive:  # What its members spend of its budget must not vary with the test.
            deque(self._rest, 0)
        every = chain(self._seen, self._rest)
        return (at for at, text in every if test(text) and not self._differs(at))

    def _read(self, origin: Origin, tree_of: _TreeOf) -> Iterator[tuple[str, str]]:
        inner = "".join("/" + part for part in self._found.path.split("/")[1 + origin.depth :])
        with suppress(Undecodable):
            leaves = islice(select(origin.tree or tree_of(origin.file), inner), _MOST_AGREEING)
            for at, leaf in leaves:
                self._seen.append(pair := (at, masking.shown_text(leaf)))
                yield pair

    def _differs(self, at: str) -> bool:
        # A row may be numbered otherwise on this side, or differ as a whole.
        while (self._found.output, self._prefix + at) not in self._differing:
            if not at:
                return False
            at = at.rpartition("/")[0]
        return True


def _draft(found: Group, agreeing: _Agreeing) -> None:
    first = found.example
    # Neither would last: the extent of such a field is unknown, and a longer path moves the rest.
    if found.follows or (first.form == "bytes" and found.cause is Cause.UNKNOWN):
        return
    if found.cause is Cause.UNICODE:
        return
    if first.form == "order":
        is_leaf = found.path.endswith("/#order")
        found.drafts = [Draft(found.path or "/", is_unordered=not is_leaf)]
    elif first.form == "bytes" and first.note != ranges.MOVED:
        found.drafts = _byte_drafts(first)
    elif first.spread and any(member.leaves > 1 for member in found.members):
        found.drafts = [Draft(found.path)]
        found.also_hides = first.spread.total - max(member.leaves for member in found.members)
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
    if (
        not texts
        or found.cause in (Cause.REAL, Cause.UNKNOWN, Cause.ORDER)
        or found.path.endswith("/mtime")
    ):
        return False
    if len(fields.words(texts[0])) > 1 + (found.cause is Cause.IDS):
        return True
    return found.cause is Cause.FOLDER and fields.patterns_for(*texts) == ["{folder}"]


def _ignore(found: Group, agreeing: _Agreeing) -> None:
    places = list(dict.fromkeys(member.pointer for member in found.members))
    found.drafts = [Draft(found.path)]
    if places == [found.path]:
        return
    key = causes.key_of(found.example)
    is_noise = not found.cause.may_be_state
    others = agreeing.where(lambda text: not (is_noise and causes.is_like(found.cause, key, text)))
    if len(places) > _MOST_DRAFTS:
        found.also_hides = sum(1 for _ in others)
    elif next(others, None) is not None:
        found.drafts = [Draft(place) for place in places]


def _byte_drafts(found: Difference) -> list[Draft]:
    if found.is_opaque:
        return [Draft(found.pointer)]
    # A range would cover only what moved this time, and a string is found by what it says.
    shapes = fields.patterns_for(*found.texts) if found.texts else None
    anchored = tuple(re.sub(r"^\^", "(?<![ -~])", shape) for shape in shapes or ())
    return [Draft(found.pointer.rpartition("/")[0], anchored)] if anchored else []


def _pattern_drafts(found: Group, agreeing: _Agreeing) -> list[Draft] | None:
    """Hides the fields that vary, or else single leaves."""
    drafts: dict[str, dict[str, None]] = defaultdict(dict)

    @cache
    def is_too_wide(pattern: str) -> bool:
        return any(True for _ in agreeing.where(re.compile(patterns.expand(pattern, NAMED)).search))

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
