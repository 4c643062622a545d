"""Which of a checkout's untracked paths no commit is expected to have."""

import posixpath
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from ledgerd.project.commit_folder import is_environment
from ledgerd.runner.trace_source.tree import DiskTree, parent
from ledgerd.system import files

_OF_AN_ENVIRONMENT = ("bin", "lib", "lib64", "include", "pyvenv.cfg", "conda-meta")


def set_apart(
    tree: DiskTree, tops: Sequence[str], names: Iterable[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return those that are in an environment, and those that Git ignores.

    Each comes with the topmost such path above it, below which nothing is tracked.
    """

    @cache
    def is_installed(name: str) -> bool:
        folders = [] if files.is_inside(tree.folder, name) or tree.has_folder(name) else [name]
        # An environment may have been made in a folder of the source, as by `python -m venv .`.
        folders += [parent(name)] if posixpath.basename(name) in _OF_AN_ENVIRONMENT else []
        return any(is_environment(Path(top, folder)) for folder in folders for top in tops)

    installed, rest = {}, {}
    for name in names:
        free = [one for one in files.above(name) if one != "." and not tree.has_folder(one)]
        if free and any(map(is_installed, files.above(name))):
            first = next(filter(is_installed, files.above(name)))
            installed[name] = first if first in free else free[0]
        elif free:
            rest[name] = free
    ignored: dict[str, str] = {}
    # Most are in a few ignored folders, so Git is asked about those first.
    for depth in (1, None) if tree.repo else ():
        asked = {one for free in rest.values() for one in free[:depth]}
        said = tree.repo.ignored_among(asked, by_name_alone=True) if tree.repo else set()
        for name, free in list(rest.items()):
            if not said.isdisjoint(free):
                ignored[name] = next(one for one in rest.pop(name) if one in said)
    return installed, ignored
