"""Gives a run what `reads` names in the home, or among the ignored files, at its usual place."""

import glob
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ledgerd.project import known_tools
from ledgerd.project.commit_folder import is_environment, is_pythons
from ledgerd.runner.plan import Plan
from ledgerd.system import CAN_LINK, CAN_TRACE, disk
from ledgerd.system.files import is_inside, relative

if TYPE_CHECKING:
    from ledgerd.system.tracing.events import Seen


class Lent(Struct, frozen=True):
    """Each place in the run's folder or home, with the user's own path that it stands for."""

    linked: dict[str, str] = {}
    copied: dict[str, str] = {}

    @property
    def places(self) -> frozenset[str]:
        return frozenset(self.linked | self.copied)

    def see_through(self, seen: "Seen", scratch: Path, as_seen: Path) -> None:
        """Put the user's files in place of their copies, in all that a trace saw being used."""
        from ledgerd.system.tracing.events import Kind

        tops = {f"{as_seen}{k.removeprefix(str(scratch))}": v for k, v in self.copied.items()}

        def original(path: str) -> str:
            top = next((top for top in tops if is_inside(path, top)), None)
            is_own = not top or known_tools.find("caches", path[top.rfind("/") + 1 :])
            return tops[top] + path[len(top) :] if top and not is_own else path

        for kind in (Kind.READ, Kind.PROGRAM, Kind.LOOK, Kind.MISS, Kind.LINK) if tops else ():
            seen[kind] = [*map(original, seen[kind])]


def lend(plan: Plan, folder: Path, home: Path) -> Lent:
    """Put them in the run's folder and home. A run in the user's own has them there already."""
    lent, theirs = Lent(), Path.home()
    for path in sorted({*plan.reads, *_for_a_typed_command(plan)}):
        if path.is_relative_to(plan.top):
            place = Path(os.path.normpath(folder / os.path.relpath(path, plan.procedure.root)))
            is_lent = not plan.tracks(path)
        else:
            is_lent = path.is_relative_to(theirs) and path != theirs
            place = home / os.path.relpath(path, theirs)
        if not is_lent or any(is_inside(str(place), top) for top in lent.places):
            continue
        if place == path:
            lent.linked[str(place)] = str(path)
        elif not (os.path.lexists(place) or Path(os.path.realpath(place)) != place):
            place.parent.mkdir(parents=True, exist_ok=True)
            # A link into the project is safe only under the tracer's guard.
            _put(path, place, lent, CAN_TRACE or (CAN_LINK and not path.is_relative_to(plan.top)))
    return lent


def _for_a_typed_command(plan: Plan) -> Iterator[Path]:
    procedure, home = plan.procedure, Path.home()
    if not (procedure.origin.is_typed and procedure.compares_all) or plan.is_in_place:
        return
    for path in (procedure.root / name for name in procedure.origin.left_out):
        # Without the tracer each is copied, and PATH leads to a Python wherever that is.
        is_wanted = CAN_TRACE or not is_pythons(path) or path.name in str(procedure.run)
        yield from [path] if path.is_dir() and is_environment(path) and is_wanted else []
    if not procedure.borrows_everything:
        return
    for path in map(Path, glob.glob(f"{glob.escape(str(home))}/*", include_hidden=True)):
        is_cache = known_tools.find("caches", f"~/{path.name}")
        yield from [] if is_cache or path.is_relative_to(plan.top) else [path]
    yield from (path for name in known_tools.home_stores() for path in home.glob(name))


def _put(path: Path, place: Path, lent: Lent, may_link: bool) -> None:
    # Node follows links, and would find the checkout's packages, and a bundler would name them.
    if may_link and not (path.is_dir() and known_tools.find("copied", path.name)):
        place.symlink_to(path)
        lent.linked[str(place)] = str(path)
        return

    def caches(folder: str, names: list[str]) -> list[str]:
        inner = relative(folder, path.parent)
        return [name for name in names if known_tools.find("caches", f"{inner}/{name}")]

    if path.is_dir():
        shutil.copytree(path, place, CAN_LINK, ignore=caches, copy_function=disk.copy_file)
    else:
        disk.copy_file(path, place)
    lent.copied[str(place)] = str(path)
