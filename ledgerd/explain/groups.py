"""Groups differing leaves by wildcard, each group with its likely cause and its size.

A cause may also owe something to other groups, to the tool that wrote the file, and to the factors
that a search varied.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Literal, NamedTuple
from unicodedata import normalize

from msgspec import Struct

from ledgerd.explain import fields, tools
from ledgerd.explain.causes import FACTORS_OF, Cause, cause_of_field, causes_of, key_of
from ledgerd.explain.changes import as_float, exact_number
from ledgerd.explain.cures import Symptom, cure_for
from ledgerd.explain.difference import (
    INTERLEAVED,
    LeafDifference,
    Path,
    Segment,
    pointer_of,
)
from ledgerd.formats import paths

_MOST_DIAGNOSED = 5_000
_DIGITS = re.compile("([0-9]+)")
_OWN_TMP = re.compile(r"/[^\s'\"]*/ledgerd-[\w-]+/tmp(?=/)")
_Key = tuple[object, ...]

_METRIC = re.compile(
    r"(?i)(?<![a-z])(loss(es)?|acc|accuracy|perplexity|ppl|f1|auc|bleu|rouge|r?mse|mae)(?![a-z])"
)
_MOST_WITH_TOOLS = 100
_OF_NO_FACTOR = (Cause.REAL, Cause.UNKNOWN, Cause.ORDER)
_LOADED = (".text", ".rodata", ".rdata", ".data")
_RANDOM_LOOKING = (Cause.REAL, Cause.IDS, Cause.TEMPORARY)


class Draft(NamedTuple):
    """A mask that would hide a group, or a part of one."""

    path: str
    patterns: tuple[str, ...] = ()
    is_unordered: bool = False


class Size(Struct, frozen=True):
    """The largest differences between numbers."""

    absolute: float
    relative: float


@dataclass(eq=False)
class Group:
    output: str
    path: str
    members: list[LeafDifference]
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
    def example(self) -> LeafDifference:
        return self.members[0]

    @property
    def cause(self) -> Cause:
        return self.causes[0]

    @cached_property
    def count(self) -> int:
        """The number of leaves. One that differs in several pairs of runs is one leaf."""
        return sum({member.path: member.leaves for member in self.members}.values())

    @cached_property
    def is_metric(self) -> bool:
        """Whether it is a result such as a loss, going by the name of the number that differs."""
        first = self.example
        state = (one for one in first.fields if cause_of_field(one) in (Cause.REAL, Cause.FLOAT))
        labels = [one.label for one in state] if first.is_line else [key_of(first), self.output]
        is_state = self.cause in (Cause.REAL, Cause.FLOAT) and first.form == "changed"
        return is_state and bool(self.size) and any(map(_METRIC.search, labels))

    @property
    def checkpoint(self) -> Path | None:
        """The path of its file, if that holds a model's tensors."""
        origin = self.example.origin
        if not origin or origin.format not in ("pt", "safetensors", "npy"):
            return None
        if origin.format == "npy":
            origin = origin.outer if origin.outer and origin.outer.format == "zip" else None
        return self.example.path[: origin.depth] if origin else None

    @property
    def symptoms(self) -> list[Symptom]:
        return [Symptom(cause, self.tool, self.example) for cause in self.causes]

    @property
    def cures(self) -> list[str]:
        if self.example.note == INTERLEAVED:
            return []
        texts = self.example.texts
        pairs = [texts, *((one.a, one.b) for one in self.example.fields)] if texts else []
        is_temporary = any(fields.around_temporary(*pair) for pair in pairs)
        cures = ((one.cause, cure_for(one, is_temporary)) for one in self.symptoms)
        return [f"{cause}: {cure}" for cause, cure in cures if cure]

    @cached_property
    def size(self) -> Size | None:
        is_noise = self.example.is_line and self.cause not in (Cause.REAL, Cause.FLOAT)
        if self.example.form != "changed" or is_noise or self.example.is_opaque:
            return None
        gaps = [pair for member in self.members for pair in numbers_in(member)]
        if not gaps:
            return None
        return Size(max(abs(gap) for gap, _ in gaps), max(share for _, share in gaps))


