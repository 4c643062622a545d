"""Turns what the tracer saw into the record's summary and the kept listing."""

import filecmp
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ledgerd.project.config import FILE_NAME
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import Checkout
from ledgerd.records import ids
from ledgerd.records.ids import bounded
from ledgerd.records.model import MAX_LISTED, MAX_SOURCE_FILES, Trace
from ledgerd.runner import trace_listing
from ledgerd.runner.inputs import is_private
from ledgerd.runner.packages import is_bookkeeping, owners_of
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import ListedPackage, Listing, Places, Watched, is_volatile
from ledgerd.system import files
from ledgerd.system.files import hash_file, is_inside
from ledgerd.system.tracing.events import Kind, Seen

if TYPE_CHECKING:
    from ledgerd.project.commit_folder import CommitFolder


def _source_files(procedure: Procedure, hashes: Mapping[str, str]) -> dict[str, str]:
    """Those that Git does not ignore, by their paths from the project's root."""
    export = procedure.origin.commit_folder
    root = export.project if export else procedure.root
    if not (checkout := export.checkout if export else Checkout.around(root)):
        return {}
    found = {}
    for path, digest in hashes.items():
        where = export.in_checkout(path) if export else path
        name = os.path.relpath(where, checkout.top)
        if not (name.startswith("../") or any(map(is_private, files.above(name)))):
            is_committed = export and where != path and not export.is_borrowed(name)
            found[name] = (os.path.relpath(where, root), digest, is_committed)
    asked = [name for name, (_, _, known) in found.items() if not known]
    ignored = checkout.ignored(name for name in asked if name not in checkout.tracked)
    return {path: digest for name, (path, digest, _) in found.items() if name not in ignored}


def of_another_commit(export: "CommitFolder", read: Iterable[str]) -> Iterator[str]:
    """Those that were read from the checkout, and that the export has not got like that."""
    for path in read:
        name = export.name_of(path)
        if name and not files.is_inside(path, str(export.top)) and not export.is_borrowed(name):
            if os.path.isfile(ours := export.top / name):
                yield from () if filecmp.cmp(ours, path, shallow=False) else [path]
            elif name in export.checkout.tracked:
                yield path


_MOST_PACKAGES = 300
_BYTECODE = re.compile(r"(.*/)__pycache__/([^/]+?)\.[^./]+(?:\.opt-\d)?\.pyc")


class View(NamedTuple):
    """How the run saw this host."""

    folder: str
    private: str
    search_path: str
    started_ns: int
    is_hosts: Callable[[str], bool]
    """False for a path that only a sandbox has."""
    has_network: bool


