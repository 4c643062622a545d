"""Turns what the tracer saw into the record's summary and the kept listing."""

import filecmp
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ledgerd.project.commit_folder import CommitFolder
from ledgerd.project.config import FILE_NAME
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import SourceRepo
from ledgerd.records import ids
from ledgerd.records.ids import bounded
from ledgerd.records.model import MAX_LISTED, MAX_SOURCE_FILES, Trace
from ledgerd.runner import trace_listing
from ledgerd.runner.inputs import is_private
from ledgerd.runner.launch import RunProcess
from ledgerd.runner.packages import is_bookkeeping, owners_of
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import ListedPackage, Listing, Places, Watched, is_volatile
from ledgerd.system.files import above, hash_file, is_inside
from ledgerd.system.tracing.events import Kind, Seen

_MOST_PACKAGES = 300
_BYTECODE = re.compile(r"(.*/)__pycache__/([^/]+?)\.[^./]+(?:\.opt-\d)?\.pyc")


class TraceAccount:
    """What a traced run read, wrote and ran outside its own folder."""

    def __init__(self, plan: Plan, process: RunProcess, seen: Seen) -> None:
        self._plan, self._process, self._seen = plan, process, seen
        self._places = Places(plan.procedure.root, plan.procedure.origin.commit_folder)
        self._gaps = list(seen[Kind.GAP])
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
        self._programs = [path for path in seen[Kind.PROGRAM] if self._is_outside(path)]
        executables = set(map(os.path.realpath, self._programs))
        self._opened = {*map(source_of, opened), *executables, *seen[Kind.PROGRAM], *updated}
        others = self._opened - set(self._programs) - updated
        self._read = sorted(executables.union(filter(self._is_outside, others)))

    def summarise(self) -> tuple[Trace, bytes]:
        """Return the summary for the record, and the whole listing."""
        procedure = self._plan.procedure
        files = [path for path in self._read if not is_volatile(path) and os.path.isfile(path)]
        system = set(filter(self._places.is_system, files))
        owned = owners_of(files, system)
        not_hashed = system - {path for path, owner in owned.items() if owner.site}
        hashes = dict(self._hashed(p for p in files if not (p in not_hashed or is_bookkeeping(p))))
        for path in hashes.keys() & owned.keys():
            hashes[path].package = owned[path].name
        packages = {one.name: one for one in sorted(set(owned.values())) if one.name}
        wrote = sorted(filter(self._is_outside, self._written))
        network = [] if self._process.sandbox else self._seen[Kind.NETWORK]
        not_watched = self._written | {path for path, _ in self._inputs.values()}
        whole = Listing(
            watched=[one for path, one in hashes.items() if path not in not_watched],
            read=[*map(self._portable, self._read)],
            wrote=[*map(self._portable, wrote)],
            network=[*map(self._portable, network)],
            programs=[*map(self._portable, self._programs)],
            on_path=dict(self._on_path()),
            packages={
                n: ListedPackage(o.version, self._portable(o.site)) for n, o in packages.items()
            },
        ).dump()

        strays = {p: one.sha256 for p, one in hashes.items() if p not in owned and p not in system}
        shadowed, declared = self._hold_against_inputs(strays)
        folder = procedure.origin.commit_folder
        if folder:
            shadowed = sorted({*shadowed, *(p for p in files if _is_of_another_commit(folder, p))})
        strays = {path: digest for path, digest in strays.items() if path not in declared}
        reads = [os.path.realpath(path) for path in self._plan.reads]
        undeclared = [path for path in strays if not any(is_inside(path, r) for r in reads)]
        beside = {path: digest for path, digest in strays.items() if path not in self._written}
        of_source = list(_source_files(procedure, beside).items())
        lasting = [path for path in wrote if self._is_lasting(path)]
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
            omitted=sum(len(one[MAX_LISTED:]) for one in (undeclared, shadowed, lasting, network)),
        )
        return trace, whole

    def _is_outside(self, path: str) -> bool:
        box, private = self._process.sandbox, str(self._process.private)
        return not is_inside(path, private) and (not box or box.shows(Path(path)))

    def _was_changed(self, path: str) -> bool:
        try:
            return os.stat(path).st_ctime_ns >= self._process.started_ns
        except OSError:
            return True

    def _hashed(self, paths: Iterable[str]) -> Iterator[tuple[str, Watched]]:
        for path in paths:
            try:
                found, digest = os.stat(path), hash_file(path).sha256
            except OSError:
                self._gaps.append(f"{self._shown(path)} could not be hashed")
                continue
            is_new = min(found.st_mtime_ns, found.st_ctime_ns) > self._process.started_ns
            if is_new and self._written.isdisjoint([path, *map(str, Path(path).parents)]):
                self._gaps.append(f"{self._shown(path)} changed during the run")
            yield path, Watched(self._portable(path), digest, trace_listing.stamp_of(found))

    def _hold_against_inputs(self, strays: dict[str, str]) -> tuple[list[str], set[str]]:
        """Return the files read in place of an input, and those that are as good as one."""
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
                is_unread = self._opened.isdisjoint([f"{self._process.folder}/{name}", original])
                if known[top] and strays[path] != digest and is_unread:
                    shadowed.append(path)
                elif known[top] and strays[path] == digest:
                    declared.add(path)
        return shadowed, declared | set(shadowed)

    def _is_a_copy_of_the_project(self, top: Path) -> bool:
        root = Path(self._places.root)
        if top in (root, self._plan.procedure.root) or (top / FILE_NAME).exists():
            return True
        ours, theirs = SourceRepo.checkout_at(root), SourceRepo.checkout_at(top)
        if not (ours and theirs):
            return False
        is_same_part = root.relative_to(ours.work_tree) == top.relative_to(theirs.work_tree)
        return is_same_part and bool(ours.first_commits() & theirs.first_commits())

    def _is_lasting(self, path: str) -> bool:
        """Whether it is other than a device, a temporary file that is gone, or bytecode."""
        # In place, the project is the run's own folder, so what it writes there is an output.
        is_output = is_inside(path, str(self._process.folder))
        if is_volatile(path) or "/__pycache__" in path or is_output:
            return False
        with suppress(OSError):
            return not stat.S_ISFIFO(os.lstat(path).st_mode)
        return path in self._removed

    def _on_path(self) -> Iterator[tuple[str, str]]:
        search_path = self._process.env.get("PATH", "")
        for path in self._programs:
            name = os.path.basename(path)
            if shutil.which(name, path=search_path) == path and name.isprintable():
                yield name, self._portable(path)

    def _portable(self, path: str) -> str:
        return trace_listing.as_text(self._places.portable(path))

    def _shown(self, path: str) -> str:
        return bounded(self._places.shown(path), 200)


