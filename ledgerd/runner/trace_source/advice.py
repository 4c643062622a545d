"""What to tell the user whose run is void for what it did with the source."""

import glob
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from ledgerd.base.text import listed
from ledgerd.project.procedure import Procedure
from ledgerd.records.ids import bounded
from ledgerd.records.messages import Why
from ledgerd.records.model import MAX_LISTED
from ledgerd.runner.trace_source.tree import SourceTree, joined, parent
from ledgerd.system import files

NO_REPOSITORY = (
    f"{Why.UNLISTED} input: its `git` found no repository. Give it one, with checkout = true and "
    'git = true. If it needs none: env = { GIT_DIR = "/dev/null" }'
)

_LONGEST_CAUSE, _FEW, _MANY = 300, 3, 12


def entries_for(
    tree: SourceTree, keys: Collection[str], is_safe: Callable[[str], bool]
) -> list[str]:
    """Return a short list of paths, globs and folders that takes in all these files.

    It takes in no other tracked file, unless the list would be long, or hold an unsafe name.
    """

    def sayable(entry: str) -> str:
        is_plain = is_safe(entry) and not re.search("[{}]", entry)
        return entry if is_plain or entry == "." else sayable(parent(entry))

    found = {*map(sayable, _gathered(tree, keys))}
    depth = max(entry.count("/") for entry in found) + 1
    while len(found) > (_MANY if depth > 1 else MAX_LISTED):
        depth -= 1
        found = {"/".join(entry.split("/")[:depth]) for entry in found} if depth else {"."}
    if "." in found:
        return sorted({*map(_outermost, keys)})
    return sorted(one for one in found if found.isdisjoint(files.above(one)[:-1]))


def _gathered(tree: SourceTree, keys: Collection[str]) -> set[str]:
    left, found = set(keys), set[str]()

    def unopened(folder: str) -> set[str]:
        return {*map(tree.key_of, tree.others(tree.name_of(folder)))}.difference(keys)

    def fold(entry: str, group: set[str]) -> None:
        found.add(entry)
        left.difference_update(group)

    below: dict[str, set[str]] = defaultdict(set)
    alike: dict[tuple[str, str], set[str]] = defaultdict(set)
    for key in keys:
        for folder in files.above(key)[:-1]:
            below[folder].add(key)
        ending = posixpath.splitext(key)[1]
        if ending and not key.startswith("../") and not posixpath.basename(key).startswith("."):
            alike[parent(key), ending].add(key)
    # The deepest of several folders that hold the same files is the one that was meant.
    for folder in sorted(below, key=lambda one: (-len(below[one]), -len(one))):
        group = below[folder]
        if len(group) >= _FEW and group <= left and not unopened(folder):
            fold(folder, group)
    for (folder, ending), group in sorted(alike.items(), key=lambda pair: -len(pair[1])):
        if len(group) >= _FEW and group <= left:
            more = (k for k in unopened(folder) if parent(k) == folder and k.endswith(ending))
            if len(left) + len(found) > _MANY or not any(more):
                fold(joined(glob.escape(folder), "*" + glob.escape(ending)), group)
    return found | left


def _outermost(entry: str) -> str:
    return "/".join(part for part in entry.split("/") if part == "..") or "."


def lines_to_add(entries: Sequence[str], most: int = MAX_LISTED) -> str:
    """Return 'add "a", "b" to `inputs`'. What lies outside the project can only be in `reads`."""
    by_key = defaultdict(list)
    for entry in entries:
        by_key["reads" if _outermost(entry) != "." else "inputs"].append(_quoted(entry))
    return "add " + ", and ".join(f"{listed(some, most)} to `{k}`" for k, some in by_key.items())


def unlisted_cause(procedure: Procedure, entries: Sequence[str]) -> str:
    """Return the cause for a run that opened these, with as much of the cure as a record holds."""
    start = f"{Why.UNLISTED} input: it opened {listed([*entries], 1)}, which Git tracks. "
    whole = [*(spec.path for spec in procedure.inputs), *entries]
    cures = [f"In ledgerd.toml, {lines_to_add(entries, n)}" for n in range(len(entries), 0, -1)]
    is_plain = not any(spec.link for spec in procedure.inputs)
    if is_plain and all(_outermost(entry) == "." for entry in entries):
        line = ", ".join(_quoted(bounded(one)) for one in dict.fromkeys(whole))
        cures.insert(0, f"In ledgerd.toml, write: inputs = [{line}]")
    return start + next((c for c in cures if len(start + c) <= _LONGEST_CAUSE), cures[-1])


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