def group(differences: Iterable[LeafDifference]) -> list[Group]:
    """Return the groups by output, in order. Within one, what looks like real state is first."""
    buckets: dict[_Key, list[LeafDifference]] = defaultdict(list)
    diagnosed: dict[_Key, set[Cause]] = defaultdict(set)
    alike: dict[object, set[Cause]] = {}
    for seen, found in enumerate(differences):
        shape = [_wild(found.path, at) or _unnumbered(s.key) for at, s in enumerate(found.path)]
        key: _Key = (found.output, tuple(shape), found.form, found.a is None, found.b is None)
        key += (found.note,) if found.form != "order" else ()
        key += (found.pointer.rsplit("/", len(found.spread.shape))[0],) if found.spread else ()
        # The lines of a log have little in common, so they are told apart by cause.
        causes = set()
        if found.is_line:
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
    outputs = {name: at for at, name in enumerate(dict.fromkeys(g.output for g in groups))}
    return sorted(groups, key=lambda g: (outputs[g.output], g.cause is not Cause.REAL, -g.count))


def _causes_of_line(found: LeafDifference, alike: dict[object, set[Cause]]) -> set[Cause]:
    """Return the causes, shared by all lines that differ in the same digits of the same words."""
    a, b = (_DIGITS.split(text) for text in found.texts or ("", ""))
    outline = (found.form, *a[::2], None, *b[::2], *map(str.__eq__, a[1::2], b[1::2]))
    # Only the size of a difference tells float noise from state.
    if outline not in alike or Cause.FLOAT in alike[outline]:
        alike[outline] = causes_of(found)
    return alike[outline]


def _ranked(causes: set[Cause], members: list[LeafDifference]) -> list[Cause]:
    if causes == {Cause.IDS}:
        # One ID that became two, or two that became one, is a change of state.
        pairs = {member.texts for member in members if member.texts}
        is_one_pair_of_runs = len({member.path for member in members}) == len(members)
        sides = [{pair[side] for pair in pairs} for side in (0, 1)]
        if is_one_pair_of_runs and not len(pairs) == len(sides[0]) == len(sides[1]):
            return [Cause.REAL]
    return [cause for cause in Cause if cause in causes]


def _wild(path: Sequence[Segment], at: int) -> str:
    """Return a segment's wildcard. An archive's members are alike in metadata, but not in data."""
    is_member = not path[at].key.isdigit() and path[at + 1 : at + 2] == (Segment("data"),)
    return "" if is_member and path[at].wild == "*" else path[at].wild


@lru_cache(4096)
def _unnumbered(key: str) -> str:
    return "*".join(map(paths.escape, re.split(r"[0-9]+", key)))


def _common_path(members: list[LeafDifference]) -> str:
    """Return a path with `*` for indexes, and for digits that vary, as in player0 and player1."""
    first, path = members[0].path, ""
    for at, segment in enumerate(first):
        varies = any(member.path[at].key != segment.key for member in members)
        path += "/" + (_wild(first, at) or (_unnumbered(segment.key) if varies else segment.text))
    return path


def numbers_in(found: LeafDifference) -> Iterable[tuple[float, float]]:
    """Yield the difference between each pair of numbers, and its share of the larger."""
    if found.spread and found.spread.scale:
        yield found.spread.absolute, found.spread.relative
    if found.spread or not found.values:
        return
    changed = found.fields if found.is_line else []
    # Not the clock or the process ID that the same line may have.
    state = [(f.a, f.b) for f in changed if cause_of_field(f) in (Cause.REAL, Cause.FLOAT)]
    for a, b in state if changed else [found.values]:
        x, y = exact_number(a), exact_number(b)
        if x is not None and y is not None:
            yield as_float(x - y), as_float(abs(x - y) / (max(abs(x), abs(y)) or 1))


def in_context(groups: list[Group], ran: Set[str] = frozenset()) -> list[Group]:
    """Return the groups, with what each one's cause owes to the others, and with their tools."""
    _pair_spellings(groups)
    groups = _with_offsets_merged(groups)
    name_tools(groups, ran)
    return groups


def name_tools(groups: list[Group], ran: Set[str]) -> None:
    """Give the groups their tools. `ran` has the programs and packages that a trace saw."""
    signer = cache(tools.signer_of)
    for one in groups[:_MOST_WITH_TOOLS]:
        one.tool = tools.tool_of(one.example, ran, signer)


def _pair_spellings(groups: list[Group]) -> None:
    """Mark each key or file that vanished, and appeared in another Unicode form."""
    alike = defaultdict(list)
    for one in groups:
        if not (one.example.a and one.example.b) and not one.path.isascii():
            alike[one.output, normalize("NFC", one.path)].append(one)
    for pair in (each for each in alike.values() if len({one.path for one in each}) > 1):
        for one in pair:
            one.causes = [Cause.UNICODE]
            one.members[0] = one.example._replace(note=f"spelt {one.path!a}")


