"""Makes a trace's account of the source fit its record. What goes is covered by a wider entry."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection

from ledgerd.records.model import ABSENT, MAX_SOURCE_FILES, MAX_SOURCE_PATHS
from ledgerd.runner.trace_source.fit import IGNORED, UNNAMED
from ledgerd.runner.trace_source.tree import (
    ALL_BYTES,
    ALL_NAMES,
    LISTING,
    SourceTree,
    kind_at,
    parent,
)
from ledgerd.system import files

UNSURE = "seen in two ways"
"""A state that no tree has."""
MOST_NAMED = 100
"""Of the files that Git does not track."""

_MOST_BYTES = 40_000

Place = tuple[str, str]
"""A name, and an ending."""


class SourceNotes:
    """What a run saw of a tree. `is_safe` says whether a record may hold a key."""

    def __init__(self, tree: SourceTree, is_safe: Callable[[str], bool]) -> None:
        self._tree, self._is_safe = tree, is_safe
        self._states: dict[Place, str] = {}
        self._seen_in: dict[Place, SourceTree] = {}
        self._read: set[str] = set()
        self._untracked: dict[str, str] = {}
        self._found: dict[str, str] = {}
        self._has_unnamed = False

    def saw(self, tree: SourceTree, name: str, ending: str = "") -> None:
        """Note the state of a path. A run that got only its inputs has a `tree` of its own."""
        if self._seen_in.get((name, ending)) is not tree:
            self._seen_in[name, ending] = tree
            state = tree.state(name, ending)
            if self._states.setdefault((name, ending), state) != state:
                self._states[name, ending] = UNSURE

    def saw_commit(self, name: str, state: str) -> None:
        self._found[name] = state

    def read(self, names: Collection[str]) -> None:
        """Note tracked files."""
        self._read.update(names)

    def used_untracked(self, name: str, path: str, is_read: bool, is_ignored: bool) -> bool:
        """Note a file that Git does not track. Return False if the record has no room for it."""
        if len(self._untracked.keys() | self._found.keys()) >= MOST_NAMED or not self._may_name(
            name
        ):
            self._has_unnamed |= not is_ignored
            return False
        kind = kind_at(path)
        if is_read and not os.path.islink(path):
            try:
                self._untracked[name] = files.hash_file(path).sha256
            except OSError:
                self._has_unnamed |= not is_ignored
                return False
        if is_ignored or name not in self._untracked:
            self._found[name] = IGNORED if is_ignored else kind
        return True

    def for_record(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the trace's `source_files` and `source_paths`."""
        tree = self._tree
        read = self._folded({(name, "") for name in self._read}, ALL_BYTES, MAX_SOURCE_FILES // 2)
        self._fold_absent()
        paths = self._folded(set(self._states), ALL_NAMES, MAX_SOURCE_PATHS // 2)
        states = {place: self._states.get(place) or self._wide(*place) for place in paths}
        states |= {(name, ending): tree.state(name, ending) for name, ending in read if ending}
        states |= {(name, ""): state for name, state in self._found.items()}
        hashes = tree.hashes(name for name, ending in read if not ending) | self._untracked
        keyed = {tree.key_of(name) + ending: state for (name, ending), state in states.items()}
        keyed.update([UNNAMED] if self._has_unnamed else [])
        by_key = {tree.key_of(name): digest for name, digest in hashes.items()}
        return dict(sorted(by_key.items())), dict(sorted(keyed.items()))

    def _wide(self, folder: str, ending: str) -> str:
        trees = {tree for (n, _), tree in self._seen_in.items() if files.is_inside(n, folder)}
        states = {tree.state(folder, ending) for tree in trees}
        return states.pop() if len(states) == 1 else UNSURE

    def _may_name(self, name: str) -> bool:
        # The last name of a key must not read as an ending.
        return not name.endswith("*") and self._is_safe(self._tree.key_of(name))

    def _fits(self, places: Collection[Place], most: int) -> bool:
        return len(places) <= most and sum(len(n.encode()) for n, _ in places) <= _MOST_BYTES

    def _fold_absent(self) -> None:
        """Let a folder's listing stand for what is absent in it, if it is listed or has to be."""
        groups = defaultdict(list)
        for (name, ending), state in self._states.items():
            if state == ABSENT:
                groups[parent(name)].append((name, ending))
        for folder, group in sorted(groups.items(), key=lambda pair: -len(pair[1])):
            is_listed = (folder, LISTING) in self._states
            is_over = len(self._states) > MAX_SOURCE_PATHS // 2 and len(group) > 1
            for place in group:
                tree = self._seen_in[place]
                # No listing has an output, which a run may still look for in the checkout.
                is_covered = not any(map(tree.is_output, files.above(place[0])))
                if is_covered and (is_listed or is_over or not self._may_name(place[0])):
                    self.saw(tree, folder, LISTING)
                    del self._states[place]

    def _folded(self, places: set[Place], ending: str, most: int) -> set[Place]:
        """Return the places, with folders of this ending in place of the unsafe and the deepest."""

        def named(place: Place) -> Place:
            name = place[0]
            return place if name == "." or self._may_name(name) else named((parent(name), ending))

        places = {*map(named, places)}
        depth = max((name.count("/") + 1 for name, _ in places), default=0)
        while not self._fits(places, most):
            depth -= 1
            places = {_cut(place, depth, ending) for place in places}
        return places


def _cut(place: Place, depth: int, ending: str) -> Place:
    parts = place[0].split("/")
    return place if len(parts) <= depth else ("/".join(parts[:depth]) or ".", ending)
