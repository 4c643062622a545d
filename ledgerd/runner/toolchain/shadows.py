"""Finds the files that a run read in place of its inputs, as through an editable install."""

import filecmp
import os
import re
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path

from ledgerd.project.commit_folder import CommitFolder
from ledgerd.project.config import FILE_NAME
from ledgerd.project.source_repo import SourceRepo
from ledgerd.runner.plan import Plan
from ledgerd.system.files import is_inside


def hold_against_inputs(
    plan: Plan, folder: Path, strays: list[str], sha256: Callable[[str], str], opened: set[str]
) -> tuple[set[str], set[str]]:
    """Return the files that were read in place of an input, and those that are as good as one.

    `strays` are the files that are no input and no package's. `folder` is the run's.
    """
    inputs = {name: source for source in plan.sources for name in source.members}
    is_a_copy = cache(lambda top: _is_a_copy_of_the_project(plan, Path(top or "/")))
    shadowed, twins = set(), set()
    for path in strays if inputs else ():
        for cut in (found.start() for found in re.finditer("/", path)):
            top, name = path[:cut], path[cut + 1 :]
            if name not in inputs or inputs[name].members[name].kind == "dir" or not is_a_copy(top):
                continue
            original = os.path.realpath(inputs[name].found[name].where)
            if sha256(path) == inputs[name].members[name].sha256:
                twins.add(path)
            elif opened.isdisjoint([f"{folder}/{name}", original]):
                shadowed.add(path)
    return shadowed, twins


def of_another_commit(folder: CommitFolder | None, paths: Collection[str]) -> set[str]:
    """Return the files that were read from the checkout, and that the commit has not got so."""
    return {path for path in paths if _is_unlike(folder, path)} if folder else set()


def _is_unlike(folder: CommitFolder, path: str) -> bool:
    name = folder.name_of(path)
    if not name or is_inside(path, str(folder.top)) or folder.is_borrowed(name):
        return False
    if os.path.isfile(folder.top / name) and os.path.isfile(path):
        return not filecmp.cmp(folder.top / name, path, shallow=False)
    return name in folder.repository.tracked


def _is_a_copy_of_the_project(plan: Plan, top: Path) -> bool:
    root = plan.procedure.project
    if top in (root, plan.procedure.root) or (top / FILE_NAME).exists():
        return True
    ours, theirs = SourceRepo.checkout_at(root), SourceRepo.checkout_at(top)
    if not (ours and theirs):
        return False
    is_same_part = root.relative_to(ours.work_tree) == top.relative_to(theirs.work_tree)
    return is_same_part and bool(ours.first_commits() & theirs.first_commits())