def _with_offsets_merged(groups: list[Group]) -> list[Group]:
    """Lead with a path in a compiled file, and make one group of all that follows from it."""
    by_file = defaultdict[object, list[Group]](list)
    for one in groups:
        program = one.example.origin and one.example.origin.program
        by_file[(one.output, one.example.path[: program.depth]) if program else one].append(one)
    return [one for each in by_file.values() for one in _after_their_cause(each)]


def _after_their_cause(groups: list[Group]) -> list[Group]:
    paths = [one for one in groups if one.cause in (Cause.FOLDER, Cause.TEMPORARY)]
    first = groups[0].example
    if not (paths and first.origin and first.origin.program):
        return groups
    depth = first.origin.program.depth
    sections = {one: "".join(s.key for s in one.example.path[depth:][:1]) for one in groups}
    # A path that only a debugger reads moves no code. Go has its paths in a table of its own too.
    is_loaded = any(".debug" not in sections[one] for one in paths)
    is_loaded |= ".gopclntab" in sections.values()
    kept, moved = list[Group](), list[LeafDifference]()
    for one in (one for one in groups if one not in paths):
        if _may_be_offset(one) and (is_loaded or not sections[one].startswith(_LOADED)):
            moved += one.members
        else:
            kept.append(one)
    if moved:
        moved[0] = moved[0]._replace(note="offsets and hashes, which may all follow from the path")
        where = pointer_of(first.path[:depth]) + "/**"
        kept.append(Group(first.output, where, moved, [paths[0].cause]))
    for one in (*paths, *kept):
        one.follows = True
    return [*paths, *kept]


def _may_be_offset(found: Group) -> bool:
    """Return whether it is anything but a string that was read, or a time."""
    first = found.example
    is_text = first.is_line or (first.a and first.a.base == "string") or first.form == "inserted"
    if found.cause is Cause.CLOCK:
        return False
    return not is_text or found.cause in (Cause.IDS, Cause.UNKNOWN, Cause.ORDER)


def stirred_in(effects: Mapping[str, list[Group]]) -> list[str]:
    """Return the factors that change just what entropy does, and leave no address or time there.

    OpenSSL mixes both into its seed, and `shuf` new memory. A fixed seed is rid of them all.
    A random name in the run's own TMPDIR moves with the folder, which a user's TMPDIR would not.
    """

    def changed(factor: str) -> set[object]:
        return {
            (_unnamed(one.output + found.pointer), one.cause, *(f.label for f in found.fields))
            for one in effects.get(factor, ())
            for found in one.members[:100]
        }

    is_plain = all(one.cause in _RANDOM_LOOKING for one in effects.get("entropy", ()))
    random = changed("entropy") if is_plain else None
    stirred = [factor for factor in ("aslr", "clock") if random and changed(factor) == random]
    moved = [found for one in effects.get("folder", ()) for found in one.members[:100]]
    if _is_within(effects, "folder", "entropy") and all(map(_is_in_own_tmp, moved)):
        stirred.append("folder")
    return stirred + ["heap"] * _is_within(effects, "heap", "entropy")


def moved_with_the_heap(effects: Mapping[str, list[Group]]) -> list[str]:
    """Return the factors that change only what the heap does, since any change moves its blocks."""
    if _is_within(effects, "heap", "entropy"):
        return []
    within = (name for name in effects if name != "heap" and _is_within(effects, name, "heap"))
    return [name for name in within if all(one.cause in _OF_NO_FACTOR for one in effects[name])]


def _is_within(effects: Mapping[str, list[Group]], factor: str, other: str) -> bool:
    """Return whether the factor changed something, and only where the other did."""
    ours, theirs = ({(g.output, g.path) for g in effects.get(f, ())} for f in (factor, other))
    return bool(ours) and ours <= theirs


def _unnamed(place: str) -> str:
    return fields.COMPILED["uuid"].sub("", place)


def _is_in_own_tmp(found: LeafDifference) -> bool:
    ours, theirs = (_OWN_TMP.sub("", text) for text in found.texts or ("", "."))
    return ours == theirs


def credit(groups: list[Group], effects: Mapping[str, list[Group]], cure: Sequence[str]) -> None:
    """Set `shown_by` from what each factor changed. Pinning those in `cure` made `groups` go."""
    for factor, each in effects.items():
        for one in each:
            one.shown_by = [factor]
    cure = [factor for factor in cure if factor in effects]
    places = {factor: {(one.output, one.path) for one in effects[factor]} for factor in cure}
    for one in groups:
        one.shown_by = [f for f in cure if (one.output, one.path) in places[f]] or [*cure]
