"""`checkout = true`: every file that Git tracks, as one input."""

import os
import posixpath
import stat
import weakref
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.formats import parts
from ledgerd.project import commit_folder
from ledgerd.project.commit_files import TOP, CommitFiles
from ledgerd.project.config import FILE_NAME
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import LFS_POINTER, LINK, PROGRAM, SourceCommit, SourceRepo
from ledgerd.records.ids import sha256
from ledgerd.records.model import CHECKOUT
from ledgerd.runner.inputs import Source
from ledgerd.system import CAN_LINK, HAS_MODES, NAME, files
from ledgerd.system.files import DISK, BadFile, FileSystem, Found, Hashed

MOST_FILES, MOST_BYTES = 100_000, 2 << 30
_POINTER_SIZES = range(100, 1024)
# Under these, Git calls a file unchanged that has other bytes or another mode than the commit's.
_CONVERTING = {
    "core.autocrlf": "true",
    "core.eol": "crlf",
    "core.filemode": "false",
    "core.symlinks": "false",
}


class TooLarge(Problem):
    """The checkout is past what is copied for each run."""


class Checkout(Source):
    """Its files go by their names from the project's root, which may start with `..`.

    Its manifest has their paths from the repository's top.
    """

    def __init__(self, folder: str, places: dict[str, str], on: FileSystem = DISK) -> None:
        """`folder` is the project's path in the repository. `places` says where each file is."""
        self.folder, self._places, self._on = folder, places, on
        self._paths = {name_from(folder, path): path for path in places}
        self.is_committed = False
        """Whether it is all of a commit, with that commit's bytes and modes."""
        super().__init__(CHECKOUT, self._present, is_glob=True, on=on)

    def _present(self) -> list[Found]:
        found = []
        for name, path in self._paths.items():
            where = self._places[path]
            if self._on.mode(where, follow=False):  # Or else it is deleted.
                found.append(files.look(where, name, follow=False, on=self._on))
        _require_within_limits([one.stat.st_size for one in found])
        return found

    def _member(self, found: Found, known: Hashed | None = None) -> parts.Member:
        return parts.member_for(found, self._paths[found.name], known)


def with_modes_from_git(root: Path) -> FileSystem:
    """Return this host's files, with the executable bits that Git has for those it tracks."""
    repo = SourceRepo.checkout_at(root)
    modes = repo.modes.items() if repo else ()
    return files.WithPrograms(f"{repo and repo.top}/{p}" for p, mode in modes if mode == PROGRAM)


def require_room(root: Path) -> None:
    """Raise TooLarge if all that Git tracks around a project is past the limits."""
    repo = SourceRepo.checkout_at(root)
    paths = [f"{repo.work_tree}/{path}" for path in repo.tracked] if repo else []
    _require_within_limits([os.lstat(path).st_size for path in paths if os.path.lexists(path)])


def _require_within_limits(sizes: list[int]) -> None:
    if len(sizes) > MOST_FILES or sum(sizes) > MOST_BYTES:
        raise TooLarge(
            f"Git tracks {len(sizes):,} files of {sum(sizes):,} bytes here, and each run gets a "
            f"copy of at most {MOST_FILES:,} files and {MOST_BYTES >> 30} GiB"
        )


def name_from(folder: str, path: str) -> str:
    """Return a path of the repository as the project in `folder` names it."""
    if files.is_inside(path, folder):
        return files.below(path, folder) or "."
    return posixpath.relpath(f"/{path}", f"/{folder}")


def path_in_repository(folder: str, name: str) -> str:
    return posixpath.normpath(f"{folder}/{name}")


def top_above(root: Path, folder: str) -> Path:
    """Return the repository's top, for a project whose root is its `folder`."""
    return root if folder in ("", ".") else root.parents[folder.count("/")]


