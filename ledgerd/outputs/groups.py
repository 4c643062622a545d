"""Groups differing leaves by wildcard, and drafts the masks that would hide each group."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from ledgerd.outputs import paths
from ledgerd.outputs.diff import Difference
from ledgerd.records.text import is_unicode

_MOST_DRAFTS = 8


@dataclass(frozen=True)
class Group:
    output: str
    path: str
    count: int
    example: Difference
    drafts: list[tuple[str, str]]
    """(path, pattern) of each mask that it takes. An empty pattern ignores the leaf."""

    @property
    def example_path(self) -> str:
        return _pointer(self.example)


def group(differences: Iterable[Difference]) -> list[Group]:
    buckets: dict[tuple[object, ...], list[Difference]] = defaultdict(list)
    for found in differences:
        shape = tuple("*" if s.is_index else _unnumbered(s.key) for s in found.path)
        buckets[found.output, shape, found.note, found.is_line].append(found)
    groups = []
    for members in buckets.values():
        first, path = members[0], _common_path(members)
        if first.note or not is_unicode(path + first.output):
            drafts = []
        else:
            drafts = _line_drafts(path, members) if first.is_line else [(path, "")]
        groups.append(Group(first.output, path, len({m.path for m in members}), first, drafts))
    return sorted(groups, key=lambda found: -found.count)


def _pointer(found: Difference) -> str:
    return paths.pointer(segment.key for segment in found.path)


def _unnumbered(key: str) -> str:
    return "*".join(map(paths.escape, re.split(r"[0-9]+", key)))


def _common_path(members: list[Difference]) -> str:
    """Indexes become `*`. So do the digits of keys, such as player0 and player1, that vary."""
    path = ""
    for segments in zip(*(member.path for member in members), strict=True):
        key, varies = segments[0].key, len(set(segments)) > 1
        path += "/" + (
            "*" if segments[0].is_index else _unnumbered(key) if varies else paths.escape(key)
        )
    return path


def _line_drafts(path: str, members: list[Difference]) -> list[tuple[str, str]]:
    """Ignoring `/*` would hide the whole text, so hide the words that vary, or single lines."""
    patterns: dict[str, None] = {}
    lines: dict[str, None] = {}
    for member in members:
        if found := _line_patterns(member.a, member.b):
            patterns |= dict.fromkeys(found)
        else:
            lines[_pointer(member)] = None
    if len(patterns) + len(lines) > _MOST_DRAFTS:
        return []
    return ([(path, "|".join(patterns))] if patterns else []) + [(line, "") for line in lines]


def _line_patterns(a: str | None, b: str | None) -> list[str]:
    """A pattern for each stretch of words that differ, tied to the word before it."""
    if a is None or b is None or not is_unicode(a + b):
        return []
    ours, theirs = a.split(), b.split()
    if len(ours) != len(theirs):
        return []
    patterns = []
    for differs, run in groupby(range(len(ours)), key=lambda at: ours[at] != theirs[at]):
        stretch = list(run)
        if differs:
            shapes = [_shape(ours[at], theirs[at]) for at in stretch]
            before = _shape(*[ours[stretch[0] - 1]] * 2) + r"\s+" if stretch[0] else r"^\s*"
            patterns.append(before + r"\s+".join(shapes))
    fits = all("…" not in p and re.search(p, a) and re.search(p, b) for p in patterns)
    rest = [re.sub("|".join(patterns), "\0", line) for line in (a, b)]
    return patterns if fits and rest[0] == rest[1] else []


def _shape(a: str, b: str) -> str:
    """Matches both words. Every number is let go: a minute that agreed today will not later."""
    ours, theirs = (re.findall(r"\w+|\W", word) for word in (a, b))
    if len(ours) != len(theirs):
        return r"\S+"
    shape = ""
    for left, right in zip(ours, theirs, strict=True):
        literals = [r"\d+".join(map(re.escape, re.split(r"\d+", token))) for token in (left, right)]
        if literals[0] == literals[1] and (left == right or not _looks_random(left)):
            shape += literals[0]
        elif re.fullmatch(r"\w+", left + right):
            shape += r"\w+"
        else:
            return r"\S+"
    return shape


def _looks_random(token: str) -> bool:
    return (
        len(token) >= 6
        and not token.isdigit()
        and re.fullmatch(r"(0x)?[0-9a-f]+", token) is not None
    )
