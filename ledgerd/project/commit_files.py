"""A commit's files as a checkout would have them, with nothing written out and nothing run."""

import errno
import hashlib
import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.project.source_repo import FOLDER, LFS_POINTER, LINK, PROGRAM, SUBMODULE, SourceCommit
from ledgerd.system import disk
from ledgerd.system.files import FileSystem, Found, Hashed, hash_file, with_slashes

TOP = Path("/commit")
"""Where its files seem to be."""

_MODES = {FOLDER: stat.S_IFDIR, SUBMODULE: stat.S_IFDIR, LINK: stat.S_IFLNK}
_MODES[PROGRAM] = stat.S_IFREG | stat.S_IXUSR
_MOST_LINKS = 40
_LARGEST_READ = 4 << 20
_POINTER = re.compile(re.escape(LFS_POINTER) + rb".*\noid sha256:([0-9a-f]{64})\nsize (\d+)\n")


class _Node(NamedTuple):
    commit: SourceCommit
    """A submodule's files are of its own commit."""
    path: str
    mode: str
    oid: str
    number: int


class CommitFiles(FileSystem):
    """Stands in for the disk, with the commit's files at TOP."""

    def __init__(self, commit: SourceCommit) -> None:
        self.commit = commit
        self.filtered: dict[str, str] = {}
        """The files that were hashed as they are stored, and the filter that was not run."""
        self._nodes = {TOP.as_posix(): _Node(commit, "", FOLDER, "", 0)}
        self._names: dict[str, list[str]] = defaultdict(list)
        self._hashes: dict[_Node, Hashed] = {}
        self._mount(TOP.as_posix(), commit)

    def stat(self, path: str | Path, follow: bool = True) -> os.stat_result:
        node = self._nodes[self._real(str(path), follow)]
        return os.stat_result((_MODES.get(node.mode, stat.S_IFREG), node.number, *(0,) * 8))

    def names(self, folder: str) -> list[str]:
        real = self._real(folder)
        self._enter(real)
        return self._names[real]

    def hash_some(self, every: Iterable[Found]) -> dict[str, Hashed]:
        """Return the hashes of all these files, by `where`."""
        nodes = {
            found.where: self._nodes[self._real(found.where, not stat.S_ISLNK(found.stat.st_mode))]
            for found in every
            if not found.is_folder
        }
        missing = defaultdict(list)
        for node in dict.fromkeys(nodes.values()):
            if node not in self._hashes:
                missing[node.commit].append(node)
        for commit, some in missing.items():
            self._hashes.update(self._hashed(commit, some))
        return {where: self._hashes[node] for where, node in nodes.items()}

    def hashes(self, paths: Iterable[Path]) -> dict[Path, str]:
        """Return the SHA-256 of each of these paths that is a regular file."""
        there = (path for path in paths if stat.S_ISREG(self.mode(path)))
        found = self.hash_some(Found("", str(path), self.stat(path)) for path in there)
        return {Path(where): one.sha256 for where, one in found.items()}

    def link_text(self, path: Path) -> str:
        return os.fsdecode(self._bytes_of(self._nodes[self._real(str(path), follow=False)]))

    def read(self, path: Path) -> bytes:
        return self._bytes_of(self._nodes[self._real(str(path))])

    def _bytes_of(self, node: _Node) -> bytes:
        node.commit.fetch([node.path])
        for size, chunks in node.commit.repository.blobs([node.oid]):
            if size <= _LARGEST_READ:
                return b"".join(chunks)
        raise Problem(f"{node.commit}:{node.path} is larger than {_LARGEST_READ >> 20} MiB")

    def _mount(self, top: str, commit: SourceCommit) -> None:
        for number, (path, entry) in enumerate(commit.entries.items(), len(self._nodes)):
            self._nodes[f"{top}/{path}"] = _Node(commit, path, *entry, number)
            folder, _, name = f"{top}/{path}".rpartition("/")
            self._names[folder].append(name)

    def _enter(self, folder: str) -> None:
        node = self._nodes[folder]
        if node.mode == SUBMODULE:
            inner = node.commit.submodule(node.path)
            if not inner:
                raise node.commit.lacks_submodule(node.path)
            self._nodes[folder] = node._replace(mode=FOLDER)
            self._mount(folder, inner)

    def _real(self, path: str, follow: bool = True) -> str:
        """Resolve links, or raise OSError as a disk would. One that leaves leads to nothing."""
        path = with_slashes(path)
        node = self._nodes.get(path)
        if node and not (follow and node.mode == LINK):
            return path
        real, links, rest = TOP.as_posix(), 0, path.removeprefix(TOP.as_posix()).split("/")[::-1]
        while rest:
            self._enter(real)
            real = posixpath.normpath(f"{real}/{rest.pop()}")
            node = self._nodes.get(real)
            if not node:
                raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
            if node.mode == LINK and (follow or rest):
                links, target = links + 1, os.fsdecode(self._bytes_of(node))
                if links > _MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                if target.startswith("/"):
                    raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
                real, rest = posixpath.dirname(real), [*rest, *target.split("/")[::-1]]
        return real

    def _hashed(self, commit: SourceCommit, nodes: list[_Node]) -> Iterator[tuple[_Node, Hashed]]:
        paths = [node.path for node in nodes]
        attributes = [path for path in commit.entries if path.endswith(".gitattributes")]
        commit.fetch(paths + attributes)
        filters, converted = _conversions(commit, paths) if attributes else ({}, {})
        self.filtered |= {path: name for path, name in filters.items() if name != "lfs"}
        yield from ((node, converted[node.path]) for node in nodes if node.path in converted)
        stored = [node for node in nodes if node.path not in converted]
        blobs = commit.repository.blobs(node.oid for node in stored)
        for node, (size, chunks) in zip(stored, blobs, strict=True):
            first = next(chunks, b"")
            digest, pointer = hashlib.sha256(first), _POINTER.fullmatch(first)
            for chunk in chunks:
                digest.update(chunk)
            if pointer and filters.get(node.path) == "lfs":
                yield node, Hashed(pointer[1].decode(), int(pointer[2]))
            else:
                yield node, Hashed(digest.hexdigest(), size)


def _conversions(
    commit: SourceCommit, paths: list[str]
) -> tuple[dict[str, str], dict[str, Hashed]]:
    """Return each file's filter, and the hashes of those that Git changes as it checks them out.

    No filter is run, since its command may name a script in the commit.
    """
    with disk.scratch_folder() as private:
        folder = private / "files"
        folder.mkdir()
        with commit.index(folder) as git:
            said = git("check-attr", "--cached", "--all", "--stdin", "-z", paths=paths)
            words = iter(os.fsdecode(said).split("\0")[:-1])
            given = [one for one in zip(words, words, words, strict=True) if one[2] != "unset"]
            filters = {path: value for path, name, value in given if name == "filter"}
            changing = {
                path
                for path, name, value in given
                if name in ("ident", "working-tree-encoding") or (name, value) == ("eol", "crlf")
            }
            wanted = [p for p in paths if p in changing and p not in filters]
            git("checkout-index", "--stdin", "-z", paths=wanted)
        return filters, {path: hash_file(folder / path) for path in wanted}
