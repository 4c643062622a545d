"""The files that Git tracks, described so that a checkout and a commit give the same answers.

A *name* is a path from the repository's top, which is ".". A record has *keys*, which are paths
from the project's root. The *others* are the tracked files that a plan's subject says nothing of.
"""

import os
import posixpath
import stat
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.base.text import count, short
from ledgerd.project.commit_files import TOP
from ledgerd.project.config import FILE_NAME
from ledgerd.project.procedure import path_patterns
from ledgerd.project.project import Committed
from ledgerd.project.source_repo import LINK, PROGRAM, SUBMODULE, SourceRepo
from ledgerd.records.ids import sha256
from ledgerd.records.model import ABSENT
from ledgerd.runner.checkout import is_excepted, name_from, path_in_repository
from ledgerd.runner.inputs import before_wildcard, is_private
from ledgerd.runner.plan import Plan
from ledgerd.system import files

HISTORY = ".git"
LISTING, ALL_NAMES, ALL_BYTES = "/", "/**", "/**/"
"""The endings of a folder's keys: its own names, all that is below it, and their bytes too."""

_LINK, _NO_SUBMODULE = "link", "missing submodule"
_MOST_LINKS = 40
_EMPTY_BLOBS = {
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
}


def parent(name: str) -> str:
    return name.rpartition("/")[0] or "."


def joined(folder: str, name: str) -> str:
    return name if folder == "." else folder if name == "." else f"{folder}/{name}"


def fingerprint(texts: Iterable[str]) -> str:
    return sha256(os.fsencode("\0".join(texts)))


class SourceTree(ABC):
    """A repository's tracked files, as they bear on one plan. `folder` is the project's name."""

    def __init__(self, plan: Plan, folder: str, tracked: Collection[str]) -> None:
        self.plan, self.folder, self.tracked = plan, folder, tracked
        self._kinds: dict[str, str] = {}
        self._outputs = {p: files.has_wildcard(p) for p in path_patterns(*plan.outputs.values())}
        named = (FILE_NAME, Path(plan.procedure.origin.file).name)
        self._declarations = {joined(folder, name) for name in named if name}

    @property
    @abstractmethod
    def commit(self) -> str | None:
        """The ID of its commit."""

    @abstractmethod
    def hashes(self, names: Iterable[str]) -> dict[str, str]:
        """Return the SHA-256 of each of these that is a file."""

    @abstractmethod
    def link_text(self, name: str) -> str: ...

    @abstractmethod
    def look(self, name: str) -> str:
        """Return what kind of file is there."""

    def name_of(self, key: str) -> str:
        return path_in_repository(self.folder, key)

    def key_of(self, name: str) -> str:
        return name_from(self.folder, name)

    @cached_property
    def inputs(self) -> set[str]:
        own = (source for source in self.plan.sources if not source.param)
        return {self.name_of(name) for source in own for name in source.found}

    def is_output(self, name: str) -> bool:
        if is_excepted(self.key_of(name), self.plan.subject.excepted):
            return True
        if not (self._outputs and files.is_inside(name, self.folder)):
            return False
        key = self.key_of(name)
        # A database's journal is collected with it.
        keys = {key, key.removesuffix("-wal").removesuffix("-journal")}
        return any(
            pattern in (".", one) or (is_glob and files.matches(one, pattern))
            for pattern, is_glob in self._outputs.items()
            for one in keys
        )

    def leads_to_output(self, name: str) -> bool:
        return any(files.is_inside(pattern, self.key_of(name)) for pattern in self._outputs)

    def is_declaration(self, name: str) -> bool:
        return name in self._declarations

    def kind(self, name: str) -> str:
        """Return what kind of file is tracked under a name, or ABSENT."""
        if name not in self.tracked:
            return ABSENT
        if name not in self._kinds:
            self._kinds[name] = self.look(name)
        return self._kinds[name]

    def is_link(self, name: str) -> bool:
        return self.kind(name).startswith(_LINK)

    def is_file(self, name: str) -> bool:
        return self.kind(name).endswith(("file", "program"))

    def has_folder(self, name: str) -> bool:
        return name in self._children

    def others(self, folder: str) -> Iterator[str]:
        """Yield the others at any depth below a folder, or the one of this name."""
        if folder not in self.inputs and self.kind(folder) != ABSENT:
            yield folder
        for name in self._counted(folder):
            yield from self.others(name)

    def resolve(self, name: str) -> tuple[list[str], str | None]:
        """Return the tracked links on the way to a name, and where they lead, unless it is out."""
        links: list[str] = []
        while len(links) < _MOST_LINKS:
            link = next(filter(self.is_link, files.above(name)), None)
            if not link:
                return links, name
            links.append(link)
            target = posixpath.join(parent(link), self.link_text(link))
            name = posixpath.normpath(target + name[len(link) :])
            if f"{name}/".startswith(("/", "../")):
                break
        return links, None

    def state(self, name: str, ending: str = "") -> str:
        """Return what a run would find at a name, or what one of a folder's endings stands for."""
        if name == HISTORY:
            return commit_state(self.commit)
        for one in files.above(name):
            kind = self.kind(one)
            if kind == _NO_SUBMODULE and (one != name or ending):
                return f"in a {kind}"
            if self.is_link(one) and (one != name or ending):
                return f"beyond {kind}"
        if ending == LISTING:
            return listing_state(self.listing(name))
        if ending:
            found = list(self.others(name))
            hashes = self.hashes(found) if ending == ALL_BYTES else {}
            kinds = (f"{files.below(n, name)}\0{self.kind(n)}\0{hashes.get(n)}" for n in found)
            return f"{count(len(found), 'other file')} #{short(fingerprint(kinds))}"
        if name in self.tracked:
            return "folder" if self.kind(name) == _NO_SUBMODULE else self.kind(name)
        return "folder" if self._has_others(name) else ABSENT

    def listing(self, folder: str) -> list[str]:
        """Return the names that a folder has only for the others' sake."""
        names = (name for name in self._counted(folder) if name not in self._named)
        return [posixpath.basename(name) for name in names if self._has_others(name)]

    @cached_property
    def _named(self) -> set[str]:
        """The folders that the subject names, on the way to an input."""
        own = (before_wildcard(one.name) for one in self.plan.sources if not one.param)
        return {joined(self.folder, name) for path in own for name in files.above(path)[:-1]}

    def _has_others(self, name: str) -> bool:
        if name in self.tracked:
            return name not in self.inputs and self.kind(name) != ABSENT
        return any(map(self._has_others, self._counted(name)))

    def _counted(self, folder: str) -> Iterator[str]:
        for name in sorted(self._children.get(folder, ())):
            if not (is_private(name) or self.is_declaration(name) or self.is_output(name)):
                yield name

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = defaultdict(list)
        for name in self.tracked:
            while name != ".":
                folder = parent(name)
                found[folder].append(name)
                name = folder if len(found[folder]) == 1 else "."
        return dict(found)


