"""Whether a checkout or a commit has the source as a trace saw it."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ledgerd.base.text import listed, short
from ledgerd.records.model import ABSENT, Trace
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import Stale
from ledgerd.runner.trace_source.tree import ALL_BYTES, ALL_NAMES, LISTING, DiskTree, SourceTree
from ledgerd.system.files import hash_file

IGNORED = "ignored"
"""The state of a file in `source_files` that a commit need not have."""
UNNAMED = "*", "untracked"
"""The entry of a trace that used untracked files which its record cannot name."""


def changes_since(plan: Plan, trace: Trace) -> list[Stale]:
    """Return how the plan's source is not as the trace saw it."""
    return changes_in(DiskTree(plan), trace) if trace.source_files or trace.source_paths else []


def changes_in(tree: SourceTree, trace: Trace) -> list[Stale]:
    """Return how a tree is not as the trace saw it: first the files that it read, by their keys."""
    return [*_changed_files(tree, trace), *_changed_paths(tree, trace)]


def needed_files(trace: Trace) -> dict[str, str]:
    """Return the hashes of what it read beyond its inputs, but for what Git ignored."""
    return {k: v for k, v in trace.source_files.items() if trace.source_paths.get(k) != IGNORED}


def changed_files(root: Path, trace: Trace) -> list[str]:
    """Return those of the `needed_files` that are otherwise in a project, with or without Git."""
    needed = needed_files(trace)
    now = {key: hash_file(root / key).sha256 for key in needed if os.path.isfile(root / key)}
    return [key for key, digest in needed.items() if now.get(key) != digest]


def told_of_commit(trace: Trace, changes: Sequence[Stale]) -> str:
    """Return what the run did that a commit with these changes would not let it do again."""
    groups = defaultdict(list)
    for one in changes:
        groups[_wording(trace, one)].append(one.name)
    return "; ".join(f"{did} {listed(names, 3)}{but}" for (did, but), names in groups.items())


def _wording(trace: Trace, change: Stale) -> tuple[str, str]:
    ending = _split(change.name)[1]
    if change.was == short(trace.source_files.get(change.name, "")):
        how = "has not got" if change.now == ABSENT else "has with other bytes"
        return "read", f", undeclared, which the commit {how}"
    if change.was.startswith("commit"):
        return "read", " at another commit"
    if ending:
        return "listed" if ending == LISTING else "used", ", where the commit has other files"
    if change.was == ABSENT:
        return "looked in vain for", ", which the commit has"
    did = "followed the link" if change.was.startswith("link") else "found"
    return did, ", which the commit has " + ("not got" if change.now == ABSENT else "otherwise")


def _split(key: str) -> tuple[str, str]:
    """Return the path in a key, and its ending."""
    ending = next((one for one in (ALL_BYTES, ALL_NAMES, LISTING) if key.endswith(one)), "")
    return key.removesuffix(ending), ending


def _changed_files(tree: SourceTree, trace: Trace) -> Iterator[Stale]:
    needed, names = needed_files(trace), {key: tree.name_of(key) for key in trace.source_files}
    names = {key: name for key, name in names.items() if key in needed or name in tree.tracked}
    now = tree.hashes(names.values())
    for key, name in names.items():
        if now.get(name) != trace.source_files[key]:
            yield Stale(key, short(trace.source_files[key]), short(now.get(name, ABSENT)))


def _changed_paths(tree: SourceTree, trace: Trace) -> Iterator[Stale]:
    is_on_disk = isinstance(tree, DiskTree)
    for key, was in trace.source_paths.items():
        if (key, was) == UNNAMED:  # A checkout's are toolchain.
            yield from (
                () if is_on_disk else [Stale("more untracked files than it can name", was, ABSENT)]
            )
            continue
        path, ending = _split(key)
        name = tree.name_of(path)
        now = tree.state(name, ending)
        if now == ABSENT != was and is_on_disk:  # It may not be tracked yet.
            now = tree.look(name)
        if was not in (now, IGNORED):
            yield Stale(key, was, now)
