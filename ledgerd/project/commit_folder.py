"""A commit, written out in a scratch folder to stand in for the checkout."""

import filecmp
import math
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.project import source_repo
from ledgerd.project.source_repo import SUBMODULE, SourceCommit
from ledgerd.system import disk, files


class CommitFolder:
    """Its names are relative to `top`, as the checkout's are to its own."""

    def __init__(self, commit: SourceCommit, top: Path, project: Path) -> None:
        self.commit, self.top = commit, top
        self.repository, self.checkout = commit.repository, commit.repository.work_tree
        self.project = project
        """The project's root in the checkout."""
        self.root = top / project.relative_to(self.checkout)
        self.borrowed: set[str] = set()
        """What Git ignores, and so was taken from the checkout."""
        self._lacking: dict[str, Problem] = {}
        self._untimed: list[str] = []
        self._time = float(files.STEADY_TIME)
        self._write(commit, "")
        self._copy_times()
        self.root.mkdir(parents=True, exist_ok=True)

    def name_of(self, path: str | Path) -> str | None:
        """Return the name of a path in this folder or in the checkout, or else None."""
        for top in (str(self.top), str(self.checkout)):
            if files.is_inside(str(path), top):
                return str(path)[len(top) + 1 :] or "."
        return None

    def in_checkout(self, path: str) -> str:
        """Return the checkout's counterpart of a path in this folder, or beside it."""
        if not files.is_inside(path, str(self.top.parent)):
            return path
        return os.path.normpath(self.checkout / os.path.relpath(path, self.top))

    def in_folder(self, path: str) -> str:
        """Do the reverse, unless the path is one that only a checkout can have."""
        name = self.name_of(path)
        is_ours = name and (os.path.lexists(self.top / name) or name in self.repository.tracked)
        return str(self.top / name) if name and is_ours else path

    def is_borrowed(self, name: str) -> bool:
        return not self.borrowed.isdisjoint(files.above(name))

    def is_lacking(self, name: str) -> bool:
        """Whether it is in a submodule that is missing."""
        return not self._lacking.keys().isdisjoint(files.above(name))

    def require(self, path: Path) -> None:
        """Raise Problem if a submodule at, above or below this path is missing."""
        name = self.name_of(os.path.normpath(path))
        for place, problem in self._lacking.items():
            if name and files.overlap(name, place):
                raise problem

    def borrow(self, path: Path, skip: Callable[[Path], bool], copy_up_to: float = 0) -> None:
        """Take from the checkout what Git ignores at or below a path of this folder.

        Nothing beside it is taken, or a build would find the checkout's objects. But an environment
        works only as a whole. A Python's, and whatever has more bytes than `copy_up_to`, is a link.
        """
        name = self.name_of(os.path.normpath(path))
        if not name:
            return
        holder = next((one for one in files.above(name) if one in self._ignored), None)
        if holder:
            inner = files.above(name)[holder.count("/") :]
            name = next((one for one in inner if is_environment(self.checkout / one)), name)
            self._take(name, copy_up_to)
        elif (self.checkout / name).is_dir():
            for one in sorted(one for one in self._ignored if files.is_inside(one, name)):
                if not any(skip(self.top / part) for part in files.above(one)[name.count("/") :]):
                    self._take(one, copy_up_to)

    def borrow_programs(self, words: Iterable[str]) -> None:
        """Borrow the files among the words of a command that is run in the root, before any run."""
        for name in (word.removeprefix("{root}/") for word in words):
            if os.path.isfile(self.project / name):
                self.borrow(self.root / name, lambda _: False, math.inf)

    def borrowed_links(self) -> set[str]:
        """Return where the borrowed links lead, which may be outside the checkout too."""
        paths = [str(self.top / name) for name in self.borrowed]
        paths += [path for top in paths if not os.path.islink(top) for path in paths_below(top)]
        real = {os.path.realpath(path) for path in paths if os.path.islink(path)}
        return {p for p in real if not (files.is_inside(p, str(self.top)) or p.startswith("/dev/"))}

    @cached_property
    def _ignored(self) -> set[str]:
        return source_repo.ignored_in(self.checkout)

    def _take(self, name: str, copy_up_to: float) -> None:
        theirs, ours = self.checkout / name, self.top / name
        # Through a link, the new file would be made somewhere else.
        is_beyond = Path(os.path.realpath(ours.parent)) != ours.parent
        if os.path.lexists(ours) or is_beyond or not theirs.exists():
            return
        with suppress(FileExistsError):  # Another job has just made it.
            ours.parent.mkdir(parents=True, exist_ok=True)
            if is_pythons(theirs) or not _is_within(theirs, copy_up_to):
                ours.symlink_to(theirs)
            elif theirs.is_dir():
                shutil.copytree(theirs, ours, symlinks=True, copy_function=disk.copy_file)
            else:
                disk.copy_file(theirs, ours)
        self.borrowed.add(name)
        if not is_environment(theirs):
            self._stamp(max(path.lstat().st_mtime for path in (theirs, *_files_below(theirs))) + 1)

    def _write(self, commit: SourceCommit, prefix: str) -> None:
        (self.top / prefix).mkdir(exist_ok=True)
        commit.fetch(commit.entries)
        with commit.index(self.top / prefix) as git:
            git("checkout-index", "--all")
        for path in (path for path, entry in commit.entries.items() if entry.mode == SUBMODULE):
            inner = commit.submodule(path)
            if inner:
                self._write(inner, f"{prefix}{path}/")
            else:
                self._lacking[prefix + path] = commit.lacks_submodule(path)

    def _copy_times(self) -> None:
        """Copy times and modes from the checkout, so that no run dissents for those alone."""
        for ours in paths_below(self.top):
            theirs = f"{self.checkout}{ours.removeprefix(str(self.top))}"
            if _is_alike(ours, theirs):
                shutil.copystat(theirs, ours)
            else:
                self._untimed.append(ours)
        self._stamp(self._time)

    def _stamp(self, time: float) -> None:
        """Keep the other files newer than all that is borrowed, so `make` trusts no stale one."""
        if time >= self._time:
            self._time = time
            for path in self._untimed:
                with suppress(FileNotFoundError):
                    disk.set_time(path, time)


