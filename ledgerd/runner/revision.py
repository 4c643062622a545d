"""Which commit a run's inputs come from."""

import os
import stat
from collections.abc import Callable
from functools import cache
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.formats.parts import Member
from ledgerd.project.commit_files import TOP, CommitFiles
from ledgerd.project.commit_folder import CommitFolder
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import FOLDER, SUBMODULE, SourceCommit, SourceRepo
from ledgerd.records.ids import bounded, sha256
from ledgerd.records.model import MAX_LISTED, Revision
from ledgerd.runner.checkout import Checkout
from ledgerd.runner.inputs import Source, before_wildcard
from ledgerd.system import files


def revision_of(procedure: Procedure, sources: list[Source]) -> Revision | None:
    """Return the commit, and whether all is as that has it. Return None outside a checkout."""
    whole = [source.is_committed for source in sources if isinstance(source, Checkout)]
    own = [one for one in sources if not (one.is_clean or isinstance(one, Checkout))]
    folder = procedure.origin.commit_folder
    if folder:
        commit, root = folder.commit.id, folder.root.relative_to(folder.top)
        is_clean, ignored = _check_commit_folder(folder, own)
    else:
        repo = SourceRepo.checkout_at(procedure.root)
        if not (repo and repo.status):
            return None
        commit, root = repo.head or "", procedure.root.relative_to(repo.work_tree)
        is_clean, ignored = _check_checkout(repo, procedure, own)
    return Revision(
        commit=commit or None,
        folder=bounded(str(root), 500) if root.parts else "",
        clean=is_clean and all(whole) and all(one.is_clean() for one in sources if one.is_clean),
        ignored=[bounded(name, 200) for name in ignored[:MAX_LISTED]],
    )


def _check_commit_folder(folder: CommitFolder, sources: list[Source]) -> tuple[bool, list[str]]:
    """Return whether all is the commit's, but for the inputs that Git ignores, and those."""
    top, is_clean, ignored = str(folder.top), True, []
    for source in sources:
        paths = _regular_files(source)
        names = {key: folder.name_of(os.path.abspath(path)) for key, path in paths.items()}
        theirs = (names[key] for key, path in paths.items() if not files.is_inside(path, top))
        known = folder.repository.ignored_among(filter(None, theirs))
        own = [key for key, n in names.items() if n and (n in known or folder.is_borrowed(n))]
        ignored += [source.name] if own and len(own) == len(paths) else own
        real = (os.path.realpath(paths[key]) for key in paths.keys() - own)
        is_clean &= all(files.is_inside(path, top) for path in real)
    return is_clean, ignored


def _check_checkout(
    repo: SourceRepo, procedure: Procedure, sources: list[Source]
) -> tuple[bool, list[str]]:
    """Return whether all is as HEAD has it, but for the inputs that Git ignores, and those."""
    names_of = _git_names(repo.work_tree)
    is_clean, ignored = bool(repo.head), []
    tracked: dict[str, Member] = {}
    for source in sources:
        ways = {key: names_of(path) for key, path in _regular_files(source).items()}
        strays = {k: way[0] for k, way in ways.items() if not all(map(repo.is_committed, way))}
        known = repo.ignored_among({path for path in strays.values() if not path.startswith("../")})
        own = [key for key, path in strays.items() if path in known]
        ignored += [source.name] if own and len(own) == len(ways) else own
        is_clean &= len(own) == len(strays)
        tracked |= {way[-1]: source.members[key] for key, way in ways.items() if key not in strays}
    if is_clean and sources:
        is_clean = _is_as_committed(repo, procedure, sources, tracked)
    return is_clean, ignored


def _regular_files(source: Source) -> dict[str, str]:
    return {key: found.where for key, found in source.found.items() if not found.is_folder}


def _git_names(work_tree: Path) -> Callable[[str], list[str]]:
    """Return a function that gives a file's name, or the first link's and where that leads."""
    top = os.path.join(work_tree, "")

    @cache
    def first_link(path: str) -> str | None:
        if not path.startswith(top) or path == top:
            return None
        return first_link(os.path.dirname(path)) or (path if os.path.islink(path) else None)

    def names_of(where: str) -> list[str]:
        path = os.path.abspath(where)
        link = first_link(path)
        every = [link, os.path.realpath(path)] if link else [path]
        return [one.removeprefix(top) if one.startswith(top) else "../" for one in every]

    return names_of


def _is_as_committed(
    repo: SourceRepo, procedure: Procedure, sources: list[Source], tracked: dict[str, Member]
) -> bool:
    """Whether the commit, written out, would have these inputs. `git status` does not say that.

    It is silent about a sparse checkout, a missing submodule, an LFS pointer and line ends.
    """
    try:
        commit = SourceCommit(repo.offline(), repo.head or "")
        scopes = (_scope(procedure, one) for one in sources if one.found and one.shape != "file")
        if any(_lacks_a_file(commit, repo.work_tree, *scope) for scope in scopes):
            return False
        committed = CommitFiles(commit)
        hashes = committed.hashes(TOP / path for path in tracked)
    except Problem:
        return False
    for path, member in tracked.items():
        digest = hashes.get(TOP / path)
        if digest != member.sha256 and path in committed.filtered:
            digest = sha256(repo.committed_bytes(path))
        is_program = bool(committed.mode(TOP / path) & stat.S_IXUSR)
        if (digest, is_program) != (member.sha256, member.kind == "exec"):
            return False
    return True


def _scope(procedure: Procedure, source: Source) -> tuple[str, str]:
    """Return the folder that an input's files come from, and the glob in it if there is one."""
    if source.shape == "folder":
        return os.path.realpath(source.top.path), ""
    fixed = before_wildcard(source.name)
    return os.path.realpath(procedure.root / fixed), source.name.removeprefix(fixed)


def _lacks_a_file(commit: SourceCommit, top: Path, folder: str, pattern: str) -> bool:
    """Whether the commit has a file in this folder or glob that the checkout has not."""

    def is_wanted(path: str) -> bool:
        names = files.above(files.relative(path, folder))
        return not pattern or any(files.matches(name, pattern) for name in names)

    for name, entry in commit.entries.items():
        path = f"{top}/{name}"
        if entry.mode == FOLDER or not files.overlap(path, folder):
            continue
        if entry.mode != SUBMODULE:
            if not os.path.lexists(path) and is_wanted(path):
                return True
        elif inner := commit.submodule(name):
            if _lacks_a_file(inner, Path(path), folder, pattern):
                return True
        elif "/" in pattern or "**" in pattern or is_wanted(path):
            return True
    return False
