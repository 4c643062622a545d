"""Gives a traced run the tracked files that are not its inputs, to see whether it needs them."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_source.tree import DiskTree, joined, parent
from ledgerd.system import disk, files

# Past either, a file is a hole of its size: a run that opens it is void anyway. The true bytes
# only let that run go on, so that it shows all the files that it needs at once.
_LARGEST_COPY, _MOST_COPIED = 1 << 20, 64 << 20


class Given(NamedTuple):
    """The source as it was before a traced run, which may take long enough for that to change."""

    tree: DiskTree
    since_ns: int
    folder: Path
    """Where the run's files were staged."""
    copies: set[str]
    """What was put there beyond its inputs."""


def stage_others(plan: Plan, folder: Path) -> Given | None:
    """Put every other tracked file in the folder of a traced run. Return None for any other run."""
    procedure = plan.procedure
    if not (plan.variant and plan.variant.trace) or procedure.origin.is_typed:
        return None
    given = Given(DiskTree(plan), time.time_ns(), folder, set())
    given.tree.hold_still()
    if procedure.origin.kind == "file" and not (plan.is_in_place or procedure.checkout):
        try:
            _Stager(given).stage()
        except FileNotFoundError as error:
            cause = f"{error.filename} went while it was copied for a traced run"
            raise Problem(f"{cause}. Run the command again once the files are still.") from error
    return given


class _Stager:
    def __init__(self, given: Given) -> None:
        self._given, self._tree, self._room = given, given.tree, _MOST_COPIED
        self._is_open = {".": True}

    def stage(self) -> None:
        wanted = self._wanted(".", self._tree.folder)
        # The smallest get the room for true copies, since source files are among them.
        for key, name in sorted(wanted, key=lambda one: os.lstat(self._tree.path(one[1])).st_size):
            target = f"{self._given.folder}/{key}"
            if self._has_made(parent(key)) and not os.path.lexists(target):
                self._put(name, target)
                self._given.copies.add(key)

    def _wanted(self, place: str, folder: str) -> Iterator[tuple[str, str]]:
        """Yield the others of a folder that is staged at `place`: each one's key, and its name."""
        tree = self._tree
        for name in tree.others(folder):
            key = joined(place, files.below(name, folder))
            if not tree.is_link(name):
                yield key, name
            elif os.path.isdir(self._given.folder / key):
                # An input that is named through a link has a true folder in its place.
                target = tree.resolve(name)[1]
                yield from self._wanted(key, target) if target else ()
            elif not tree.leads_to_output(name):
                yield key, name

    def _has_made(self, key: str) -> bool:
        """Make a folder, unless an input is in its way. A linked one is the user's own."""
        if key not in self._is_open:
            path = self._given.folder / key
            is_reached = self._has_made(parent(key))
            if is_reached and not os.path.lexists(path):
                path.mkdir()
            self._is_open[key] = is_reached and path.is_dir() and not path.is_symlink()
        return self._is_open[key]

    def _put(self, name: str, target: str) -> None:
        origin = self._tree.path(name)
        if self._tree.is_link(name):
            os.symlink(self._tree.link_text(name), target)
            return
        if os.path.isdir(origin):  # A submodule that is not there.
            os.mkdir(target)
            return
        size = os.stat(origin).st_size
        with open(target, "xb", buffering=0) as copy:
            if size <= min(_LARGEST_COPY, self._room) and os.access(origin, os.R_OK):
                self._room -= size
                disk.copy_into(origin, copy.fileno())
            else:
                copy.truncate(size)
        shutil.copystat(origin, target)
