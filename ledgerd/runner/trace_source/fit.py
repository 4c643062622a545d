"""Whether a checkout or a commit has the source as a trace saw it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice
from pathlib import Path
from typing import NamedTuple

from ledgerd.base.text import listed, short
from ledgerd.records.model import ABSENT, Trace
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import Stale
from ledgerd.runner.trace_source.tree import (
    ALL_BYTES,
    ALL_NAMES,
    HISTORY,
    LISTING,
    DiskTree,
    SourceTree,
    listing_state,
)
from ledgerd.system.files import hash_file

IGNORED = "ignored"
"""The state of a file in `source_files` that a commit need not have."""
UNNAMED = "*", "untracked"
"""The entry of a trace that used untracked files which its record cannot name."""

_MOST_GUESSED = 1 << 20


class _Change(NamedTuple):
    stale: Stale
    did: str
    but: str
    """With the path between them, these two say it of a commit."""


def changes_since(plan: Plan, trace: Trace) -> list[Stale]:
    """Return how the plan's source is not as the trace saw it, in words for people."""
    if not (trace.source_files or trace.source_paths):
        return []
    return [one.stale for one in _changes(DiskTree(plan), trace)]


def misfit_of(commit: SourceTree, trace: Trace) -> str:
    """Return what the run did that would go otherwise at a commit, or nothing if it fits."""
    groups = defaultdict(list)
    for one in _changes(commit, trace):
        groups[one.did, one.but].append(one.stale.name)
    return "; ".join(
        f"{did} {listed(names, 3)}{but}" for (did, but), names in list(groups.items())[:3]
    )


def needed_files(trace: Trace) -> dict[str, str]:
    """Return the hashes of what it read beyond its inputs, but for what Git ignored."""
    return {k: v for k, v in trace.source_files.items() if trace.source_paths.get(k) != IGNORED}


def changed_files(root: Path, trace: Trace) -> list[str]:
    """Return those of the `needed_files` that are otherwise in a project, with or without Git."""
    needed = needed_files(trace)
    now = {key: hash_file(root / key).sha256 for key in needed if os.path.isfile(root / key)}
    return [key for key, digest in needed.items() if now.get(key) != digest]


def _changes(tree: SourceTree, trace: Trace) -> Iterator[_Change]:
    needed, names = needed_files(trace), {key: tree.name_of(key) for key in trace.source_files}
    names = {key: name for key, name in names.items() if key in needed or name in tree.tracked}
    hashes = tree.hashes(names.values())
    for key, name in names.items():
        was, now = trace.source_files[key], hashes.get(name, ABSENT)
        if was != now:
            how = "has not got" if now == ABSENT else "has with other bytes"
            stale = Stale(key, short(was), short(now))
            yield _Change(stale, "read", f", undeclared, which the commit {how}")
    is_on_disk = isinstance(tree, DiskTree)
    for key, was in trace.source_paths.items():
        if (key, was) == UNNAMED:
            stale = Stale("more untracked files than it can name", was, ABSENT)
            yield from () if is_on_disk else [_Change(stale, "used", "")]  # There, toolchain.
            continue
        ending = next((one for one in (ALL_BYTES, ALL_NAMES, LISTING) if key.endswith(one)), "")
        name = tree.name_of(key.removesuffix(ending))
        now = tree.state(name, ending)
        if now == ABSENT != was and is_on_disk:  # It may not be tracked yet.
            now = tree.look(name)
        if was not in (now, IGNORED):
            yield _of_folder(tree, name, ending, was) if ending else _of_path(tree, name, was, now)


def _of_path(tree: SourceTree, name: str, was: str, now: str) -> _Change:
    stale = Stale(tree.key_of(name), was.partition(" #")[0], now.partition(" #")[0])
    if name == HISTORY:
        return _Change(Stale(stale.name, was[:19], now[:19]), "read", " at another commit")
    if was == ABSENT:
        return _Change(stale, "looked in vain for", ", which the commit has")
    if stale.was == stale.now:
        stale = Stale(stale.name, "a link", "a link to something else")
        return _Change(stale, "followed the link", ", which leads elsewhere in the commit")
    how = "has not got" if now == ABSENT else f"has as another kind ({stale.now})"
    return _Change(stale, "found", f", which the commit {how}")


def _of_folder(tree: SourceTree, name: str, ending: str, was: str) -> _Change:
    key = tree.key_of(name) + LISTING
    if ending != LISTING:
        stale = Stale(key, "as it was used", "with other files in it")
        return _Change(stale, "used", ", where the commit has other files")
    new = listed(_added(tree.listing(name), was), 3)
    stale = Stale(key, "as it was listed", f"with {new} added" if new else "with other files")
    return _Change(
        stale, "listed", f", where the commit {f'adds {new}' if new else 'has other files'}"
    )


def _added(names: list[str], was: str) -> list[str]:
    """Return the names without which a listing would be as it was, if a short search finds them."""
    number = was.partition(" ")[0]
    if not number.isdecimal() or int(number) >= len(names):
        return []
    guesses = combinations(names, len(names) - int(number))
    for guess in map(set, islice(guesses, min(2000, _MOST_GUESSED // len(names)))):
        if listing_state([name for name in names if name not in guess]) == was:
            return sorted(guess)
    return []
