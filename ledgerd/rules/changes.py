"""What a commit changes. Only subtrees whose IDs differ are opened, whatever the ledger's size."""

from collections.abc import Iterator
from typing import NamedTuple

from ledgerd.records.trees import EMPTY_TREE, TREE_MODE, Tree, TreeEntry
from ledgerd.rules.state import Objects

_DEEPEST_RECORD = 6


class Change(NamedTuple):
    path: tuple[str, ...]
    old: TreeEntry | None
    new: TreeEntry | None

    def __str__(self) -> str:
        verb = "adds" if self.old is None else "deletes" if self.new is None else "edits"
        return f"{verb} {'/'.join(self.path)}"


def changes(objects: Objects, before: Tree, after: Tree, *above: str) -> Iterator[Change]:
    for name in before.differing(after):
        old, new, path = before.get(name), after.get(name), (*above, name)
        folders = all(side is None or side.mode == TREE_MODE for side in (old, new))
        if folders and len(path) < _DEEPEST_RECORD:
            was, now = (objects.tree(side.oid) if side else EMPTY_TREE for side in (old, new))
            # An empty folder has no files to report, yet adding one is a change.
            if was or now:
                yield from changes(objects, was, now, *path)
                continue
        yield Change(path, old, new)