def source_of(path: str) -> str:
    """Return a module's file for its cached bytecode, which Python reads in its place."""
    found = _BYTECODE.fullmatch(path)
    return f"{found[1]}{found[2]}.py" if found else path


def _source_files(procedure: Procedure, hashes: Mapping[str, str]) -> dict[str, str]:
    """Return those that are in the checkout and that Git does not ignore, named from the root."""
    folder = procedure.origin.commit_folder
    repo = folder.repository if folder else SourceRepo.checkout_at(procedure.root)
    if not repo:
        return {}
    found, unsure = {}, []
    for path, digest in hashes.items():
        where = folder.in_checkout(path) if folder else path
        name = os.path.relpath(where, repo.work_tree)
        if not (name.startswith("../") or any(map(is_private, above(name)))):
            found[name] = os.path.relpath(where, procedure.project), digest
            is_committed = folder and where != path and not folder.is_borrowed(name)
            if not (is_committed or name in repo.tracked):
                unsure.append(name)
    ignored = repo.ignored_among(unsure)
    return dict(pair for name, pair in found.items() if name not in ignored)


def _is_of_another_commit(folder: CommitFolder, path: str) -> bool:
    """Whether a file was read from the checkout, and the commit has not got it like that."""
    name = folder.name_of(path)
    if not name or is_inside(path, str(folder.top)) or folder.is_borrowed(name):
        return False
    if os.path.isfile(folder.top / name):
        return not filecmp.cmp(folder.top / name, path, shallow=False)
    return name in folder.repository.tracked
