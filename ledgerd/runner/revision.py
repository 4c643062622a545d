"""Which commit a run's definition and inputs come from."""

import os
import re
import stat
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.formats.parts import Member
from ledgerd.project import config
from ledgerd.project.commit_files import TOP, CommitFiles
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import FOLDER, SUBMODULE, Checkout, SourceCommit, SourceRepo
from ledgerd.records.ids import bounded, sha256
from ledgerd.records.model import MAX_LISTED, Revision
from ledgerd.runner.inputs import Source
from ledgerd.system import files

if TYPE_CHECKING:
    from ledgerd.project.commit_folder import CommitFolder


def revision_of(procedure: Procedure, sources: list[Source]) -> Revision | None:
    """None outside a checkout."""
    derived = [source.is_clean for source in sources if source.is_clean]
    own = [source for source in sources if not source.is_clean]
    export = procedure.origin.commit_folder
    found = _of_export(export, procedure, own) if export else _of_checkout(procedure, own)
    return found and structs.replace(found, clean=found.clean and all(one() for one in derived))


def _of_export(export: "CommitFolder", procedure: Procedure, sources: list[Source]) -> Revision:
    file = export.root / Path(procedure.origin.file).name
    is_clean, ignored = file.is_file() and config.is_declared_in(file.read_bytes(), procedure), []
    for source in sources:
        regular = {key: one.where for key, one in source.found.items() if not one.is_folder}
        real = {key: os.path.realpath(path) for key, path in regular.items()}
        names = {key: export.name_of(os.path.abspath(path)) for key, path in regular.items()}
        theirs = {
            key for key, path in regular.items() if not files.is_inside(path, str(export.top))
        }
        known = export.checkout.ignored(filter(None, map(names.get, theirs)))
        own = [
            k for k, name in names.items() if name and (name in known or export.is_borrowed(name))
        ]
        ignored += _named(source, own, len(regular))
        is_clean &= all(files.is_inside(real[key], str(export.top)) for key in real.keys() - own)
    return _revision(export.commit.id, export.root.relative_to(export.top), is_clean, ignored)


def _named(source: Source, ignored: list[str], among: int) -> list[str]:
    return [source.name] if ignored and len(ignored) == among else ignored


def _of_checkout(procedure: Procedure, sources: list[Source]) -> Revision | None:
    checkout = Checkout.around(procedure.root)
    if not (checkout and checkout.is_readable):
        return None
    names = _Names(checkout.top)
    is_clean, ignored = bool(checkout.commit) and _has_definition(checkout, procedure), []
    tracked: dict[str, Member] = {}
    for source in sources:
        regular = {key: one.where for key, one in source.found.items() if not one.is_folder}
        ways = {key: names.of(path) for key, path in regular.items()}
        strays = {k: way[0] for k, way in ways.items() if not all(map(checkout.is_committed, way))}
        known = checkout.ignored({path for path in strays.values() if not path.startswith("../")})
        own = [key for key, path in strays.items() if path in known]
        ignored += _named(source, own, len(regular))
        is_clean &= len(own) == len(strays)
        tracked |= {way[-1]: source.members[key] for key, way in ways.items() if key not in strays}
    if is_clean and sources:
        is_clean = _is_as_committed(checkout, procedure, sources, tracked)
    return _revision(checkout.commit, procedure.root.relative_to(checkout.top), is_clean, ignored)


def _revision(commit: str | None, folder: Path, is_clean: bool, ignored: list[str]) -> Revision:
    return Revision(
        commit=commit,
        folder=bounded(str(folder), 500) if folder.parts else "",
        clean=is_clean,
        ignored=[bounded(name, 200) for name in ignored[:MAX_LISTED]],
    )


def _has_definition(checkout: Checkout, procedure: Procedure) -> bool:
    path = os.path.relpath(Path(procedure.origin.file).resolve(), checkout.top)
    return checkout.is_committed(path) or config.is_declared_in(
        checkout.committed_bytes(path), procedure
    )


def _is_as_committed(
    checkout: Checkout, procedure: Procedure, sources: list[Source], tracked: dict[str, Member]
) -> bool:
    """Whether an export of the commit would have these inputs. `git status` does not say that.

    It is silent about a sparse checkout, a missing submodule, an LFS pointer and line ends.
    """
    try:
        commit = SourceCommit(SourceRepo.around(checkout.top).offline(), checkout.commit or "")
        scopes = (_scope(procedure, one) for one in sources if one.found and one.shape != "file")
        if any(_lacks_a_file(commit, checkout.top, scope) for scope in scopes):
            return False
        committed = CommitFiles(commit)
        hashes = committed.hashes(TOP / path for path in tracked)
    except Problem:
        return False
    for path, member in tracked.items():
        digest = hashes.get(TOP / path)
        if digest != member.sha256 and path in committed.filtered:
            digest = sha256(checkout.committed_bytes(path))
        is_program = bool(committed.mode(TOP / path) & stat.S_IXUSR)
        if (digest, is_program) != (member.sha256, member.kind == "exec"):
            return False
    return True


class _Scope(NamedTuple):
    """Where an input's files come from."""

    folder: str
    pattern: str = ""

    def holds(self, path: str) -> bool:
        names = files.above(os.path.relpath(path, self.folder))
        return not self.pattern or any(files.matches(name, self.pattern) for name in names)


def _scope(procedure: Procedure, source: Source) -> _Scope:
    if source.shape == "folder":
        return _Scope(os.path.realpath(source.top.path))
    fixed = re.sub(r"[^/]*[*?[].*", "", source.name)
    return _Scope(os.path.realpath(procedure.root / fixed), source.name.removeprefix(fixed))


def _lacks_a_file(commit: SourceCommit, top: Path, scope: _Scope) -> bool:
    """Whether the commit has a file in this folder or glob that the checkout has not."""
    for name, entry in commit.entries.items():
        if entry.mode == FOLDER or not files.overlap(path := f"{top}/{name}", scope.folder):
            continue
        if entry.mode != SUBMODULE:
            if not os.path.lexists(path) and scope.holds(path):
                return True
        elif inner := commit.submodule(name):
            if _lacks_a_file(inner, Path(path), scope):
                return True
        elif "/" in scope.pattern or "**" in scope.pattern or scope.holds(path):
            return True
    return False


class _Names:
    def __init__(self, top: Path) -> None:
        self._top = os.path.join(top, "")
        self._link_above = cache(self._first_link)

    def of(self, path: str) -> list[str]:
        """The file as Git knows it: itself, or the first link on the way and where that leads."""
        link = self._first_link(path := os.path.abspath(path))
        every = [link, os.path.realpath(path)] if link else [path]
        return [
            one.removeprefix(self._top) if one.startswith(self._top) else "../" for one in every
        ]

    def _first_link(self, path: str) -> str | None:
        if not path.startswith(self._top) or path == self._top:
            return None
        return self._link_above(os.path.dirname(path)) or (path if os.path.islink(path) else None)