class Account:
    def __init__(self, plan: Plan, view: View, seen: Seen) -> None:
        self._plan, self._view, self._seen = plan, view, seen
        self._places, self._gaps = (
            Places(plan.procedure.root, plan.procedure.origin.commit_folder),
            list(seen[Kind.GAP]),
        )
        self._inputs = {
            name: (os.path.realpath(source.found[name].where), member.sha256)
            for source in plan.sources
            for name, member in source.members.items()
            if member.kind != "dir"
        }
        updated = {path for path in seen[Kind.UPDATE] if self._was_changed(path)}
        self._written = {*seen[Kind.WRITE], *seen[Kind.REMOVE], *updated}
        self._removed = set(seen[Kind.REMOVE]) - updated
        opened = (*seen[Kind.READ], *(p for p in seen[Kind.UPDATE] if p not in updated))
        programs = [path for path in seen[Kind.PROGRAM] if self._is_outside(path)]
        self._opened = {*map(source_of, opened), *map(os.path.realpath, programs)}
        self._opened |= {*seen[Kind.PROGRAM], *updated}
        self._programs = programs
        outside = (path for path in self._opened - {*programs} - updated if self._is_outside(path))
        self._read = sorted({*outside, *map(os.path.realpath, programs)})

    def made(self) -> tuple[Trace, bytes]:
        """The summary for the record, and the whole listing."""
        places = self._places
        files = [path for path in self._read if not is_volatile(path) and os.path.isfile(path)]
        system = {path for path in files if places.is_system(path)}
        owned = owners_of(files, system)
        is_pythons = {path for path, owner in owned.items() if owner.site}
        own = [p for p in files if (p not in system or p in is_pythons) and not is_bookkeeping(p)]
        hashes = dict(self._hashed(own))
        strays = {p: one.sha256 for p, one in hashes.items() if p not in owned and p not in system}
        shadowed, declared = self._hold_against_inputs(strays)
        procedure = self._plan.procedure
        if procedure.origin.commit_folder:
            shadowed = sorted(
                {*shadowed, *of_another_commit(procedure.origin.commit_folder, files)}
            )
        reads = [os.path.realpath(path) for path in self._plan.reads]
        undeclared = [
            p for p in strays if p not in declared and not any(is_inside(p, r) for r in reads)
        ]
        for path in hashes.keys() & owned.keys():
            hashes[path].package = owned[path].name
        packages = {one.name: one for one in sorted(set(owned.values())) if one.name}
        wrote, network = sorted(filter(self._is_outside, self._written)), self._network()
        inputs = {path for path, _ in self._inputs.values()}
        whole = Listing(
            watched=[
                one for p, one in hashes.items() if p not in self._written and p not in inputs
            ],
            read=self._portable(self._read),
            wrote=self._portable(wrote),
            network=self._portable(network),
            programs=self._portable(self._programs),
            on_path=dict(self._on_path()),
            packages={
                n: ListedPackage(o.version, self._portable([o.site])[0])
                for n, o in packages.items()
            },
        ).dump()
        beside = {p: h for p, h in strays.items() if p not in declared and p not in self._written}
        of_source = list(_source_files(procedure, beside).items())
        lasting = [path for path in wrote if self._is_lasting(path)]
        lists = [undeclared, shadowed, lasting, network]
        trace = Trace(
            listing=ids.sha256(whole),
            gaps=[bounded(gap, 300) for gap in self._gaps[:10]],
            undeclared={self._shown(path): strays[path] for path in undeclared[:MAX_LISTED]},
            shadowed=[*map(self._shown, shadowed[:MAX_LISTED])],
            wrote=[*map(self._shown, lasting[:MAX_LISTED])],
            network=[*map(self._shown, network[:MAX_LISTED])],
            programs=[*map(self._shown, self._programs[:MAX_LISTED])],
            packages={
                bounded(name, 100): bounded(one.version, 100)
                for name, one in list(packages.items())[:_MOST_PACKAGES]
            },
            source_files={bounded(p, 200): h for p, h in of_source[:MAX_SOURCE_FILES]},
            omitted=sum(len(every[MAX_LISTED:]) for every in lists),
        )
        return trace, whole

    def _is_outside(self, path: str) -> bool:
        return not is_inside(path, self._view.private) and self._view.is_hosts(path)

    def _was_changed(self, path: str) -> bool:
        try:
            return os.stat(path).st_ctime_ns >= self._view.started_ns
        except OSError:
            return True

    def _hashed(self, paths: list[str]) -> Iterator[tuple[str, Watched]]:
        for path in paths:
            try:
                found, digest = os.stat(path), hash_file(path).sha256
            except OSError:
                self._gaps.append(f"{self._shown(path)} could not be hashed")
                continue
            if found.st_mtime_ns > self._view.started_ns < found.st_ctime_ns and not any(
                above in self._written for above in (path, *map(str, Path(path).parents))
            ):
                self._gaps.append(f"{self._shown(path)} changed during the run")
            yield path, Watched(self._portable([path])[0], digest, trace_listing.stamp_of(found))

    def _hold_against_inputs(self, strays: dict[str, str]) -> tuple[list[str], set[str]]:
        """The files that were read in place of an input, and those that are as good as one."""
        shadowed, declared = [], {path for path, _ in self._inputs.values()}
        known: dict[str, bool] = {}
        for path in sorted(strays.keys() - declared):
            for cut in (found.start() for found in re.finditer("/", path)):
                top, name = path[:cut], path[cut + 1 :]
                if name not in self._inputs:
                    continue
                if top not in known:
                    known[top] = self._is_a_copy_of_the_project(Path(top or "/"))
                original, digest = self._inputs[name]
                is_unread = self._opened.isdisjoint([f"{self._view.folder}/{name}", original])
                if known[top] and strays[path] != digest and is_unread:
                    shadowed.append(path)
                elif known[top] and strays[path] == digest:
                    declared.add(path)
        return shadowed, declared | set(shadowed)

    def _is_a_copy_of_the_project(self, top: Path) -> bool:
        root = Path(self._places.root)
        if top in (root, self._plan.procedure.root) or (top / FILE_NAME).exists():
            return True
        ours, theirs = Checkout.around(root), Checkout.around(top)
        if not (ours and theirs) or root.relative_to(ours.top) != top.relative_to(theirs.top):
            return False
        return bool(ours.first_commits() & theirs.first_commits())

    def _is_lasting(self, path: str) -> bool:
        """Not a device, a temporary file that is gone again, or Python's own bytecode."""
        if is_volatile(path) or "/__pycache__" in path or self._is_an_output(path):
            return False
        with suppress(OSError):
            return not stat.S_ISFIFO(os.lstat(path).st_mode)
        return path in self._removed

    def _is_an_output(self, path: str) -> bool:
        """In place, the project is the run's own folder."""
        return is_inside(path, self._view.folder)

    def _network(self) -> list[str]:
        return self._seen[Kind.NETWORK] if self._view.has_network else []

    def _on_path(self) -> Iterator[tuple[str, str]]:
        for path in self._programs:
            name = os.path.basename(path)
            if shutil.which(name, path=self._view.search_path) == path and name.isprintable():
                yield name, self._portable([path])[0]

    def _portable(self, paths: Iterable[str]) -> list[str]:
        return [trace_listing.as_text(self._places.portable(path)) for path in paths]

    def _shown(self, path: str) -> str:
        return bounded(self._places.shown(path), 200)


def source_of(path: str) -> str:
    """Python reads cached bytecode in place of a module that has not changed."""
    found = _BYTECODE.fullmatch(path)
    return f"{found[1]}{found[2]}.py" if found else path
