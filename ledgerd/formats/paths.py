"""Leaf paths: JSON Pointers in which `*` matches within a segment and `**` any segments."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property

from ledgerd.formats.nodes import Node

_MOST_REMEMBERED = 4096

Pairs = frozenset[tuple[int, int]]

BYTES_KEY = "bytes"
Span = tuple[int, int]
_OFFSET = "(0x[0-9a-fA-F]{1,15}|[0-9]{1,18})"
_RANGE = re.compile(f"{_OFFSET}(?:-{_OFFSET})?")


def escape(segment: str) -> str:
    return segment.replace("~", "~0").replace("/", "~1").replace("*", "~2")


def pointer(segments: Iterable[str]) -> str:
    return "".join("/" + escape(segment) for segment in segments)


def split_key(key: str) -> tuple[str | None, str]:
    """Split 'name:/path' into (name, path), and '/path' into (None, path), or raise ValueError."""
    if key.startswith("/"):
        return None, key
    colon = key.find(":/", 1)
    if colon < 0:
        raise ValueError("a path starts with '/', or with a name and ':/'")
    return key[:colon], key[colon + 1 :]


def wildcard(segment: str) -> re.Pattern[str]:
    first, *rest = (
        re.escape(part.replace("~2", "*").replace("~1", "/").replace("~0", "~"))
        for part in segment.split("*")
    )
    # The leftmost place of each middle part will do, and going back on it could take for ever.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)


class Matcher:
    """Follows several paths down a tree at once.

    A path that has matched a node goes on matching all below it, unless it is among the `exact`.
    For those, "/" is the root.
    """

    def __init__(self, paths: Sequence[str], exact: Container[int] = ()) -> None:
        self.exact = exact
        self.segments = [
            [] if path == "/" and number in exact else path.split("/")[1:]
            for number, path in enumerate(paths)
        ]
        self.wildcards = {s: wildcard(s) for segments in self.segments for s in segments}
        self._positions: dict[Pairs, Position] = {}

    def start(self, numbers: Iterable[int]) -> "Position":
        return self.position((number, 0) for number in numbers)

    def position(self, pairs: Iterable[tuple[int, int]]) -> "Position":
        alive = set()
        for number, done in pairs:
            alive.add((number, done))
            while self.segments[number][done : done + 1] == ["**"]:
                done += 1
                alive.add((number, done))
        key = frozenset(alive)
        if key not in self._positions:
            self._positions[key] = Position(self, key)
        return self._positions[key]


class Position:
    """The (path number, segments matched) pairs that are alive at a node."""

    def __init__(self, matcher: Matcher, pairs: Pairs) -> None:
        self._matcher = matcher
        self.is_alive = bool(pairs)
        self.ahead = [(n, matcher.segments[n][done:]) for n, done in sorted(pairs)]
        self.matched = [number for number, rest in self.ahead if not rest]
        self._always: list[tuple[int, int]] = []
        self._tests: list[tuple[re.Pattern[str], tuple[int, int]]] = []
        for number, done in pairs:
            segment = next(iter(matcher.segments[number][done:]), None)
            if segment == "**" or (segment is None and number not in matcher.exact):
                self._always.append((number, done))
            elif segment == "*":
                self._always.append((number, done + 1))
            elif segment is not None:
                self._tests.append((matcher.wildcards[segment], (number, done + 1)))
        following = [rest[0] for _, rest in self.ahead if rest]
        self.numbered = {segment.partition("[")[0] for segment in following if "[" in segment}
        """The names that a path tells apart by number here."""
        self.only = _literal(self.ahead[0][1]) if len(pairs) == 1 else None
        """The one key under which anything is alive, where that is plain to see."""
        self._by_key: dict[str, Position] = {}
        self._by_passed: dict[tuple[tuple[int, int], ...], Position] = {}

    @cached_property
    def indices(self) -> set[int] | None:
        """Return the numbers that a path tells from the others here, or None if endless."""
        ahead = (rest[0] for _, rest in self.ahead if rest and rest[0] not in ("*", "**"))
        digits = [segment for segment in ahead if re.fullmatch("[0-9*]+", segment)]
        is_endless = any("*" in segment or len(segment) > 18 for segment in digits)
        return None if is_endless else {*map(int, digits)}

    @cached_property
    def any_index(self) -> "Position":
        """Return the position to which every number outside `indices` leads."""
        return self._matcher.position(self._always)

    def step(self, key: str, alias: str | None = None) -> "Position":
        """Return the position of the child under `key`, which in XML also answers to `alias`."""
        name = key if self._tests else ""
        if not alias and name in self._by_key:
            return self._by_key[name]
        passed = tuple(
            onward
            for test, onward in self._tests
            # Only a segment with a bracket means the alias: `*2*` must not match `a[2]`.
            if test.fullmatch(key) or (alias and "[" in test.pattern and test.fullmatch(alias))
        )
        if passed not in self._by_passed:
            self._by_passed[passed] = self._matcher.position([*self._always, *passed])
        if len(self._by_key) < _MOST_REMEMBERED and not alias:
            self._by_key[name] = self._by_passed[passed]
        return self._by_passed[passed]

    def below(self, node: Node) -> Iterator[tuple[str, Node, "Position"]]:
        if not self._tests:
            same = self.step("")
            return ((key, child, same) for key, child in node.children)
        if node.base == "element":
            return ((key, child, self.step(key, name)) for key, name, child in numbered(node))
        return ((key, child, self.step(key)) for key, child in node.children)


def _literal(rest: list[str]) -> str | None:
    return rest[0] if rest and "*" not in rest[0] and "~" not in rest[0] else None


def numbered(element: Node) -> Iterator[tuple[str, str, Node]]:
    """Yield an XML element's children, each with both of its keys: `name` and `name[2]`."""
    seen: Counter[str] = Counter()
    for key, child in element.children:
        yield key, key if key[0] == "@" else f"{key}[{seen[key]}]", child
        seen[key] += 1


def span_of(segment: str) -> Span | None:
    """Return the span of a range of bytes, or None. Its text includes both ends, as in HTTP."""
    match = _RANGE.fullmatch(segment)
    if not match:
        return None
    first, last = (int(n, 16 if "x" in n else 10) for n in (match[1], match[2] or match[1]))
    return first, last + 1
