"""A run in the user's own folder and home, told as a run in a copy would be."""

import os
from collections import defaultdict
from pathlib import Path

from ledgerd.project import known_tools
from ledgerd.project.config import FILE_NAME
from ledgerd.runner.plan import Plan
from ledgerd.runner.staging import Workspace
from ledgerd.runner.trace_listing import source_of
from ledgerd.system import files
from ledgerd.system.files import is_inside
from ledgerd.system.tracing.events import Kind, Seen

OPENING = (Kind.READ, Kind.UPDATE, Kind.PROGRAM)
_OF_PATHS = (*OPENING, Kind.WRITE, Kind.REMOVE, Kind.LIST, Kind.LOOK, Kind.MISS, Kind.LINK)


def as_in_a_copy(plan: Plan, space: Workspace, seen: Seen) -> Seen:
    """Return a trace with the places of a clean run, for all that such a run has its own of.

    Any other file that it read keeps its path, and so is in its toolchain.
    """
    if plan.procedure.workdir == "in-place":
        return seen
    top, home, lent = str(plan.top), str(space.home), space.lent.places
    own = {os.path.normpath(plan.procedure.root / name) for name in (*plan.input_files, FILE_NAME)}
    linked = [found.where for one in plan.sources if one.link for found in one.linked]
    written = {*seen[Kind.WRITE], *seen[Kind.REMOVE]}
    theirs = (*lent, *linked, *plan.environments, str(space.scratch))
    cache = os.environ.get("XDG_CACHE_HOME") or f"{home}/.cache"

    def place(path: str, kind: Kind) -> str:
        is_theirs = any(is_inside(path, one) for one in theirs)
        if is_inside(path, top):
            name = files.relative(path, plan.procedure.root)
            is_own = path in written or source_of(path) in own or ".git" in Path(name).parts
            is_tools = known_tools.is_upkeep(path) or known_tools.find("scratch", name)
            is_moved = not is_theirs and (kind not in OPENING or is_own or is_tools)
            if is_moved or known_tools.find("caches", name):
                return f"{space.staged}{path[len(top) :]}"
        elif not is_theirs and (is_inside(path, home) or is_inside(path, cache)):
            is_cache = is_inside(path, cache) or known_tools.is_upkeep(path)
            if is_cache or path in written or path == home or kind in (Kind.LOOK, Kind.LIST):
                return f"{space.scratch}/home{path.removeprefix(home)}"
        return path

    told: Seen = defaultdict(list, seen)
    for kind in _OF_PATHS:
        told[kind] = [place(path, kind) for path in seen[kind]]
    return told