def is_environment(folder: Path) -> bool:
    return folder.name == "node_modules" or is_pythons(folder)


def is_pythons(folder: Path) -> bool:
    """Whether it is a Python's environment, which names its own place, so no copy would work."""
    return any(map(os.path.exists, (folder / "pyvenv.cfg", folder / "conda-meta")))


def _is_within(path: Path, most: float) -> bool:
    sizes = (one.lstat().st_size for one in chain([path.resolve()], _files_below(path)))
    return most > 0 and all(total <= most for total in accumulate(sizes))


def _is_alike(ours: str, theirs: str) -> bool:
    """Whether both are folders, or files of the same bytes that are both executable or not."""
    with suppress(OSError):
        a, b = (os.lstat(path).st_mode & ~0o7677 for path in (ours, theirs))
        is_file = stat.S_ISREG(a)
        return a == b and (filecmp.cmp(ours, theirs, False) if is_file else stat.S_ISDIR(a))
    return False


@contextmanager
def written_out(commit: SourceCommit, project: Path) -> Iterator[CommitFolder]:
    """Yield the commit in a scratch folder. `project` is the project's root in the checkout."""
    with disk.scratch_folder() as folder:
        folder.chmod(0o711)  # A program that root runs may drop to another user.
        yield CommitFolder(commit, folder / (commit.repository.work_tree.name or "top"), project)


def paths_below(folder: str | Path) -> Iterator[str]:
    """Yield every file, link and folder in a folder, at any depth."""
    for top, folders, names in os.walk(folder):
        yield from (os.path.join(top, name) for name in (*folders, *names))


def _files_below(folder: Path) -> Iterator[Path]:
    return (Path(top, name) for top, _, names in os.walk(folder) for name in names)