class DiskTree(SourceTree):
    """A checkout, or a commit that is written out. Outside Git, nothing is tracked."""

    def __init__(self, plan: Plan, is_bare: bool = False) -> None:
        """With `is_bare`, it is as a run that gets only its inputs finds it."""
        root, self._export = plan.procedure.root, plan.procedure.origin.commit_folder
        self.repo = self._export.repository if self._export else SourceRepo.checkout_at(root)
        top, tracked = root, frozenset[str]()
        if self._export:
            top, tracked = self._export.top, frozenset(self._export.commit.files)
        elif self.repo:
            top, tracked = self.repo.work_tree, _tracked(self.repo)
            refusal = None if tracked or plan.procedure.origin.kind != "file" else self.repo.refusal
            if refusal:
                cause = (
                    "a trace is held against the files that Git tracks, and Git cannot list them"
                )
                raise Problem(f"{cause}: {refusal}")
        self.top = os.path.realpath(top)
        self._links: dict[str, str] = {}
        super().__init__(plan, os.path.relpath(root, top), () if is_bare else tracked)

    @cached_property
    def commit(self) -> str | None:
        if self._export:
            return self._export.commit.id
        return self.repo.head if self.repo else None

    def hold_still(self) -> None:
        """Look at every file now, so that a later change does not show."""
        _ = self.commit
        for link in filter(self.is_link, self.tracked):
            self.link_text(link)

    def path(self, name: str) -> str:
        return joined(self.top, name)

    def hashes(self, names: Iterable[str]) -> dict[str, str]:
        found = {}
        for name in names:
            if os.path.isfile(self.path(name)) and not os.path.islink(self.path(name)):
                with suppress(OSError):
                    found[name] = files.hash_file(self.path(name)).sha256
        return found

    def link_text(self, name: str) -> str:
        if name not in self._links:
            self._links[name] = os.readlink(self.path(name))
        return self._links[name]

    def look(self, name: str) -> str:
        kind = kind_at(self.path(name))
        is_submodule = kind == ABSENT and name in self.tracked and os.path.isdir(self.path(name))
        return _NO_SUBMODULE if is_submodule else kind


class CommitTree(SourceTree):
    """A commit that is only read."""

    def __init__(self, plan: Plan, at: Committed) -> None:
        self._at = at
        super().__init__(plan, str(at.root.relative_to(TOP)), at.commit.files)

    @property
    def commit(self) -> str:
        return self._at.commit.id

    def hashes(self, names: Iterable[str]) -> dict[str, str]:
        paths = {TOP / n: n for n in names if n in self.tracked and not self.is_link(n)}
        return {paths[path]: digest for path, digest in self._at.files.hashes(paths).items()}

    def link_text(self, name: str) -> str:
        return self._at.files.link_text(TOP / name)

    def look(self, name: str) -> str:
        mode, oid = self._at.commit.files[name]
        if mode == LINK:
            return _link(self.link_text(name))
        return _NO_SUBMODULE if mode == SUBMODULE else _file(mode == PROGRAM, oid in _EMPTY_BLOBS)


def listing_state(names: Sequence[str]) -> str:
    return f"{count(len(names), 'other name')} #{short(fingerprint(names))}"


def commit_state(commit: str | None) -> str:
    return f"commit {commit or 'none'}"


def kind_at(path: str) -> str:
    """Return what kind of file or link is at a path on the disk. Anything else is ABSENT."""
    with suppress(OSError):
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            return _link(os.readlink(path))
        if stat.S_ISREG(found.st_mode):
            return _file(bool(found.st_mode & stat.S_IXUSR), not found.st_size)
    return ABSENT


def _link(text: str) -> str:
    return f"{_LINK} #{short(fingerprint([text]))}"  # Its text may name a home.


def _file(is_program: bool, is_empty: bool) -> str:
    return ("empty " if is_empty else "") + ("program" if is_program else "file")


def _tracked(repo: SourceRepo) -> frozenset[str]:
    """Each case of a sweep asks again. Git replaces its index whenever that list changes."""
    top = repo.work_tree
    if (top / ".git/index").is_file() and not (top / ".gitmodules").exists():
        index = (top / ".git/index").stat()
        known = _tracked_by(top, (index.st_ino, index.st_size, index.st_ctime_ns))
        if known:  # Otherwise Git may have refused, for a cause that is mended by now.
            return known
    return frozenset(repo.tracked)


@lru_cache(maxsize=1)
def _tracked_by(top: Path, index: tuple[int, ...]) -> frozenset[str]:
    return frozenset(SourceRepo(None, top).tracked)
