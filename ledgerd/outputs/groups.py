"""Groups differing leaves by wildcard, and drafts the masks that would hide each group."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from ledgerd.outputs import paths
from ledgerd.outputs.diff import Difference
from ledgerd.outputs.line_masks import hides_any, line_patterns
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
    """Ignoring `/*` would hide the whole text, so hide the fields that vary, or single lines."""
    drafts: dict[str, dict[str, None]] = defaultdict(dict)

    @cache
    def is_too_wide(pattern: str) -> bool:
        return hides_any(pattern, members[0].agreeing_lines)

    for member in members:
        patterns = line_patterns(member.a, member.b)
        if patterns == []:
            return []
        for pattern in patterns or [""]:
            drafts[path if pattern and not is_too_wide(pattern) else _pointer(member)][pattern] = (
                None
            )
        if sum(map(len, drafts.values())) > _MOST_DRAFTS:
            return []
    return [(key, "" if "" in found else "|".join(found)) for key, found in drafts.items()]
