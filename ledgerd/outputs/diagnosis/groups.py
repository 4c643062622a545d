"""Groups differing leaves by wildcard, each group with its likely cause and its size."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from ledgerd.outputs.diagnosis import fields, names
from ledgerd.outputs.diagnosis.causes import FACTORS_OF, Cause, cause_of_field, causes_of
from ledgerd.outputs.diagnosis.cures import cure_for
from ledgerd.outputs.diff.difference import Difference, Segment
from ledgerd.outputs.masks import paths
from ledgerd.outputs.numbers import as_float, number

_MOST_DIAGNOSED = 5_000
_DIGITS = re.compile("([0-9]+)")
_Key = tuple[object, ...]


class Draft(NamedTuple):
    """A mask that would hide a group, or a part of one."""

    path: str
    patterns: tuple[str, ...] = ()
    is_unordered: bool = False


class Size(NamedTuple):
    """The largest differences between numbers."""

    absolute: float
    relative: float


@dataclass
class Group:
    output: str
    path: str
    members: list[Difference]
    causes: list[Cause]
    """The one that most needs a look is first."""
    drafts: list[Draft] = field(default_factory=list)
    also_hides: int = 0
    """How many leaves that agreed, and seem to be of another kind, the drafts hide."""
    tool: str = ""
    shown_by: list[str] = field(default_factory=list)
    """The factors that were seen to change it."""
    follows: bool = False
    """It is in a compiled file that has a path in it, whose length moves all that comes after."""

    @property
    def basis(self) -> Literal["shown", "guessed", "unknown"]:
        return "shown" if self.shown_by else "unknown" if self.cause is Cause.UNKNOWN else "guessed"

    @property
    def likely_factors(self) -> list[str]:
        return [factor for cause in self.causes for factor in FACTORS_OF.get(cause, ())]

    @property
    def example(self) -> Difference:
        return self.members[0]

    @property
    def cause(self) -> Cause:
        return self.causes[0]

    @cached_property
    def count(self) -> int:
        """A leaf that differs in several pairs of runs is one leaf."""
        return sum({member.path: member.leaves for member in self.members}.values())

    @property
    def cures(self) -> list[str]:
        texts = self.example.texts
        pairs = [texts, *((one.a, one.b) for one in fields.changed(*texts) or ())] if texts else []
        is_temporary = any(names.around_temporary(*pair) for pair in pairs)
        cures = ((cause, cure_for(cause, self.tool, is_temporary)) for cause in self.causes)
        return [f"{cause}: {cure}" for cause, cure in cures if cure]

    @cached_property
    def size(self) -> Size | None:
        absolute = relative = 0.0
        is_numeric = False
        is_line = self.example.a and self.example.a.base == "line"
        is_noise = is_line and self.cause not in (Cause.REAL, Cause.FLOAT)
        if self.example.form != "changed" or is_noise or self.example.is_opaque:
            return None
        for member in self.members:
            for x, y in numbers_in(member):
                is_numeric = True
                absolute, relative = max(absolute, abs(x)), max(relative, y)
        return Size(absolute, relative) if is_numeric else None


def group(differences: Iterable[Difference]) -> list[Group]:
    """Outputs keep their order. Within one, what looks like real state comes first."""
    buckets: dict[_Key, list[Difference]] = defaultdict(list)
    diagnosed: dict[_Key, set[Cause]] = defaultdict(set)
    outputs: dict[str, int] = {}
    alike: dict[object, set[Cause]] = {}
    for seen, found in enumerate(differences):
        outputs.setdefault(found.output, len(outputs))
        shape = [_wild(found.path, at) or _unnumbered(s.key) for at, s in enumerate(found.path)]
        key: _Key = (found.output, tuple(shape), found.form, found.a is None, found.b is None)
        key += (found.note,) if found.form != "order" else ()
        key += (found.pointer.rsplit("/", len(found.spread.shape))[0],) if found.spread else ()
        # The lines of a log have little in common, so they are told apart by cause.
        is_line = bool(found.a and found.a.base == "line")
        causes = set()
        if is_line:
            causes = _causes_of_line(found, alike) if seen > _MOST_DIAGNOSED else causes_of(found)
            key += (next(cause for cause in Cause if cause in causes),)
        elif seen < _MOST_DIAGNOSED or Cause.REAL not in diagnosed[key]:
            causes = causes_of(found)
        buckets[key].append(found)
        diagnosed[key] |= causes
    for each in buckets.values():
        if each[0].spread:  # Of several pairs of runs, the worst is the example.
            each.sort(key=lambda found: -found.spread.absolute if found.spread else 0)
    groups = [
        Group(each[0].output, _common_path(each), each, _ranked(diagnosed[key], each))
        for key, each in buckets.items()
    ]
    return sorted(groups, key=lambda g: (outputs[g.output], g.cause is not Cause.REAL, -g.count))


def _causes_of_line(found: Difference, alike: dict[object, set[Cause]]) -> set[Cause]:
    """Lines that differ in the same digits of the same words differ for the same reasons."""
    a, b = (_DIGITS.split(text) for text in found.texts or ("", ""))
    outline = (found.form, *a[::2], None, *b[::2], *map(str.__eq__, a[1::2], b[1::2]))
    # Only the size of a difference tells float noise from state.
    if outline not in alike or Cause.FLOAT in alike[outline]:
        alike[outline] = causes_of(found)
    return alike[outline]


def _ranked(causes: set[Cause], members: list[Difference]) -> list[Cause]:
    if causes == {Cause.IDS}:
        # One ID that became two, or two that became one, is a change of state.
        pairs = {member.texts for member in members if member.texts}
        is_one_pair_of_runs = len({member.path for member in members}) == len(members)
        sides = [{pair[side] for pair in pairs} for side in (0, 1)]
        if is_one_pair_of_runs and not len(pairs) == len(sides[0]) == len(sides[1]):
            return [Cause.REAL]
    return [cause for cause in Cause if cause in causes]


def _wild(path: Sequence[Segment], at: int) -> str:
    """Members of an archive are alike in their metadata, and not in their data."""
    is_member = not path[at].key.isdigit() and path[at + 1 : at + 2] == (Segment("data"),)
    return "" if is_member and path[at].wild == "*" else path[at].wild


@lru_cache(4096)
def _unnumbered(key: str) -> str:
    return "*".join(map(paths.escape, re.split(r"[0-9]+", key)))


def _common_path(members: list[Difference]) -> str:
    """Indexes become `*`. So do the digits of keys, such as player0 and player1, that vary."""
    first, path = members[0].path, ""
    for at, segment in enumerate(first):
        varies = any(member.path[at].key != segment.key for member in members)
        path += "/" + (_wild(first, at) or (_unnumbered(segment.key) if varies else segment.text))
    return path


def numbers_in(found: Difference) -> Iterable[tuple[float, float]]:
    """The difference between each pair, and its share of the larger."""
    if spread := found.spread:
        yield from [(spread.absolute, spread.relative)] if spread.scale else []
        return
    if not (found.values and found.a):
        return
    changed = fields.changed(*found.values) if found.a.base == "line" else None
    # Not the clock or the process ID that the same line may have.
    state = [(f.a, f.b) for f in changed or () if cause_of_field(f) in (Cause.REAL, Cause.FLOAT)]
    for a, b in state if changed else [found.values]:
        x, y = number(a), number(b)
        if x is not None and y is not None:
            yield as_float(x - y), as_float(abs(x - y) / (max(abs(x), abs(y)) or 1))