def of_procedure(procedure: Procedure, left_out: files.Skip, on: FileSystem = DISK) -> Checkout:
    """Hash the checkout, or the commit that the procedure is from. Raise Problem."""
    export, root = procedure.origin.commit_folder, procedure.root
    try:
        if isinstance(on, CommitFiles):
            return _of_commit(on.commit, TOP, procedure, left_out, on)
        if export:
            return _of_commit(export.commit, export.top, procedure, left_out, DISK)
        repo = SourceRepo.checkout_at(root)
        if repo and repo.tracked:
            return _of_work_tree(repo, procedure, left_out)
    except BadFile as error:
        raise procedure.problem("checkout", f"{error}. Name it in `except`") from error
    except TooLarge as error:
        cure = "Name large folders in `except`, or list what it needs in `inputs`"
        raise TooLarge(str(procedure.problem("checkout", f"{error}. {cure}"))) from None
    cause = (repo and repo.refusal) or f"Git tracks no file in {root}"
    raise procedure.problem("checkout", f"{cause}. Use `git add`, or list files in `inputs`")


def _wanted(
    paths: Iterable[str], folder: str, procedure: Procedure, left_out: files.Skip
) -> list[str]:
    own = {FILE_NAME, Path(procedure.origin.file).name}

    def is_wanted(name: str) -> bool:
        is_left_out = name in own or any(map(left_out, files.above(name)))
        return not (is_left_out or is_excepted(name, procedure.excepted))

    return [path for path in paths if is_wanted(name_from(folder, path))]


def is_excepted(name: str, excepted: Sequence[str]) -> bool:
    way = files.above(name) if excepted else ()
    globs = [one for one in excepted if files.has_wildcard(one)]
    return any(one in excepted or any(files.matches(one, glob) for glob in globs) for one in way)


def _of_commit(
    commit: SourceCommit, top: Path, procedure: Procedure, left_out: files.Skip, on: FileSystem
) -> Checkout:
    folder = files.relative(procedure.root, top)
    paths = _wanted(commit.files, folder, procedure, left_out)
    made = Checkout(folder, {path: f"{top}/{path}" for path in paths}, on)
    for name in (name for name, found in made.found.items() if found.is_folder):
        raise commit.lacks_submodule(path_in_repository(folder, name))
    made.is_committed = True
    return made


def _of_work_tree(repo: SourceRepo, procedure: Procedure, left_out: files.Skip) -> Checkout:
    top, stack = repo.work_tree, ExitStack()
    folder = files.relative(procedure.root, top)
    paths = _wanted(repo.tracked, folder, procedure, left_out)
    places = {path: f"{top}/{path}" for path in paths}
    files.require_holdable(paths)
    for path in () if CAN_LINK else (path for path in paths if repo.modes.get(path) == LINK):
        raise BadFile(f"{path!r} is a link, which {NAME} cannot hold", path)
    changed = set(_wanted(repo.changed, folder, procedure, left_out))
    if repo.head and _may_be_converted(repo):
        commit = SourceCommit(repo, repo.head)
        export = stack.enter_context(commit_folder.written_out(commit, procedure.root))
        same = (path for path in paths if changed.isdisjoint(files.above(path)))
        places |= {path: f"{export.top}/{path}" for path in same}
    programs = (where for path, where in places.items() if repo.modes.get(path) == PROGRAM)
    made = Checkout(folder, places, DISK if HAS_MODES else files.WithPrograms(programs))
    weakref.finalize(made, stack.close)
    made.is_committed = bool(repo.head) and not changed and _is_whole(made.found.values())
    return made


def _may_be_converted(repo: SourceRepo) -> bool:
    said = dict(repo.settings(r"^core\.(autocrlf|eol|filemode|symlinks)$"))
    is_sparse_or_unwatched = not all(repo.tracked.values())
    return is_sparse_or_unwatched or any(said.get(k) == v for k, v in _CONVERTING.items())


def _is_whole(every: Collection[Found]) -> bool:
    """Whether no submodule is missing, and no file is only its pointer in Git LFS."""
    return not any(found.is_folder or is_pointer(found) for found in every)


def is_pointer(found: Found) -> bool:
    is_small = stat.S_ISREG(found.stat.st_mode) and found.stat.st_size in _POINTER_SIZES
    return is_small and found.path.read_bytes().startswith(LFS_POINTER)


def of_manifest(manifest: bytes, top: Path, folder: str) -> Checkout | None:
    """Return the files that a checkout's manifest lists, if a folder has them all so."""
    paths = [member.path for member in parts.parse_manifest(manifest)]
    made = Checkout(folder, {files.inside(path): f"{top}/{path}" for path in paths})
    return made if made.record().sha256 == sha256(manifest) else None
